"""The `antiphon` command."""

import argparse
import logging
import sys
from collections.abc import Sequence

from antiphon import __version__
from antiphon.commands import bench, download, run_batch, serve, transcribe
from antiphon.errors import AntiphonError

# Each has a docstring, `add_arguments(parser)` and `run(args)`, and loads torch only in `run`.
COMMANDS = {
    "serve": serve,
    "transcribe": transcribe,
    "run-batch": run_batch,
    "download": download,
    "bench": bench,
}


def main(argv: Sequence[str] | None = None) -> int:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("antiphon").setLevel(logging.INFO)
    try:
        args = _parser().parse_args(argv)
        return int(COMMANDS[args.command].run(args))
    except AntiphonError as error:
        print(f"antiphon: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="antiphon", description="A self-hosted realtime speech and chat server."
    )
    parser.add_argument("--version", action="version", version=f"antiphon {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        summary = command.__doc__
        command.add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser
