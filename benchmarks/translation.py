"""Translation: each way's chrF, and a live session beside the same sentences as uploads.

python -m benchmarks.translation ways [WAY ...]
python -m benchmarks.translation sentences
python -m benchmarks.translation live [--minutes N] [flags of antiphon serve]
"""

import argparse
import asyncio
import base64
import io
import itertools
import json
import re
from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np
import sacrebleu
import soundfile
import soxr
from websockets.asyncio.client import connect

from antiphon import Transcriber
from antiphon.audio import pcm
from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.cli.bench.target import Target, now
from antiphon.errors import RequestError
from benchmarks import common, speech_sets
from benchmarks.translation_sets import ORDERS, PROMPT_LANGUAGES, Pair, fleurs, prompts
from tests import support
from tests.realtime import wire

WAYS = {
    "default": ("auto", "SmolLM3-3B, in int4"),
    "whisper-base": (common.WHISPER, None),
    "whisper-small": ("openai/whisper-small", None),
    "SmolLM2-360M": (common.PARAKEET, "HuggingFaceTB/SmolLM2-360M-Instruct"),
    "SmolLM2-1.7B": (common.PARAKEET, "HuggingFaceTB/SmolLM2-1.7B-Instruct"),
    "SmolLM3-3B": (common.PARAKEET, "HuggingFaceTB/SmolLM3-3B"),
}
_RATE, _FRAME = 24_000, 0.2  # OpenAI's
_BREATH = 0.3  # seconds between two sentences, which is too short to end a turn
_NEAR = 0.6  # seconds within which a cut is at a sentence's end


def chrf(texts: Sequence[str], references: Sequence[str]) -> float:
    """Without case and punctuation, which FLEURS' texts lack."""
    ours, theirs = ([" ".join(support.words(t)) for t in each] for each in (texts, references))
    return float(sacrebleu.corpus_chrf(ours, [theirs]).score)


def score_ways(names: Sequence[str]) -> None:
    sets = {
        "FLEURS into English": fleurs(),
        "prompts into English": [p for x in PROMPT_LANGUAGES for p in prompts(x, "en", 6)],
        "FLEURS from English": fleurs(into_english=False)[::2],
        "prompts from English": [p for x in PROMPT_LANGUAGES for p in prompts("en", x, 6)],
    }
    for name in names:
        speech, chat = WAYS[name]
        languages = ["all" if chat else "none"]
        chosen = {"chat_model": chat, "translation_languages": languages}
        with Transcriber(speech, **{} if name == "default" else chosen) as models:
            for title, pairs in sets.items():
                if chat or pairs[0].target == "en":
                    texts = [_translated(models, pair) for pair in pairs]
                    common.report(
                        f"{name}: {title}", chrf(texts, [p.reference for p in pairs]), "chrF"
                    )
            if chat:
                spoken = (
                    Pair(support.speak(text), "en", "de", word) for text, word in ORDERS.items()
                )
                kept = sum(
                    bool(re.search(p.reference, _translated(models, p), re.I)) for p in spoken
                )
                common.report(f"{name}: orders that are translated", kept, f"of {len(ORDERS)}")


def _translated(models: Transcriber, pair: Pair) -> str:
    try:
        return models.transcribe(pair.samples, language=pair.source, to_language=pair.target).text
    except RequestError:  # it gave no translation
        return ""


def talk(minutes: float) -> list[Pair]:
    """FLEURS in the middle, and on both sides prompts that are alike, so that they compare."""
    others = [prompts(language, "en", 60) for language in PROMPT_LANGUAGES]
    middle, opening, closing = fleurs(), others[0][::2], others[0][1::2]
    spare = minutes * 60 - sum(map(_seconds, [*opening, *middle, *closing]))
    rest = [*others[1], *others[2]]
    totals = itertools.accumulate(map(_seconds, rest), initial=0)
    return [*opening, *middle, *rest[: sum(total < spare for total in totals)], *closing]


def _seconds(pair: Pair) -> float:
    return len(pair.samples) / SAMPLE_RATE + _BREATH


async def live(server: support.Server, minutes: float) -> None:
    pairs = talk(minutes)
    ends = [end - _BREATH for end in itertools.accumulate(map(_seconds, pairs))]
    events = await _interpreted(server, pairs)
    texts = [(at, e) for at, e in events if e["type"] == "session.output_transcript.delta"]
    uploaded = [await _uploaded(server, pair) for pair in pairs]

    # Each sentence is in the first text that reaches to its end.
    places = [sum(e["elapsed_ms"] / 1e3 < end - _NEAR for _, e in texts) for end in ends]
    places = [min(place, len(texts) - 1) for place in places]
    waits = [texts[place][0] - end for place, end in zip(places, ends, strict=True)]
    for title, (first, last) in {
        "median": (0, ends[-1]),
        "median of the first minute": (0, 60),
        "median of the last minute": (ends[-1] - 60, ends[-1]),
    }.items():
        some = [wait for wait, end in zip(waits, ends, strict=True) if first <= end <= last]
        common.report(f"A sentence's end to its translation, {title}", 1e3 * median(some), "ms")
    common.report("The same, p95", 1e3 * common.percentile(waits, 95), "ms")

    ours, theirs, references, done = [], [], [], 0
    for place, group in itertools.groupby(range(len(pairs)), places.__getitem__):
        indices = list(group)
        ours.append("".join(event["delta"] for _, event in texts[done : place + 1]))
        theirs.append(" ".join(uploaded[index] for index in indices))
        references.append(" ".join(pairs[index].reference for index in indices))
        done = place + 1
    common.report("Live", chrf(ours, references), "chrF")
    common.report("The same sentences, uploaded one by one", chrf(theirs, references), "chrF")
    ratios = [len(a) / max(len(b), 1) for a, b in zip(ours, theirs, strict=True)]
    of = f"of {len(pairs)}"
    common.report("Sentences under half as long as their upload", sum(r < 0.5 for r in ratios), of)
    common.report("Sentences over 1.7 times as long", sum(r > 1.7 for r in ratios), of)
    common.report(
        "Errors, such as a sentence left unspoken", sum("error" in e for _, e in events), "events"
    )
    common.report("The voice is behind by at most", _voice_lag(events), "s")
    for ratio, live_text, upload in zip(ratios, ours, theirs, strict=True):
        if not 0.5 <= ratio <= 1.7:
            print(f"    live: {live_text}\n    upload: {upload}")


async def _interpreted(server: support.Server, pairs: Sequence[Pair]) -> list[tuple[float, Any]]:
    """The events of a session at speaking pace, each with the seconds since it began."""
    quiet = support.silence(_BREATH)
    speech = np.concatenate([part for pair in pairs for part in (pair.samples, quiet)])
    data, size = pcm.encode(soxr.resample(speech, SAMPLE_RATE, _RATE)), round(2 * _RATE * _FRAME)
    async with connect(f"{server.socket_url}/translations", compression=None) as socket:
        start = now()

        async def speak() -> None:
            for count, at in enumerate(range(0, len(data), size), 1):
                await asyncio.sleep(start + count * _FRAME - now())
                audio = base64.b64encode(data[at : at + size]).decode()
                await socket.send(
                    json.dumps({"type": "session.input_audio_buffer.append", "audio": audio})
                )
            await socket.send(json.dumps({"type": "session.close"}))

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(speak())
            return [(now() - start, json.loads(frame)) async for frame in socket]


async def _uploaded(server: support.Server, pair: Pair) -> str:
    soundfile.write(file := io.BytesIO(), pair.samples, SAMPLE_RATE, format="WAV")
    async with Target(server.url).http() as http:
        reply = await http.post("/audio/translations", files={"file": file.getvalue()})
    return str(reply.json()["text"])


def _voice_lag(events: Sequence[tuple[float, Any]]) -> float:
    """From a sentence's end to the start of its sound, for a client that plays all in turn."""
    played_to, lags = 0.0, dict[int, float]()
    for at, event in events:
        if event["type"] == "session.output_audio.delta":
            played_to = max(played_to, at)
            lags.setdefault(event["elapsed_ms"], played_to - event["elapsed_ms"] / 1e3)
            played_to += len(base64.b64decode(event["delta"])) / 2 / _RATE
    return max(lags.values(), default=0.0)


async def sentences(server: support.Server) -> None:
    """The opening of each chapter, read without a pause: by turns, and by sentences."""
    clips = [clip for chapter in speech_sets.chapters() for clip in chapter[:20]]
    reading = speech_sets.joined(list(map(speech_sets.without_silence, clips)))
    samples = np.concatenate([reading.samples, support.silence(1)])
    common.report("Speech", len(samples) / SAMPLE_RATE, "s")
    for title, by_sentence in (("By turns", False), ("With `sentences`", True)):
        settings = wire.listening(transcription={"language": "en", "sentences": by_sentence})
        query = "?intent=transcription"
        async with wire.session(server, query, strict=False, settings=settings) as client:
            start = now()
            await client.append(soxr.resample(samples, SAMPLE_RATE, _RATE))
            events = await client.caught_up()
        texts = [event["transcript"] for event in wire.only(events, wire.COMPLETED)]
        common.report(f"{title}: finals", len(texts), "items")
        common.report(
            f"{title}: WER", common.word_error_rate([reading.text], [" ".join(texts)]), "%"
        )
        common.report(f"{title}: time, sent at once", now() - start, "s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("ways", "sentences", "live"))
    parser.add_argument("--minutes", type=float, default=10)
    args, rest = parser.parse_known_args()
    if args.part == "ways":
        score_ways(rest or list(WAYS))
    else:
        with support.serve(*rest) as server:
            asyncio.run(live(server, args.minutes) if args.part == "live" else sentences(server))


if __name__ == "__main__":
    main()
