"""Decides which pairs of languages the loaded models translate, and which model takes each."""

import dataclasses
from collections.abc import Awaitable, Callable, Sequence

from antiphon.asr.language.codes import EVERY_LANGUAGE, language_name
from antiphon.asr.language.scripts import without_script
from antiphon.asr.router import Router
from antiphon.chat.replies import ReplyBackend
from antiphon.config.models import TranslationArgs
from antiphon.errors import ModelUnavailable, RequestError, StartupError
from antiphon.translation.speech import ENGLISH as ENGLISH
from antiphon.translation.speech import TranslatingRouter

TextTranslator = Callable[[], Awaitable[ReplyBackend]]  # it waits for the model to load

# By a checkpoint's model_type. One that does not know a language writes nonsense without a sign.
KNOWN_LANGUAGES = {"smollm3": ("en", "de", "es", "fr", "it", "pt", "ar", "ru", "zh")}
_ADVICE = (
    "Give --chat-url, or a --translation-model that knows both languages, such as "
    "HuggingFaceTB/SmolLM3-3B. --translation-languages says which ones a model knows."
)


def trusted_languages(known: Sequence[str] | None, args: TranslationArgs) -> frozenset[str]:
    """Return the languages between which a text model translates. Without one, give None."""
    names = [name.strip() for each in args.translation_languages for name in each.split(",")]
    if names in (["none"], ["auto"]):
        return frozenset(known or () if names == ["auto"] else ())
    if known is None:
        raise StartupError(
            "--translation-languages needs a chat model, --translation-model or --chat-url"
        )
    if names == ["all"]:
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


@dataclasses.dataclass
class TranslationPlan:
    """A chat model that knows both languages scores far above Whisper, and so goes first."""

    router: Router
    chat: TextTranslator | None = None
    chat_languages: frozenset[str] = frozenset()
    is_optional: bool = False  # whether it may yet turn out that this host cannot get `chat`

    def via_text(self, source: str, target: str) -> bool:
        return {without_script(source), without_script(target)} <= self.chat_languages

    async def text_model(self, source: str, target: str) -> ReplyBackend | None:
        """Return the model for this pair once it is loaded, unless this host cannot get it."""
        try:
            return await self.chat() if self.chat and self.via_text(source, target) else None
        except ModelUnavailable:
            self.chat_languages = frozenset()
            return None

    def via_speech(self, target: str) -> bool:
        return target == ENGLISH and self.router.translates

    def any_via_text(self, sources: Sequence[str], target: str) -> bool:
        """Whether the chat model may have to translate one of these languages."""
        return any(self.via_text(code, target) and not is_in(code, target) for code in sources)

    @property
    def targets(self) -> list[str]:
        return sorted(self.chat_languages | ({ENGLISH} if self.via_speech(ENGLISH) else set()))

    def check(self, target: str, sources: Sequence[str], param: str = "to_language") -> None:
        """Refuse unless all the `sources` can be translated, or without them, some language."""
        codes = self.router.languages.codes
        foreign = [code for code in sources or codes if not is_in(code, target)]
        lacking = [code for code in foreign if not self.via_text(code, target)]
        if lacking and not self.via_speech(target) and (sources or lacking == foreign):
            raise self.refusal(lacking[0] if sources else None, target, param)

    def refusal(self, source: str | None, target: str, param: str = "to_language") -> RequestError:
        pair = f"{name_of(source)} into" if source else "into"
        whisper = (
            " A multilingual Whisper in --speech-model can too, unless it is turbo or distilled."
        )
        advice = _ADVICE
        if self.is_optional and not self.chat_languages:
            advice = "This host cannot get the default one; `antiphon download` fetches it."
        return RequestError(
            f"{self.router.name} cannot translate {pair} {name_of(target)}, and no chat model that "
            f"can is loaded. {advice}" + whisper * (target == ENGLISH),
            code="unsupported_value",
            param=param,
        )

    def router_for(self, target: str, sources: Sequence[str]) -> Router:
        """Return a router that translates from audio what the chat model cannot from text."""
        self.check(target, sources)

        async def passes_through(language: str) -> bool:
            return is_in(language, target) or bool(await self.text_model(language, target))

        codes = sources or self.router.languages.codes
        is_all_text = all(self.via_text(code, target) or is_in(code, target) for code in codes)
        if self.via_speech(target) and (self.is_optional or not is_all_text):
            return TranslatingRouter(self.router, passes_through)
        return self.router


def name_of(code: str) -> str:
    script = {"Hans": "Simplified ", "Hant": "Traditional "}.get(code.partition("-")[2], "")
    return script + language_name(code).title()
