"""Runs faster-whisper in the peers' environment: an order on stdin, the passes on stdout."""

import json
import os
import sys
import time
from pathlib import Path

from faster_whisper import BatchedInferencePipeline, WhisperModel, decode_audio


def converted(folder: Path) -> Path:
    """The same weights in CTranslate2's format."""
    target = Path(sys.prefix, "models", folder.name)
    if not target.exists():
        from ctranslate2.converters import TransformersConverter

        extras = ["tokenizer.json", "preprocessor_config.json"]
        converter = TransformersConverter(str(folder), copy_files=extras)
        converter.convert(str(target), quantization="int8")
    return target


def main() -> None:
    order = json.load(sys.stdin)
    cores = len(os.sched_getaffinity(0))
    folder = converted(Path(order["folder"]))
    model = WhisperModel(str(folder), compute_type="int8", cpu_threads=cores)
    runner = BatchedInferencePipeline(model) if order["mode"] == "batched" else model
    options = {"beam_size": 1, "task": order["task"], "vad_filter": order["mode"] != "sequential"}

    def run(audio, language: str | None) -> dict[str, object]:  # type: ignore[no-untyped-def]
        # A clip needs no timestamps and no second try, and is fastest without them.
        short = {"without_timestamps": True, "temperature": 0} if len(audio) <= 480_000 else {}
        started = time.perf_counter()
        segments, _ = runner.transcribe(audio, language=language, **options, **short)
        text = "".join(segment.text for segment in segments)
        return {"text": text.strip(), "seconds": time.perf_counter() - started}

    run(decode_audio(order["clips"][0][0])[:80_000], "en")  # warms it
    json.dump([run(decode_audio(path), language) for path, language in order["clips"]], sys.stdout)


main()
