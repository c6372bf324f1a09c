"""Who spoke when: in meetings and calls, among readers, live, over hours, and by voice prints.

python -m benchmarks.speakers [PART ...] [--seed N]
"""

import argparse
import asyncio
import bisect
import io
import itertools
import json
import random
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
import numpy as np
import psutil
import soundfile
import soxr

from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.cli.bench.corpus import Recording
from antiphon.cli.bench.target import Target, now
from antiphon.config.models import SpeakerArgs
from antiphon.diarize.models import Segmenter
from antiphon.diarize.prints import KnownVoices, VoicePrint
from antiphon.diarize.voices import SpeakerEmbedding
from antiphon.models.files.onnx_files import fetch_model
from benchmarks import common, speech_sets
from benchmarks.common import report
from tests import support
from tests.diarize.models import speaker_model

MEETINGS, OVERLAPS = "ami-meetings", "ami-overlap"
WORDS = {"response_format": "verbose_json", "timestamp_granularities[]": "word", "language": "en"}
TRANSCRIPTION = "conversation.item.input_audio_transcription"


class Readers:
    """LibriSpeech's sentences end to end, as if their readers took turns."""

    def __init__(self, clips: Sequence[Recording]) -> None:
        sounds = [clip.samples() for clip in clips]
        self.samples = np.concatenate(sounds)
        self.speakers = list(map(reader_of, clips))
        self._ends = list(itertools.accumulate(len(sound) / SAMPLE_RATE for sound in sounds))

    def at(self, start: float, end: float) -> str:
        return self.speakers[min(bisect.bisect(self._ends, (start + end) / 2), len(self._ends) - 1)]


class Call:
    """A call's channels mixed to mono. A word is the side's whose turn it lies in, or nearest."""

    def __init__(self, channels: Samples, turns: Sequence[dict[str, Any]]) -> None:
        self.samples, self._turns = channels.mean(axis=0), turns

    @classmethod
    def crossed(cls, caller: dict[str, Any], clerk: dict[str, Any]) -> "Call":
        """One call's caller and another's clerk, who say two of their turns at a time."""
        said = []
        for channel, call in enumerate((caller, clerk)):
            own = (turn for turn in call["turns"] if turn["channel"] == channel)
            for index, turn in enumerate(own):
                first, last = (round(SAMPLE_RATE * t) for t in (turn["start"], turn["end"] + 0.3))
                said.append((index // 2, channel, call["channels"][channel][first:last]))
        _, channels, sounds = zip(*sorted(said, key=lambda each: each[0]), strict=True)
        times = itertools.pairwise(np.cumsum([0, *map(len, sounds)]) / SAMPLE_RATE)
        pairs = zip(channels, times, strict=True)
        turns = [{"channel": channel, "start": a, "end": b} for channel, (a, b) in pairs]
        return cls(np.concatenate(sounds)[None], turns)

    def at(self, start: float, end: float) -> str:
        turn = max(self._turns, key=lambda turn: min(turn["end"], end) - max(turn["start"], start))
        return str(turn["channel"])


def reader_of(clip: Recording) -> str:
    return clip.path.name.partition("-")[0]


def mixes(counts: Iterable[int], seed: int) -> Iterator[Readers]:
    by_reader, chance = defaultdict(list), random.Random(seed)
    for clip in common.sentences():
        by_reader[reader_of(clip)].append(clip)
    readers = sorted(reader for reader, clips in by_reader.items() if len(clips) > 1)
    for count in counts:
        chosen = chance.sample(readers, count)
        clips = [clip for reader in chosen for clip in chance.sample(by_reader[reader], 2)]
        yield Readers(chance.sample(clips, len(clips)))


def rightly_given(words: Counter[tuple[str, str]]) -> int:
    """`words` counts those of each reader and label. Each label may stand for one reader."""
    right, readers, labels = 0, set(), set()
    for (reader, label), count in words.most_common():
        if reader not in readers and label not in labels:
            right, readers, labels = right + count, readers | {reader}, labels | {label}
    return right


def upload(server: support.Server, samples: Samples, **fields: str) -> tuple[httpx.Response, float]:
    soundfile.write(file := io.BytesIO(), samples, SAMPLE_RATE, format="WAV")
    url, started = f"{server.url}/v1/audio/transcriptions", time.perf_counter()
    reply = httpx.post(url, data=fields, files={"file": file.getvalue()}, timeout=None)
    return reply.raise_for_status(), time.perf_counter() - started


def turns_in(rttm: str) -> list[tuple[float, float, str]]:
    return [
        (float(f[3]), float(f[3]) + float(f[4]), f[7]) for f in map(str.split, rttm.splitlines())
    ]


def meetings(server: support.Server, _: int) -> None:
    files, added = [], 0.0
    for each in common.corpus(MEETINGS, OVERLAPS):
        reply, seconds = upload(server, each.samples(), response_format="rttm", language="en")
        added += seconds - upload(server, each.samples(), **WORDS)[1]
        reference = turns_in(each.path.with_suffix(".rttm").read_text())
        facts = {"path": str(each.path), "kind": each.kind, "seconds": each.seconds}
        files.append(facts | {"reference": reference, "ours": turns_in(reply.text)})
    groups = {"All excerpts": [MEETINGS, OVERLAPS], "Those of 30 s alone": [MEETINGS]}
    segmenter = fetch_model(SpeakerArgs.segmentation_model, Segmenter.flag)
    order = {"files": files, "groups": [*groups.values()]}
    order |= {"segmenter": str(segmenter), "embedder": speaker_model()}
    script = [common.PEERS / "bin/python", common.ROOT / "benchmarks/peers/speakers.py"]
    peer = json.loads(subprocess.check_output(script, input=json.dumps(order), text=True))
    for name, (ours, theirs) in zip(groups, peer["rates"], strict=True):
        report(f"AMI. {name}: diarisation error rate", ours, "%", theirs)
    report("AMI: time for each", 1e3 * added / len(files), "ms", 1e3 * peer["seconds"] / len(files))


def readers(server: support.Server, seed: int) -> None:
    right = total = counted = same = 0
    times = np.zeros(2)
    for mix in (files := list(mixes([2, 3, 4, 5, 6] * 2, seed))):
        plain, plain_seconds = upload(server, mix.samples, **WORDS)
        reply, seconds = upload(server, mix.samples, diarize="true", **WORDS)
        words = Counter((mix.at(w["start"], w["end"]), w["speaker"]) for w in reply.json()["words"])
        right, total = right + rightly_given(words), total + words.total()
        counted += len({label for _, label in words}) == len(set(mix.speakers))
        same += plain.json()["text"] == reply.json()["text"]
        times += plain_seconds, seconds
    report("2 to 6 readers: words given to the right one", 100 * right / total, "%")
    report("Files with the right number of speakers", counted, f"of {len(files)}")
    report("Files with the same words as without speakers", same, f"of {len(files)}")
    report("Time added to the transcription", 100 * (times[1] / times[0] - 1), "%")


def uploaded_words(server: support.Server, talk: Readers | Call) -> Counter[tuple[str, str]]:
    words = upload(server, talk.samples, diarize="true", **WORDS)[0].json()["words"]
    return Counter((talk.at(word["start"], word["end"]), word["speaker"]) for word in words)


def live_words(server: support.Server, talk: Readers | Call) -> Counter[tuple[str, str]]:
    """Sent at once, which gives the same finals as at speaking pace."""

    async def session() -> list[dict[str, Any]]:
        hints = {"transcription": {"language": "en", "diarize": True}}
        settings = {"audio": {"input": hints}, "include": ["antiphon.word_times"]}
        async with Target(server.url).session("intent=transcription", settings) as line:
            samples = soxr.resample(np.pad(talk.samples, (0, SAMPLE_RATE)), SAMPLE_RATE, line.rate)
            await line.speak(samples, now() - len(samples) / line.rate)
            await line.send("session.update", session={})
            await line.until("session.updated")
        return [event for _, event in line.events]

    events = asyncio.run(session())
    segments = [event for event in events if event["type"] == f"{TRANSCRIPTION}.segment"]
    labels = (each["speaker"] for each in segments for _ in each["text"].split())
    words = (word for event in events if event.get("final") for word in event["stable"])
    timed = (talk.at(w["start"], w["end"]) for w in words for _ in w["text"].split())
    return Counter(zip(timed, labels, strict=True))


def report_words(name: str, files: Sequence[Counter[tuple[str, str]]]) -> None:
    share = sum(map(rightly_given, files)) / sum(words.total() for words in files)
    counted = sum(len({w[0] for w in words}) == len({w[1] for w in words}) for words in files)
    report(f"{name}: words given to the right one", 100 * share, "%")
    report(f"{name}: the right number of speakers", counted, f"of {len(files)}")


def live(server: support.Server, seed: int) -> None:
    talks = mixes([2, 3, 4] * 3, seed + 1)
    report_words("Live, 2 to 4 readers", [live_words(server, talk) for talk in talks])


def telephone(server: support.Server, seed: int) -> None:
    """No request says how many speak."""
    lines = speech_sets.manifest("calls")
    calls = [Call(line["channels"], line["turns"]) for line in lines]
    sides = [Call(side[None], line["turns"][:1]) for line in lines for side in line["channels"]]
    crossed = list(itertools.starmap(Call.crossed, itertools.pairwise([*lines, lines[0]])))
    narrow = list(mixes([1, 2, 3] * 4, seed + 2))
    for mix in narrow:
        mix.samples = speech_sets.in_mu_law(mix.samples)
    report_words("Calls in mono", [uploaded_words(server, call) for call in calls])
    report_words("Calls in mono, live", [live_words(server, call) for call in calls])
    report_words("One side of a call", [uploaded_words(server, side) for side in sides])
    report_words("Another call's clerk", [uploaded_words(server, call) for call in crossed])
    report_words("1 to 3 readers in µ-law", [uploaded_words(server, mix) for mix in narrow])


def voices(server: support.Server, seed: int) -> None:
    """Each recording is uploaded once for its print. Prints are then matched as the server does."""

    def voice_in(samples: Samples) -> SpeakerEmbedding | None:
        prints = upload(server, samples, voice_prints="true", language="en")[0].json()
        found = [VoicePrint.decode(text).voice for text in prints["voice_prints"].values()]
        return max((v for v in found if v.seconds >= 3), key=lambda v: v.seconds, default=None)

    chapters = defaultdict(list)
    for clip in common.sentences():
        chapters[tuple(clip.path.name.split("-")[:2])].append(clip.samples())
    sounds = {key: np.concatenate(own)[: 40 * SAMPLE_RATE] for key, own in chapters.items()}
    bands = {
        band: {key: voice for key, sound in sounds.items() if (voice := voice_in(form(sound)))}
        for band, form in (("wide", np.asarray), ("µ-law", speech_sets.in_mu_law))
    }
    sides = (side for call in speech_sets.manifest("calls") for side in call["channels"])
    report_matches(bands, list(filter(None, map(voice_in, sides))), random.Random(seed))


def report_matches(
    bands: dict[str, dict[Any, SpeakerEmbedding]],
    sides: Sequence[SpeakerEmbedding],
    chance: random.Random,
) -> None:
    """Each band has a voice for each reader and chapter."""

    def match(voice: SpeakerEmbedding, known: Sequence[SpeakerEmbedding]) -> int | None:
        return KnownVoices(list(map(str, range(len(known)))), known).identify([voice])[0]

    for kept, heard in itertools.product(bands, repeat=2):
        prints, own, strangers = bands[kept], [], defaultdict(list)
        for (reader, chapter), voice in bands[heard].items():
            others = list({r: v for (r, _), v in prints.items() if r != reader}.values())
            for same in (v for (r, c), v in prints.items() if r == reader and c != chapter):
                own.append(match(voice, [same, *chance.sample(others, 9)]) == 0)
            for count in [1, 10] * 20:
                strangers[count].append(match(voice, chance.sample(others, count)) is not None)
        name = f"Prints {kept}, speech {heard}"
        report(f"{name}: named in another chapter", sum(own), f"of {len(own)}")
        for count, named in strangers.items():
            report(f"{name}: strangers named, of {count} known", 100 * np.mean(named), "%")
    # The corpus does not say who is who, and some people are in several calls.
    pairs = list(itertools.combinations(sides, 2))
    matches = sum(match(one, [other]) == 0 for one, other in pairs)
    report("Pairs of calls' sides that are taken for one person", matches, f"of {len(pairs)}")


def hours(server: support.Server, seed: int) -> None:
    """The long file has 20 s of speech in every 5 minutes, and its first reader returns hourly."""
    clips = common.corpus(*common.LIBRISPEECH)
    reader = Counter(map(reader_of, clips)).most_common(1)[0][0]
    own = np.concatenate([clip.samples() for clip in clips if reader_of(clip) == reader])

    def watched(samples: Samples) -> tuple[list[tuple[float, float, str]], float, float]:
        process, peak = psutil.Process(server.process.pid), 0
        with ThreadPoolExecutor(1) as pool:
            uploading = pool.submit(upload, server, samples, response_format="rttm")
            while not uploading.done():
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.05)
        reply, seconds = uploading.result()
        return turns_in(reply.text), seconds, peak / 1e6

    others, said = next(mixes([6], seed)).samples, 20 * SAMPLE_RATE
    long = np.random.default_rng(seed).normal(0, 0.001, (36, 300 * SAMPLE_RATE)).astype(np.float32)
    for index, part in enumerate(long):
        part[:said] += np.roll(others if index % 13 else own, -index * said)[:said]
    *_, base = watched(long[0, : 180 * SAMPLE_RATE])
    _, hour, _ = watched(long[:12].ravel())
    turns, seconds, peak = watched(long.ravel())
    labels = {label for start, end, label in turns if (start + end) / 2 // 300 % 13 == 0}
    report("A reader who returns after 65 and 130 minutes: labels", len(labels), "in all")
    report("Peak memory for 3 hours, above that for 3 minutes", peak - base, "MB")
    report("Time for 3 hours", seconds / hour, "times that for one")
    turns, *_ = watched(np.resize(own, 1800 * SAMPLE_RATE))
    report("One reader for 30 minutes: labels", len({label for *_, label in turns}), "in all")


def main() -> None:
    parts = {part.__name__: part for part in (meetings, readers, live, telephone, voices, hours)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--seed", type=int, default=0, help="chooses the readers")
    args = parser.parse_args()
    flags = "--diarization", "eager", "--speaker-model", speaker_model()
    for name in args.parts or parts:
        with support.serve(*common.SPEECH_ONLY, *flags) as server:
            parts[name](server, args.seed)


if __name__ == "__main__":
    main()
