"""The part of `espeak` that runs in the fork server. It imports little, so that a fork is quick."""

import functools
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from typing import Any


@functools.cache
def load() -> Any:
    # Piper's own __init__ would load numpy and ONNX Runtime, whose threads make a fork unsafe.
    if package := importlib.util.find_spec("piper"):
        sys.modules["piper"] = importlib.util.module_from_spec(package)
    from piper.phonemize_espeak import EspeakPhonemizer

    espeak = EspeakPhonemizer()
    espeak.phonemize("en-us", "Hello.")  # a first call spares each fork most of its work
    return espeak


def phonemize(
    voice: str, vowel_clusters: Sequence[tuple[str, ...]], text: str, _: object
) -> Iterator[list[list[str]]]:
    options = {"vowel_clusters": set(vowel_clusters)} if vowel_clusters else {}
    yield load().phonemize(voice, text, **options)
