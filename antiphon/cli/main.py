"""The `antiphon` command."""

import argparse
import faulthandler
import importlib
import logging
import os
import sys
import threading
import warnings
from collections.abc import Sequence

from antiphon.cli.interrupts import INTERRUPTED
from antiphon.config import flags
from antiphon.config.file import with_file
from antiphon.config.version import __version__
from antiphon.config.vllm import normalize_flags
from antiphon.errors import AntiphonError
from antiphon.models.device.background import LOADING_THREAD

# Each has a docstring, `add_arguments(parser)` and `run(args)`, and loads torch only in `run`.
COMMANDS = ("serve", "transcribe.command", "run_batch.command", "download", "bench.command")


def main(argv: Sequence[str] | None = None) -> int:
    status = _run(argv)
    if argv is None and any(t.name.startswith(LOADING_THREAD) for t in threading.enumerate()):
        sys.stdout.flush()
        logging.shutdown()
        os._exit(status)  # Python would wait for a download that has stalled
    return status


def _run(argv: Sequence[str] | None) -> int:
    if not faulthandler.is_enabled():  # a crash in native code then writes each thread's stack
        faulthandler.enable(2)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("antiphon").setLevel(logging.INFO)
    warnings.formatwarning = lambda message, *_: f"{message}\n"
    try:
        args = _parser().parse_args(list(normalize_flags(sys.argv[1:] if argv is None else argv)))
        if getattr(args, "config", None):
            args = with_file(args, args.parser)
        return int(args.run(flags.read_variables(args)))
    except AntiphonError as error:
        print(f"antiphon: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="antiphon", description="A self-hosted realtime speech and chat server."
    )
    parser.add_argument("--version", action="version", version=f"antiphon {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for module in COMMANDS:  # imported this late so that an early Ctrl-C is caught
        command = importlib.import_module(f"antiphon.cli.{module}")
        name = module.partition(".")[0].replace("_", "-")
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run, parser=subparser)
    return parser
