"""What loading costs: the start, the memory, and other callers' finals. The models must be cached.

python -m benchmarks.loading [flags of antiphon serve]
"""

import asyncio
import base64
import sys
import time
from collections.abc import Awaitable
from statistics import median

import httpx
import psutil

from antiphon.audio import pcm
from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.cli.bench import upload
from antiphon.cli.bench.target import Target, now
from antiphon.config.engine import LARGE_CHAT_MODEL
from antiphon.runtime.defaults import TURBO
from benchmarks import common
from tests import support

_ON_DEMAND = {"ANTIPHON_EAGER_MODELS": "0"}
_IDLE_SECONDS = 5
_COMPLETED = "conversation.item.input_audio_transcription.completed"


def states(url: str) -> dict[str, str]:
    cards = httpx.get(f"{url}/v1/models").json()["data"]
    return {card["id"]: card["status"]["state"] for card in cards}


async def finals_until(target: Target, done: Awaitable[object]) -> list[float]:
    """The waits for finals of a short command that is committed every half second."""
    audio = base64.b64encode(pcm.encode(support.speak("Turn on the light."))).decode()
    given = {"format": {"type": "audio/pcm", "rate": SAMPLE_RATE}, "turn_detection": None}
    settings = {
        "type": "transcription",
        "audio": {"input": given | {"transcription": {"language": "en"}}},
    }
    waits, task = [], asyncio.ensure_future(done)
    async with target.session("intent=transcription", settings) as line:
        while not task.done():
            started = now()
            await line.send("input_audio_buffer.append", audio=audio)
            await line.send("input_audio_buffer.commit")
            await line.until(_COMPLETED)
            waits.append(now() - started)
            await asyncio.sleep(len(audio) * 3 / 8 / SAMPLE_RATE - waits[-1])
    await task
    return waits


async def loaded(url: str, id: str, request: dict[str, object]) -> float:
    """Have a model load for a request that leaves at once, so that it computes nothing."""
    started = now()
    clip = next(each for each in common.corpus("multilingual") if each.language == "de")
    async with httpx.AsyncClient(base_url=url, timeout=None) as http:
        sending = {"data": request, "files": {"file": clip.path.read_bytes()}}
        asking = asyncio.create_task(http.post("/v1/audio/transcriptions", **sending))
        while (state := (await asyncio.to_thread(states, url))[id]) != "ready":
            if state != "unloaded":
                asking.cancel()
            await asyncio.sleep(0.25)
    return now() - started


def main() -> None:
    flags = "--unload-idle-seconds", _IDLE_SECONDS, *sys.argv[1:]
    clips, started = common.sentences(12), time.monotonic()
    with support.serve(*flags, env=_ON_DEMAND) as server:
        target = Target(server.url)
        files = {"file": (common.ROOT / "examples/sample.wav").read_bytes()}
        httpx.post(
            f"{server.url}/v1/audio/transcriptions", files=files, timeout=60
        ).raise_for_status()
        common.report("A second start, until the first transcript", time.monotonic() - started, "s")
        asyncio.run(upload.measure(target, clips, 1))
        while list(states(server.url).values()).count("unloaded") < len(states(server.url)) - 1:
            time.sleep(1)
        resident = psutil.Process(server.process.pid).memory_info().rss
        common.report("Memory after English alone, with idle models unloaded", resident / 1e6, "MB")

        usual = median(asyncio.run(finals_until(target, asyncio.sleep(8)))[1:])
        for id, request in ((TURBO, {"model": TURBO}), (LARGE_CHAT_MODEL, {"to_language": "en"})):

            async def beside(id: str = id, request: dict[str, object] = request) -> None:
                loading = asyncio.ensure_future(
                    loaded(server.url, id, request | {"language": "de"})
                )
                waits, name = await finals_until(target, loading), id.partition("/")[2]
                common.report(f"Loading {name} beside a caller", loading.result(), "s")
                delays = [1e3 * max(0, wait - usual) for wait in waits]
                common.report("That caller's finals are later by, median", median(delays), "ms")
                common.report("The same, at most", max(delays), "ms")

            asyncio.run(beside())


if __name__ == "__main__":
    main()
