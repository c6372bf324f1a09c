"""Transcript jobs: a queue's speed, a page among many, and live finals meanwhile.

python -m benchmarks.jobs [--jobs N] [--stored N] [--finals N] [--model ID] [flags of serve]

`--jobs 100 --finals 4` takes about two minutes.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import tempfile
import time
from datetime import datetime

import httpx

from antiphon.cli.bench import live, upload
from antiphon.cli.bench.target import RATES, Target, map_concurrently, now, speech_end
from antiphon.config.storage import StorageArgs
from antiphon.runtime.transcript_jobs.job import REQUEST_FILE, TRANSCRIPT
from antiphon.storage.store import DataStore, Record
from benchmarks import common
from tests import support

RATE = RATES["pcm"]
AT_ONCE, CLIPS, PAGE, PAGES = 16, 20, 200, 10


def fill(folder: str, count: int) -> None:
    """Stores finished jobs without running them. Only those that are listed get their file."""
    records = [Record(TRANSCRIPT, "", status="completed", ended=time.time()) for _ in range(count)]
    request = json.dumps(
        {"fields": {"audio_url": "https://antiphon.invalid/", "prompt": "x" * 999}}
    )
    with contextlib.closing(DataStore(StorageArgs(data_dir=folder))) as store:
        for record in records[-PAGE * PAGES :]:
            (path := store.path(record.id, REQUEST_FILE)).parent.mkdir()
            path.write_text(request)
        asyncio.run(store.commit(add=records))


async def submit(http: httpx.AsyncClient, recordings: list[common.Recording]) -> None:
    async def one(recording: common.Recording) -> None:
        sent = await http.post("/v2/upload", content=recording.path.read_bytes())
        fields = {"audio_url": sent.json()["upload_url"], "language_code": recording.language}
        (await http.post("/v2/transcript", json=fields)).raise_for_status()

    await map_concurrently(recordings, AT_ONCE, one)


async def listed(http: httpx.AsyncClient, **query: object) -> list[dict]:
    return (await http.get("/v2/transcript", params=query)).json()["transcripts"]


async def is_busy(http: httpx.AsyncClient) -> bool:
    return any([await listed(http, status=status, limit=1) for status in ("queued", "processing")])


async def keep_full(http: httpx.AsyncClient, clips: list[common.Recording]) -> None:
    while True:
        if not await listed(http, status="queued", limit=1):
            await submit(http, clips)
        await asyncio.sleep(1)


async def page_times(http: httpx.AsyncClient) -> list[float]:
    """The seconds for full pages, from the newest jobs backwards."""
    seconds, place = [], {}
    for _ in range(PAGES):
        start = now()
        page = await listed(http, limit=PAGE, status="completed", **place)
        seconds.append(now() - start)
        place = {"before_id": page[-1]["id"]} if len(page) == PAGE else {}
    return seconds


async def measure(url: str, count: int, stored: int, utterances: int) -> None:
    target, clips = Target(url), sorted(common.sentences(), key=lambda each: each.seconds)[:CLIPS]
    work = list(itertools.islice(itertools.cycle(clips), count))
    audio = sum(each.seconds for each in work)
    spoken = common.sentences(utterances)
    p = [each.seconds for each in common.peer_passes(spoken)]
    samples = [each.samples(RATE) for each in spoken]
    samples = [each[: round(speech_end(each, RATE) * RATE)] for each in samples]
    _, direct = await upload.measure(target, work, AT_ONCE)
    async with httpx.AsyncClient(base_url=url, timeout=600) as http:
        start = time.time()
        await submit(http, work)
        while await is_busy(http):  # noqa: ASYNC110
            await asyncio.sleep(1)  # seldom, as asking takes from the cores that are measured
        ends = (each["completed"] for each in await listed(http, limit=2 * AT_ONCE))
        queued = datetime.fromisoformat(f"{max(ends)}Z").timestamp() - start
        assert not await listed(http, status="error")
        common.report(f"{AT_ONCE} uploads at once", audio / direct, "times real time")
        common.report(f"A queue of {count:,} short jobs", audio / queued, "times real time")
        common.report("The queue's share of that speed", 100 * direct / queued, "%")

        await submit(http, clips * 4)
        feeding = asyncio.create_task(keep_full(http, clips))
        finals = await live.measure(target, samples, "en", streams=1)
        pages = await page_times(http)
        assert feeding.cancel() and await is_busy(http), "the queue ran out"
        name = f"A page of {PAGE} among {stored:,}, while jobs run"
        common.report(f"{name}, median", 1e3 * common.percentile(pages, 50), "ms")
        common.report(f"{name}, worst", 1e3 * max(pages), "ms")
        common.report_waits("Commit to final, while jobs run", [each.wait for each in finals], p)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--stored", type=int, default=100_000, help="default: %(default)s")
    parser.add_argument("--finals", type=int, default=8, help="default: %(default)s")
    parser.add_argument("--model", default=common.SPEECH_MODEL)
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        fill(folder, args.stored)
        flags = ["--speech-model", args.model, *common.SPEECH_ONLY, "--data-dir", folder, *flags]
        with support.serve(*flags) as server:
            asyncio.run(measure(server.url, args.jobs, args.stored, args.finals))


if __name__ == "__main__":
    main()
