"""The accuracy of a server on every set of the corpus, uploaded and live. Nothing here is timed.

python -m benchmarks.scoreboard [ROW ...] [--full] [--url URL | --peer] [flags of antiphon serve]

A ROW chooses those whose names start with it. Without --full, the large sets are thinned.
"""

import argparse
import asyncio
import base64
import contextlib
import functools
import io
import json
import re
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jiwer
import numpy as np
import soundfile
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

from antiphon.audio import pcm
from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.cli.bench.target import Target, map_concurrently
from benchmarks import common
from benchmarks import speech_sets as sets
from benchmarks.speech_sets import CALLER, CLERK, DIGITS, FORMS, Clip, Turn
from tests.support import serve

_CALLERS = 4
# The models' own words are scored, and each digit of a list keeps its turn. See figures.py.
_UNFORMATTED = {"numbers": "unchanged"}
_normalize = EnglishTextNormalizer({})


class Heard(NamedTuple):
    """A server's transcript of one clip."""

    turns: list[Turn]
    languages: list[str]

    @property
    def text(self) -> str:
        return " ".join(turn.text.strip() for turn in self.turns)


Results = Sequence[tuple[Clip, Heard]]
Metric = Callable[[Results], tuple[str, float, str]]  # a name, a value and a unit
Way = Callable[[Target, Clip, dict[str, Any]], Awaitable[Heard]]


async def uploaded(target: Target, clip: Clip, hints: dict[str, Any]) -> Heard:
    soundfile.write(file := io.BytesIO(), clip.samples, SAMPLE_RATE, "FLOAT", format="WAV")
    form = hints | {"response_format": "verbose_json", "timestamp_granularities": "word"}
    async with target.http() as http:
        reply = await http.post("audio/transcriptions", data=form, files={"file": file.getvalue()})
    body = reply.json()
    parts = body["words"] if clip.turns else body["segments"]
    turns = [Turn(p["start"], p["end"], p.get("text") or p["word"]) for p in parts]
    return Heard(turns, [segment["language"] for segment in body["segments"]])


async def live(target: Target, clip: Clip, hints: dict[str, Any]) -> Heard:
    """The finals of a session with server VAD, which do not depend on the audio's pace."""
    audio = {"format": {"type": "audio/pcm", "rate": SAMPLE_RATE}, "transcription": hints}
    settings = {"type": "transcription", "audio": {"input": audio}}
    data = pcm.encode(np.pad(clip.samples, (0, 2 * SAMPLE_RATE)))
    async with target.session("intent=transcription", settings) as line:
        for at in range(0, len(data), size := 2**17):
            await line.send(
                "input_audio_buffer.append", audio=base64.b64encode(data[at : at + size]).decode()
            )
        await line.send("antiphon.mark", name="end")
        await line.until("antiphon.mark")
    items: dict[str, dict[str, Any]] = {}
    for _, event in line.events:
        items.setdefault(event.get("item_id"), {}).update(event)
    finals = [item for item in items.values() if item.get("transcript")]
    return Heard(
        [Turn(f["audio_start_ms"] / 1e3, f["audio_end_ms"] / 1e3, f["transcript"]) for f in finals],
        [language["code"] for final in finals for language in final["languages"]],
    )


def spoken_form(text: str) -> str:
    """Each digit counts as a word, and "a.m." as one, however a code or a time is written."""
    text = re.sub(r"\b([ap]) m\b", r"\1m", _normalize(re.sub(r"(?<=\d)[.:]00\b", "", text)))
    return " ".join(re.findall(r"\d|[^\W\d]+", text.replace("one", "1").replace("$", " ")))


def letters_of(text: str) -> str:
    return "".join(filter(str.isalnum, _normalize(text).replace("one", "1")))


def wer(results: Results) -> tuple[str, float, str]:
    texts = [clip.text for clip, _ in results], [heard.text for _, heard in results]
    return "WER", common.word_error_rate(*texts), "%"


def call_wer(results: Results) -> tuple[str, float, str]:
    texts = (
        [spoken_form(clip.text) for clip, _ in results],
        [spoken_form(h.text) for _, h in results],
    )
    return "WER", 100 * jiwer.wer(*texts), "%"


def cer(results: Results) -> tuple[str, float, str]:
    texts = [letters_of(clip.text) for clip, _ in results], [letters_of(h.text) for _, h in results]
    return "CER", 100 * jiwer.cer(*texts), "%"


def right(results: Results) -> tuple[str, float, str]:
    """The share of turns, or else of clips, with the very words of the reference."""
    verdicts = []
    for clip, heard in results:
        for turn in clip.turns or [Turn(0, np.inf, clip.text)]:
            middle = turn.start - 0.4, turn.end + 0.4
            own = [t.text for t in heard.turns if middle[0] < (t.start + t.end) / 2 < middle[1]]
            verdicts.append(spoken_form(" ".join(own)) == spoken_form(turn.text))
    return "right", 100 * float(np.mean(verdicts)), "%"


def empty(results: Results) -> tuple[str, float, str]:
    return "empty", sum(not heard.text for _, heard in results), f"of {len(results)}"


def with_text(results: Results) -> tuple[str, float, str]:
    return "with text", sum(bool(heard.text) for _, heard in results), f"of {len(results)}"


def mistagged(results: Results) -> tuple[str, float, str]:
    wrong = sum(bool(set(heard.languages) - {clip.language}) for clip, heard in results)
    return "in another language", wrong, f"of {len(results)}"


class Row(NamedTuple):
    clips: Callable[[], list[Clip]]
    metrics: Sequence[Metric]
    hints: dict[str, Any] = {}  # noqa: RUF012
    ways: Sequence[Way] = (uploaded, live)
    thinned: int = 1  # a quick run takes every nth clip


_ENGLISH = {"language": "en"}
_DIGITS = _ENGLISH | {"keywords": list(DIGITS)}
_TERMS = {"keywords": [*DIGITS, "Grafana", "Kubernetes", "Siobhan", "yes", "no", "agent", "refund"]}
_kinds = functools.partial(functools.partial, sets.clips_of)
_callers = functools.partial(sets.call_side, CALLER)
_digits = functools.partial(sets.one_a_turn, "digits")


def _callers_in(form: str) -> Row:
    return Row(lambda: sets.in_form(_callers(), FORMS[form]), [call_wer], _ENGLISH)


ROWS = {
    "Callers": Row(_callers, [call_wer], _ENGLISH),
    **{f"Callers, {form}": _callers_in(form) for form in FORMS},
    "Callers, no language given": Row(_callers, [call_wer, mistagged]),
    "Callers, with keywords": Row(_callers, [call_wer], _DIGITS),
    "Clerks": Row(functools.partial(sets.call_side, CLERK), [call_wer], _ENGLISH),
    "Both sides in mono": Row(sets.mixed_calls, [call_wer]),
    "Digits, one a turn": Row(_digits, [right], _ENGLISH),
    "Digits, one a turn, as keywords": Row(_digits, [right], _DIGITS),
    "Digits, trimmed": Row(_kinds("digit"), [right, empty], _ENGLISH, [uploaded]),
    "Digits, trimmed, no language given": Row(_kinds("digit"), [right, empty], {}, [uploaded], 3),
    "Spelling": Row(functools.partial(sets.one_a_turn, "spelling"), [cer], _ENGLISH),
    "Commands": Row(_kinds("short"), [wer]),
    "Short English in a higher voice": Row(sets.short_english, [mistagged], thinned=2),
    "Common Voice": Row(_kinds("common-voice"), [wer, mistagged], thinned=2),
    "Telephone prompts": Row(_kinds("telephone"), [wer, mistagged]),
    "LibriSpeech": Row(sets.sentences, [wer], thinned=4),
    "LibriSpeech, with terms that it lacks": Row(sets.sentences, [wer], _TERMS, [uploaded], 4),
    "Chapters without pauses": Row(
        lambda: [sets.joined(list(map(sets.without_silence, each))) for each in sets.chapters()],
        [wer],
        thinned=2,
    ),
    "Meetings": Row(_kinds("ami-meetings"), [wer], thinned=2),
    "Music and noise": Row(sets.noises, [with_text]),
    "Music and noise, with terms": Row(sets.noises, [with_text], _TERMS),
}


def served(url: str, row: Row, clips: Sequence[Clip]) -> Iterator[tuple[str, list[Heard]]]:
    for way in row.ways:
        call = functools.partial(way, Target(url), hints=row.hints | _UNFORMATTED)
        yield way.__name__, asyncio.run(map_concurrently(clips, _CALLERS, call))


def by_peer(row: Row, clips: Sequence[Clip]) -> Iterator[tuple[str, list[Heard]]]:
    """faster-whisper runs whisper-base behind its voice filter, and takes only the language."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.wav") for index in range(len(clips))]
        for path, clip in zip(paths, clips, strict=True):
            soundfile.write(path, clip.samples, SAMPLE_RATE)
        files = [(path, row.hints.get("language")) for path in paths]
        passes = common.faster_whisper(common.WHISPER, files, "vad")
    yield "faster-whisper", [Heard([Turn(0, 0, each.text)], []) for each in passes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="; ".join(ROWS))
    parser.add_argument("--full", action="store_true", help="take every clip of every set")
    parser.add_argument("--url", help="of a server that is running already")
    parser.add_argument("--peer", action="store_true", help="score faster-whisper instead")
    parser.add_argument("--texts", type=Path, help="write each reference and transcript here")
    args, flags = parser.parse_known_args()
    starts = tuple(row.lower() for row in args.rows or [""])
    with contextlib.ExitStack() as stack:
        system, texts = by_peer, {}
        if not args.peer:
            url = args.url or stack.enter_context(serve(*common.SPEECH_ONLY, *flags)).url
            system = functools.partial(served, url)
        for name, row in ROWS.items():
            if not name.lower().startswith(starts):
                continue
            clips = row.clips()[:: 1 if args.full else row.thinned]
            for way, heard in system(row, clips):
                results = list(zip(clips, heard, strict=True))
                for label, value, unit in (metric(results) for metric in row.metrics):
                    common.report(f"{name}, {way}: {label}", value, unit)
                texts[f"{name}, {way}"] = [[clip.text, *each] for clip, each in results]
            if args.texts:
                args.texts.write_text(json.dumps(texts, ensure_ascii=False))


if __name__ == "__main__":
    main()
