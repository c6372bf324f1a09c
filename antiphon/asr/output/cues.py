"""Groups words into subtitle cues by broadcasters' rules, as web/cues.js does in the console."""

import dataclasses
import math
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from antiphon.asr.output.cue_rules import CueRules
from antiphon.asr.segments import (
    TimedWord,
    displayed_words,
    ends_clause,
    ends_sentence,
    is_abbreviation,
)
from antiphon.asr.transcript import text_of

Words = Sequence[TimedWord]

_SLACK = 0.5  # seconds by which a cue may come early or late, if that gives time to read
_FLICKER = 0.5  # a shorter gap between two cues is closed
_PAUSE = 1.0  # seconds that a cue should not span
# What a break costs: within a phrase, after a clause, after a word like "the", and after "Mr.".
_PHRASE, _CLAUSE, _SHORT_WORD, _ABBREVIATION = 3.0, 1.0, 5.0, 50.0
_TOO_FAST = 4.0  # the cost of each second that a cue lacks to be read
_LONE_WORD = 5.0  # the cost of a cue with one word


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


class NameTag(NamedTuple):
    """A speaker's name, for which there must be room before the words."""

    text: str = ""
    in_every_cue: bool = False  # and not only in the first

    def before(self, words: Words, first: int) -> Words:
        """Return a cue's words with the name, if one that opens with word `first` may need it."""
        if not (self.text and words and (self.in_every_cue or not first)):
            return words
        return [dataclasses.replace(words[0], text=self.text + words[0].text.lstrip()), *words[1:]]


def cues_of(words: Words, rules: CueRules, after: float, until: float, name: NameTag) -> list[Cue]:
    """Return the cues of a passage, which may use the time from `after` to `until`.

    The spoken words decide the times, so a translation has the cues of its original. The
    lines leave room for the `name`, but do not hold it.
    """
    groups = _grouped(words, rules, until, name)
    needs = [_reading_time(_columns(_line(group)), rules) for group in groups]
    # When each cue would best start, and the latest that leaves it the time that its speech has.
    starts, latest, following = [until], [until], until
    for group, need in zip(groups[::-1], needs[::-1], strict=True):
        spoken = group[0].start
        starts.insert(0, max(spoken - _SLACK, min(spoken, starts[0] - need)))
        latest.insert(0, min(spoken + _SLACK, latest[0] - min(need, following - spoken)))
        following = spoken

    cues: list[Cue] = []
    for index, group in enumerate(groups):
        start, due = max(starts[index], after), starts[index + 1]
        end = max(start + needs[index], min(group[-1].end, due))
        if end < due < end + _FLICKER:
            end = due
        after = max(start, min(end, latest[index + 1], start + rules.max_cue_seconds))
        if shown := displayed_words(group):
            first, *rest = _lines(named := name.before(shown, len(cues)), rules)
            first = first if named is shown else first.removeprefix(name.text)
            cues.append(Cue(start, after, [first, *rest]))
    return cues


def _grouped(words: Words, rules: CueRules, until: float, name: NameTag) -> list[Words]:
    """Divide words into the cues whose breaks and reading speed cost least in all."""
    costs, ends = [0.0] * (len(words) + 1), [0] * len(words)
    for first in reversed(range(len(words))):
        costs[first], within, sentences = math.inf, 0.0, 0
        fitting = _fitting(name.before(words[first:], first), rules)
        for end in range(first + 1, first + fitting + 1):
            last, following = words[end - 1], words[end] if end < len(words) else None
            if end > first + 1 and last.end - words[first].start > rules.max_cue_seconds:
                break
            columns = _columns(_line(words[first:end]))
            seconds = (following.start if following else until) - words[first].start
            too_fast = _TOO_FAST * max(0.0, _reading_time(columns, rules) - seconds)
            emptiness = (1 - min(1, columns / rules.max_line_width / rules.max_line_count)) ** 2 / 2
            parting = _break_cost(last, following) if following else 0.0
            # Sentences may share a cue, but one should not begin in another's and run on.
            shared = sentences * (_PHRASE if parting else _CLAUSE)
            lone = _LONE_WORD * (end == first + 1)
            cost = parting + shared + within + too_fast + emptiness + lone + costs[end]
            if cost < costs[first]:
                costs[first], ends[first] = cost, end
            sentences += not parting
            if following and (pause := following.start - last.end) >= _PAUSE:
                within += _PHRASE * pause
    groups, first = [], 0
    while first < len(words):
        groups.append(words[first : ends[first]])
        first = ends[first]
    return groups


def _lines(words: Words, rules: CueRules) -> list[str]:
    """Break words into the fewest lines, of about equal length, where the sense allows."""
    count = next(n for n in range(1, len(words) + 1) if _fitting(words, rules, n) == len(words))
    if count == 1:
        return [_line(words)]
    even = _columns(_line(words)) / count

    def cost(cut: int) -> float:
        if _fitting(words[cut:], rules, count - 1) < len(words) - cut:
            return math.inf
        return (
            _break_cost(words[cut - 1], words[cut]) + abs(_columns(_line(words[:cut])) - even) / 4
        )

    cut = min(range(1, _fitting(words, rules, 1) + 1), key=cost)
    return [_line(words[:cut]), *_lines(words[cut:], rules)]


def _fitting(words: Words, rules: CueRules, lines: int | None = None) -> int:
    """Return how many leading words fit in a cue, or in so many lines. A word is never cut."""
    left, first = lines or rules.max_line_count, 0
    for index in range(1, len(words)):
        if _columns(_line(words[first : index + 1])) > rules.max_line_width:
            left, first = left - 1, index
            if not left:
                return index
    return len(words)


def _break_cost(word: TimedWord, following: TimedWord) -> float:
    if ends_sentence(word, following):
        return 0.0
    if is_abbreviation(word):
        return _ABBREVIATION
    if ends_clause(word) or following.start - word.end >= _PAUSE / 2:
        return _CLAUSE
    # In most languages, articles and prepositions are short, and belong with what follows.
    text = word.text.strip()
    return _SHORT_WORD if len(text) <= 3 and text.islower() else _PHRASE


def _reading_time(columns: int, rules: CueRules) -> float:
    seconds = max(columns / rules.max_characters_per_second, rules.min_cue_seconds)
    return min(seconds, rules.max_cue_seconds)


def _line(words: Words) -> str:
    return " ".join(text_of(words).split())


def _columns(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
