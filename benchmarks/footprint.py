"""The default server's memory after mixed load, and its CPU use when idle.

python -m benchmarks.footprint [flags of antiphon serve]
"""

import asyncio
import sys
import time

import psutil

from antiphon.cli.bench import chat, live, upload, voice
from antiphon.cli.bench.target import Target
from benchmarks import common
from tests import support

IDLE_SECONDS = 10


async def load(target: Target) -> None:
    clips = [each.samples(24_000) for each in common.sentences(12)]
    await upload.measure(target, common.sentences(48), 16)
    await chat.run(target, 32, 16, 320, 16)  # enough to fill the prefix cache
    await live.measure(target, clips, "en", streams=12)
    await voice.measure(
        target, [support.speak("Tell me about the sea.", 24_000)] * 3, "en", 3, "pcm"
    )


def main() -> None:
    with support.serve(*sys.argv[1:]):  # the first start packs the weights
        pass
    with support.serve(*sys.argv[1:]) as server:
        process = psutil.Process(server.process.pid)
        common.report(
            "Resident memory with the usual models", process.memory_info().rss / 1e6, "MB"
        )
        asyncio.run(load(Target(server.url)))
        time.sleep(2)
        common.report("Resident memory after load", process.memory_info().rss / 1e6, "MB")
        used = sum(process.cpu_times()[:2])
        time.sleep(IDLE_SECONDS)
        share = (sum(process.cpu_times()[:2]) - used) / IDLE_SECONDS
        common.report("CPU when idle", 100 * share, "% of a core")


if __name__ == "__main__":
    main()
