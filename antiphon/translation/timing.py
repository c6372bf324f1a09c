"""Gives a sentence's translation the times of its source words."""

import bisect
import dataclasses
import itertools
import re
from collections.abc import Sequence

from antiphon.asr.segments import Segment, TimedWord, displayed_words, ends_clause
from antiphon.asr.transcript import text_of

_UNSPACED = "\u2e80-\u9fff\uf900-\ufaff"  # Chinese and Japanese, whose lines may break anywhere
# A mark that French sets apart stays with its word.
_WORD = re.compile(rf"\s*(?:[{_UNSPACED}][^\w\s]*|(?:« )?[^\s{_UNSPACED}]+(?: [?!:;»]\S*)*)")


def spaced(text: str) -> str:
    """Return the text with the leading space that it needs to follow other text."""
    return text if re.match(rf"[\s{_UNSPACED}]|$", text) else f" {text}"


def translated(segment: Segment, translation: str) -> Segment:
    """Align a translation: clause to clause if both have as many, and then by share of letters."""
    source = segment.words
    breaks = re.fullmatch(r"(?s)(\s*\n)?.*?(\n\s*)?", text_of(source))  # those that were dictated
    before, after = breaks.groups("") if breaks else ("", "")
    texts = _WORD.findall(spaced(before + translation))
    texts[-1] += after
    words = [dataclasses.replace(source[0], text=text) for text in texts]

    sources, targets = _clauses(source), _clauses(words)
    if len(sources) != len(targets):
        sources, targets = [list(source)], [words]
    aligned = tuple(itertools.chain.from_iterable(map(_distribute, sources, targets)))
    return Segment(tuple(displayed_words(aligned)), aligned)


def _clauses(words: Sequence[TimedWord]) -> list[list[TimedWord]]:
    clauses: list[list[TimedWord]] = [[]]
    for word in words:
        if clauses[-1] and ends_clause(clauses[-1][-1]):
            clauses.append([])
        clauses[-1].append(word)
    return clauses


def _distribute(source: Sequence[TimedWord], words: Sequence[TimedWord]) -> list[TimedWord]:
    ends = list(itertools.accumulate(len(word.text) for word in source))
    scale, done = ends[-1] / len(text_of(words)), 0
    shares: list[list[str]] = [[] for _ in source]
    for word in words:
        shares[bisect.bisect_left(ends, scale * (done + len(word.text) / 2))].append(word.text)
        done += len(word.text)
    return [
        dataclasses.replace(word, translation=tuple(share))
        for word, share in zip(source, shares, strict=True)
    ]
