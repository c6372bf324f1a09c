"""The side of a `Matcher` that runs llguidance. It imports little, so that forks are cheap."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import llguidance

from antiphon.engine.structured.jump_forward import Constraint, JumpForward

_tokenizer: llguidance.LLTokenizer
_vocabulary: tuple[Sequence[bytes], frozenset[int]]
_jump_forward: JumpForward


class MatcherState(NamedTuple):
    mask: bytes = b""  # a bit for each token that may come next
    jump: Sequence[Constraint] = ()  # for each of the next tokens, if the grammar fixes some text
    complete: bool = False
    error: str = ""


def load(serialised: bytes, vocab_size: int, end_tokens: Sequence[int]) -> None:
    global _tokenizer, _vocabulary, _jump_forward
    _tokenizer = llguidance.LLTokenizer(serialised.decode(), vocab_size, list(end_tokens) or None)
    spellings = [_tokenizer.decode_bytes([token]) for token in range(vocab_size)]
    special = frozenset(filter(_tokenizer.is_special_token, range(vocab_size)))
    _vocabulary = spellings, special
    texts = [b"" if token in special else text for token, text in enumerate(spellings)]
    _jump_forward = JumpForward(_tokenizer, texts)


def vocabulary(_: object) -> Iterator[tuple[Sequence[bytes], frozenset[int]]]:
    yield _vocabulary


def match(
    grammar: str, tokens: Sequence[int], exchange: Callable[[MatcherState], Sequence[int]]
) -> Iterable[None]:
    """Trades each state for the next tokens, until the caller closes the fork."""
    limits = llguidance.LLParserLimits(verbose_errors=False)
    try:
        matcher = llguidance.LLMatcher(_tokenizer, grammar, log_level=0, limits=limits)
    except ValueError as error:
        exchange(MatcherState(error=str(error)))
        return ()
    while True:
        tokens = exchange(_advance(matcher, tokens))


def _advance(matcher: llguidance.LLMatcher, tokens: Sequence[int]) -> MatcherState:
    matcher.consume_tokens(list(tokens))
    mask = _jump_forward.next_mask(matcher)
    if matcher.is_error():
        return MatcherState(error=matcher.get_error())
    if mask is None:  # an output has at least one token, which is then the end token
        return MatcherState(complete=True) if tokens else MatcherState(matcher.compute_bitmask())
    return MatcherState(mask, _jump_forward.plan(matcher, mask))
