"""Finds where a conversation spells out a value, whatever its case, spacing and figures."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from text_to_num import alpha2digit

_UNSPACED = r"\u0e00-\u0e7f\u3040-\u9fff"  # in these scripts, any letter may start a word
_WORD = re.compile(rf"\d+|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+")
_PART = re.compile(r".{1,500}\S*")  # text2num holds the GIL, so it gets a little at a time
_MAX_CHARACTERS = 2**16  # of the latest text
_MAX_PLACES = 32  # of one value, the latest


class Mentions:
    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts

    @functools.cached_property
    def _index(self) -> tuple[str, set[int]]:
        """Returns the words' letters in one string, and the places between words."""
        words = words_of("\n".join(self._texts)[-_MAX_CHARACTERS:])
        return "".join(words), {0, *itertools.accumulate(map(len, words))}

    def has(self, value: Any, rivals: Iterable[Any] = ()) -> bool:
        """Returns whether the value is there, and not just as a part of one of its `rivals`.

        So "medium roast" gives no size, and "iced coffee" no coffee.
        """
        if not (places := list(self._places(value))):
            return False
        longer = [wide for rival in rivals for wide in self._places(rival)]
        return any(
            not any(
                wide != at and wide.start <= at.start and at.stop <= wide.stop for wide in longer
            )
            for at in places
        )

    def _places(self, value: Any) -> Iterator[range]:
        if isinstance(value, bool) or value is None:
            return
        letters = "".join(words_of(f"{value:.15g}" if isinstance(value, float) else str(value)))
        text, breaks = self._index
        end, found = len(text), 0
        while letters and found < _MAX_PLACES and (at := text.rfind(letters, 0, end)) >= 0:
            end = at + len(letters) - 1
            if at in breaks and end + 1 in breaks:
                found += 1
                yield range(at, end + 1)


def words_of(text: str) -> list[str]:
    """Returns the words in lower case and in the singular, with English numbers in figures."""
    parts = _PART.findall(text.replace("_", " ").casefold())
    words = [word for each in parts for word in _WORD.findall(alpha2digit(each, "en", threshold=0))]
    return [word.removesuffix("s") if len(word) > 3 else word for word in words]
