"""The side of a `Matcher` that runs llguidance. It imports little, so that forks are cheap."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import llguidance

_tokenizer: llguidance.LLTokenizer


class MatcherState(NamedTuple):
    mask: bytes = b""  # a bit for each token that may come next
    forced: Sequence[int] = ()  # the tokens that must come next, if they were asked for
    complete: bool = False
    error: str = ""


def load(tokenizer_json: str, vocab_size: int, end_tokens: Sequence[int]) -> None:
    global _tokenizer
    _tokenizer = llguidance.LLTokenizer(tokenizer_json, vocab_size, list(end_tokens) or None)


def match(
    grammar: str,
    tokens: Sequence[int],
    fast_forward: bool,
    exchange: Callable[[MatcherState], tuple[Sequence[int], bool]],
) -> Iterable[None]:
    """Trades each state for the next tokens, until the caller closes the fork."""
    limits = llguidance.LLParserLimits(verbose_errors=False)
    try:
        matcher = llguidance.LLMatcher(_tokenizer, grammar, log_level=0, limits=limits)
    except ValueError as error:
        exchange(MatcherState(error=str(error)))
        return ()
    while True:
        tokens, fast_forward = exchange(_advance(matcher, tokens, fast_forward))


def _advance(
    matcher: llguidance.LLMatcher, tokens: Sequence[int], fast_forward: bool
) -> MatcherState:
    if tokens and all(map(matcher.consume_token, tokens)) and matcher.is_stopped():
        return MatcherState(complete=True)
    mask, forced = matcher.compute_bitmask(), list[int]()
    if fast_forward:  # `compute_ff_tokens` gives none for a grammar that sets `no_forcing`
        forced, _ = _tokenizer.tokenize_partial(matcher.compute_ff_bytes(), list(tokens))
    if matcher.is_error():
        return MatcherState(error=matcher.get_error())
    return MatcherState(mask, forced)
