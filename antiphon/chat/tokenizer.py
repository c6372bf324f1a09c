"""Encodes text into tokens, and tokens into the bytes that they stand for."""

import copy
import functools
import re
import secrets
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import tokenizers

from antiphon.chat.parser import MARKERS
from antiphon.engine.structured.matcher import matcher_server, read_vocabulary
from antiphon.errors import RequestError, StartupError
from antiphon.models.files.tokenizer_files import parse_tokenizer, rebuilt

# Tokenizing takes about a second and 100 MB a million characters, so longer text is not tried.
_CHARACTERS_ALWAYS_TRIED = 2**21
_MAX_CHARACTERS_PER_TOKEN = 32
# Put inside a control token's spelling, it keeps that from being found. The tokenizer then takes it
# out again before it reads the text. No caller can know it.
_ESCAPE = f"guard{secrets.token_hex(12)}"


class Tokenizer:
    """The chat model's tokenizer. Several threads may use it at once."""

    pretrained: Any  # transformers' own

    def __init__(
        self,
        folder: Path | str,
        *,
        vocab_size: int,
        eos_tokens: Sequence[int],
        max_model_len: int,
        trust_remote_code: bool = False,
    ) -> None:
        try:
            self._parsed = parse_tokenizer(Path(folder), trust_remote_code)
            self.matcher_server = matcher_server(self._parsed, vocab_size, eos_tokens)
            self._token_bytes, self._named_by_id = read_vocabulary(self.matcher_server)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise StartupError(f"cannot load the tokenizer in {folder}: {cause}") from None
        self.pretrained, self._backend = copy.copy(self._parsed.pretrained), self._parsed.backend
        self._vocab_size, self._max_model_len = vocab_size, max_model_len
        added = self._backend.get_added_tokens_decoder()
        self._special = {id for id, t in added.items() if t.special and t.content not in MARKERS}
        # Qwen's <tool_call> and its like are markup too, though they are not marked as special.
        controls = (
            t for t in added.values() if t.special or re.fullmatch(r"<.+>|\[.+\]", t.content)
        )
        self._controls = {token.content for token in controls if len(token.content) > 1}
        self._control_prefixes = {spelling[:2] for spelling in self._controls}
        self._tokenizer_size = self._backend.get_vocab_size()

    def escape(self, text: str, keep: Collection[str] = ()) -> str:
        """Returns the text so that `encode` takes its control tokens, but `keep`, as plain text."""
        if any(prefix in text for prefix in self._control_prefixes):
            self._check_length(text)
            for spelling in self._controls.difference(keep):
                text = text.replace(spelling, spelling[0] + _ESCAPE + spelling[1:])
        return text

    @staticmethod
    def unescape(text: str) -> str:
        return text.replace(_ESCAPE, "")

    @functools.cached_property
    def _escaping_backend(self) -> tokenizers.Tokenizer:
        # A control token that is not literal would be found once the escape has gone.
        unescape = tokenizers.normalizers.Replace(_ESCAPE, "")
        return rebuilt(self._backend, unescape, self._controls.__contains__)

    def _check_length(self, text: str) -> None:
        limit = max(_CHARACTERS_ALWAYS_TRIED, _MAX_CHARACTERS_PER_TOKEN * self._max_model_len)
        if len(text) > limit:
            raise RequestError(
                f"The text has {len(text)} characters, and at most {limit} are read for "
                f"a context of {self._max_model_len} tokens.",
                code="context_length_exceeded",
            )

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        self._check_length(text)
        backend = self._escaping_backend if _ESCAPE in text else self._backend
        try:  # unlike `encode`, this lets other threads run
            [encoding] = backend.encode_batch_fast([text], add_special_tokens=add_special_tokens)
        except (TypeError, UnicodeError):
            raise RequestError("The text is not valid Unicode: it has a lone surrogate.") from None
        return encoding.ids

    def decode(self, tokens: Sequence[int]) -> str:
        return self._backend.decode(tokens, skip_special_tokens=False)

    def token_bytes(self, token: int, *, skip_special: bool = False) -> bytes:
        """Returns the bytes of one token, which may be part of a character."""
        if token >= self._tokenizer_size or (skip_special and token in self._special):
            return b""  # a model's vocabulary is often padded beyond its tokenizer's
        return self._token_bytes[token]

    def text_of(self, token: int) -> str:
        return self.token_bytes(token).decode(errors="replace")

    def special_token_id(self, text: str) -> int | None:
        """Returns the token for all of `text`, if grammars must name it by its id."""
        token = self._backend.token_to_id(text)
        return token if token in self._named_by_id else None

    def check(self, tokens: Sequence[int], param: str) -> None:
        if tokens and not 0 <= min(tokens) <= max(tokens) < self._vocab_size:
            bad = next(token for token in tokens if not 0 <= token < self._vocab_size)
            raise RequestError(
                f"{param} has the token id {bad}; ids run from 0 to {self._vocab_size - 1}.",
                param=param,
            )
