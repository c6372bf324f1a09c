"""Transcribe files and folders, without a server."""

import argparse
import functools
import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from antiphon import flags
from antiphon.commands.interrupts import exit_at_once
from antiphon.commands.outputs import find_recordings, name_outputs, write_atomically
from antiphon.engine.args import EngineArgs
from antiphon.errors import RequestError
from antiphon.speech.args import SpeechArgs
from antiphon.speech.cue_rules import CueRules

if TYPE_CHECKING:
    from antiphon.speech.segments import Transcript
    from antiphon.speech.transcriber import Transcriber

FORMATS = ("txt", "json", "srt", "vtt")
_API_NAMES = {"text": "txt", "verbose_json": "json"}
_ENGINE_OPTIONS = ("device", "dtype", "quantization", "download_dir")
_DECODING_OPTIONS = ("language", "translate", "prompt", "hotwords", "beam_size")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="a recording, or a folder of them")
    add("--output-dir", type=Path, help="where to write (default: beside each recording)")
    add(
        "--format",
        action="extend",
        type=_formats,
        help=f"any of {', '.join(FORMATS)}; repeat it or join with commas (default: txt)",
    )
    add("--overwrite", action="store_true", help="replace outputs that exist")
    add("--language", help="a code or an English name (default: --default-language)")
    add("--translate", action="store_true", help="write English, whatever is spoken")
    add("--prompt", default="", help="text whose style and spelling to follow")
    add("--hotwords", default="", help="names and terms to expect")
    add("--beam-size", type=int, default=1, help="beams to search (default: 1, greedy)")
    flags.add_flags(parser, CueRules)
    flags.add_flags(parser, SpeechArgs, env=True)
    add("--model", dest="speech_model", default=argparse.SUPPRESS, help="as --speech-model")
    others = flags.names(EngineArgs) - set(_ENGINE_OPTIONS)
    flags.add_flags(parser, EngineArgs, without=list(others), env=True)


def run(args: argparse.Namespace) -> int:
    args.cue_rules = flags.build(CueRules, vars(args))
    recordings, problems = find_recordings(args.paths)
    for problem in problems:
        print(f"antiphon: {problem}", file=sys.stderr)
    work = {}
    for recording, stem in name_outputs(recordings, args.output_dir).items():
        outputs = {f: stem.with_name(f"{stem.name}.{f}") for f in args.format or ["txt"]}
        if missing := {f: at for f, at in outputs.items() if args.overwrite or not at.is_file()}:
            work[recording] = missing
    if skipped := len(recordings) - len(work):
        print(f"Skipping {skipped} already done; --overwrite does them again.", file=sys.stderr)
    failures = _transcribe_all(work, args) if work else 0
    return 1 if failures or problems else 0


def _transcribe_all(work: Mapping[Path, Mapping[str, Path]], args: argparse.Namespace) -> int:
    from tqdm import tqdm

    names = ("default_language", "encoder_input", *_ENGINE_OPTIONS)
    options = {name: getattr(args, name) for name in names}
    with exit_at_once():
        from antiphon.speech.transcriber import Transcriber

        transcriber = Transcriber(args.speech_model, **options)
    failures = 0
    shape = "{percentage:3.0f}% |{bar}| {elapsed}<{remaining}, {desc}"
    with transcriber, tqdm(total=len(work), bar_format=shape, disable=None) as bar:

        def advance(files_done: int, seconds: float = 0, expected: float | None = None) -> None:
            bar.update(files_done + (min(seconds / expected, 1) if expected else 0) - bar.n)

        for index, (recording, outputs) in enumerate(work.items()):
            bar.set_description_str(f"{index}/{len(work)} done, at {recording.name[:24]}")
            try:
                _transcribe(
                    transcriber, recording, outputs, args, functools.partial(advance, index)
                )
            except (OSError, RequestError) as error:
                if isinstance(error, RequestError) and error.param != "file":
                    raise  # the fault is in the flags, and every file would meet it
                failures += 1
                bar.write(f"antiphon: {recording}: {error}", file=sys.stderr)
            else:
                # A name in another encoding must not stop the run where stdout is strict.
                bar.write("\n".join(map(str, outputs.values())).encode(errors="replace").decode())
            advance(index + 1)
            if bar.disable:  # a log has no use for a bar, but its reader wants to know too
                done = index + 1
                print(f"{done}/{len(work)} files ({done / len(work):.0%})", file=sys.stderr)
    print(f"{len(work) - failures} done, {failures} failed.", file=sys.stderr)
    return failures


def _transcribe(
    transcriber: "Transcriber",
    recording: Path,
    outputs: Mapping[str, Path],
    args: argparse.Namespace,
    progress: Callable[[float, float | None], object],
) -> None:
    for output in outputs.values():
        output.parent.mkdir(parents=True, exist_ok=True)  # first, so that it fails early
    decoding = {name: getattr(args, name) for name in _DECODING_OPTIONS}
    transcript = transcriber.transcribe(recording, progress=progress, **decoding)
    for format, output in outputs.items():
        write_atomically(output, _render(transcript, format, args))


def _render(transcript: "Transcript", format: str, args: argparse.Namespace) -> str:
    from antiphon.speech import formats
    from antiphon.speech.subtitles import subtitles

    if format == "txt":
        return "".join(f"{segment.text.strip()}\n" for segment in transcript.segments)
    if format == "json":
        body = formats.verbose(transcript, translated=args.translate, words=True)
        return json.dumps(body, ensure_ascii=False) + "\n"
    return subtitles(transcript, "srt" if format == "srt" else "vtt", args.cue_rules)


def _formats(text: str) -> list[str]:
    names = [_API_NAMES.get(name, name) for name in text.lower().replace(" ", "").split(",")]
    if not set(names) <= set(FORMATS):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(FORMATS)}, not {text!r}")
    return names
