"""Finds the text that a grammar fixes, so that one step can take all its tokens.

It follows the masks byte by byte. llguidance's own fast-forward has no bound on its length, and
leaves open any token that the vocabulary could extend, even where the grammar could not.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from llguidance import LLMatcher, LLTokenizer

_MAX_BYTES = 128  # in one jump


class Constraint(NamedTuple):
    """What a grammar says about one position of the output."""

    mask: bytes | None  # a bit for each token that may stand there; None forces `token`
    token: int | None = None  # the constraints after this one hold only if it is chosen


class JumpForward:
    """Plans jumps over one vocabulary. A set of tokens is an integer with a bit for each."""

    def __init__(self, tokenizer: LLTokenizer, texts: Sequence[bytes]) -> None:
        """`texts` has the bytes of each token, and none for a special one."""
        self._tokenizer, self._texts = tokenizer, texts
        by_byte, by_length = collections.defaultdict(list), collections.defaultdict(list)
        for token, text in enumerate(self._texts):
            by_byte[text[:1]].append(token)
            by_length[len(text)].append(token)
        self._byte_tokens = {self._texts[token]: token for token in by_length[1]}
        self._starting_with = {byte: self._set_of(by_byte[byte]) for byte in self._byte_tokens}
        self._of_length = {length: self._set_of(each) for length, each in by_length.items()}
        self._ends = self._set_of(tokenizer.eos_tokens)

    def next_mask(self, matcher: LLMatcher) -> bytes | None:
        """Returns the mask of the next token, or None if the output can only end."""
        if matcher.is_stopped():
            return None
        mask = matcher.compute_bitmask()
        return None if not _allowed(mask) & ~self._ends and matcher.is_accepting() else mask

    def plan(self, matcher: LLMatcher, first_mask: bytes) -> list[Constraint]:
        """Returns a constraint for each token of the fixed text, and for any token after it.

        The text gets the tokenizer's own tokens. One of them stays open to the model's choice if
        a longer token may stand in its place and reach beyond the text.
        """
        if self._only_start(first_mask) is None:
            return []
        tokens = list(self._canonical(self._fixed_text(matcher.deep_copy(), first_mask)))
        matcher, remaining = matcher.deep_copy(), sum(len(self._texts[token]) for token in tokens)
        constraints = []
        mask: bytes | None = first_mask
        for token in tokens:
            if mask is None or not (allowed := _allowed(mask)) >> token & 1:
                break  # the tokenizer normalises this text, or the grammar names tokens by id
            is_open = any(allowed & each for n, each in self._of_length.items() if n > remaining)
            constraints.append(Constraint(mask if is_open else None, token))
            remaining -= len(self._texts[token])
            matcher.consume_token(token)
            mask = self.next_mask(matcher)
        if matcher.is_error():
            return []  # it is reported if the output gets that far
        return constraints if mask is None else [*constraints, Constraint(mask)]

    def _fixed_text(self, matcher: LLMatcher, mask: bytes | None) -> Iterator[int]:
        """Consumes and yields what must come next, as tokens of one byte and special tokens."""
        for _ in range(_MAX_BYTES):
            if mask is None or (token := self._only_start(mask)) is None:
                return
            yield token
            matcher.consume_token(token)
            mask = self.next_mask(matcher)

    def _only_start(self, mask: bytes) -> int | None:
        """Returns the allowed token with which all the allowed tokens start, if there is one."""
        allowed = _allowed(mask)
        if not allowed or allowed & self._ends:
            return None
        last = allowed.bit_length() - 1
        if allowed == 1 << last:
            return last
        byte = self._texts[last][:1]
        if byte not in self._byte_tokens or allowed & ~self._starting_with[byte]:
            return None
        return self._byte_tokens[byte] if allowed >> self._byte_tokens[byte] & 1 else None

    def _canonical(self, tokens: Iterable[int]) -> Iterator[int]:
        for is_text, run in itertools.groupby(tokens, lambda token: bool(self._texts[token])):
            if is_text:
                yield from self._tokenizer.tokenize_bytes(b"".join(self._texts[t] for t in run))
            else:
                yield from run

    def _set_of(self, tokens: Iterable[int]) -> int:
        mask = bytearray(len(self._texts) // 8 + 1)
        for token in tokens:
            mask[token // 8] |= 1 << token % 8
        return _allowed(mask)


def _allowed(mask: bytes | bytearray) -> int:
    return int.from_bytes(mask, "little")
