"""Live transcription at speaking pace, on the client's clock, beside P.

python -m benchmarks.live [PART ...] [--count N] [--model ID] [flags of antiphon serve]
"""

import argparse
import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np
import psutil
import soxr

from antiphon.audio.pcm import Samples
from antiphon.cli.bench import chat, live, upload
from antiphon.cli.bench.corpus import Recording
from antiphon.cli.bench.target import RATES, Target, now, speech_end
from benchmarks import common
from benchmarks.speech_sets import chapters, joined, without_silence
from tests import support

RATE = RATES["pcm"]


class Bench:
    def __init__(self, server: support.Server, model: str, count: int, crowds: list[int]) -> None:
        self.crowds = crowds
        self.target, self.process = Target(server.url), psutil.Process(server.process.pid)
        self.recordings = common.sentences(count)
        self.clips = [each.samples(RATE) for each in self.recordings]
        self.p = [each.seconds for each in common.peer_passes(self.recordings)]
        print(f"{model}, {count} clips, P: median {median(self.p):.2f} s")

    async def commit(self) -> None:
        """The commit comes right on the last sound, so no pause gives the final a head start."""
        with self.cpu():
            spoken = await live.measure(self.target, [_to_last_sound(c) for c in self.clips], "en")
        self.waits("commit to final", spoken)

    async def pause(self) -> None:
        spoken = await live.measure(self.target, self.clips, "en", server_vad=True)
        self.waits("end of the pause to final", spoken)
        await self.words(self.clips, spoken)
        whole, _ = await upload.measure(self.target, self.recordings, 16)
        _errors([each.text for each in self.recordings], [each.text for each in whole], spoken)

    async def turns(self) -> None:
        """The wait after a short turn and after a long one, both cut from unbroken reading."""
        clips = [without_silence(clip) for clip in chapters()[0]]
        for seconds, count in ((3, 8), (25, 4)):
            runs = (
                clips[first:last]
                for first in range(len(clips))
                for last in range(first + 1, first + 9)
            )
            fitting = [
                turn.samples
                for turn in map(joined, runs)
                if abs(len(turn.samples) / 16_000 / seconds - 1) < 0.2
            ]
            turns = [soxr.resample(samples, 16_000, RATE) for samples in fitting[:count]]
            spoken = await live.measure(self.target, turns, "en", server_vad=True)
            common.report(
                f"End of the pause to final, a turn of {seconds} s",
                1e3 * median(each.wait for each in spoken),
                "ms",
                1e3 * median(self.p),
            )

    async def unbroken(self) -> None:
        """Five minutes of a chapter as one utterance, with the silence between its clips cut."""
        chapter = [each for each in common.corpus(*common.LIBRISPEECH) if each.chapter]
        clips = [_to_last_sound(_to_last_sound(each.samples(RATE))[::-1])[::-1] for each in chapter]
        count = int(np.searchsorted(np.cumsum([len(clip) for clip in clips]), 300 * RATE)) + 1
        audio = np.concatenate(clips[:count])
        with self.cpu():
            [spoken] = await live.measure(self.target, [audio], "en")
        await self.words([audio], [spoken])
        reference = [" ".join(each.text for each in chapter[:count])]
        whole, _ = await upload.measure(self.target, chapter[:count], 16)
        _errors(reference, [" ".join(each.text for each in whole)], [spoken])

    async def accuracy(self) -> None:
        """Every speaker-balanced clip. Twelve streams at once, to be done sooner."""
        await self._crowd(common.sentences(), 12)

    async def crowd(self) -> None:
        spoken, clips = await self._crowd(self.recordings * 4, 12)
        self.waits("commit to final", spoken)
        await self.words(clips, spoken)

    async def chats(self) -> None:
        """Commit to final when idle, and beside 8 chats. Needs --chat-model."""
        clips = [_to_last_sound(clip) for clip in self.clips]
        idle = await live.measure(self.target, clips, "en")
        load = asyncio.create_task(chat.run(self.target, 4_000, 8, 64, 128))
        await asyncio.sleep(5)
        busy = await live.measure(self.target, clips, "en")
        assert load.cancel(), load.exception()
        alone, beside = (median(each.wait for each in spoken) for spoken in (idle, busy))
        print(f"  idle {alone:.3f} s, beside 8 chats {beside:.3f} s: {beside / alone:.2f} times")

    async def streams(self) -> None:
        """Commit to final as streams are added."""
        for count in self.crowds:
            clips = [_to_last_sound(self.clips[i % len(self.clips)]) for i in range(3 * count)]
            self.waits(
                f"commit to final, streams: {count}",
                await live.measure(self.target, clips, "en", streams=count),
            )

    async def _crowd(
        self, recordings: list[Recording], streams: int
    ) -> tuple[list[live.LiveResult], list[Samples]]:
        clips = [each.samples(RATE) for each in recordings]
        spoken = await live.measure(self.target, clips, "en", streams=streams)
        whole, _ = await upload.measure(self.target, recordings, 16)
        _errors([each.text for each in recordings], [each.text for each in whole], spoken)
        return spoken, clips

    def waits(self, name: str, spoken: Sequence[live.LiveResult]) -> None:
        common.report_waits(name.capitalize(), [each.wait for each in spoken], self.p)

    async def words(self, clips: Sequence[Samples], spoken: Sequence[live.LiveResult]) -> None:
        delays = []
        for clip, each in zip(clips, spoken, strict=True):
            delays += live.word_delays(await live.timed_words(self.target, clip, "en"), each)
        common.report_waits("A word spoken to first shown", delays, self.p)

    @contextlib.contextmanager
    def cpu(self) -> Iterator[None]:
        started, used = now(), sum(self.process.cpu_times()[:2])
        yield
        share = (sum(self.process.cpu_times()[:2]) - used) / (now() - started) / psutil.cpu_count()
        common.report("CPU while one person speaks", 100 * share, "% of the machine")


def _to_last_sound(clip: Samples) -> Samples:
    return clip[: round(speech_end(clip, RATE) * RATE)]


def _errors(references: list[str], whole: list[str], spoken: Sequence[live.LiveResult]) -> None:
    texts = {
        "whole clips": whole,
        "finals": [s.final for s in spoken],
        "deltas": [s.deltas for s in spoken],
    }
    for name, heard in texts.items():
        errors = common.word_error_rate(references, heard)
        common.report(f"WER of {len(references)} clips: {name}", errors, "%")


def main() -> None:
    parts = ("commit", "pause", "turns", "unbroken", "accuracy", "crowd", "chats", "streams")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--count", type=int, default=12, help="clips (default: %(default)s)")
    parser.add_argument("--streams", type=int, nargs="+", default=[4, 12, 24, 40])
    parser.add_argument("--model", default=common.SPEECH_MODEL)
    args, flags = parser.parse_known_args()
    others = ("--voice", "none") if "chats" in args.parts else common.SPEECH_ONLY
    admit_all = "--max-live-streams", "256"
    with support.serve("--speech-model", args.model, *others, *admit_all, *flags) as server:
        bench = Bench(server, args.model, args.count, args.streams)
        for part in args.parts:
            print(part)
            asyncio.run(getattr(bench, part)())


if __name__ == "__main__":
    main()
