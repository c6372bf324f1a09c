"""The fields of AssemblyAI's request for a transcript, and the options that they stand for."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, Field

from antiphon.config.transcription import invalid, replacement_texts, unsupported
from antiphon.runtime.catalog import Catalog
from antiphon.runtime.wire import KnownFields

# The kind of redaction for each of AssemblyAI's policies that can be followed.
POLICIES = {
    "credit_card_number": "credit_card",
    "credit_card_expiration": "credit_card_expiration",
    "credit_card_cvv": "cvv",
    "us_social_security_number": "ssn",
    "phone_number": "phone_number",
    "email_address": "email_address",
    "number_sequence": "long_numbers",
}
_THEIR_MODELS = re.compile(r"best|nano|slam-1|universal.*")
_HEADER_NAME = re.compile(
    r"(?!(host|content-.*|transfer-encoding|connection)$)[\w.-]+", re.I | re.A
)
_HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")

ShortText = Annotated[str, Field(max_length=200)]
LongText = Annotated[str, Field(max_length=8192)]
Terms = Annotated[list[ShortText], Field(max_length=1000)]


class SpeakerRange(KnownFields, BaseModel):
    idle: ClassVar = {
        "short_file_diarization_method": "deliberate",
        "long_file_diarization_method": "standard",
    }

    min_speakers_expected: int | None = None
    max_speakers_expected: int | None = None


class DetectionOptions(KnownFields, BaseModel):
    idle: ClassVar = {"fallback_language": "auto", "on_low_language_confidence": ...}

    expected_languages: Terms = []
    code_switching: bool = False


class Spelling(BaseModel):
    sources: Terms | ShortText = Field(alias="from")
    to: ShortText


class TranscriptOrder(KnownFields, BaseModel):
    idle: ClassVar = {
        "boost_param": "default",
        "keyterms_prompt_options": {"keyterms_match_strength": "standard"},
        # These only tune what is refused, or remove what is never written.
        **dict.fromkeys(["summary_model", "summary_type", "content_safety_confidence"], ...),
        **dict.fromkeys(["redact_pii_audio_quality", "redact_pii_audio_options"], ...),
        "remove_audio_tags": ...,
    }

    audio_url: LongText
    speech_model: Literal["best", "nano", "slam-1", "universal"] | None = None
    speech_models: Terms = []
    temperature: float = 0.0

    language_code: ShortText | None = None
    language_codes: Terms = []
    language_detection: bool | None = None
    language_detection_options: DetectionOptions = DetectionOptions()

    speaker_labels: bool = False
    speakers_expected: int | None = None
    speaker_options: SpeakerRange = SpeakerRange()
    multichannel: bool = False
    dual_channel: bool = False

    prompt: LongText = ""
    keyterms_prompt: Terms = []
    word_boost: Terms = []
    custom_spelling: Annotated[list[Spelling], Field(max_length=1000)] = []
    punctuate: bool = True
    format_text: bool = True
    disfluencies: bool = False

    redact_pii: bool = False
    redact_pii_policies: Terms = []
    redact_pii_sub: Literal["hash", "entity_name"] = "hash"

    webhook_url: LongText | None = None
    webhook_auth_header_name: ShortText | None = None
    webhook_auth_header_value: LongText | None = Field(None, exclude=True, repr=False)

    # These are Antiphon's own.
    to_language: ShortText | None = None
    audio_track: Annotated[int, Field(ge=1)] | Literal["all"] | None = None
    allow_damaged: bool = False

    def options(self, catalog: Catalog, default_language: str | None) -> dict[str, Any]:
        """Return the keywords of `TranscriptionOptions`."""
        spellings = [
            {"from": source, "to": each.to}
            for each in self.custom_spelling
            for source in ([each.sources] if isinstance(each.sources, str) else each.sources)
        ]
        languages = self._languages(default_language)
        named = [languages["language"] or default_language or "en", *languages["languages"]]
        spells_numbers = all(re.match("en|auto", each, re.I) for each in named)
        unformatted = "spoken" if spells_numbers and not self.to_language else "unchanged"
        return {
            "model": self._model(catalog),
            **languages,
            **self._speakers(),
            "hotwords": ", ".join(self.keyterms_prompt + self.word_boost),
            "replace": replacement_texts(spellings),
            "numbers": "written" if self.format_text else unformatted,
            "remove_fillers": not self.disfluencies,
            "redact": self._redactions(),
        } | self.model_dump(
            include={"prompt", "temperature", "to_language", "audio_track", "allow_damaged"}
        )

    def echo(self) -> dict[str, Any]:
        """Return the fields that a job shows: those that were given, and the switches."""
        switches = {name: value for name, value in self if isinstance(value, bool)}
        has_auth = bool(self.webhook_url and self.webhook_auth_header_name)
        given = self.model_dump(by_alias=True, exclude_unset=True)
        return switches | given | {"webhook_auth": has_auth}

    def webhook_headers(self) -> dict[str, str]:
        name, value = self.webhook_auth_header_name or "", self.webhook_auth_header_value or ""
        if (name or value) and not _HEADER_NAME.fullmatch(name):
            raise invalid("webhook_auth_header_name", "It must name a header of your own.")
        if name and not _HEADER_VALUE.fullmatch(value):
            raise invalid("webhook_auth_header_value", "It must be printable ASCII.")
        return {name: value} if name else {}

    def _model(self, catalog: Catalog) -> str | None:
        """Return the first choice that is served. AssemblyAI's names stand for the default."""
        for name in self.speech_models:
            if _THEIR_MODELS.fullmatch(name):
                return None
            if catalog.find(["speech"], name):
                return name
        return next(iter(self.speech_models), None)  # which the catalog refuses

    def _languages(self, default: str | None) -> dict[str, Any]:
        detection, language = self.language_detection_options, self.language_code
        if language and (self.language_detection or self.language_codes):
            raise invalid("language_code", "It contradicts language_detection and language_codes.")
        if language or self.language_detection is False:
            detection = DetectionOptions()
        among = self.language_codes or [c for c in detection.expected_languages if c != "all"]
        switches = detection.code_switching or len(self.language_codes) > 1
        if self.language_detection or among or switches:
            language = "auto"
        elif self.language_detection is False:
            language = language or default or "en"
        unit = "utterance" if switches else "recording"
        return {"language": language, "languages": among, "language_detection": unit}

    def _speakers(self) -> dict[str, Any]:
        is_separate, limits = self.multichannel or self.dual_channel, self.speaker_options
        fewest, most = limits.min_speakers_expected, limits.max_speakers_expected
        if is_separate and self.speaker_labels:
            raise unsupported("speaker_labels", "With multichannel, each channel is one speaker.")
        if (self.speakers_expected or fewest or most) and not self.speaker_labels:
            raise invalid("speaker_labels", "A number of speakers needs it.")
        if self.speakers_expected is not None:
            if fewest or most:
                raise invalid("speakers_expected", "Give either this or speaker_options.")
            fewest = most = self.speakers_expected
        counts = {"min_speakers": fewest, "max_speakers": most, "diarize": self.speaker_labels}
        return counts | {"channels": "separate" if is_separate else "mixed"}

    def _redactions(self) -> list[str]:
        if self.redact_pii != bool(self.redact_pii_policies):
            raise invalid("redact_pii_policies", "They and redact_pii need each other.")
        for policy in self.redact_pii_policies:
            if policy not in POLICIES:
                reason = f"This server cannot hide {policy!r}, but only {', '.join(POLICIES)}."
                raise unsupported("redact_pii_policies", reason)
        return [POLICIES[policy] for policy in self.redact_pii_policies]
