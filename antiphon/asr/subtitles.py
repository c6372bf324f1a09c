"""A transcript as SubRip or WebVTT."""

import html
import re
from collections.abc import Iterable
from typing import Literal

from antiphon.asr.cue_rules import CueRules
from antiphon.asr.cues import Cue, cues_of
from antiphon.asr.segments import Segment, TimedWord, Transcript, ends_sentence

SubtitleFormat = Literal["srt", "vtt"]

# A passage, whose cues are planned together, ends at a long pause, or at a sentence's end once it
# has so many words, or else at several times as many.
_PASSAGE_PAUSE, _PASSAGE_WORDS, _MOST_WORDS = 3.0, 100, 400
_JOINER = "\u2060"  # invisible


def subtitles(transcript: Transcript, format: SubtitleFormat, rules: CueRules) -> str:
    writer = SubtitleWriter(format, rules)
    return writer.push(transcript.segments) + writer.flush(transcript.duration)


class SubtitleWriter:
    """Writes a file a passage at a time. It is the same however the segments are pushed."""

    def __init__(self, format: SubtitleFormat, rules: CueRules) -> None:
        self._format, self._rules = format, rules
        self._header = "WEBVTT\n\n" if format == "vtt" else ""
        self._passage: list[TimedWord] = []
        self._count = 0
        self._written_ms = 0

    def push(self, segments: Iterable[Segment]) -> str:
        written, self._header = self._header, ""
        for word in (word for segment in segments for word in segment.words if word.text.strip()):
            if self._passage and self._ends_before(word):
                written += self.flush(word.start)
            self._passage.append(word)
        return written

    def flush(self, until: float) -> str:
        words, self._passage = self._passage, []
        return "".join(map(self._block, cues_of(words, self._rules, self._written_ms / 1e3, until)))

    def _ends_before(self, word: TimedWord) -> bool:
        last = self._passage[-1]
        enough = _PASSAGE_WORDS if ends_sentence(last, word) else _MOST_WORDS
        return word.start - last.end >= _PASSAGE_PAUSE or len(self._passage) >= enough

    def _block(self, cue: Cue) -> str:
        start_ms = max(round(1000 * cue.start), self._written_ms)
        self._written_ms = end_ms = max(round(1000 * cue.end), start_ms + 1)
        self._count += 1
        text = "\n".join(cue.lines)
        if self._format == "vtt":
            return (
                f"{_clock(start_ms, '.')} --> {_clock(end_ms, '.')}\n{html.escape(text, False)}\n\n"
            )
        # SubRip has no escapes, but players see no tag or timing in what is broken up.
        text = re.sub(r"[<{\\]|-(?=->)", rf"\g<0>{_JOINER}", text)
        return f"{self._count}\n{_clock(start_ms, ',')} --> {_clock(end_ms, ',')}\n{text}\n\n"


def _clock(milliseconds: int, point: str) -> str:
    seconds, fraction = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{fraction:03}"
