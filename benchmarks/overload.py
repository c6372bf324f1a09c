"""Live streams at three times the server's capacity, and beside rude clients, in units of P.

python -m benchmarks.overload [--seconds N] [--model ID] [flags of antiphon serve]
"""

import argparse
import asyncio
import base64
import contextlib
import itertools
import json
from collections.abc import Coroutine, Iterator
from statistics import median

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from antiphon.audio import pcm
from antiphon.cli.bench.target import RATES, Target, now, speech_end
from antiphon.errors import AntiphonError
from benchmarks import common
from tests import support

RATE = RATES["pcm"]
QUERY = "intent=transcription"
COMPLETED = "conversation.item.input_audio_transcription.completed"
MANUAL = {"audio": {"input": {"transcription": {"language": "en"}, "turn_detection": None}}}
ARRIVAL_SECONDS = 3.0  # within which a crowd comes
POLITE, FLOODS = 3, 4  # callers who speak, and at most so many who flood beside them


class Crowd:
    """Callers who speak one sentence after another, and commit right on its last sound."""

    def __init__(self, server: support.Server, sentences: Iterator[tuple[pcm.Samples, float]]):
        self.server, self.sentences = server, sentences
        self.waits: list[float] = []  # in P
        self.refusals: list[float] = []  # seconds that each took
        self.pings: list[float] = []
        self.admitted = 0

    async def run(self, callers: int, seconds: float, *rude: Coroutine[None, None, None]) -> None:
        async with connect(f"{self.server.socket_url}?{QUERY}") as socket:
            beside = [asyncio.create_task(work) for work in (self._ping(socket), *rude)]
            end = now() + seconds
            await asyncio.gather(
                *(self._call(ARRIVAL_SECONDS * n / callers, end) for n in range(callers))
            )
            for task in beside:
                assert task.cancel(), task.exception()
        p95 = common.percentile(self.waits, 95)
        print(f"  {callers} callers, {self.admitted} admitted, {len(self.waits)} finals")
        print(f"  commit to final: median {median(self.waits):.2f} P, p95 {p95:.2f} P")
        for name, times in (("refusal", self.refusals), ("ping", self.pings)):
            if times:
                p95, most = 1e3 * common.percentile(times, 95), 1e3 * max(times)
                print(f"  {name} ({len(times)}): p95 {p95:.0f} ms, longest {most:.0f} ms")

    async def _call(self, delay: float, end: float) -> None:
        await asyncio.sleep(delay)
        while (dialled := now()) < end:
            try:
                await self._speak(end)
            except (InvalidStatus, ConnectionClosed, AntiphonError) as refusal:
                assert "503" in str(refusal) or "streams" in str(refusal) or "1013" in str(refusal)
                self.refusals.append(now() - dialled)
                await asyncio.sleep(1)  # as Retry-After says

    async def _speak(self, end: float) -> None:
        async with Target(self.server.url).session(QUERY, MANUAL) as line:
            for number, (clip, p) in enumerate(self.sentences):
                start = now()
                await line.speak(clip, start)
                await line.send("input_audio_buffer.commit")
                at, _ = await line.until(COMPLETED)
                self.waits.append((at - start - len(clip) / RATE) / p)
                self.admitted += not number
                if now() > end:
                    return

    async def _ping(self, socket) -> None:
        while True:
            self.pings.append(await (await socket.ping()))
            await asyncio.sleep(0.1)


async def flood(server: support.Server, *events: dict, reads: bool) -> None:
    """Sends these events over and over, as fast as the server takes them."""

    async def read(socket) -> None:
        with contextlib.suppress(ConnectionClosed):
            async for _ in socket:
                pass

    frames = [json.dumps(event) for event in events]
    while True:
        socket = await connect(f"{server.socket_url}?{QUERY}", ping_interval=None)
        reading = asyncio.create_task(read(socket)) if reads else None
        try:
            with contextlib.suppress(ConnectionClosed):
                for frame in itertools.cycle(frames):
                    await socket.send(frame)
                    await asyncio.sleep(0)
        finally:
            socket.transport.abort()
            if reading:
                reading.cancel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40, help="of each part (default: 40)")
    parser.add_argument("--model", default=common.SPEECH_MODEL)
    args, flags = parser.parse_known_args()
    recordings = common.sentences(11)
    clips = [
        clip[: round(speech_end(clip, RATE) * RATE)]
        for clip in (r.samples(RATE) for r in recordings)
    ]
    p = [each.seconds for each in common.peer_passes(recordings, args.model)]
    sentences = itertools.cycle(zip(clips, p, strict=True))

    measured = {"ANTIPHON_MAX_LIVE_STREAMS": ""}
    flags = ["--speech-model", args.model, *common.SPEECH_ONLY, *flags]
    with support.serve(*flags, env=measured) as server:
        capacity = server.load()["stream_capacity"]
        print(f"{args.model}, P: median {median(p):.2f} s")
        print(f"three times the capacity of {capacity} streams")
        asyncio.run(Crowd(server, sentences).run(3 * capacity, args.seconds))
        capacity = server.load()["stream_capacity"]
        print(f"  capacity by the end: {capacity}")

        floods = min(capacity - POLITE, FLOODS)
        print(f"beside a flood of updates whose answers go unread, and {floods} floods of speech")
        update = {"type": "session.update", "session": {"instructions": "x" * 1000}}
        audio = [base64.b64encode(pcm.encode(clip, "pcm")).decode() for clip in clips]
        speech = [{"type": "input_audio_buffer.append", "audio": each} for each in audio]
        rude = [flood(server, *speech, reads=True) for _ in range(floods)]
        rude.append(flood(server, update, reads=False))
        asyncio.run(Crowd(server, sentences).run(POLITE, args.seconds, *rude))


if __name__ == "__main__":
    main()
