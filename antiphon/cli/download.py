"""Fetch the models that `serve` may load with the same flags, so that it can run offline."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from antiphon.cli.main_model import settings_of
from antiphon.config.settings import Settings
from antiphon.errors import NotOnHub


def add_arguments(parser: argparse.ArgumentParser) -> None:
    Settings.add_flags(parser)
    parser.add_argument(
        "--usual", action="store_true", help="leave out the defaults that load only on demand"
    )


def run(args: argparse.Namespace) -> int:
    for path in fetch_all(settings_of(args), on_demand=not args.usual):
        print(path)
    return 0


def fetch_all(settings: Settings, *, on_demand: bool) -> Iterator[Path]:
    """Fetch for any machine, since the one that will serve may be larger than this one."""
    from antiphon.asr.live.smart_turn import find_turn_model
    from antiphon.runtime.specs import LoadPolicy, specs_of

    for spec in specs_of(settings, any_machine=True):
        is_rare = spec.policy is LoadPolicy.ON_DEMAND
        try:
            yield from spec.fetch() if on_demand or not is_rare else ()
        except NotOnHub as error:
            if not is_rare and not (spec.stand_in and spec.kind == "voice"):
                raise
            print(f"antiphon: {error}. {spec.stand_in}", file=sys.stderr)
    if settings.has_speech and (
        path := find_turn_model(settings.sessions, settings.engine.download_dir)
    ):
        yield path
