"""Fetch the models that `serve` would load with the same flags, so that it can start offline."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from antiphon.cli.main_model import settings_of
from antiphon.config.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    Settings.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    for path in fetch_all(settings_of(args)):
        print(path)
    return 0


def fetch_all(settings: Settings) -> Iterator[Path]:
    from antiphon.asr.live.smart_turn import find_turn_model
    from antiphon.diarize.models import Embedder, Segmenter
    from antiphon.models.files import hub
    from antiphon.models.files.onnx_files import fetch_model
    from antiphon.tts.kokoro.files import find_kokoro
    from antiphon.tts.piper.pinyin import fetch_pinyin
    from antiphon.tts.piper.voices import fetch_voices, reads_pinyin

    engine = settings.engine
    for name in settings.speech.models if settings.has_speech else ():
        yield hub.fetch(name, cache=engine.download_dir)
    if settings.has_speech and (path := find_turn_model(settings.sessions, engine.download_dir)):
        yield path
    if (speakers := settings.speakers).diarization == "eager":
        yield fetch_model(speakers.segmentation_model, Segmenter.flag, engine.download_dir)
        yield fetch_model(speakers.speaker_model, Embedder.flag, engine.download_dir)
    if settings.has_chat:
        yield hub.fetch(engine.model, revision=engine.revision, cache=engine.download_dir)
        if engine.tokenizer != engine.model or engine.tokenizer_revision:
            name, revision = str(engine.tokenizer), engine.tokenizer_revision
            yield hub.fetch(name, revision=revision, cache=engine.download_dir, weights=False)
    if settings.voices.kokoro:
        yield from find_kokoro(settings.voices, engine.download_dir) or ()
    voices = fetch_voices(settings.voices, engine.download_dir).values()
    yield from voices
    if any(map(reads_pinyin, voices)):
        yield from fetch_pinyin(engine.download_dir)
    for name in settings.pooling.models.values():
        yield hub.fetch(name, cache=engine.download_dir)
