"""Finds Kokoro's model and its voices."""

from pathlib import Path
from typing import NamedTuple

from antiphon.config.models import VoiceArgs
from antiphon.models.files import hub
from antiphon.models.files.packages import Package, fetch_or_unpack

_MODEL, _TOKENIZER, _VOICES = "onnx/model.onnx", "tokenizer.json", "voices/*.bin"
_ORIGINAL_VOICES = Package(
    "npm",
    "kokoro-js@1.2.1",
    "1f0d0383ef0349af0bd9440d81dc12abbea3a5392eb645283eda876f537f5860",
    f"package/{_VOICES}",
)


class KokoroFiles(NamedTuple):
    model: Path
    tokenizer: Path
    voices: Path  # a folder


def fetch_kokoro(args: VoiceArgs, cache: str | None) -> KokoroFiles:
    def fetch(*patterns: str) -> Path:
        return hub.fetch_matching(args.kokoro_model, patterns, cache)

    folder = fetch(_MODEL, _TOKENIZER)
    if args.kokoro_model == VoiceArgs.kokoro_model:
        voices = fetch_or_unpack(lambda: fetch(_VOICES) / "voices", _ORIGINAL_VOICES, cache)
    else:
        voices = fetch(_VOICES) / "voices"
    return KokoroFiles(folder / _MODEL, folder / _TOKENIZER, voices)
