"""Writes a stored transcript in AssemblyAI's shapes."""

import dataclasses
import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from antiphon.asr.language.scripts import without_script
from antiphon.asr.output.cue_rules import CueRules
from antiphon.asr.output.paragraphs import paragraphs_of, runs_of, sentences_of
from antiphon.asr.output.subtitles import SubtitleFormat, subtitles
from antiphon.asr.segments import Segment, TimedWord
from antiphon.asr.speakers import letter_label
from antiphon.asr.transcript import PUNCTUATION, mean_logprob, text_of
from antiphon.formatting.redaction import PLACEHOLDER
from antiphon.runtime.transcript_jobs.results import decode_result
from antiphon.server.routes.assemblyai.request import POLICIES

Json = dict[str, Any]

_ENTITIES = {f"[{kind.upper()}]": f"[{policy.upper()}]" for policy, kind in POLICIES.items()}
_HASHES = "####"


class TranscriptReply:
    """A result, with the request's `fields` that say how its words are shown."""

    def __init__(self, result: bytes, fields: Json) -> None:
        self._fields = fields
        self.transcript, self._channels = decode_result(result)
        self._numbers = {letter_label(n): str(n + 1) for n in range(self._channels or 0)}

    def whole(self) -> Json:
        transcript, has_speakers = self.transcript, self._fields["speaker_labels"] or self._channels
        turns = runs_of(sentences_of(transcript.segments), math.inf) if has_speakers else []
        codes = list(dict.fromkeys(segment.language for segment in transcript.segments))
        spoken = transcript.language and without_script(transcript.language)
        return self._heading() | {
            "text": text_of(self._shown(transcript.words)).strip(),
            "words": self._word_objects(transcript.words),
            "utterances": list(map(self._passage, turns)) if has_speakers else None,
            "language_code": self._fields.get("language_code") or spoken,
            "language_codes": codes if len(codes) > 1 else self._fields.get("language_codes"),
            "audio_channels": self._channels,
        }

    def sentences(self) -> Json:
        sentences = sentences_of(self.transcript.segments)
        return self._heading() | {"sentences": [self._passage([each]) for each in sentences]}

    def paragraphs(self) -> Json:
        paragraphs = paragraphs_of(sentences_of(self.transcript.segments))
        return self._heading() | {"paragraphs": list(map(self._passage, paragraphs))}

    def subtitles(self, format: SubtitleFormat, characters: int | None) -> str:
        rules = CueRules()
        if characters:  # of a whole caption, in which a line's break counts as one
            lines = min(math.ceil(characters / rules.max_line_width), 4)
            width = min((characters + 1) // lines - 1, 120)
            rules = CueRules(max_line_width=width, max_line_count=lines)
        segments = (
            dataclasses.replace(each, words=self._shown(each.words))
            for each in self.transcript.segments
        )
        return subtitles(dataclasses.replace(self.transcript, segments=(*segments,)), format, rules)

    def _heading(self) -> Json:
        return {
            "confidence": _confidence(self.transcript.words),
            "audio_duration": math.ceil(self.transcript.duration),
            "speech_model_used": self.transcript.model,
        }

    def _passage(self, segments: Sequence[Segment]) -> Json:
        words = [word for segment in segments for word in segment.words]
        return self._described(self._shown(words)) | {"words": self._word_objects(words)}

    def _word_objects(self, words: Iterable[TimedWord]) -> list[Json]:
        return [self._described([word]) for word in self._shown(words) if word.text.strip()]

    def _described(self, words: Sequence[TimedWord]) -> Json:
        return {
            "text": text_of(words).strip(),
            "start": round(1000 * words[0].start),
            "end": round(1000 * words[-1].end),
            "confidence": _confidence(words),
            "speaker": words[0].speaker,
            "channel": words[0].speaker if self._channels else None,
        }

    def _shown(self, words: Iterable[TimedWord]) -> tuple[TimedWord, ...]:
        return tuple(map(self._shown_word, words))

    def _shown_word(self, word: TimedWord) -> TimedWord:
        fields, text = self._fields, word.text
        hidden = PLACEHOLDER.search(text) if fields["redact_pii"] else None
        if not fields["punctuate"]:
            bare = hidden[0] if hidden else text.strip(PUNCTUATION)
            text = " " * bool(bare and text[0].isspace()) + bare
        if hidden:
            is_named = fields.get("redact_pii_sub") == "entity_name"
            text = PLACEHOLDER.sub(
                lambda m: _ENTITIES.get(m[0], m[0]) if is_named else _HASHES, text
            )
        speaker = self._numbers.get(word.speaker or "", word.speaker)
        is_same = (text, speaker) == (word.text, word.speaker)
        return word if is_same else dataclasses.replace(word, text=text, speaker=speaker)


def _confidence(words: Sequence[TimedWord]) -> float:
    """Return the mean probability of the words. One that a chat model translated has none."""
    probabilities = [math.exp(mean_logprob([word])) for word in words if word.pieces]
    return round(statistics.fmean(probabilities), 4) if probabilities else 0.0
