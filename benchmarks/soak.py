"""Hours of audio, faster than it is spoken, from mixed callers who hang up and send rubbish.

python -m benchmarks.soak [--hours 2] [--seed N] [flags of antiphon serve]

Each call is first made alone. A word of that transcript which a later one lacks is lost.
"""

import argparse
import asyncio
import base64
import contextlib
import json
import random
import re
import sys
from collections import Counter
from collections.abc import Awaitable, Callable

import httpx
import jiwer
import numpy as np
import psutil
from websockets.asyncio.client import connect

from antiphon.audio import pcm
from antiphon.cli.bench.target import RATES, Connection, Target, now
from benchmarks import common
from tests import support
from tests.media import sound_file

RATE = RATES["pcm"]
COMPLETED = "conversation.item.input_audio_transcription.completed"
TRANSCRIPTION = "intent=transcription"
SCRIPTS, SENTENCES = 4, 3  # what callers choose from, and the length of each
HANG_UPS = 0.15  # the share of calls that are cut off at a random moment
WARM_UP = 0.25  # the share of the audio after which memory must be flat
FLAT_MB = 50

Call = Callable[[int], Awaitable[str]]  # a script's number to its transcript


def hearing(turns: dict | None) -> dict:
    transcription = {"model": "whisper-1", "language": "en"}
    return {"audio": {"input": {"transcription": transcription, "turn_detection": turns}}}


async def pour(line: Connection, samples: pcm.Samples) -> None:
    for at in range(0, len(samples), RATE // 4):
        audio = base64.b64encode(pcm.encode(samples[at : at + RATE // 4], "pcm")).decode()
        await line.send("input_audio_buffer.append", audio=audio)


async def commit(line: Connection, samples: pcm.Samples) -> str:
    line.events.clear()
    await pour(line, samples)
    await line.send("input_audio_buffer.commit")
    return (await line.until(COMPLETED))[1]["transcript"]


class Soak:
    def __init__(self, server: support.Server, http: httpx.AsyncClient, seed: int) -> None:
        self.server, self.http, self.target = server, http, Target(server.url)
        self.random = random.Random(seed)
        self.recordings = common.sentences(SCRIPTS * SENTENCES)
        self.clips = [np.pad(each.samples(RATE), (0, RATE)) for each in self.recordings]
        self.scripts = [np.concatenate(self.clips[n::SCRIPTS]) for n in range(SCRIPTS)]
        self.files = [sound_file(script, RATE, "FLAC") for script in self.scripts]
        self.alone: dict[tuple[Call, int], str] = {}
        self.seconds: Counter[str] = Counter()  # of audio that was heard to its end
        self.counts: Counter[str] = Counter()
        self.marathon_texts: list[tuple[str, str]] = []

    async def live(self, number: int) -> str:
        async with self.target.session(TRANSCRIPTION, hearing({"type": "server_vad"})) as line:
            await pour(line, self.scripts[number])
            await line.send("session.update", session={})  # answered once all has been heard
            await line.until("session.updated")
        self.seconds["live"] += len(self.scripts[number]) / RATE
        return " ".join(e["transcript"] for _, e in line.events if e["type"] == COMPLETED)

    async def voice(self, number: int) -> str:
        settings = hearing(None) | {"max_output_tokens": 8}
        async with self.target.session("model=gpt-realtime", settings) as line:
            text = await commit(line, self.clips[number])
            await line.send("response.create")
            _, done = await line.until("response.done")
            assert done["response"]["status"] != "failed", done
        self.seconds["voice"] += len(self.clips[number]) / RATE
        return text

    async def upload(self, number: int) -> str:
        fields = {"language": "en", "stream": bool(number % 2)}
        files = {"file": self.files[number]}
        reply = await self.http.post("/v1/audio/transcriptions", data=fields, files=files)
        last = reply.raise_for_status().text.split("data: ")[-2 if fields["stream"] else -1]
        self.seconds["upload"] += len(self.scripts[number]) / RATE
        return json.loads(last)["text"]

    async def chat(self, number: int) -> str:
        message = {"role": "user", "content": f"Sum this up: {self.recordings[number].text}"}
        body = {"messages": [message], "max_tokens": 16, "temperature": 0, "stream": True}
        reply = await self.http.post("/v1/chat/completions", json=body)
        chunks = map(json.loads, reply.raise_for_status().text.split("data: ")[1:-1])
        return "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)

    async def keep_calling(self, call: Call, rest: float) -> None:
        while True:
            number = self.random.randrange(SCRIPTS)
            patience = self.random.uniform(0, 2) if self.random.random() < HANG_UPS else None
            calling = asyncio.ensure_future(call(number))
            try:
                if (await asyncio.wait([calling], timeout=patience))[0]:
                    self.compare(self.alone[call, number], calling.result())
            finally:
                self.counts["hang-ups"] += calling.cancel()
            await asyncio.sleep(rest)

    def compare(self, alone: str, text: str) -> None:
        edits = jiwer.process_words(*(" ".join(support.words(each)) for each in (alone, text)))
        self.counts.update({"calls": 1, "words": len(support.words(alone))})
        self.counts["lost words"] += edits.deletions
        self.counts["changed words"] += edits.substitutions + edits.insertions

    async def marathon(self) -> None:
        """One session that lasts the whole soak."""
        async with self.target.session(TRANSCRIPTION, hearing(None)) as line:
            while True:
                for recording, clip in zip(self.recordings, self.clips, strict=True):
                    self.marathon_texts.append((recording.text, await commit(line, clip)))
                    self.seconds["one long session"] += len(clip) / RATE

    async def vandal(self) -> None:
        """Sends rubbish everywhere, and drops its socket in the middle of a word."""
        speech = base64.b64encode(pcm.encode(self.clips[0][: 3 * RATE], "pcm")[:-1]).decode()
        while True:
            junk = self.random.randbytes(self.random.randrange(1, 5000))
            damaged = self.files[0][: self.random.randrange(20_000)] + junk
            await self.http.post("/v1/audio/transcriptions", files={"file": damaged})
            for path in ("/v1/chat/completions", "/v1/audio/speech", "/v1/audio/transcriptions"):
                assert (await self.http.post(path, content=junk)).is_client_error
            socket = await connect(f"{self.server.socket_url}?model=gpt-realtime")
            try:
                for frame in (junk, junk.hex(), '{"type": "response.create", "response": 1}'):
                    await socket.send(frame)
                await socket.send(
                    json.dumps({"type": "input_audio_buffer.append", "audio": speech})
                )
                await asyncio.sleep(self.random.uniform(0, 0.5))
            finally:
                socket.transport.abort()
            self.counts.update({"bad inputs": 7, "hang-ups": 1})
            await asyncio.sleep(2)

    async def run(self, total: float) -> list[float]:
        """The server's megabytes, each second after the warm-up."""
        rests = {self.live: (0, 0), self.upload: (0, 0, 0, 0), self.voice: (2,), self.chat: (2,)}
        for call in rests:
            for number in range(SCRIPTS):
                self.alone[call, number] = await call(number)
        self.seconds.clear()
        work = [self.keep_calling(call, rest) for call in rests for rest in rests[call]]
        tasks = [asyncio.create_task(each) for each in (*work, self.marathon(), self.vandal())]
        process, memory = psutil.Process(self.server.process.pid), []
        while self.seconds.total() < total:
            for task in (await asyncio.wait(tasks, timeout=1, return_when="FIRST_COMPLETED"))[0]:
                task.result()
            if self.seconds.total() >= WARM_UP * total:
                memory.append(process.memory_info().rss / 2**20)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        return memory


async def soak(server: support.Server, hours: float, seed: int) -> bool:
    started = now()
    # Short calls that never rest leave uploads only the share that ageing gives them.
    async with httpx.AsyncClient(base_url=server.url, timeout=900) as http:
        run = Soak(server, http, seed)
        memory = await run.run(3600 * hours)
        with contextlib.suppress(AssertionError):
            await asyncio.to_thread(server.wait_until_idle)
        await asyncio.sleep(1)
        load, page = (await http.get("/load")).json(), (await http.get("/metrics")).text
    failures = sum(map(float, re.findall(r'^http_requests_total.*"5xx"} (.*)', page, re.M)))
    failures += server.log.count("Traceback")
    free = load["idle"] and not (load["sessions"] or load["requests"] or load["streams"])
    growth = max(memory) - memory[0]

    scripts = [" ".join(each.text for each in run.recordings[n::SCRIPTS]) for n in range(SCRIPTS)]
    short = common.word_error_rate(scripts, [run.alone[run.live, n] for n in range(SCRIPTS)])
    long = common.word_error_rate(*zip(*run.marathon_texts, strict=True))
    print(f"{run.seconds.total() / 3600:.2f} h of audio in {now() - started:.0f} s")
    print("  minutes:", ", ".join(f"{kind} {s / 60:.0f}" for kind, s in run.seconds.items()))
    print(" ", ", ".join(f"{count} {name}" for name, count in run.counts.items()))
    print(f"  WER: {short:.1f} in a call alone, {long:.1f} in the long session")
    print(f"  5xx replies and tracebacks: {failures:.0f}")
    course = " ".join(f"{np.median(part):.0f}" for part in np.array_split(memory, 8))
    print(f"  memory: {memory[0]:.0f} MB when warm, at most {growth:+.0f}; in eighths: {course}")
    print("  every row, block and place is free" if free else f"  still held: {load}")
    return free and not failures and not run.counts["lost words"] and growth <= FLAT_MB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=2, help="of audio (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    args, flags = parser.parse_known_args()
    with support.serve(*support.SMALL_MODELS, *flags) as server:
        passed = asyncio.run(soak(server, args.hours, args.seed))
    sys.exit(0 if passed else "The soak failed.")


if __name__ == "__main__":
    main()
