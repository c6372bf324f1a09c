"""What the dialects share in reading a client's events."""

import binascii
import dataclasses
from typing import Any, ClassVar, Literal

import pydantic
from pydantic import Field

from antiphon.asr.dictation import check_language
from antiphon.asr.language.codes import Languages
from antiphon.asr.live.events import StreamConfig
from antiphon.errors import RequestError
from antiphon.translation.plan import language_code


def decode_audio(text: Any) -> bytes:
    try:
        return binascii.a2b_base64(text.replace("\n", "").replace("\r", ""), strict_mode=True)
    except (AttributeError, ValueError):
        message = "`audio` must be a string in base64."
        raise RequestError(message, code="invalid_value", param="audio") from None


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
        for name in sorted(fields.keys() & cls.unsupported.keys()):
            if fields[name] not in ("", {}):
                raise ValueError(f"{name} is not supported; {cls.unsupported[name]}")
        return fields


class TranscriptionHints(Shape):
    unsupported: ClassVar = {"translate": "use to_language"}

    task: Literal["transcribe"] | None = Field(default=None, exclude=True)
    model: str | None = None
    language: str | None = None
    languages: list[str] | None = Field(default=None, max_length=128)
    prompt: str | None = None
    keywords: list[str] | None = None
    dictation: bool | None = None
    diarize: bool | None = None
    sentences: bool | None = None
    to_language: str | None = None
    delay: Literal["minimal", "low", "medium", "high", "xhigh"] | None = None

    def applied(self, config: StreamConfig, known: Languages) -> StreamConfig:
        """With all of these hints that both dialects take."""
        target = language_code(self.to_language) if self.to_language else None
        if target and self.sentences is False:
            raise RequestError("to_language works only by sentences.", param="sentences")
        language = known.to_decode(self.language, detecting=bool(self.languages), into=target)
        if self.dictation:
            check_language(language)
        return dataclasses.replace(
            config,
            language=language,
            languages=tuple(dict.fromkeys(map(known.code, self.languages or ()))),
            prompt=self.prompt or "",
            hotwords=", ".join(self.keywords or ()),
            dictation=bool(self.dictation),
            sentences=bool(self.sentences or target),
            to_language=target,
        )
