"""Groups segments into sentences and paragraphs, and writes them as plain text."""

import math
from collections.abc import Iterable
from typing import TypeVar

from antiphon.asr.segments import (
    LONG_PAUSE,
    Segment,
    TimedWord,
    Transcript,
    ends_clause,
    ends_sentence,
)
from antiphon.asr.transcript import text_of

T = TypeVar("T", TimedWord, Segment)

_PARAGRAPH_PAUSE, _MAX_SENTENCES = 1.5, 5  # seconds; and in one paragraph
_MAX_SENTENCE = 60.0  # seconds, since a model may write no punctuation at all


def plain_text(transcript: Transcript, *, times: bool = False) -> str:
    """Return a paragraph for each speaker's turn, or without speakers a line for each sentence.

    With `times`, each paragraph opens with its start, and pauses make paragraphs of one voice.
    """
    sentences = sentences_of(transcript.segments)
    has_speakers = any(each.speaker for each in sentences)
    if not (has_speakers or times):
        return "".join(f"{each.text.strip()}\n" for each in sentences)
    blocks = []
    for group in runs_of(sentences, math.inf) if has_speakers else paragraphs_of(sentences):
        seconds = int(group[0].start)
        time = f"[{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}] " * times
        name = f"{group[0].speaker}: " * has_speakers
        text = text_of([word for each in group for word in each.words])
        blocks.append(f"{time}{name}{' '.join(text.split())}\n")
    return "\n".join(blocks)


def sentences_of(segments: Iterable[Segment]) -> list[Segment]:
    """Join each sentence's segments. What another speaker says meanwhile comes after it."""
    sentences: list[Segment] = []
    latest: dict[str | None, int] = {}  # each speaker's last sentence
    for segment in segments:
        at = latest.get(segment.speaker)
        if at is not None and _continues(last := sentences[at], segment, len(sentences) - 1 - at):
            source = last.source_words + segment.source_words
            sentences[at] = Segment(last.words + segment.words, source)
        else:
            latest[segment.speaker] = len(sentences)
            sentences.append(segment)
    return sentences


def paragraphs_of(sentences: Iterable[Segment]) -> list[list[Segment]]:
    return runs_of(sentences, _PARAGRAPH_PAUSE, _MAX_SENTENCES)


def runs_of(items: Iterable[T], pause: float, max_items: float = math.inf) -> list[list[T]]:
    """Split at each longer pause, and wherever the speaker changes."""
    runs: list[list[T]] = []
    for item in items:
        last = runs[-1][-1] if runs and len(runs[-1]) < max_items else None
        if last is None or item.start - last.end > pause or item.speaker != last.speaker:
            runs.append([])
        runs[-1].append(item)
    return runs


def _continues(sentence: Segment, segment: Segment, between: int) -> bool:
    """Whether the segment goes on with a sentence, after which others have said `between` ones."""
    last, first = sentence.words[-1], segment.words[0]
    is_open = not ends_sentence(last, first) and "\n" not in last.text + first.text
    is_near = segment.start - sentence.end < LONG_PAUSE or (not between and ends_clause(last))
    return is_open and is_near and between <= 1 and segment.end - sentence.start <= _MAX_SENTENCE
