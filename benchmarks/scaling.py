"""One-core replicas on Ray Serve: throughput, how evenly they are loaded, and the proxy's cost.

tests/cluster/isolated python -m benchmarks.scaling [--count N]
"""

import argparse
import asyncio
import contextlib
import time
from statistics import median

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from antiphon.cli.bench import live, upload
from antiphon.cli.bench.target import RATES, Target, now
from benchmarks import common
from tests import support

QUERY = "intent=transcription"
CALLERS, SESSIONS, STREAMS = 8, 40, 4
SETUPS = {
    "no Ray, one core": (),
    "one replica": ("--max-replicas", 1, "--replica-cpus", 1),
    "two replicas": ("--data-parallel-size", 2, "--replica-cpus", 1),
}


def by_replica(server: support.Server, name: str) -> list[int]:
    families = text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text)
    return [round(each.value) for f in families for each in f.samples if each.name == name]


async def round_trips(target: Target) -> list[float]:
    """Seconds from an event to its answer, one every 20 ms as a microphone sends them."""
    times = []
    async with target.session(QUERY, {}) as line:
        for _ in range(300):
            start = now()
            await line.send("session.update", session={})
            times.append((await line.until("session.updated"))[0] - start)
            await asyncio.sleep(0.02)
    return times


async def spread(server: support.Server) -> list[int]:
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(SESSIONS):
            await stack.enter_async_context(Target(server.url).session(QUERY, {}))
        return by_replica(server, "vllm:websocket_connections_active")


def proxy_seconds(server: support.Server) -> float:
    children = psutil.Process(server.process.pid).children(recursive=True)
    return sum(sum(c.cpu_times()[:2]) for c in children if "ProxyActor" in "".join(c.cmdline()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="clips (default: %(default)s)")
    recordings = common.sentences(parser.parse_args().count)
    clips = [each.samples(RATES["pcm"]) for each in recordings[: 2 * STREAMS]]
    for name, flags in SETUPS.items():
        flags = ("--speech-model", common.SPEECH_MODEL, *common.SPEECH_ONLY, *flags)
        with support.serve(*flags, env={"OMP_NUM_THREADS": "1"}) as server:
            print(name)
            time.sleep(5)  # for Ray's own start to be over
            target = Target(server.url)
            figures = asyncio.run(upload.run(target, recordings, CALLERS))
            shares = by_replica(server, "antiphon:audio_seconds_total")
            print(f"  uploads: {figures['audio_seconds_a_second']:.1f} s of audio a second")
            print(f"  seconds of audio by replica: {[share for share in shares if share]}")
            print(f"  sessions by replica: {asyncio.run(spread(server))}")
            times = [1e3 * seconds for seconds in asyncio.run(round_trips(target))]
            p95 = common.percentile(times, 95)
            print(f"  an event and its answer: median {median(times):.2f} ms, p95 {p95:.2f} ms")
            if used := proxy_seconds(server):
                asyncio.run(live.measure(target, clips, "en", streams=STREAMS))
                cores = (proxy_seconds(server) - used) / (sum(map(len, clips)) / RATES["pcm"])
                print(f"  the proxy's CPU for a stream of 20 ms frames: {cores:.1%} of a core")


if __name__ == "__main__":
    main()
