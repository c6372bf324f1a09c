"""Proposes tokens for speculative decoding. A step verifies all at the price of about one."""

from array import array
from collections.abc import Sequence

_MAX_DRAFT_TOKENS = 20  # tokens a step; beyond these, a miss wastes more than a hit saves
_MAX_NGRAM_TOKENS = 4
_NGRAM_SIZE = 3  # tokens that must recur before their sequel is trusted


def propose_from_draft(output: Sequence[int], draft: Sequence[int]) -> list[int]:
    """Returns how `draft` goes on from where the output has reached, after any mismatches."""
    if not output:
        return list(draft[:_MAX_DRAFT_TOKENS])
    # The last tokens recur in the draft, or they do but for one that took another's place.
    for length, replaced in ((3, 0), (2, 0), (1, 0), (2, 1)):
        end = len(output) - replaced
        if end >= length and (places := _ends_of(output[end - length : end], draft)):
            start = min(places, key=lambda place: abs(place - end)) + replaced
            return list(draft[start : start + _MAX_DRAFT_TOKENS])
    return []


def propose_ngram(tokens: Sequence[int]) -> list[int]:
    """Returns what followed the last tokens when they occurred before."""
    places = _ends_of(tokens[-_NGRAM_SIZE:], tokens[:-1])
    return list(tokens[places[-1] : places[-1] + _MAX_NGRAM_TOKENS]) if places else []


def _ends_of(phrase: Sequence[int], tokens: Sequence[int]) -> list[int]:
    """Returns the index after each occurrence of `phrase`. A search of bytes beats a loop."""
    text, wanted = array("i", tokens), array("i", phrase).tobytes()
    data, ends, at = text.tobytes(), [], -1
    while (at := data.find(wanted, at + 1)) >= 0:
        if at % text.itemsize == 0:
            ends.append(at // text.itemsize + len(phrase))
    return ends
