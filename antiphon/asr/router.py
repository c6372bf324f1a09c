"""Several speech models as one: each stretch goes to the first that can do the job."""

import bisect
import contextlib
import dataclasses
import functools
from collections.abc import Awaitable, Callable, Sequence

from antiphon.asr.cutting import Stretch
from antiphon.asr.dictation import check_language, dictated
from antiphon.asr.joining import between
from antiphon.asr.language_id import Odds
from antiphon.asr.languages import Languages
from antiphon.asr.recognizer import Decoded, Options, Prior, Recognizer, Tracker, untranslatable
from antiphon.asr.segments import TimedWord
from antiphon.audio.pcm import Samples
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError, StartupError

Decode = Callable[[Stretch, Options, Prior], Awaitable[Decoded]]


class Router(Recognizer):
    """It also does what is alike for all models: it signs their words, and takes dictation."""

    def __init__(self, members: Sequence[Recognizer], default_language: str | None = None) -> None:
        self.members, first = members, members[0]
        self.engine, self.key, self.facts = first.engine, first.key, first.facts
        self.name = ",".join(member.name for member in members)
        self.translates = any(member.translates for member in members)
        self.detects = any(member.detects for member in members)
        self.break_in_speech = first.break_in_speech
        self._default_language = default_language
        codes = dict.fromkeys(code for member in members for code in member.languages.codes)
        try:
            self.languages = Languages(codes, default_language or first.languages.default)
        except RequestError as error:
            raise StartupError(f"--default-language: {error}") from None

    def only(self, name: str | None) -> "Router":
        """For a request that names one member. Any other name means them all."""
        if not (named := [member for member in self.members if member.name == name]):
            return self
        with contextlib.suppress(StartupError):  # the default language may be another member's
            return Router(named, self._default_language)
        return Router(named)

    def passes_open(self, urgency: Urgency) -> int:
        return sum(member.passes_open(urgency) for member in self.members)

    def passes_made(self, urgency: Urgency) -> int:
        return sum(member.passes_made(urgency) for member in self.members)

    async def decode(self, stretch: Stretch, options: Options, prior: Prior) -> Decoded:
        return await self.route(lambda member: member.decode, stretch, options, prior)

    def track(self) -> Tracker:
        return _RoutedTracker(self)

    async def detect(self, samples: Samples, among: Sequence[str], urgency: Urgency) -> Odds:
        listener = max(self.members, key=lambda member: member.detects)
        return await listener.detect(samples, _known(listener, among) or among, urgency)

    async def rehearse(self, silence: Samples) -> None:
        await self.members[0].rehearse(silence)

    def check(self, options: Options) -> None:
        if not self.able(options):  # the language is known to some member, so it is the task
            raise untranslatable(self.name)
        if options.dictation:
            check_language("en" if options.translate else options.language)

    def able(self, options: Options) -> list[Recognizer]:
        named = [member for member in self.members if member.name == options.model]
        return [
            member
            for member in named or self.members
            if (member.translates or not options.translate)
            and (not options.wanted or _known(member, options.wanted))
        ]

    def in_turn(self, options: Options, prior: Prior) -> list[Recognizer]:
        """While a language is surely being spoken, the models that lack it are passed over."""
        able, belief = self.able(options), prior.belief
        spoken = [belief.held] if belief.held and belief.sure else []
        return [member for member in able if _known(member, spoken)] or able

    async def route(
        self,
        decoder: Callable[[Recognizer], Decode],
        stretch: Stretch,
        options: Options,
        prior: Prior,
    ) -> Decoded:
        async def try_each(members: Sequence[Recognizer], prior: Prior) -> Decoded:
            member, *later = members
            ears = [
                functools.partial(
                    e.detect, among=_known(e, options.languages), urgency=options.urgency
                )
                for e in later
                if e.detects
            ]
            own = dataclasses.replace(options, languages=_known(member, options.languages))
            decoded = await decoder(member)(
                stretch, own, prior._replace(detector=ears[0] if ears else None)
            )
            if decoded.declined and later:
                return await try_each(later, prior)
            unwatched = prior._replace(watcher=None)
            if decoded.maybe_noise and later and not (await try_each(later, unwatched)).words:
                return Decoded([], prior.belief)
            words = _signed(decoded.words, member)
            for span in decoded.missed if later else ():
                words = await _patched(words, stretch.part(*span), later[0], options)
            return Decoded(words, decoded.belief)

        if options.dictation or options.spared:  # words that have been told cannot be rewritten
            prior = prior._replace(watcher=None)
        if options.spared:
            plain = dataclasses.replace(options, translate=False, spared=frozenset())
            decoded = await self.route(decoder, stretch, plain, prior)
            if {word.decode.language for word in decoded.words} <= options.spared:
                return decoded
        decoded = await try_each(members := self.in_turn(options, prior), prior)
        again = prior._replace(belief=dataclasses.replace(decoded.belief, sure=True))
        if self.in_turn(options, again)[0] not in members:  # a language that it passed over is back
            decoded = await try_each(self.able(options), again)
        if options.dictation:
            return decoded._replace(words=dictated(decoded.words, translated=options.translate))
        return decoded


class _RoutedTracker(Tracker):
    def __init__(self, router: Router) -> None:
        self._router = router
        self._trackers = {member: member.track() for member in router.members}
        self._leader: Tracker | None = None

    def is_due(self, samples: int) -> bool:
        return any(f.is_due(samples) for f in self._trackers.values() if self._leader in (None, f))

    def advance(self, stretch: Stretch, options: Options, prior: Prior) -> None:
        self._leader = self._trackers[self._router.in_turn(options, prior)[0]]
        self._leader.advance(stretch, options, prior)
        self.ready = self._leader.ready

    async def decode(self, stretch: Stretch, options: Options, prior: Prior) -> Decoded:
        return await self._router.route(lambda m: self._trackers[m].decode, stretch, options, prior)

    def close(self) -> None:
        for tracker in self._trackers.values():
            tracker.close()


def _signed(words: Sequence[TimedWord], member: Recognizer) -> list[TimedWord]:
    return [dataclasses.replace(word, model=member.name) for word in words]


async def _patched(
    words: list[TimedWord], gap: Stretch, member: Recognizer, options: Options
) -> list[TimedWord]:
    """With what this member hears in a gap, in the language of the words around it."""
    if not words or not member.languages.knows(language := words[0].decode.language):
        return words
    options = dataclasses.replace(options, language=language, languages=(), times=True)
    found = _signed((await member.decode(gap, options, Prior())).words, member)
    count = bisect.bisect_left(words, gap.start, key=lambda word: word.start)
    return list(between(words[:count], found, words[count:]))


def _known(member: Recognizer, languages: Sequence[str]) -> tuple[str, ...]:
    return tuple(code for code in languages if member.languages.knows(code))
