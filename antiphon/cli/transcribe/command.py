"""Transcribe files and folders, without a server."""

import argparse
import contextlib
import functools
import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from antiphon.asr.output.cue_rules import CueRules
from antiphon.cli.interrupts import exit_at_once
from antiphon.cli.lasting import lasting_objects
from antiphon.cli.transcribe.ledger import Ledger, Origin
from antiphon.cli.transcribe.outputs import find_recordings, name_outputs, write_atomically
from antiphon.cli.transcribe.placement import FORMATS, missing_outputs
from antiphon.config import flags
from antiphon.config.engine import EngineArgs
from antiphon.config.models import (
    AUTO_MODEL,
    RemoteChatArgs,
    SpeakerArgs,
    SpeechArgs,
    TranslationArgs,
)
from antiphon.config.transcription import TranscriptionOptions
from antiphon.errors import AntiphonError, EngineError, RequestError, StartupError
from antiphon.models.files.provenance import digest, digests, file_digest, identities, identity

if TYPE_CHECKING:
    from antiphon.asr.segments import Transcript
    from antiphon.cli.transcribe.speakers_file import SpeakersFile
    from antiphon.offline.transcriber import Transcriber

_API_NAMES = {"text": "txt", "verbose_json": "json"}
_ENGINE_OPTIONS = ("device", "dtype", "quantization", "download_dir")
_SPEECH_OPTIONS = ("default_language", "encoder_input")
_OPTIONS = (*sorted(flags.names(TranscriptionOptions)), "audio_track")
_SPEAKER_MODELS = ("segmentation_model", "speaker_model")
_TRANSLATOR = (
    "chat_model",
    "chat_url",
    "chat_url_model",
    "translation_languages",
    "translation_model",
)
# An output whose record is older than an option was made with that option's default.
_DEFAULTS = {name: getattr(TranscriptionOptions(), name) for name in _OPTIONS}
_DEFAULTS |= {
    "chat_model": None,
    "chat_url": None,
    "paragraph_times": False,
    "speakers_file": False,
}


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
    add("--overwrite", action="store_true", help="replace a recording's earlier outputs")
    flags.add_flags(parser, TranscriptionOptions)
    add("--chat-model", help="a chat model that translates: a hub id or a folder")
    add("--audio-track", type=_track, help="of several sound tracks: one's number, or all")
    add(
        "--known-speaker",
        action="append",
        default=[],
        type=_known_speaker,
        metavar="NAME=FILE",
        help="a few seconds of someone's voice, to name them by; implies --diarize",
    )
    add(
        "--speakers-file",
        type=Path,
        metavar="FILE",
        help="names and voice prints, to which new voices are added; implies --diarize",
    )
    add("--channel-name", action="append", default=[], help="for each separate channel in turn")
    add("--paragraph-times", action="store_true", help="in txt, open each paragraph with its time")
    flags.add_flags(parser, CueRules)
    flags.add_flags(parser, SpeakerArgs, without=["diarization"], env=True)
    flags.add_flags(parser, SpeechArgs, env=True)
    flags.add_flags(parser, RemoteChatArgs, without=["chat_url_context"], env=True)
    flags.add_flags(parser, TranslationArgs, env=True)
    add("--model", dest="speech_model", default=argparse.SUPPRESS, help="as --speech-model")
    others = flags.names(EngineArgs) - set(_ENGINE_OPTIONS)
    flags.add_flags(parser, EngineArgs, without=list(others), env=True)


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    args.cue_rules = flags.build(CueRules, vars(args))
    if len(dict(args.known_speaker)) < len(args.known_speaker):
        raise RequestError("Each --known-speaker needs a name of its own.")
    by_voice = args.known_speaker or args.speakers_file
    if args.channel_name and (by_voice or args.channels != "separate"):
        raise RequestError(
            "--channel-name needs --channels separate, and no --known-speaker or --speakers-file."
        )
    if args.voice_prints and "json" not in (args.format or ()):
        raise RequestError("--voice-prints needs --format json.")
    hinted = args.min_speakers or args.max_speakers or args.voice_prints or by_voice
    args.diarize = bool(args.diarize or hinted or "rttm" in (args.format or ()))
    recordings, problems = find_recordings(args.paths)
    for problem in problems:
        print(f"antiphon: {problem}", file=sys.stderr)
    stems = name_outputs(recordings, args.output_dir)
    failures = skipped = 0
    shape = "{percentage:3.0f}% |{bar}| {elapsed}<{remaining}, {desc}"
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(tqdm(total=len(stems), bar_format=shape, disable=None))
        job = _Job(args, stack)

        def advance(files_done: int, seconds: float = 0, expected: float | None = None) -> None:
            bar.update(files_done + (min(seconds / expected, 1) if expected else 0) - bar.n)

        for index, (recording, stem) in enumerate(stems.items()):
            bar.set_description_str(f"{index}/{len(stems)} done, at {recording.name[:24]}")
            try:
                written = job.do(recording, stem, functools.partial(advance, index))
            except StartupError:
                raise  # every file would meet it
            except Exception as error:
                failures += 1
                bar.write(f"antiphon: {recording}: {_cause(error)}", file=sys.stderr)
            else:
                skipped += not written
                encoding = sys.stdout.encoding or "utf-8"
                for path in written:  # a name in another encoding must not stop a strict stdout
                    bar.write(str(path).encode(encoding, "replace").decode(encoding))
            bar.set_description_str(f"{(done := index + 1)}/{len(stems)} done")
            advance(done)
            if bar.disable:  # a log has no use for a bar, but its reader wants to know too
                print(f"{done}/{len(stems)} files ({done / len(stems):.0%})", file=sys.stderr)
    if skipped:
        print(f"Skipping {skipped} already done; --overwrite does them again.", file=sys.stderr)
    print(f"{len(stems) - failures} done, {failures} failed.", file=sys.stderr)
    return 1 if failures or problems else 0


class _Job:
    """Transcribes recordings one by one. It loads the model only once a recording needs it."""

    def __init__(self, args: argparse.Namespace, stack: contextlib.ExitStack) -> None:
        self._args, self._models = args, stack.enter_context(contextlib.ExitStack())
        # An output from before `numbers` has them unchanged, which was the default then.
        earlier = {"numbers": "unchanged"} if args.numbers != _DEFAULTS["numbers"] else {}
        self._ledger = Ledger(assumed=digests(_DEFAULTS | earlier))
        speech = flags.build(SpeechArgs, vars(args))
        deciding = (*_OPTIONS, *_SPEECH_OPTIONS, "dtype", "quantization")
        settings = {
            "model": identities(speech.models),
            "speech_model": args.speech_model == AUTO_MODEL,
        }
        settings |= {name: getattr(args, name) for name in deciding}
        del settings["allow_damaged"]  # which only lets a file through
        self._translator = {name: getattr(args, name) for name in _TRANSLATOR if _translates(args)}
        settings |= self._translator | (
            {"chat_model": identity(args.chat_model)} if self._translator else {}
        )
        self._file = _speakers_file(args.speakers_file) if args.speakers_file else None
        settings["speakers_file"] = bool(self._file)
        if args.channels == "separate":
            settings["channel_name"] = args.channel_name
        by_voice = args.known_speaker or args.voice_prints or self._file
        if by_voice or (args.diarize and args.channels != "separate"):
            settings |= {name: identity(getattr(args, name)) for name in _SPEAKER_MODELS}
            settings["known_speaker"] = {name: identity(file) for name, file in args.known_speaker}
        own = dict.fromkeys(("srt", "vtt"), vars(args.cue_rules))
        own["txt"] = {"paragraph_times": args.paragraph_times}
        self._settings = {f: digests(settings | own.get(f, {})) for f in args.format or ["txt"]}

    def do(
        self, recording: Path, stem: Path, progress: Callable[[float, float | None], object]
    ) -> list[Path]:
        """Write a recording's missing outputs, and return their paths."""
        args = self._args
        stem.parent.mkdir(parents=True, exist_ok=True)  # first, so that it fails early
        with recording.open("rb") as file:
            piped = None if file.seekable() else file.read()
            content = file_digest(file if piped is None else io.BytesIO(piped))
        place = digest(str(recording.resolve()))
        listed = self._file.speakers() if self._file else []

        def origins(speakers: Iterable[tuple[str, str]]) -> dict[str, Origin]:
            """Each voice's name is a setting of its own, so that a new voice outdates nothing."""
            names = digests({f"speakers_file:{digest(text)}": name for name, text in speakers})
            return {f: Origin(content, place, own | names) for f, own in self._settings.items()}

        @functools.cache
        def transcript() -> "Transcript":
            made = self._transcribe(recording if piped is None else piped, listed, progress)
            if not self._file:
                return made
            # New voices are saved before any output names them, in case the run is interrupted.
            return self._file.enroll(made, listed, dict(args.known_speaker), recording)

        outputs = missing_outputs(
            stem, origins(listed), self._ledger, lambda: transcript().text, overwrite=args.overwrite
        )
        for format, output in outputs.items():
            write_atomically(output, _render(transcript(), format, recording, args))
            heard = {turn.speaker for turn in transcript().turns}
            named = [*transcript().voice_prints.items(), *listed] if self._file else []
            self._ledger.record(output, origins(pair for pair in named if pair[0] in heard)[format])
        if outputs:
            _note_omissions(transcript(), recording)
        return list(outputs.values())

    def _transcribe(
        self,
        audio: Path | bytes,
        listed: list[tuple[str, str]],
        progress: Callable[[float, float | None], object],
    ) -> "Transcript":
        """Transcribe, or raise a `StartupError` if the fault is in the models or the flags."""
        import numpy as np

        args = self._args
        options = {name: getattr(args, name) for name in _OPTIONS}
        options["known_speakers"] = [*listed, *((n, Path(f)) for n, f in args.known_speaker)]
        options["channel_names"] = args.channel_name
        options["voice_prints"] |= bool(self._file)
        with _as_startup_error():
            transcriber = self._transcriber
        try:
            return transcriber.transcribe(audio, progress=progress, **options)
        except EngineError:  # it may have stopped, so the next file gets a new one
            del self._transcriber
            self._models.close()
            raise
        except Exception:
            with _as_startup_error():  # if even silence fails, the file is not to blame
                transcriber.transcribe(np.zeros((1600, len(args.channel_name) or 1)), **options)
            raise

    @functools.cached_property
    def _transcriber(self) -> "Transcriber":
        names = (*_SPEECH_OPTIONS, *_SPEAKER_MODELS, *_ENGINE_OPTIONS)
        options = {name: getattr(self._args, name) for name in names}
        if self._translator:
            options |= self._translator | {"chat_url_key": self._args.chat_url_key}
        with exit_at_once():
            with lasting_objects():
                from antiphon.offline.transcriber import Transcriber

            return self._models.enter_context(Transcriber(self._args.speech_model, **options))


def _speakers_file(path: Path) -> "SpeakersFile":
    from antiphon.cli.transcribe.speakers_file import SpeakersFile

    return SpeakersFile(path)


@contextlib.contextmanager
def _as_startup_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise StartupError(_cause(error)) from error


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, AntiphonError | OSError) else repr(error)


def _translates(args: argparse.Namespace) -> bool:
    return bool(args.translate or args.to_language)


def _render(
    transcript: "Transcript", format: str, recording: Path, args: argparse.Namespace
) -> str:
    from antiphon.asr.output import formats
    from antiphon.asr.output.paragraphs import plain_text
    from antiphon.asr.output.subtitles import subtitles

    if format == "txt":
        return plain_text(transcript, times=args.paragraph_times)
    if format == "rttm":
        return formats.rttm(transcript, recording.stem.encode(errors="replace").decode())
    if format == "json":
        body = formats.verbose(transcript, translated=_translates(args), words=True)
        body |= {"voice_prints": transcript.voice_prints} if args.voice_prints else {}
        return json.dumps(body, ensure_ascii=False) + "\n"
    return subtitles(transcript, "srt" if format == "srt" else "vtt", args.cue_rules)


def _track(text: str) -> int | str:
    if text != "all" and not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"give a number from 1, or all, not {text!r}")
    return text if text == "all" else int(text)


def _known_speaker(text: str) -> tuple[str, str]:
    name, _, file = text.partition("=")
    if not (name and Path(file).expanduser().is_file()):
        raise argparse.ArgumentTypeError(f"give NAME=FILE, with a file that exists, not {text!r}")
    return name, str(Path(file).expanduser())


def _note_omissions(transcript: "Transcript", recording: Path) -> None:
    from antiphon.asr.output import formats

    for kind, spans in formats.omissions(transcript).items():
        times = ", ".join(f"{span['start']:.0f} to {span['end']:.0f} s" for span in spans)
        print(f"antiphon: {recording} is {kind} from {times}", file=sys.stderr)


def _formats(text: str) -> list[str]:
    names = [_API_NAMES.get(name, name) for name in text.lower().replace(" ", "").split(",")]
    if not set(names) <= set(FORMATS):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(FORMATS)}, not {text!r}")
    return names
