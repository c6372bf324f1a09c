"""Turns measurements into figures, and figures into a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import jiwer
import numpy as np
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

Figures = dict[str, Any]  # numbers, or spreads of them

_normal = EnglishTextNormalizer({})


def percentile(values: Sequence[float], share: float) -> float:
    return float(np.percentile(values, share))


def percentiles(values: Sequence[float]) -> dict[str, float] | None:
    return {f"p{n}": percentile(values, n) for n in (50, 95, 99)} if len(values) else None


def word_error_rate(references: Sequence[str | None], texts: Sequence[str]) -> float | None:
    """Return the WER in percent, after Whisper's English normalizer, of texts with a reference."""
    pairs = [(_normal(r), _normal(text)) for r, text in zip(references, texts, strict=True) if r]
    return 100 * jiwer.wer([r for r, _ in pairs], [text for _, text in pairs]) if pairs else None


def table(figures: Mapping[str, Any]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, Mapping):
            return "   ".join(f"{name} {cell(each)}" for name, each in value.items())
        return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)

    width = max(map(len, figures))
    return "\n".join(f"{name:<{width}}   {cell(value)}" for name, value in figures.items())
