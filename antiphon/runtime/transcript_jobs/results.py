"""A transcript as it is stored. This JSON is part of the folder's format."""

import json
from typing import Any

from antiphon.asr.segments import Segment, TimedWord, Transcript
from antiphon.asr.transcript import NO_TOKEN, Hypothesis, Piece, mean_logprob
from antiphon.runtime.wire import dumps


def encode_result(transcript: Transcript, channels: int | None = None) -> bytes:
    segments = [
        {
            "language": segment.language,
            "model": segment.model,
            "speaker": segment.speaker,
            "untranslated": segment.untranslated,
            "words": list(map(_row, segment.words)),
            "source": list(map(_row, segment.source)),
        }
        for segment in transcript.segments
    ]
    result = {"language": transcript.language, "duration": transcript.duration}
    result |= {"channels": channels, "untranscribed": transcript.untranscribed}  # type: ignore[dict-item]
    return dumps(result | {"segments": segments}).encode()


def decode_result(data: bytes) -> tuple[Transcript, int | None]:
    """Return the transcript, and the number of channels if they were transcribed apart."""
    result = json.loads(data)
    segments = tuple(
        Segment(_words(each, "words"), _words(each, "source"), each["untranslated"])
        for each in result["segments"]
    )
    skipped = tuple(map(tuple, result["untranscribed"]))
    transcript = Transcript(segments, result["language"], result["duration"], (), skipped)
    return transcript, result["channels"]


def _row(word: TimedWord) -> list[Any]:
    logprob = round(mean_logprob([word]), 5) if word.pieces else None
    return [word.text, word.start, word.end, logprob, word.translation]


def _words(segment: dict[str, Any], name: str) -> tuple[TimedWord, ...]:
    origin = Hypothesis((), segment["language"]), segment["model"], segment["speaker"]
    return tuple(
        TimedWord(
            text,
            start,
            end,
            () if logprob is None else (Piece(NO_TOKEN, text.encode(), logprob),),
            *origin,
            None if translation is None else tuple(translation),
        )
        for text, start, end, logprob, translation in segment[name]
    )
