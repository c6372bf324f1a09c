"""Writes a transcript as SubRip or WebVTT."""

import html
import math
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from antiphon.asr.output.cue_rules import CueRules
from antiphon.asr.output.cues import NameTag, cues_of
from antiphon.asr.segments import Segment, TimedWord, Transcript, ends_sentence

SubtitleFormat = Literal["srt", "vtt"]

# A passage, whose cues are planned together, ends at a long pause, or at a sentence's end once it
# has so many words, or else at several times as many.
_PASSAGE_PAUSE, _PASSAGE_WORDS, _MAX_WORDS = 3.0, 100, 400
_JOINER = "\u2060"  # invisible


def subtitles(transcript: Transcript, format: SubtitleFormat, rules: CueRules) -> str:
    writer = SubtitleWriter(format, rules)
    return writer.push(transcript.segments) + writer.flush(transcript.duration)


class _Shown(NamedTuple):
    start_ms: int
    end_ms: int
    text: str
    speaker: str | None


class SubtitleWriter:
    """Writes a file a passage at a time. It is the same however the segments are pushed.

    Cues overlap only where speakers do.
    """

    def __init__(self, format: SubtitleFormat, rules: CueRules) -> None:
        self._format, self._rules = format, rules
        self._header = "WEBVTT\n\n" if format == "vtt" else ""
        self._passage: list[TimedWord] = []
        self._planned: list[_Shown] = []  # cues that another speaker's may yet come before
        self._count = 0
        self._named: str | None = None  # the speaker of the last cue that was written
        self._free_ms = 0  # from when the passage may be shown
        self._shown_ms = dict[str | None, int]()  # until when each speaker has a cue
        self._spoken = dict[str | None, float]()  # until when each has spoken

    def push(self, segments: Iterable[Segment]) -> str:
        written, self._header = self._header, ""
        spoken = (word for segment in segments for word in segment.source_words)
        for word in (word for word in spoken if word.text.strip()):
            if self._passage and self._ends_before(word):
                written += self._close_before(word)
            self._passage.append(word)
            self._spoken[word.speaker] = word.end
        return written

    def flush(self, until: float) -> str:
        self._plan(until, is_overlapped=False)
        return self._write(math.inf)

    def _ends_before(self, word: TimedWord) -> bool:
        last = self._passage[-1]
        enough = _PASSAGE_WORDS if ends_sentence(last, word) else _MAX_WORDS
        is_over = word.start - last.end >= _PASSAGE_PAUSE or len(self._passage) >= enough
        return is_over or word.speaker != last.speaker

    def _close_before(self, word: TimedWord) -> str:
        if all(end <= word.start for who, end in self._spoken.items() if who != word.speaker):
            return self.flush(word.start)
        self._plan(max(word.start, self._passage[-1].end), is_overlapped=True)
        self._free_ms = round(1000 * word.start)
        return self._write(self._free_ms)

    def _plan(self, until: float, *, is_overlapped: bool) -> None:
        words, self._passage = self._passage, []
        speaker = words[0].speaker if words else None
        self._free_ms = max(self._free_ms, self._shown_ms.get(speaker, 0))
        # Where speakers overlap, any cue may come to follow the other one's.
        interleaves, name = is_overlapped or bool(self._planned), NameTag()
        if speaker and self._format == "srt" and (interleaves or speaker != self._named):
            name = NameTag(f"{' '.join(speaker.split())}: ", interleaves)
        for cue in cues_of(words, self._rules, self._free_ms / 1e3, until, name):
            start_ms = max(round(1000 * cue.start), self._free_ms)
            self._free_ms = max(round(1000 * cue.end), start_ms + 1)
            text = "\n".join(cue.lines)
            self._planned.append(_Shown(start_ms, self._free_ms, text, speaker))
        self._shown_ms[speaker] = self._free_ms

    def _write(self, until_ms: float) -> str:
        self._planned.sort()
        due = [cue for cue in self._planned if cue.start_ms <= until_ms]
        del self._planned[: len(due)]
        self._free_ms = max([self._free_ms, *(cue.start_ms for cue in due)])
        return "".join(map(self._block, due))

    def _block(self, cue: _Shown) -> str:
        start_ms, end_ms, text, speaker = cue
        self._count += 1
        if self._format == "vtt":
            voice = f"<v {html.escape(speaker, False)}>" if speaker else ""
            voice = voice.replace("-->", "-- >")  # a name that ends in "--" would start a cue
            times = f"{_clock(start_ms, '.')} --> {_clock(end_ms, '.')}"
            return f"{times}\n{voice}{html.escape(text, False)}\n\n"
        text = f"{speaker}: {text}" if speaker and speaker != self._named else text
        self._named = speaker
        # SubRip has no escapes, but players see no tag or timing in what is broken up.
        text = re.sub(r"[<{\\]|-(?=->)", rf"\g<0>{_JOINER}", text)
        return f"{self._count}\n{_clock(start_ms, ',')} --> {_clock(end_ms, ',')}\n{text}\n\n"


def _clock(milliseconds: int, point: str) -> str:
    seconds, fraction = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{fraction:03}"
