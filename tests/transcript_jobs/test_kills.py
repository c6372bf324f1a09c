"""Real servers that are killed, that crash, and whose files cannot grow."""

import contextlib
import functools
import os
import random
import resource
import signal
import threading
import time
from unittest import mock

import httpx
import psutil
import pytest

from antiphon.asr.registry import FAMILIES, Family
from antiphon.runtime.transcript_jobs import checkpoints, job
from tests import fakes, support
from tests.transcript_jobs.support import FOX, Decoder, Jobs, eventually, serving, wav

pytestmark = pytest.mark.slow


class SlowWorker(fakes.ToneWorker):
    """Takes its time over a stretch. The word "kitchen" makes it do `harm`."""

    def __init__(self, harm, *_):
        super().__init__("tones")
        self.harm = harm

    def compute(self, assignments):
        results = yield from super().compute(assignments)
        time.sleep(0.01 * len(results))
        if self.harm and any(word.text == " kitchen" for words in results for word in words):
            self.harm()
        return results


def crash():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


def hang():
    threading.Event().wait()


@contextlib.contextmanager
def installed(harm):
    family = Family(functools.partial(SlowWorker, harm), Decoder().recognizer)
    with fakes.installed(), mock.patch.dict(FAMILIES, tones=family):
        checkpoints.SAVE_SECONDS = 3
        yield


@contextlib.contextmanager
def started(folder, *flags, harm=None):
    models = *support.NO_MODELS, "--speech-model", fakes.speech_model(), "--turn-model", "none"
    within = functools.partial(installed, harm)
    with (
        support.serve(*models, "--data-dir", folder, *flags, within=within) as server,
        httpx.Client(base_url=server.url, timeout=60) as http,
    ):
        yield server, Jobs(http)


def test_fifty_jobs_among_random_kills_give_the_results_of_an_undisturbed_run(tmp_path):
    chance, words = random.Random(0), [word for word in fakes.WORDS if word != "kitchen"]

    def recording():
        phrases = (
            " ".join(chance.choices(words, k=4)) for _ in range(chance.choice([1, 1, 1, 2, 8]))
        )
        return wav(*(part for phrase in phrases for part in (phrase, 3.2)))

    audios = [recording() for _ in range(50)]
    with serving(tmp_path / "undisturbed") as jobs:
        expected = list(map(jobs.result, list(map(jobs.submit, audios))))
    assert {result["status"] for result in expected} == {"completed"}

    def ended_jobs(jobs):
        page = jobs.call("GET", params={"limit": 200, "status": "completed"}).json()
        return {each["id"]: each["completed"] for each in page["transcripts"]}

    accepted, ended, kills = [], {}, 0
    while len(accepted) < 50 or not ended.keys() >= {*accepted}:
        with started(tmp_path / "data") as (server, jobs):
            assert jobs.listed(status="error") == []
            assert ended_jobs(jobs).items() >= ended.items()  # so none was done again
            goal = len(ended) + chance.randint(0, 12)  # so that a slow machine gets no more kills
            killer = threading.Timer(chance.uniform(0, 0.2), server.process.kill)
            with contextlib.suppress(httpx.TransportError):
                while True:
                    if len(accepted) < 50:
                        accepted.append(jobs.submit(audios[len(accepted)]))
                    ended |= ended_jobs(jobs)
                    is_due = len(ended) >= min(goal, 50) or (not kills and len(accepted) == 10)
                    if is_due and not killer.ident:
                        killer.start()
                    time.sleep(0.02)
            assert server.process.wait(30) == -signal.SIGKILL, server.log
            kills += 1
    with serving(tmp_path / "data") as jobs:
        assert list(map(jobs.result, accepted)) == expected
    assert kills >= 3


def test_a_job_that_crashes_the_server_twice_is_failed_and_its_neighbours_are_not(tmp_path, caplog):
    with serving(tmp_path, Decoder(0)) as jobs:
        innocent = [jobs.submit(wav(*[FOX, 4] * 8)) for _ in range(3)]
        culprit = jobs.submit(wav("kitchen light"))
    # The watchdog comes first, when all are blamed anyway, so a slow step cannot fail a neighbour.
    with started(tmp_path, "--max-step-seconds", 2, harm=hang) as (server, _):
        assert server.process.wait(60) == 1
    with started(tmp_path, harm=crash) as (server, _):
        assert server.process.wait(60) == -signal.SIGABRT
        assert "last run crashed" in server.log
    with serving(tmp_path) as jobs:
        assert "crashed twice" in jobs.ended(culprit)["error"]
        assert [jobs.ended(id)["text"] for id in innocent] == [" ".join([FOX] * 8)] * 3
        assert "last run crashed" in caplog.text


def test_a_job_is_blamed_for_an_end_for_want_of_memory(tmp_path, monkeypatch):
    with serving(tmp_path, Decoder(0)) as jobs:
        id = jobs.submit(wav("kitchen light"))
    monkeypatch.setattr(job, "oom_kills", lambda: 10**9)  # more than the killed server saw
    for _ in range(2):
        with started(tmp_path, harm=hang) as (server, jobs):
            eventually(lambda: jobs.status(id) == "processing")
            server.process.kill()
            server.process.wait(30)
        with fakes.client(fakes.spec("voice", "hum"), data_dir=str(tmp_path)):
            pass  # a server that looks into the kill, and runs no job
    with serving(tmp_path) as jobs:
        assert "crashed twice" in jobs.ended(id)["error"]


def test_a_drain_neither_waits_for_jobs_nor_blames_them(tmp_path):
    for _ in range(2):
        with started(tmp_path, "--enable-controls", "--drain-seconds", 600) as (server, jobs):
            assert jobs.http.post("/pause").is_success
            id = jobs.submit()
            eventually(lambda: jobs.get(id, "/segments").json()["duration"])  # noqa: B023
            server.process.terminate()
            assert server.process.wait(60) == 0
    with fakes.client(fakes.spec("voice", "hum"), data_dir=str(tmp_path)) as http:
        facts = [each.facts for each in http.app.state.runtime.transcripts.jobs.values()]
        assert facts and {(each["crashes"], each["kills"]) for each in facts} == {(0, 0)}
    with serving(tmp_path) as jobs:
        assert jobs.ended(id)["text"] == FOX


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux limits another process")
def test_a_job_survives_a_time_in_which_no_file_can_be_written(tmp_path):
    with started(tmp_path, "--enable-controls") as (server, jobs):
        assert jobs.http.post("/pause").is_success
        id, url = jobs.submit(), jobs.upload(wav(FOX))
        eventually(lambda: jobs.get(id, "/segments").json()["duration"])
        process, unlimited = psutil.Process(server.process.pid), resource.RLIM_INFINITY
        process.rlimit(resource.RLIMIT_FSIZE, (0, unlimited))
        assert jobs.order(url).json()["code"] == "storage_full"
        assert jobs.http.post("/resume").is_success
        eventually(lambda: jobs.get(id).json()["metadata"])
        process.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
        assert jobs.ended(id)["text"] == jobs.transcribe(url)["text"] == FOX
