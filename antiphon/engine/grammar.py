"""Holds an output to a grammar, through llguidance."""

import functools
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

import llguidance
import numpy as np
import torch
from torch import Tensor

from antiphon.engine.request import Request
from antiphon.errors import RequestError


class Grammars:
    """The state of each constrained request's grammar."""

    def __init__(self, tokenizer_folder: Path, vocab_size: int, end_tokens: Sequence[int]) -> None:
        self._folder, self._vocab_size, self._end_tokens = tokenizer_folder, vocab_size, end_tokens
        self._matchers: WeakKeyDictionary[Request, llguidance.LLMatcher] = WeakKeyDictionary()

    @functools.cached_property
    def tokenizer(self) -> llguidance.LLTokenizer:
        from llguidance.hf import from_tokenizer
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(self._folder)
        return from_tokenizer(tokenizer, self._vocab_size, list(self._end_tokens) or None)

    def forbidden(self, request: Request) -> Tensor:
        """A mask of the tokens that cannot come next."""
        if request not in self._matchers:
            grammar = str(request.sampling.grammar)
            self._matchers[request] = llguidance.LLMatcher(self.tokenizer, grammar, log_level=0)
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
