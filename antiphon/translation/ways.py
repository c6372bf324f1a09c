"""Which pairs of languages the loaded models translate, and which model takes each."""

import dataclasses
from collections.abc import Sequence

from antiphon.asr.languages import EVERY_LANGUAGE, language_name
from antiphon.asr.recognizer import Options, Recognizer
from antiphon.asr.scripts import without_script
from antiphon.chat.model import ChatModel
from antiphon.chat.replies import ReplyBackend
from antiphon.config.models import TranslationArgs
from antiphon.errors import RequestError, StartupError

ENGLISH = "en"
# By a checkpoint's model_type. One that does not know a language writes nonsense without a sign.
_SCORED = {"smollm3": ("en", "de", "es", "fr", "it", "pt")}
_ADVICE = (
    "Give --chat-url, or a --chat-model that knows both languages, such as "
    "HuggingFaceTB/SmolLM3-3B. --translation-languages says which ones a model knows."
)


def written_by(writer: ReplyBackend | None, args: TranslationArgs) -> frozenset[str]:
    """The languages between which it is trusted to translate."""
    names = [name.strip() for each in args.translation_languages for name in each.split(",")]
    if names == ["none"] or (names == ["auto"] and not writer):
        return frozenset()
    if not writer:
        raise StartupError("--translation-languages needs a chat model or --chat-url")
    if names == ["auto"] and isinstance(writer, ChatModel):
        return frozenset(_SCORED.get(writer.model_type, ()))
    if names in (["auto"], ["all"]):
        return frozenset(EVERY_LANGUAGE.codes)
    try:
        return frozenset(without_script(language_code(name)) for name in names)
    except RequestError as error:
        raise StartupError(f"--translation-languages: {error}") from None


def language_code(name: str, param: str = "to_language") -> str:
    try:
        return EVERY_LANGUAGE.code(name)
    except RequestError:
        message = f"{name[:40]!r} is not a language's code or English name, such as de or German."
        raise RequestError(message, code="invalid_value", param=param) from None


def is_in(language: str, target: str) -> bool:
    return target in (language, without_script(language))


@dataclasses.dataclass(frozen=True)
class Ways:
    """A chat model that knows both languages scores far above Whisper, and so goes first."""

    recognizer: Recognizer
    writer: ReplyBackend | None = None
    written: frozenset[str] = frozenset()

    def by_text(self, source: str, target: str) -> bool:
        return {without_script(source), without_script(target)} <= self.written

    def by_ear(self, target: str) -> bool:
        return target == ENGLISH and self.recognizer.translates

    @property
    def targets(self) -> list[str]:
        return sorted(self.written | ({ENGLISH} if self.by_ear(ENGLISH) else set()))

    def check(self, target: str, spoken: Sequence[str], param: str = "to_language") -> None:
        """Refuses a language that is named as `spoken`, or else if no other would do."""
        codes = self.recognizer.languages.codes
        foreign = [code for code in spoken or codes if not is_in(code, target)]
        lacking = [code for code in foreign if not self.by_text(code, target)]
        if lacking and not self.by_ear(target) and (spoken or lacking == foreign):
            raise self.refusal(lacking[0] if spoken else None, target, param)

    def refusal(self, source: str | None, target: str, param: str = "to_language") -> RequestError:
        pair = f"{name_of(source)} into" if source else "into"
        whisper = (
            " A multilingual Whisper in --speech-model can too, unless it is turbo or distilled."
        )
        return RequestError(
            f"The loaded models cannot translate {pair} {name_of(target)}. {_ADVICE}"
            + whisper * (target == ENGLISH),
            code="unsupported_value",
            param=param,
        )

    def for_recording(self, options: Options, target: str) -> Options:
        """The speech model translates what the chat model cannot."""
        self.check(target, options.wanted)
        spoken = options.wanted or self.recognizer.languages.codes
        spared = frozenset(code for code in spoken if self.by_text(code, target))
        left = [code for code in spoken if code not in spared and not is_in(code, target)]
        if left and self.by_ear(target):
            return dataclasses.replace(options, translate=True, spared=spared)
        return options


def name_of(code: str) -> str:
    script = {"Hans": "Simplified ", "Hant": "Traditional "}.get(code.partition("-")[2], "")
    return script + language_name(code).title()
