"""How soon a voice agent answers and falls silent, on the client's clock, in units of P.

python -m benchmarks.voice [conversation] [calls] [barge-in] [-- flags of antiphon serve]
"""

import argparse
import asyncio
import base64
import contextlib
import io
import json
import tempfile
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import numpy as np
import soundfile
from websockets.asyncio.client import ClientConnection, connect

from antiphon.audio import pcm
from antiphon.audio.pcm import Encoding, Samples
from benchmarks.common import faster_whisper, percentile, word_error_rate
from tests import support

PAUSE = 0.5  # seconds: the default silence_duration_ms
FRAME = 0.02  # seconds of audio in an append
LONG_REQUEST = "Tell me a very long story about a dragon."
QUESTIONS = [  # 2 to 4 s each
    "Can you tell me what the capital of France is?",
    "How many legs does a spider usually have?",
    "What should I cook for dinner this evening?",
    "Why does the sky look blue during the day?",
    "Which planet is the closest one to the sun?",
    "How long does it take to boil an egg?",
    "What is a good name for a small black cat?",
    "Who wrote the play about Romeo and Juliet?",
    "Where do penguins live in the wild?",
    "What is the best way to learn a new language?",
    "How much water should I drink every day?",
    "Which ocean is the largest in the world?",
    "Can you suggest a game for a rainy afternoon?",
    "What do bees collect from the flowers?",
    "How far away is the moon from the earth?",
    "What colour do you get from blue and yellow?",
    "Which animal is the fastest runner on land?",
    "When is the best time to plant tomatoes?",
    "What should I pack for a week in the mountains?",
    "How many days are there in a leap year?",
]


def speech(text: str, rate: int) -> Samples:
    """From its first sound to its last, so that the pause is counted from the right sample."""
    samples = support.speak(text, rate)
    audible = np.flatnonzero(np.abs(samples) > 0.01)
    return samples[audible[0] : audible[-1] + 1]


@dataclass
class Exchange:
    question: str
    began: float = 0.0  # when the first sample of speech was sent
    ended: float = 0.0  # and the last
    arrivals: list[tuple[float, Samples]] = field(default_factory=list)
    transcript: str = ""

    @property
    def wait(self) -> float:
        return self.arrivals[0][0] - self.ended - PAUSE

    def gaps(self, rate: int) -> float:
        """Seconds for which a player that starts with the first audio has nothing to play."""
        starved, played_at = 0.0, self.arrivals[0][0]
        for at, samples in self.arrivals:
            starved += max(0.0, at - played_at)
            played_at = max(at, played_at) + len(samples) / rate
        return starved


class Caller:
    """Its microphone is always on, at speaking pace."""

    def __init__(self, socket: ClientConnection, rate: int, encoding: Encoding) -> None:
        self.socket, self.rate, self.encoding = socket, rate, encoding
        self.events: asyncio.Queue[tuple[float, dict[str, Any]]] = asyncio.Queue()
        self._unsent = pcm.NO_SAMPLES
        self._exchange = Exchange("")

    def say(self, question: str) -> Exchange:
        self._unsent, self._exchange = speech(question, self.rate), Exchange(question)
        return self._exchange

    async def until(self, type: str) -> tuple[float, dict[str, Any]]:
        while True:
            at, event = await asyncio.wait_for(self.events.get(), 120)
            assert event["type"] != "error", event
            if event["type"] == "response.output_audio.delta":
                samples = pcm.decode(base64.b64decode(event["delta"]), self.encoding)
                self._exchange.arrivals.append((at, samples))
            elif event["type"] == "response.output_audio_transcript.delta":
                self._exchange.transcript += event["delta"]
            if event["type"] == type:
                return at, event

    async def converse(self, questions: list[str], delay: float = 0.0) -> list[Exchange]:
        await asyncio.sleep(delay)
        exchanges = []
        for question in questions:
            await asyncio.sleep(0.5)
            exchanges.append(self.say(question))
            while (await self.until("response.done"))[1]["response"]["status"] == "cancelled":
                exchanges[-1].arrivals.clear()
        return exchanges

    async def listen(self) -> None:
        async for frame in self.socket:
            self.events.put_nowait((time.perf_counter(), json.loads(frame)))

    async def stream(self) -> None:
        size, due = round(FRAME * self.rate), time.perf_counter()
        while True:
            due += FRAME
            await asyncio.sleep(due - time.perf_counter())
            samples, self._unsent = self._unsent[:size], self._unsent[size:]
            audio = pcm.encode(np.pad(samples, (0, size - len(samples))), self.encoding)
            event = {"type": "input_audio_buffer.append", "audio": base64.b64encode(audio).decode()}
            await self.socket.send(json.dumps(event))
            if len(samples):
                self._exchange.ended = time.perf_counter()
                self._exchange.began = self._exchange.began or self._exchange.ended


@contextlib.asynccontextmanager
async def call(url: str, encoding: Encoding = "pcm", **session: Any) -> AsyncIterator[Caller]:
    line = {"format": {"type": f"audio/{encoding}"}}
    session["audio"] = {"input": line | {"transcription": {"language": "en"}}, "output": line}
    async with connect(f"{url}?model=gpt-realtime") as socket:
        await socket.send(json.dumps({"type": "session.update", "session": session}))
        caller = Caller(socket, 24_000 if encoding == "pcm" else 8_000, encoding)
        tasks = [asyncio.create_task(work) for work in (caller.listen(), caller.stream())]
        try:
            yield caller
        finally:
            for task in tasks:
                task.cancel()


async def conversation(url: str) -> list[Exchange]:
    async with call(url) as caller:
        return await caller.converse(QUESTIONS)


async def calls(url: str) -> list[Exchange]:
    async def one(number: int) -> list[Exchange]:
        async with call(url, "pcmu") as caller:
            return await caller.converse(QUESTIONS[number::3][:5], delay=number)

    return [each for done in await asyncio.gather(*map(one, range(3))) for each in done]


async def barge_in(url: str) -> list[float]:
    """Seconds from the first sample of speech to the cancelled response's end."""
    delays = []
    for question in QUESTIONS[:8]:
        async with call(url, instructions="Write at great length.") as caller:
            item = {"role": "user", "content": [{"type": "input_text", "text": LONG_REQUEST}]}
            response = {"type": "response.create", "response": {"input": [item]}}
            await caller.socket.send(json.dumps(response))
            await caller.until("response.output_audio.delta")
            await asyncio.sleep(0.3)
            exchange = caller.say(question)
            at, done = await caller.until("response.done")
            if done["response"]["status"] == "cancelled":
                delays.append(at - exchange.began + FRAME)  # a frame is sent when it is over
    return delays


def yardsticks(model: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.wav") for number in range(len(QUESTIONS))]
        for path, question in zip(paths, QUESTIONS, strict=True):
            soundfile.write(path, speech(question, pcm.SAMPLE_RATE), pcm.SAMPLE_RATE)
        passes = faster_whisper(model, [(path, "en") for path in paths])
    return {question: each.seconds for question, each in zip(QUESTIONS, passes, strict=True)}


def transcribed_back(url: str, exchange: Exchange) -> str:
    file, samples = io.BytesIO(), np.concatenate([samples for _, samples in exchange.arrivals])
    soundfile.write(file, samples, 24_000, format="WAV")
    route, files = f"{url}/v1/audio/transcriptions", {"file": file.getvalue()}
    return str(httpx.post(route, files=files, data={"language": "en"}, timeout=120).json()["text"])


def report(name: str, exchanges: list[Exchange], rate: int, p: dict[str, float]) -> None:
    waits = [exchange.wait / p[exchange.question] for exchange in exchanges]
    gaps = [exchange.gaps(rate) for exchange in exchanges]
    print(f"{name}: end of the pause to first audio, in P")
    print(f"  median {median(waits):.2f}, p95 {percentile(waits, 95):.2f}")
    print("  each:", *(f"{wait:.2f}" for wait in waits))
    print(
        f"  replies with a gap: {np.count_nonzero(gaps)} of {len(gaps)}, at most {max(gaps):.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="PART")
    words = parser.parse_args().words
    parts = [word for word in words if word in ("conversation", "calls", "barge-in")]
    flags = words[len(parts) :]
    parts = parts or ["conversation", "calls", "barge-in"]
    for question in QUESTIONS:
        speech(question, 24_000), speech(question, 8_000)

    measured = {}
    with support.serve(*flags) as server:
        model = httpx.get(f"{server.url}/v1/models").json()["data"][0]["id"]
        if "conversation" in parts:
            turns = asyncio.run(conversation(server.socket_url))
            measured["20 turns of one conversation"] = turns, 24_000
            heard = [transcribed_back(server.url, turn) for turn in turns]
            errors = word_error_rate([turn.transcript for turn in turns], heard)
            print(f"replies transcribed back: {errors:.1f}% word errors")
        if "calls" in parts:
            measured["3 G.711 calls at once"] = asyncio.run(calls(server.socket_url)), 8_000
        if "barge-in" in parts:
            delays = [round(1e3 * delay) for delay in asyncio.run(barge_in(server.socket_url))]
            print(f"speech to cancelled reply: median {median(delays):.0f} ms; each:", *delays)
    if measured:
        p = yardsticks(model)
        print(f"P: median {median(p.values()):.2f} s")
        for name, (exchanges, rate) in measured.items():
            report(name, exchanges, rate, p)


if __name__ == "__main__":
    main()
