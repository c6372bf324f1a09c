"""Parses a chat model's tokenizer once for all who use it.

Parsing, copying and serialising each hold the GIL, for up to a second with a large vocabulary.
"""

import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokenizers
import transformers
from tokenizers import normalizers

from antiphon.models.device.background import give_way

_lock = threading.Lock()
_parsed: "weakref.WeakValueDictionary[object, ParsedTokenizer]" = weakref.WeakValueDictionary()


class ParsedTokenizer:
    def __init__(self, folder: Path, trust_remote_code: bool) -> None:
        load: Any = transformers.AutoTokenizer.from_pretrained
        self.pretrained = load(folder, trust_remote_code=trust_remote_code)
        give_way()
        self.backend = rebuilt(self.pretrained.backend_tokenizer)
        self.serialised = self.backend.to_str().encode()
        give_way()


def parse_tokenizer(folder: Path, trust_remote_code: bool = False) -> ParsedTokenizer:
    """Returns the tokenizer in `folder`. It is parsed again only if nobody holds it any more."""
    stamps = frozenset((p.name, p.stat().st_mtime_ns) for p in folder.iterdir() if _is_setting(p))
    key = folder.resolve(), stamps, trust_remote_code
    with _lock:
        parsed = _parsed[key] = _parsed.get(key) or ParsedTokenizer(folder, trust_remote_code)
    return parsed


def rebuilt(
    backend: tokenizers.Tokenizer,
    first_step: normalizers.Normalizer | None = None,
    is_literal: Callable[[str], bool] = lambda _: False,
) -> tokenizers.Tokenizer:
    """Returns a tokenizer that shares the vocabulary of `backend`, but neither pads nor truncates.

    It normalises with `first_step` first. Added tokens that are literal are found before that.
    """
    own = tokenizers.Tokenizer(backend.model)
    for part in ("normalizer", "pre_tokenizer", "post_processor", "decoder"):
        setattr(own, part, getattr(backend, part))
    if first_step:
        steps = [step for step in (first_step, backend.normalizer) if step is not None]
        own.normalizer = normalizers.Sequence(steps)
    added = [token for _, token in sorted(backend.get_added_tokens_decoder().items())]
    for index, token in enumerate(added):
        if is_literal(token.content):
            fields: dict[str, Any] = token.__getstate__() | {"normalized": False}
            added[index] = tokenizers.AddedToken(**fields)
    own.add_tokens(added)
    return own


def _is_setting(path: Path) -> bool:
    return path.is_file() and path.suffix != ".safetensors"
