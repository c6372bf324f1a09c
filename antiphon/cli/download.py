"""Fetch the models that `serve` may load with the same flags, so that it can run offline."""

import argparse
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

from antiphon.cli.main_model import settings_of
from antiphon.config.models import SpeakerArgs
from antiphon.config.settings import Settings
from antiphon.errors import NotOnHub, Unobtainable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    Settings.add_flags(parser)
    parser.add_argument(
        "--usual", action="store_true", help="leave out the defaults that load only on demand"
    )


def run(args: argparse.Namespace) -> int:
    settings, missing = settings_of(args), list[Unobtainable]()
    for path in fetch_all(settings, missing, on_demand=not args.usual):
        print(path)
    # A mirror may not offer every default, and the server can do without those.
    return 0 if all(isinstance(error, NotOnHub) for error in missing) else 1


def fetch_all(
    settings: Settings, missing: list[Unobtainable], *, on_demand: bool
) -> Iterator[Path]:
    """Fetch for any machine, since another may serve. Optional models that fail are `missing`."""
    from antiphon.asr.live.smart_turn import find_turn_model
    from antiphon.runtime.specs import LoadPolicy, specs_of

    engine = dataclasses.replace(settings.engine, device="cpu", dtype="auto", quantization="auto")
    names_speakers = dataclasses.replace(settings.speakers, diarization="lazy") != SpeakerArgs()
    for spec in specs_of(dataclasses.replace(settings, engine=engine), any_machine=True):
        is_rare = spec.policy is LoadPolicy.ON_DEMAND
        try:
            yield from spec.fetch() if on_demand or not is_rare else ()
        except Unobtainable as error:
            if spec.is_named or not (spec.stand_in or (is_rare and not names_speakers)):
                raise
            missing.append(error)
            print(f"antiphon: {error}. {spec.stand_in}", file=sys.stderr)
    if settings.has_speech and (path := find_turn_model(settings.sessions, engine.download_dir)):
        yield path
