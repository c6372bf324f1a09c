"""Routes each stretch to the first of several speech models that knows its language."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Self, TypeVar

from antiphon.asr.cutting import Stretch
from antiphon.asr.decoding import Decoded as Decoded
from antiphon.asr.decoding import Decoding, first_for
from antiphon.asr.dictation import apply_dictation, check_language
from antiphon.asr.identification import known_to
from antiphon.asr.language.codes import Languages
from antiphon.asr.language.tracker import LanguageState
from antiphon.asr.recognizer import Options, Prior, Recognizer
from antiphon.engine.messages import Urgency
from antiphon.errors import ModelUnavailable, RequestError, StartupError
from antiphon.models import text_language

T = TypeVar("T")


class Router:
    def __init__(self, members: Sequence[Recognizer], default_language: str | None = None) -> None:
        self.members, first = members, members[0]
        self.name = ",".join(member.name for member in members)
        self.translates = any(member.translates for member in members)
        self.break_in_speech = first.break_in_speech
        self._default_language = default_language
        codes = dict.fromkeys(code for member in members for code in member.languages.codes)
        try:
            self.languages = Languages(codes, default_language or first.languages.default)
        except RequestError as error:
            raise StartupError(f"--default-language: {error}") from None
        self.first_language = LanguageState(self.languages.default or "en")
        text_language.load()  # which takes too long for the event loop

    def only(self, name: str | None) -> Self:
        """Return a router of just the member with this name, or this one for any other name."""
        if not (named := [member for member in self.members if member.name == name]):
            return self
        with contextlib.suppress(StartupError):  # the default language may be another member's
            return type(self)(named, self._default_language)
        return type(self)(named)

    def passes_open(self, urgency: Urgency) -> int:
        return sum(member.passes_open[urgency] for member in self.members)

    def passes_made(self, urgency: Urgency) -> int:
        return sum(member.passes_made[urgency] for member in self.members)

    @property
    def crowded(self) -> bool:
        """Whether finals wait for each other, so that passes which can be skipped should be."""
        return self.passes_open(Urgency.FINAL) > 1

    @property
    def contended(self) -> bool:
        """Whether live passes wait for each other, so that none should be made on a guess."""
        live = self.passes_open(Urgency.FINAL) + self.passes_open(Urgency.PARTIAL)
        return self.crowded or live > 2

    def check(self, options: Options) -> None:
        """Raise a `RequestError` for what no member can do."""
        if not self._capable(options):  # the language is known to some member, so it is the task
            raise RequestError(
                f"The speech model {self.name} was not trained to translate. A multilingual "
                "Whisper can, unless it is turbo or distilled: add one to --speech-model.",
                code="unsupported_value",
                param="model",
            )
        if options.dictation:
            check_language("en" if options.translate else options.language)

    def expected_language(self, options: Options, state: LanguageState) -> str:
        """Return the next utterance's likeliest language, of those that the request allows."""
        return Decoding(self._capable(options), self.members[0], options, Prior(state)).expected

    def checkpoint(self, samples: int, options: Options, state: LanguageState) -> int:
        """Return `Recognizer.checkpoint` of the member that will decode first."""
        language = options.language or state.likeliest()
        return first_for(language, self._capable(options)).checkpoint(samples)

    async def decode(self, stretch: Stretch, options: Options, prior: Prior) -> Decoded:
        """Turn up to 30 s of speech into words on the stretch's clock."""
        if prior.history.is_line_noise(stretch):
            return Decoded([], prior.language)
        members = self._capable(options)
        words, language, sure = await with_available(
            members, lambda able: Decoding(able, self.members[0], options, prior).run(stretch)
        )
        if options.dictation:
            words = apply_dictation(words, translated=options.translate)
        return Decoded(words, language, sure)

    def _capable(self, options: Options) -> list[Recognizer]:
        named = [member for member in self.members if member.name == options.model]
        return [
            member
            for member in named or self.members
            if (member.translates or not options.translate)
            and (not options.wanted or known_to(member, options.wanted))
        ]


async def with_available(
    members: Sequence[Recognizer], work: Callable[[Sequence[Recognizer]], Awaitable[T]]
) -> T:
    """Do the work with the models that this host has or can get, which it may learn on the way."""
    while able := [member for member in members if member.residency.is_available]:
        try:
            return await work(able)
        except ModelUnavailable:
            if all(member.residency.is_available for member in able):
                raise
    return await work(members)
