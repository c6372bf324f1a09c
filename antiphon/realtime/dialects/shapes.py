"""What the dialects share in reading a client's events."""

import binascii
import dataclasses
from typing import Annotated, Any, ClassVar, Literal

import pydantic
from pydantic import Discriminator, Field

from antiphon.asr.dictation import check_language
from antiphon.asr.live.events import StreamConfig
from antiphon.config import flags
from antiphon.config.transcription import SpeechOptions, refuse_other_redaction
from antiphon.errors import RequestError
from antiphon.realtime.capabilities import Capabilities
from antiphon.runtime.transcription import with_language_codes
from antiphon.runtime.wire import schema_from

Id = Annotated[str, Field(min_length=1, max_length=256)]


def decode_audio(text: Any) -> bytes:
    try:
        return binascii.a2b_base64(text.replace("\n", "").replace("\r", ""), strict_mode=True)
    except (AttributeError, ValueError):
        message = "`audio` must be a string in base64."
        raise RequestError(message, code="invalid_value", param="audio") from None


def by_type(type: str, tag: str, *, otherwise: str) -> Discriminator:
    """Choose a union's member by `type`, which the other member may leave out."""

    def tag_of(given: Any) -> str:
        named = given.get("type") if isinstance(given, dict) else getattr(given, "type", None)
        return tag if named == type else otherwise

    return Discriminator(tag_of)


class Shape(pydantic.BaseModel):
    """A schema in which a null stands for the field's default, but turns off `turn_detection`."""

    model_config = pydantic.ConfigDict(allow_inf_nan=False, frozen=True)
    unsupported: ClassVar[dict[str, str]] = {}  # fields that would change the result, with advice

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = {k: v for k, v in given.items() if v is not None or k == "turn_detection"}
        refuse_other_redaction(fields)
        if fields.get("redact") and "redact" not in cls.model_fields:
            raise ValueError("redact belongs in audio.input.transcription")
        for name in sorted(fields.keys() & cls.unsupported.keys()):
            if fields[name] not in ("", {}):
                raise ValueError(f"{name} is not supported; {cls.unsupported[name]}")
        return fields


_STABLE_AFTER = {"minimal": 0.5, "low": 1.0, "medium": 1.5, "high": 2.5, "xhigh": 4.0}  # by delay
_SpeechFields: Any = schema_from(SpeechOptions, nullable=True, without="hotwords")


class TranscriptionHints(_SpeechFields, Shape):  # type: ignore[misc]
    unsupported: ClassVar = {
        "translate": "use to_language",
        "voice_prints": "only an upload returns them",
    }

    task: Literal["transcribe"] | None = Field(default=None, exclude=True)
    languages: list[str] | None = Field(default=None, max_length=128)
    keywords: list[str] | None = None
    known_speaker_names: list[str] | None = None  # a comma does not separate these
    known_speaker_references: list[str] | None = None
    sentences: bool | None = None
    delay: Literal["minimal", "low", "medium", "high", "xhigh"] | None = None

    @property
    def knows_speakers(self) -> bool:
        return bool(self.known_speaker_names or self.known_speaker_references)

    def applied(
        self, config: StreamConfig, capabilities: Capabilities, param: str = "to_language"
    ) -> StreamConfig:
        """Return the config with these hints. The dialect has set `diarize` and a default model.

        `param` is the name under which the client gave the target language.
        """
        if self.model:
            capabilities.check_speech_model(self.model)
        model = capabilities.speech_model_for(self.model or config.model)
        known = capabilities.languages(model, needed=bool(self.language or self.languages))
        if self.to_language and self.sentences is False:
            raise RequestError("to_language works only by sentences.", param="sentences")
        given = self.model_dump(exclude_none=True) | {"hotwords": ", ".join(self.keywords or ())}
        given |= {"model": model, "diarize": config.diarize}
        options = with_language_codes(flags.build(SpeechOptions, given), known)
        if options.diarize:
            capabilities.check_diarization(options)
        if options.dictation:
            check_language(options.language)
        sentences = bool(self.sentences or options.to_language)
        stable_after = _STABLE_AFTER[self.delay or "low"]
        config = dataclasses.replace(
            config, **options.speech_options, sentences=sentences, stable_after=stable_after
        )
        capabilities.check_translation(config, param)
        return config
