"""The fields of a transcription or translation request, OpenAI's and vLLM's together."""

import base64
import contextlib
import io
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from antiphon.asr.cutting import Cutting
from antiphon.asr.output.cue_rules import CueRules
from antiphon.asr.recognizer import UNCAPPED, Options
from antiphon.audio.files import AudioFile
from antiphon.config import flags
from antiphon.config.transcription import (
    MAX_BEAMS,
    TranscriptionOptions,
    refuse_other_redaction,
    unsupported,
)
from antiphon.diarize.diarizer import REFERENCE_SECONDS
from antiphon.diarize.prints import is_print
from antiphon.engine.messages import Sampling
from antiphon.errors import RequestError, StartupError
from antiphon.runtime.catalog import is_diarization_model
from antiphon.runtime.wire import Listed, from_json, schema_from, validation_errors

_FIELD_NAME = re.compile(r"([^\[]*)(?:\[(\w*)\])?")


def _unsplit_list(value: Any) -> Any:
    """Read a list whose items may have commas of their own."""
    given = value[0] if isinstance(value, list) and len(value) == 1 else value
    if not isinstance(given, str):
        return value
    if isinstance(items := from_json(given), list):
        return items
    return [given] if given.strip() else []


def _chunking(value: Any) -> Any:
    return {} if value == "auto" else from_json(value)


UnsplitList = BeforeValidator(_unsplit_list)


class Chunking(BaseModel):
    type: Literal["server_vad", "auto"] = "server_vad"
    threshold: float = Field(default=Cutting().threshold, ge=0, le=1)
    prefix_padding_ms: int = Field(default=round(1000 * Cutting().padding), ge=0, le=5_000)
    silence_duration_ms: int = Field(default=round(1000 * Cutting().long_pause), ge=0, le=10_000)


class TranscriptionRequest(schema_from(TranscriptionOptions), BaseModel):  # type: ignore[misc]
    """The transcription options, their OpenAI and vLLM spellings, and the reply's format."""

    model_config = ConfigDict(allow_inf_nan=False)

    response_format: Literal[
        "json", "text", "verbose_json", "srt", "vtt", "diarized_json", "rttm"
    ] = "json"
    timestamp_granularities: Annotated[list[Literal["word", "segment"]], Listed] = []
    include: Annotated[list[Literal["logprobs"]], Listed] = []
    stream: bool = False
    stream_include_usage: bool = False
    stream_continuous_usage_stats: bool = False

    hotwords: Annotated[list[str], Listed] = []
    keywords: Annotated[list[str], Listed] = []
    chunking_strategy: Annotated[Chunking, BeforeValidator(_chunking)] = Chunking()

    audio_track: Annotated[int, Field(ge=1)] | Literal["all"] | None = None

    top_p: float = Field(1.0, gt=0, le=1)
    top_k: int = Field(0, ge=-1, lt=2**31)
    min_p: float = Field(0.0, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    repetition_penalty: float = Field(1.0, ge=0.01, le=100)
    max_completion_tokens: int = Field(UNCAPPED, ge=1)
    use_beam_search: bool = False
    n: int | None = Field(None, ge=1, le=MAX_BEAMS)
    length_penalty: float = Field(1.0, ge=-10, le=10)

    max_line_width: int = CueRules.max_line_width
    max_line_count: int = CueRules.max_line_count
    max_cue_seconds: float = CueRules.max_cue_seconds
    min_cue_seconds: float = CueRules.min_cue_seconds
    max_characters_per_second: float = CueRules.max_characters_per_second

    paragraph_times: bool = False

    known_speaker_names: Annotated[list[str], UnsplitList] = []
    known_speaker_references: Annotated[list[str], UnsplitList] = []

    watermarking: bool = False
    task: Literal["transcribe", "translate"] | None = None  # as other Whisper servers take it

    @model_validator(mode="before")
    @classmethod
    def _without_other_redaction(cls, given: Any) -> Any:
        refuse_other_redaction(given if isinstance(given, dict) else {})
        return given

    @classmethod
    def from_form(cls, fields: Iterable[tuple[str, str]]) -> Self:
        """Parse a form. Arrays are `name[]`, `name[0]` or repeats, and objects are `name[key]`."""
        plain: dict[str, list[str]] = {}
        objects: dict[str, dict[str, str]] = {}
        for full_name, value in fields:
            is_placed = full_name.startswith("known_speaker_")  # one left out would shift the rest
            if (value.strip() or is_placed) and (match := _FIELD_NAME.fullmatch(full_name)):
                name, key = match.groups()
                if key and not key.isdigit():
                    objects.setdefault(name, {})[key] = value
                else:
                    plain.setdefault(name, []).append(value)
        lists = {name for name, field in cls.model_fields.items() if field.default == []}
        values = {name: given if name in lists else given[-1] for name, given in plain.items()}
        with validation_errors():
            return cls.model_validate(values | objects)

    def options(self, *, translate: bool) -> TranscriptionOptions:
        self._check_combinations()
        format = self.response_format
        # As with OpenAI, the model's name alone leaves these two formats as they are.
        by_name = is_diarization_model(self.model) and format not in ("json", "text")
        respelled = {
            "hotwords": ", ".join(self.hotwords + self.keywords),
            "translate": translate or self.translate or self.task == "translate",
            "beam_size": (self.n or 5) if self.use_beam_search else self.beam_size,
            "diarize": self.diarize or by_name or format in ("diarized_json", "rttm"),
            "known_speaker_references": list(map(_reference, self.known_speaker_references)),
        }
        return flags.build(TranscriptionOptions, vars(self) | respelled)

    def decoding(self) -> Options:
        """Return the settings of the decoder that only this route offers."""
        chunking = self.chunking_strategy
        return Options(
            sampling=self._sampling(),
            length_penalty=self.length_penalty,
            cutting=Cutting(
                threshold=chunking.threshold,
                long_pause=chunking.silence_duration_ms / 1000,
                padding=chunking.prefix_padding_ms / 1000,
            ),
            times=self.response_format in ("verbose_json", "srt", "vtt") or self.paragraph_times,
        )

    def cue_rules(self) -> CueRules:
        try:
            return flags.build(CueRules, vars(self))
        except StartupError as error:
            param = str(error).split()[0]
            raise RequestError(f"{error}.", code="invalid_value", param=param) from None

    def _sampling(self) -> Sampling:
        return Sampling(
            max_tokens=min(self.max_completion_tokens, UNCAPPED),
            top_k=max(self.top_k, 0),
            top_p=self.top_p,
            min_p=self.min_p,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            repetition_penalty=self.repetition_penalty,
        )

    def _check_combinations(self) -> None:
        wants_words = "word" in self.timestamp_granularities
        is_json = self.response_format in ("json", "verbose_json", "diarized_json")
        penalised = self.presence_penalty or self.frequency_penalty or self.repetition_penalty != 1
        for param, refused, reason in (
            (
                "stream",
                self.stream and self.response_format == "rttm",
                "RTTM comes whole; stream diarized_json instead.",
            ),
            (
                "paragraph_times",
                self.paragraph_times and (self.response_format != "text" or self.stream),
                "It needs response_format=text, and no stream.",
            ),
            ("watermarking", self.watermarking, "Transcripts cannot be watermarked."),
            ("n", (self.n or 1) > 1 and not self.use_beam_search, "It needs use_beam_search."),
            (
                "beam_size",
                self.beam_size > 1 and self.use_beam_search,
                "With use_beam_search, give n.",
            ),
            (
                "use_beam_search" if self.use_beam_search else "beam_size",
                (self.use_beam_search or self.beam_size > 1) and (self.temperature or penalised),
                "Beam search takes no temperature, and no penalty but length_penalty.",
            ),
            (
                "timestamp_granularities",
                wants_words and self.response_format != "verbose_json",
                "Word times need response_format=verbose_json.",
            ),
            (
                "include",
                self.include and not (is_json or self.stream),
                "Logprobs need response_format=json or verbose_json.",
            ),
            (
                "voice_prints",
                self.voice_prints and not (is_json or self.stream),
                "Voice prints need response_format=json, verbose_json or diarized_json.",
            ),
            (
                "stream_include_usage",
                (self.stream_include_usage or self.stream_continuous_usage_stats)
                and not self.stream,
                "Usage frames need stream=true.",
            ),
        ):
            if refused:
                raise unsupported(param, reason)


def _reference(url: str) -> AudioFile | str:
    if is_print(url):
        return url
    heading, _, encoded = url.partition(";base64,")
    with contextlib.suppress(ValueError):
        if heading.startswith("data:") and encoded:
            data = base64.b64decode("".join(encoded.split()), validate=True)
            return AudioFile(io.BytesIO(data), REFERENCE_SECONDS)
    raise RequestError(
        "Each of known_speaker_references must be a voice print, "
        "or a data URL as in data:audio/wav;base64,…",
        code="invalid_value",
        param="known_speaker_references",
    )
