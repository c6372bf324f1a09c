"""The parameters of /v1/listen, and what they ask of a recognizer."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from antiphon.asr.dictation import check_language
from antiphon.asr.language.codes import language_name
from antiphon.asr.live.events import StreamConfig, TurnDetection
from antiphon.audio.files import RATES
from antiphon.audio.streams import RawStream
from antiphon.config.transcription import refuse_other_redaction, unsupported
from antiphon.formatting.formatter import check_formatting
from antiphon.realtime.dialects.deepgram.profanity import can_mask
from antiphon.runtime.models import Models
from antiphon.runtime.wire import parse

_DEEPGRAM_MODELS = re.compile(
    r"(nova|enhanced|base|whisper)(-[\w-]+)?|general|meeting|phonecall|finance|conversationalai"
    r"|voicemail|video"
)
_RAW = {"linear16": "pcm", "linear32": "float", "mulaw": "pcmu", "alaw": "pcma"}
_UNSUPPORTED = (
    *("callback", "custom_intent", "custom_topic", "detect_entities", "detect_topics", "intents"),
    *("measurements", "search", "sentiment", "summarize", "topics"),
)
# A shorter pause is not told from the gap between two words. A longer one holds no words back.
MIN_PAUSE, MAX_PAUSE = 0.3, 0.5  # seconds

Milliseconds = Annotated[int, Field(ge=0, le=60_000)]


def _switched(value: str) -> str | int | None:
    return {"true": 0, "false": None}.get(value.lower(), value)


class ListenQuery(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    model: str | None = None
    language: str | None = None
    language_hint: list[str] = []
    detect_language: list[str] = []  # true, or the languages to choose from
    keyterm: list[str] = []
    keywords: list[str] = []
    dictation: bool = False
    diarize: bool = False
    diarize_model: str | None = None
    multichannel: bool = False
    alternatives: int = Field(1, ge=1, le=1)

    encoding: (
        Literal["linear16", "linear32", "mulaw", "alaw", "opus", "ogg-opus", "flac"] | None
    ) = None
    sample_rate: int | None = Field(None, ge=RATES.start, lt=RATES.stop)
    channels: int = Field(1, ge=1, le=16)

    punctuate: bool = False
    smart_format: bool = False
    numerals: bool = False
    no_delay: bool = False
    replace: list[str] = []
    redact: list[str] = []
    filler_words: bool = False
    profanity_filter: bool = False
    tag: list[str] = []
    extra: list[str] = []

    interim_results: bool = False
    vad_events: bool = False
    endpointing: Annotated[Milliseconds | None, BeforeValidator(_switched)] = 0
    utterance_end_ms: Milliseconds | None = None

    paragraphs: bool = False
    utterances: bool = False
    utt_split: float = Field(0.8, ge=0)

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[str, str]]) -> Self:
        given: dict[str, Any] = {}
        for name, value in pairs:
            if name in _UNSUPPORTED and value.lower() not in ("", "false"):
                raise unsupported(name, "This server does not offer it.")
            refuse_other_redaction({name: value} if name != "redact_usage" else {})
            if value and (field := cls.model_fields.get(name)):
                given[name] = [*given.get(name, ()), value] if field.default == [] else value
        query = parse(cls, given)
        if query.encoding in _RAW and not query.sample_rate:
            raise unsupported("sample_rate", f"encoding={query.encoding} needs it.")
        return query

    @property
    def raw(self) -> RawStream | None:
        if self.encoding not in _RAW or not self.sample_rate:
            return None
        return RawStream(_RAW[self.encoding], self.sample_rate, self.channels)

    @property
    def punctuates(self) -> bool:
        return self.punctuate or self.smart_format or self.paragraphs or self.dictation

    @property
    def detects(self) -> bool:
        return any(each.lower() != "false" for each in self.detect_language)

    @property
    def pause(self) -> float | None:
        """The seconds of silence that end a speech, if any do."""
        return None if self.endpointing is None else max(MIN_PAUSE, self.endpointing / 1e3)

    def stream_config(self, models: Models) -> StreamConfig:
        """Return the config that the query asks for, or refuse what the server cannot do."""
        name = self.model
        if name and _DEEPGRAM_MODELS.fullmatch(name) and not models.catalog.find(["speech"], name):
            name = None
        known = models.recognizer(name).languages
        chosen = [each for each in self.detect_language if each.lower() not in ("true", "false")]
        detecting = self.detects or self.language == "multi"
        hinted = chosen + self.language_hint if detecting or not self.language else []
        language = known.to_decode("auto" if detecting else self.language, detecting=bool(hinted))
        if self.dictation:
            check_language(language)
        languages = tuple(dict.fromkeys(map(known.code, hinted)))
        for code in [language] if language else languages:
            if self.profanity_filter and not can_mask(code):
                raise unsupported("profanity_filter", f"It has no list for {language_name(code)}.")
        if diarize := self.diarize or bool(self.diarize_model):
            models.diarizer.check()
        config = StreamConfig(
            turns=TurnDetection(silence=min(self.pause or MAX_PAUSE, MAX_PAUSE)),
            model=models.catalog.speech_model(name),
            language=language,
            languages=languages,
            hotwords=", ".join([*self.keyterm, *map(_without_boost, self.keywords)]),
            dictation=self.dictation,
            partials=self.interim_results,
            word_times=True,
            diarize=diarize,
            numbers="written" if self.smart_format or self.dictation else "unchanged",
            numerals=self.numerals,
            replace=tuple(map(_replacement, self.replace)),
            redact=tuple("numbers" if kind.lower() == "true" else kind for kind in self.redact),
            waits_for_numbers=not self.no_delay,
        )
        check_formatting(config)
        return config


def _replacement(pair: str) -> str:
    """Turn FIND:REPLACEMENT into FROM=TO. A capital in what to find makes the case count."""
    source, _, target = pair.partition(":")
    if "=" in source:
        raise unsupported("replace", "Give FIND:REPLACEMENT, with no = in FIND.")
    return f"{source}={target}" if source == source.lower() else f'"{source}"={target}'


def _without_boost(keyword: str) -> str:
    if re.search(r":-[\d.]+$", keyword):
        raise unsupported("keywords", "A word can be favoured, but not suppressed.")
    return re.sub(r":[\d.]+$", "", keyword)
