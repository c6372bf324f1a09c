"""Fetch the models that `serve` would load with the same flags, so that it can start offline."""

import argparse

from antiphon.config import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    Settings.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    from antiphon.models import hub
    from antiphon.speech.voices import fetch_voices

    settings = Settings.from_options(vars(args))
    engine = settings.engine
    if settings.has_speech:
        print(hub.fetch(settings.speech.speech_model, cache=engine.download_dir))
    if settings.has_chat:
        print(hub.fetch(engine.model, revision=engine.revision, cache=engine.download_dir))
        if engine.tokenizer != engine.model or engine.tokenizer_revision:
            name, revision = str(engine.tokenizer), engine.tokenizer_revision
            print(hub.fetch(name, revision=revision, cache=engine.download_dir, weights=False))
    for path in fetch_voices(settings.voices, engine.download_dir).values():
        print(path)
    for name in settings.pooling.models.values():
        print(hub.fetch(name, cache=engine.download_dir))
    return 0
