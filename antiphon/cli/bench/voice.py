"""Spoken conversations at speaking pace, on the client's clock."""

import asyncio
import base64
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from antiphon.audio import pcm
from antiphon.audio.pcm import Encoding, Samples
from antiphon.cli.bench.corpus import Recording
from antiphon.cli.bench.figures import Figures, percentiles
from antiphon.cli.bench.target import PAUSE, RATES, Connection, Target, speech_end
from antiphon.errors import AntiphonError


@dataclass(frozen=True)
class Exchange:
    wait: float  # from the end of the pause to the first audio
    gaps: float  # seconds for which a player that starts at once has nothing to play
    audio: Samples
    transcript: str


def call(
    target: Target, encoding: Encoding, language: str | None, **settings: Any
) -> AbstractAsyncContextManager[Connection]:
    format = {"format": {"type": f"audio/{encoding}"}}
    asr = {"transcription": {"model": "whisper-1", "language": language}}
    settings |= {"type": "realtime", "audio": {"input": format | asr, "output": format}}
    return target.session(f"model={target.model or 'gpt-realtime'}", settings, encoding)


async def ask(conn: Connection, question: Samples) -> Exchange:
    conn.events.clear()
    lead = np.zeros(round(PAUSE * conn.rate), np.float32)
    async with conn.talking(np.concatenate([lead, question])) as start:
        asked = start + PAUSE + speech_end(question, conn.rate)
        while True:  # a pause within the question may have started a reply too
            at, done = await conn.until("response.done")
            if at > asked and done["response"]["status"] != "cancelled":
                break
    reply = [(at, e) for at, e in conn.events if e.get("response_id") == done["response"]["id"]]
    chunks = [
        (at, pcm.decode(base64.b64decode(event["delta"]), conn.encoding))
        for at, event in reply
        if event["type"] == "response.output_audio.delta"
    ]
    if not chunks:
        raise AntiphonError(f"a reply has no audio: {done['response']['status_details']}")
    gaps, played = 0.0, chunks[0][0]
    for at, samples in chunks:
        gaps += max(0.0, at - played)
        played = max(at, played) + len(samples) / conn.rate
    words = [e["delta"] for _, e in reply if e["type"] == "response.output_audio_transcript.delta"]
    audio = np.concatenate([samples for _, samples in chunks])
    return Exchange(chunks[0][0] - asked - PAUSE, gaps, audio, "".join(words))


async def measure(
    target: Target,
    questions: Sequence[Samples],
    language: str | None,
    calls: int,
    encoding: Encoding,
) -> list[Exchange]:
    """Ask each question on whichever call is free. The calls start a second apart."""
    waiting, results = iter(enumerate(questions)), {}

    async def converse(number: int) -> None:
        await asyncio.sleep(number)
        async with call(target, encoding, language) as conn:
            for index, question in waiting:
                results[index] = await ask(conn, question)

    await asyncio.gather(*map(converse, range(calls)))
    return [results[index] for index in range(len(questions))]


async def run(
    target: Target, recordings: Sequence[Recording], calls: int, encoding: Encoding
) -> Figures:
    questions = [each.samples(RATES[encoding]) for each in recordings]
    exchanges = await measure(target, questions, recordings[0].language, calls, encoding)
    return {
        "turns": len(exchanges),
        "pause_to_first_audio_seconds": percentiles([each.wait for each in exchanges]),
        "gap_seconds": percentiles([each.gaps for each in exchanges]),
    }
