"""A transcript as text, as OpenAI's verbose JSON, and as subtitles."""

import html
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from antiphon.speech.faults import compression_ratio
from antiphon.speech.segments import Segment, TimedWord, Transcript, divide, text_of
from antiphon.speech.vocabulary import language_name

SubtitleFormat = Literal["srt", "vtt"]

LINE_COLUMNS = 42
CUE_SECONDS = 7.0
_SHORTEST_CUE = 0.8  # seconds; a cue lingers this long unless the next is due
_JOINER = "\u2060"  # invisible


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
    return body | {"words": word_objects(transcript.segments)} if words else body


def segment_objects(segments: Iterable[Segment], first_id: int = 0) -> list[dict[str, Any]]:
    return [_segment_object(id, segment) for id, segment in enumerate(segments, first_id)]


def word_objects(segments: Iterable[Segment]) -> list[dict[str, Any]]:
    return [
        {
            "word": word.text.strip(),
            "start": round(word.start, 3),
            "end": round(word.end, 3),
            "probability": round(math.exp(_mean_logprob([word])), 4),
        }
        for segment in segments
        for word in segment.words
    ]


def subtitles(transcript: Transcript, format: SubtitleFormat) -> str:
    writer = SubtitleWriter(format)
    return writer.push(transcript.segments) + writer.flush(transcript.duration)


class SubtitleWriter:
    """Writes a subtitle file in parts. A cue is held until it is known how long it may linger."""

    def __init__(self, format: SubtitleFormat) -> None:
        self._format = format
        self._header = "WEBVTT\n\n" if format == "vtt" else ""
        self._held: Sequence[TimedWord] = ()
        self._count = 0
        self._written_ms = 0

    def push(self, segments: Iterable[Segment]) -> str:
        written, self._header = self._header, ""
        for cue in _cues(segments):
            written += self.flush(cue[0].start)
            self._held = cue
        return written

    def flush(self, until: float) -> str:
        words, self._held = self._held, ()
        if not words:
            return ""
        start = words[0].start
        end = min(max(words[-1].end, start + _SHORTEST_CUE), start + CUE_SECONDS, until)
        start_ms = max(round(1000 * start), self._written_ms)
        self._written_ms = end_ms = max(round(1000 * end), start_ms + 1)
        self._count += 1
        text = "\n".join(_lines(words))
        if self._format == "vtt":
            return (
                f"{_clock(start_ms, '.')} --> {_clock(end_ms, '.')}\n{html.escape(text, False)}\n\n"
            )
        # SubRip has no escapes, but players no longer see a tag or a timing in what is broken up.
        text = re.sub(r"[<{\\]|-(?=->)", rf"\g<0>{_JOINER}", text)
        return f"{self._count}\n{_clock(start_ms, ',')} --> {_clock(end_ms, ',')}\n{text}\n\n"


def _segment_object(id: int, segment: Segment) -> dict[str, Any]:
    decode = segment.words[0].decode
    return {
        "id": id,
        "seek": round(100 * segment.start),
        "start": round(segment.start, 3),
        "end": round(segment.end, 3),
        "text": segment.text,
        "tokens": [piece.token for word in segment.words for piece in word.pieces],
        "temperature": decode.temperature,
        "avg_logprob": _mean_logprob(segment.words),
        "compression_ratio": compression_ratio(segment.text),
        "no_speech_prob": decode.no_speech_prob,
        "language": segment.language,
    }


def _mean_logprob(words: Sequence[TimedWord]) -> float:
    logprobs = [piece.logprob for word in words for piece in word.pieces]
    return sum(logprobs) / len(logprobs)


def _cues(segments: Iterable[Segment]) -> Iterator[Sequence[TimedWord]]:
    def fits(words: Sequence[TimedWord]) -> bool:
        brief = words[-1].end - words[0].start <= CUE_SECONDS
        return brief and max(map(_columns, _lines(words))) <= LINE_COLUMNS

    for segment in segments:
        yield from (cue for cue in divide(segment.words, fits) if text_of(cue).strip())


def _lines(words: Sequence[TimedWord]) -> list[str]:
    """One line if that is enough, or else the two most even."""

    def line(part: Sequence[TimedWord]) -> str:
        return " ".join(text_of(part).split())

    if len(words) == 1 or _columns(line(words)) <= LINE_COLUMNS:
        return [line(words)]
    pairs = ([line(words[:index]), line(words[index:])] for index in range(1, len(words)))
    return [text for text in min(pairs, key=lambda pair: max(map(_columns, pair))) if text]


def _columns(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def _clock(milliseconds: int, point: str) -> str:
    seconds, fraction = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{fraction:03}"
