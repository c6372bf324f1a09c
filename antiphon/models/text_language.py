"""Tells a text's language from its letters."""

import copy
import functools
import io
import lzma
import threading
from typing import Any

import numpy as np

_lock = threading.Lock()


def probabilities(text: str) -> dict[str, float]:
    """Returns each language's probability. These allow for length, so one word says little."""
    probs = dict(load().rank("".join(letter for letter in text if not letter.isdigit())))
    del probs["zxx"]  # its class for text in no language
    return probs


@functools.cache
def identifier(languages: tuple[str, ...]) -> Any:
    """Returns py3langid's identifier for these languages. All share one copy of its tables."""
    narrowed = copy.copy(load())
    narrowed.set_languages(list(languages))
    return narrowed


def load() -> Any:
    """Returns the identifier. A second caller waits for the first, and does not unpack it too."""
    with _lock:
        return _unpacked()


@functools.cache
def _unpacked() -> Any:
    """Unpacks the model in memory, where py3langid's own loader would need 65 MiB in TMPDIR."""
    from py3langid.langid import MODEL_DIR, MODEL_FILE, LanguageIdentifier

    with np.load(io.BytesIO(lzma.decompress((MODEL_DIR / MODEL_FILE).read_bytes()))) as model:
        return LanguageIdentifier(
            nb_ptc=model["ptc"],
            nb_pc=model["pc"],
            nb_classes=model["classes"].tolist(),
            tk_nextmove=model["nextmove"].data,
            tk_row=model["nextmove_row"].data,
            tk_output=model["out_feat"].tolist(),
            norm_probs=True,
        )
