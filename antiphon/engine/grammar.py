"""Holds an output to a grammar, through llguidance."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import llguidance
import numpy as np
import torch
from llguidance.hf import from_tokenizer
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from antiphon.engine.request import Request
from antiphon.errors import RequestError


class Grammars:
    """The state of each constrained request's grammar."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerFast, vocab_size: int, end_tokens: Sequence[int]
    ) -> None:
        self._vocab_size = vocab_size
        self._tokenizer = from_tokenizer(tokenizer, vocab_size, list(end_tokens) or None)
        self._matchers: WeakKeyDictionary[Request, llguidance.LLMatcher] = WeakKeyDictionary()

    def forbidden(self, request: Request) -> Tensor:
        """A mask of the tokens that cannot come next."""
        if request not in self._matchers:
            grammar = str(request.sampling.grammar)
            self._matchers[request] = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
        matcher = self._matchers[request]
        bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
        if matcher.is_error():
            cause = matcher.get_error().partition("\n")[0]
            raise RequestError(f"The output cannot be held to its grammar: {cause}")
        return torch.from_numpy(np.unpackbits(bits, bitorder="little")[: self._vocab_size] == 0)

    def consume(self, request: Request, token: int) -> bool:
        """Returns whether the output is complete."""
        matcher = self._matchers[request]
        return matcher.consume_token(token) and matcher.is_stopped()
