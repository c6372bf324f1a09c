"""Many live streams at once: what their frames cost, and how those that are admitted fare.

python -m benchmarks.crowd [--streams N ...] [--runs N] [--model ID] [flags of antiphon serve]
"""

import argparse
import asyncio
import itertools
from statistics import median

import numpy as np
import psutil

from antiphon.cli.bench import live, upload
from antiphon.cli.bench.target import RATES, Target, now, speech_end
from benchmarks import common
from tests import support

RATE = RATES["pcm"]
CLIPS, CLIPS_PER_STREAM, UPLOADS = 16, 4, 48
QUIET_STREAMS, QUIET_SECONDS = 50, 8


class CrowdBench:
    def __init__(self, server: support.Server) -> None:
        self.target, self.process = Target(server.url), psutil.Process(server.process.pid)
        self.recordings = common.sentences(CLIPS)
        clips = [each.samples(RATE) for each in self.recordings]
        self.clips = [clip[: round(speech_end(clip, RATE) * RATE)] for clip in clips]
        self.p = median(each.seconds for each in common.peer_passes(self.recordings))
        self.timed: list[live.TimedWords] = []

    async def uploads(self) -> float:
        """R, the seconds of audio that it transcribes in a second."""
        self.timed = [await live.timed_words(self.target, clip, "en") for clip in self.clips]
        recordings = common.sentences(UPLOADS)
        _, seconds = await upload.measure(self.target, recordings, 16)
        return sum(each.seconds for each in recordings) / seconds

    async def alone(self) -> None:
        """Finals do not depend on the pace, so one stream is sent as fast as it goes."""
        finals = [await live.final_of(self.target, clip, "en") for clip in self.clips]
        errors = common.word_error_rate([each.text for each in self.recordings], finals)
        common.report("WER of one stream", errors, "%")

    async def streams(self, count: int) -> tuple[float, float, float]:
        """Commit to final at the 95th percentile, a word's median delay, and the WER."""
        numbers = list(itertools.islice(itertools.cycle(range(CLIPS)), count * CLIPS_PER_STREAM))
        numbers += range(len(numbers) % CLIPS or CLIPS, CLIPS)  # all clips count alike
        clips = [self.clips[number] for number in numbers]
        spoken = await live.measure(self.target, clips, "en", streams=count)
        delays = map(live.word_delays, [self.timed[number] for number in numbers], spoken)
        references = [self.recordings[number].text for number in numbers]
        return (
            common.percentile([each.wait for each in spoken], 95),
            median(itertools.chain(*delays)),
            common.word_error_rate(references, [each.final for each in spoken]),
        )

    async def frames(self) -> None:
        """Streams of a faint noise, for which no model but the voice detector runs."""
        noise = np.random.default_rng(0).normal(0, 1e-3, (QUIET_SECONDS + 9) * RATE)
        clips = [noise.astype(np.float32)] * QUIET_STREAMS
        talking = asyncio.create_task(live.measure(self.target, clips, "en", streams=len(clips)))
        await asyncio.sleep(8)  # until all have joined
        started, before = now(), self._cpu()
        await asyncio.sleep(QUIET_SECONDS)
        loop, whole = (self._cpu() - before) / (now() - started) / QUIET_STREAMS
        assert talking.cancel(), talking.exception()
        common.report(f"CPU for each of {QUIET_STREAMS} streams' frames", 100 * loop, "% of a core")
        common.report("The same with the voice detector", 100 * whole, "% of a core")

    def _cpu(self) -> np.ndarray:
        """The seconds of the event loop's thread, and of all."""
        [loop] = (each for each in self.process.threads() if each.id == self.process.pid)
        return np.array([loop.user_time + loop.system_time, sum(self.process.cpu_times()[:2])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, nargs="+", help="default: as many as are admitted")
    parser.add_argument("--runs", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--model", default=common.SPEECH_MODEL)
    args, flags = parser.parse_known_args()
    flags = ["--speech-model", args.model, *common.SPEECH_ONLY, *flags]
    with support.serve(*flags, env={"ANTIPHON_MAX_LIVE_STREAMS": ""}) as server:
        admitted = server.load()["stream_capacity"]
    with support.serve(*flags) as server:
        bench = CrowdBench(server)
        pace = asyncio.run(bench.uploads())
        common.report("R, with 16 uploads at once", pace, "times real time")
        common.report("Admitted by default", admitted, f"streams, or {admitted / pace:.2f} R")
        asyncio.run(bench.frames())
        asyncio.run(bench.alone())
        for count in args.streams or [admitted]:
            runs = [asyncio.run(bench.streams(count)) for _ in range(args.runs)]
            waits, delays, errors = np.array(runs).T
            name = f"{count} streams, {args.runs} runs"
            for label, pick in (("best", min), ("median", median), ("worst", max)):
                wait = 1e3 * pick(waits)
                common.report(
                    f"{name}: commit to final p95, {label} run", wait, "ms", 1e3 * bench.p
                )
            common.report(f"{name}: a word to shown, median of the worst", 1e3 * max(delays), "ms")
            common.report(f"{name}: WER of the worst", max(errors), "%")


if __name__ == "__main__":
    main()
