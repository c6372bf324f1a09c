"""Errors in the languages that Parakeet lacks, with no language given. Nothing here is timed.

python -m benchmarks.languages served [--full] [flags of antiphon serve]
python -m benchmarks.languages alone [--full] [--model ID] [--encoder-input padded|tail]

`alone` runs a bare Whisper, both told the language and not. Without --full, half the clips count.
"""

import argparse
import asyncio
import contextlib
import functools
import unicodedata
from collections.abc import Sequence

import jiwer
import opencc

from antiphon.asr.cutting import normalize_level
from antiphon.asr.recognizer import Options
from antiphon.asr.whisper.hallucinations import without_loop
from antiphon.asr.whisper.recognizer import WhisperRecognizer
from antiphon.asr.whisper.worker import WhisperWorker
from antiphon.cli.bench.corpus import Recording
from antiphon.cli.bench.target import Target, map_concurrently
from antiphon.config.engine import EngineArgs
from antiphon.config.models import SpeechArgs
from antiphon.engine.client import Engine
from antiphon.engine.messages import Urgency
from antiphon.runtime.defaults import TURBO
from benchmarks import common
from tests import support

_BY_CHARACTERS = ("zh", "ja", "th")
_simplified = opencc.OpenCC("t2s").convert  # some references are in Traditional characters


def units(text: str, language: str) -> str:
    """Words or characters, without case, punctuation or the optional vowels of Arabic."""
    text = unicodedata.normalize("NFKC", text).replace("İ", "i").casefold()
    if language == "ar":
        text = "".join(c for c in text if unicodedata.category(c) != "Mn")
    words = "".join(" " if unicodedata.category(c)[0] in "PS" else c for c in text).split()
    joined = _simplified("".join(words)) if language == "zh" else "".join(words)
    return " ".join(joined if language in _BY_CHARACTERS else words)


def report_errors(title: str, clips: Sequence[Recording], texts: Sequence[str]) -> None:
    for language in dict.fromkeys(str(clip.language) for clip in clips):
        own = [
            (c.text, text) for c, text in zip(clips, texts, strict=True) if c.language == language
        ]
        sides = ([units(text, language) for text in side] for side in zip(*own, strict=True))
        common.report(f"{title}: {language}", 100 * jiwer.wer(*sides), "%")


def served(clips: Sequence[Recording], flags: Sequence[str]) -> None:
    async def upload(url: str, clip: Recording) -> dict:
        async with Target(url).http() as http:
            files = {"file": (clip.path.name, clip.path.read_bytes())}
            return (await http.post("audio/transcriptions", files=files)).raise_for_status().json()

    with support.serve(*common.SPEECH_ONLY, *flags) as server:
        replies = asyncio.run(map_concurrently(clips, 4, functools.partial(upload, server.url)))
    report_errors("Served", clips, [reply["text"] for reply in replies])
    pairs, of = list(zip(clips, replies, strict=True)), f"of {len(clips)}"
    written = sum(bool(r["text"]) and r["model"] == common.PARAKEET for r in replies)
    common.report("Written down by Parakeet", written, of)
    wrong = [(c, r) for c, r in pairs if [x["code"] for x in r["languages"]] != [c.language]]
    common.report("In another language", len(wrong), of)
    for clip, reply in wrong:
        print(f"    {clip.path.name}, by {reply['model']}: {reply['text']}")


def alone(clips: Sequence[Recording], speech: SpeechArgs) -> None:
    loaders = {"speech": functools.partial(WhisperWorker, speech)}
    with contextlib.closing(Engine(EngineArgs(disable_log_stats=True), loaders)) as engine:
        recognizer = WhisperRecognizer(engine, "speech")

        async def one(recording: Recording) -> tuple[str, str, bool]:
            with recognizer.clips.open(normalize_level(recording.samples()), Urgency.BULK) as clip:
                probs = await clip.languages()
                given, found = recording.language, max(probs, key=probs.__getitem__)
                texts = {
                    c: without_loop(await clip.decode(Options(language=c))) for c in {given, found}
                }
            return texts[given].text, texts[found].text, found != given

        told, untold, is_wrong = zip(*asyncio.run(map_concurrently(clips, 6, one)), strict=True)
    report_errors("Told the language", clips, told)
    report_errors("Not told", clips, untold)
    common.report("In another language", sum(is_wrong), f"of {len(clips)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("part", choices=("served", "alone"))
    parser.add_argument("--full", action="store_true")
    args, rest = parser.parse_known_args()
    clips = common.corpus("other-languages")[:: 1 if args.full else 2]
    if args.part == "served":
        served(clips, rest)
        return
    parser.add_argument("--model", default=TURBO)
    parser.add_argument("--encoder-input", default="padded")
    args = parser.parse_args()
    alone(clips, SpeechArgs(speech_model=args.model, encoder_input=args.encoder_input))


if __name__ == "__main__":
    main()
