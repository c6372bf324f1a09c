"""Answer a file of requests in OpenAI's batch format, without a server."""

import argparse
import asyncio
import contextlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from antiphon.cli.interrupts import exit_at_once
from antiphon.cli.run_batch import journal
from antiphon.cli.run_batch.lines import Line, read_lines
from antiphon.cli.run_batch.provenance import Provenance
from antiphon.config import flags
from antiphon.config.engine import EngineArgs
from antiphon.config.models import (
    AUTO_MODEL,
    NO_MODEL,
    ChatArgs,
    PoolingArgs,
    SpeakerArgs,
    SpeechArgs,
    VoiceArgs,
)
from antiphon.config.settings import Settings
from antiphon.config.vllm import add_vllm_flags, flags_of_vllm, without_vllm_arguments
from antiphon.errors import StartupError

_OPTIONS = {
    "chat_model",
    "model_alias",
    "translation_model",
    "served_model_name",
    "lora_modules",
    "max_upload_seconds",
    "max_running_uploads",
}
_GROUPS = SpeechArgs, SpeakerArgs, VoiceArgs, ChatArgs, PoolingArgs, EngineArgs
_OPTIONS = _OPTIONS.union(*map(flags.names, _GROUPS))
_OPTIONS -= {"model", "weight_staging_dir", "weight_transfer_timeout", "profile_dir"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-i", "--input-file", type=Path, required=True, help="the requests, one a line")
    add("-o", "--output-file", type=Path, required=True, help="the results; a rerun adds to it")
    add("--overwrite", action="store_true", help="redo results that other settings made")
    add("--allowed-local-media-path", type=Path, help="a folder whose recordings lines may name")
    flags.add_flags(parser, Settings, without=list(flags.names(Settings) - _OPTIONS), env=True)
    # Not by default, or every translation would load the chat model just to ask what it knows.
    add(
        "--translation-languages",
        nargs="+",
        help="auto, or the languages between which the chat model translates (default: it does "
        "not, and --translation-model does)",
    )
    add("--model", dest="chat_model", default=argparse.SUPPRESS, help="as --chat-model")
    add_vllm_flags(parser, server=True)


def run(args: argparse.Namespace) -> int:
    without_vllm_arguments(flags_of_vllm(args), set())
    args.chat_translates = bool(args.translation_languages)
    args.translation_languages = args.translation_languages or [AUTO_MODEL]
    try:
        with _rereadable(args.input_file) as file:
            return _run(file, args)
    except OSError as error:
        raise StartupError(f"{error.filename or args.output_file}: {error.strerror}") from None


def _run(file: IO[bytes], args: argparse.Namespace) -> int:
    if not (total := sum(1 for _ in read_lines(file))):
        raise StartupError(f"{args.input_file} has no requests")
    provenance = Provenance(Settings.from_options(vars(args)), args.allowed_local_media_path)
    args.output_file.parent.mkdir(parents=True, exist_ok=True)
    with journal.opened(args.output_file) as output:
        done = provenance.done(read_lines(file), output.entries, overwrite=args.overwrite)
        if done:
            print(f"Skipping {len(done)} already done in {args.output_file}.", file=sys.stderr)

        def remaining() -> Iterator[Line]:
            return (line for line in read_lines(file) if line.id not in done)

        failures = None
        try:
            failures = _answer(remaining, output, provenance, args, len(done), total)
        finally:
            output.tidy(finished=failures is not None)
    print(f"{total - failures} done, {failures} failed.", file=sys.stderr)
    return 1 if failures else 0


def _answer(
    remaining: Callable[[], Iterator[Line]],
    output: journal.Journal,
    provenance: Provenance,
    args: argparse.Namespace,
    done: int,
    total: int,
) -> int:
    """Load the models that the remaining lines need, answer those, and return how many failed."""
    if done == total:
        return 0
    needed = {kind for line in remaining() for kind in provenance.kinds_of(line)}
    unused: dict[str, Any] = {f"{kind}_model": NO_MODEL for kind in {"chat", "speech"} - needed}
    unused |= {"turn_model": NO_MODEL} | ({} if "voice" in needed else {"voice": NO_MODEL})
    unused |= {} if "chat" in needed else {"lora_modules": ()}
    if args.chat_translates and "chat" not in needed:
        unused |= {"translation_languages": [NO_MODEL]}
    # With --seed, a resumed run must not draw again what the first one drew.
    stream = str(len(output.entries) or "")
    settings = Settings.from_options(vars(args) | unused | {"seed_stream": stream})
    with exit_at_once():
        from tqdm import tqdm

        from antiphon.cli.run_batch.answers import Answerer
        from antiphon.cli.run_batch.runner import run_lines
        from antiphon.runtime.runtime import Runtime

        runtime = Runtime(settings)
    with (
        contextlib.closing(runtime),
        tqdm(total=total, initial=done, unit="line", disable=None) as bar,
    ):
        answerer = Answerer(runtime, args.allowed_local_media_path)
        at_once = 2 * settings.engine.max_num_seqs  # so that a freed row is filled at once
        return asyncio.run(run_lines(answerer, provenance, remaining(), output, bar, at_once))


@contextlib.contextmanager
def _rereadable(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as copy:  # of a pipe
            shutil.copyfileobj(file, copy)
            yield copy
