"""Writes a transcript as OpenAI's verbose and diarized JSON, and as RTTM."""

import math
from collections.abc import Iterable
from typing import Any

from antiphon.asr.language.codes import language_name
from antiphon.asr.segments import Segment, TimedWord, Transcript
from antiphon.asr.transcript import NO_TOKEN, compression_ratio, mean_logprob, pieces_of, text_of


def heading(transcript: Transcript, translated: bool) -> dict[str, Any]:
    return {
        "task": "translate" if translated else "transcribe",
        "language": language_name(transcript.language) if transcript.language else "unknown",
        "duration": round(transcript.duration, 3),
    }


def verbose(transcript: Transcript, *, translated: bool, words: bool) -> dict[str, Any]:
    body = heading(transcript, translated) | {
        "text": transcript.text,
        "segments": segment_objects(transcript.segments),
    }
    body |= omissions(transcript)
    return body | {"words": word_objects(transcript.segments)} if words else body


def omissions(transcript: Transcript) -> dict[str, list[dict[str, float]]]:
    """Return the times of loud sound without words, and of words without their translation."""
    untranslated = [(each.start, each.end) for each in transcript.segments if each.untranslated]
    return {
        name: [{"start": round(start, 3), "end": round(end, 3)} for start, end in spans]
        for name, spans in (
            ("untranscribed", transcript.untranscribed),
            ("untranslated", untranslated),
        )
        if spans
    }


def segment_objects(segments: Iterable[Segment], first_id: int = 0) -> list[dict[str, Any]]:
    return [_segment_object(id, segment) for id, segment in enumerate(segments, first_id)]


def word_objects(segments: Iterable[Segment]) -> list[dict[str, Any]]:
    return [
        {
            "word": word.text.strip(),
            "start": round(word.start, 3),
            "end": round(word.end, 3),
            **({"probability": round(math.exp(mean_logprob([word])), 4)} if word.pieces else {}),
            **_speaker(word),
        }
        for segment in segments
        for word in segment.words
        if not word.text.isspace()  # a dictated line break
    ]


def diarized_segment(id: int, segment: Segment) -> dict[str, Any]:
    return {
        "type": "transcript.text.segment",
        "id": f"seg_{id}",
        "start": round(segment.start, 3),
        "end": round(segment.end, 3),
        "speaker": segment.speaker,
        "text": segment.text,
    }


def rttm(transcript: Transcript, recording: str) -> str:
    """Return the speakers' turns in NIST's RTTM format, whose fields hold no spaces."""

    def field(text: str) -> str:
        return "_".join(text.split()) or "audio"

    return "".join(
        f"SPEAKER {field(recording)} 1 {start:.3f} {end - start:.3f} "
        f"<NA> <NA> {field(speaker)} <NA> <NA>\n"
        for start, end, speaker in transcript.turns
    )


def _segment_object(id: int, segment: Segment) -> dict[str, Any]:
    decode = segment.words[0].decode
    return {
        "id": id,
        "seek": round(100 * segment.start),
        "start": round(segment.start, 3),
        "end": round(segment.end, 3),
        "text": segment.text,
        "tokens": [p.token for p in pieces_of(segment.source_words) if p.token != NO_TOKEN],
        "temperature": decode.temperature,
        "avg_logprob": mean_logprob(segment.source_words),
        "compression_ratio": compression_ratio(segment.text),
        "no_speech_prob": decode.no_speech_prob,
        "language": segment.language,
        "model": segment.model,
        **({"source_text": text_of(segment.source)} if segment.source else {}),
        **({"untranslated": True} if segment.untranslated else {}),
        **_speaker(segment),
    }


def _speaker(said: Segment | TimedWord) -> dict[str, str]:
    return {"speaker": said.speaker} if said.speaker else {}
