"""Tells a text's language from its letters."""

import copy
import functools
import io
import lzma
from typing import Any

import numpy as np


@functools.cache
def identifier(languages: tuple[str, ...]) -> Any:
    """py3langid's, with probabilities among these. All share one copy of its large tables."""
    narrowed = copy.copy(_whole())
    narrowed.set_languages(list(languages))
    return narrowed


@functools.cache
def _whole() -> Any:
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
