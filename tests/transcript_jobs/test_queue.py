import asyncio
import contextlib
import errno
import sqlite3
import threading

import numpy as np
import pytest

from antiphon.errors import EngineError, RequestError
from antiphon.runtime.specs import LoadPolicy
from antiphon.storage import store
from tests import fakes, media, support
from tests.chat.scripted_server import says, scripted_server
from tests.diarize.dialogue import dialogue
from tests.diarize.models import speaker_model
from tests.transcript_jobs.support import FOX, Decoder, Jobs, eventually, on_disk, serving, wav

TEAM = {"named_key": ["ann=a", "bob=b"]}
CARD = "my card is four one one one two two two two three three three three four four four four"


def test_a_deleted_job_frees_its_work_at_once_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("antiphon.runtime.transcript_jobs.checkpoints.SAVE_SECONDS", 0)
    with serving(tmp_path, decoder := Decoder(), max_running_transcripts=1) as jobs:
        done = jobs.transcribe(prompt="a private prompt")["id"]
        decoder.allowed = decoder.started + 2
        running, queued = jobs.submit(wav(*[FOX, 4] * 4)), jobs.submit()
        eventually(lambda: b".checkpoint" in on_disk(tmp_path) and decoder.open)
        eventually(lambda: 0 < jobs.get(running).json()["progress"] < 1)
        so_far = eventually(lambda: jobs.get(running, "/segments").json()["segments"])
        assert so_far[0]["text"] == f" {FOX}"
        assert [jobs.status(id) for id in (running, queued)] == ["processing", "queued"]
        for id in (queued, running, done):
            assert jobs.call("DELETE", f"/{id}").json()["id"] == id
            assert jobs.get(id).status_code == 404
        assert decoder.open == 0
        assert list((tmp_path / "records").iterdir()) == []
        traces = (done, running, queued, "private prompt", "brown")
        assert [each for each in traces if each.encode() in on_disk(tmp_path)] == []


def test_an_upload_lasts_until_the_last_of_its_jobs_has_ended(tmp_path):
    with serving(tmp_path, decoder := Decoder(0), max_running_transcripts=1) as jobs:
        url = jobs.upload(wav(FOX))
        first, deleted, last = (jobs.submit(url) for _ in range(3))
        jobs.call("DELETE", f"/{deleted}")
        decoder.release()
        assert jobs.ended(first)["text"] == jobs.ended(last)["text"] == FOX
        eventually(lambda: b"RIFF" not in on_disk(tmp_path))
        assert "no such upload" in jobs.order(url).json()["error"]


def test_results_and_unclaimed_uploads_expire_but_waiting_jobs_do_not(tmp_path):
    with serving(tmp_path, decoder := Decoder(0)) as jobs:
        waiting = jobs.submit()
        jobs.upload(b"an unclaimed upload")
    with serving(tmp_path, decoder, retention_hours=1e-4) as jobs:
        eventually(lambda: b"an unclaimed upload" not in on_disk(tmp_path))
        assert b"RIFF" in on_disk(tmp_path)
        decoder.release()
        eventually(lambda: jobs.get(waiting).status_code == 404)
        eventually(lambda: not list((tmp_path / "records").iterdir()))


def test_a_key_s_job_does_not_wait_for_another_key_s(tmp_path):
    limits = {"max_running_transcripts": 4, "max_requests_per_key": ["bob=1"]}
    with serving(tmp_path, decoder := Decoder(0), **TEAM, **limits) as jobs:
        ann, bob = Jobs(jobs.http, "a"), Jobs(jobs.http, "b")
        many, few = [ann.submit() for _ in range(8)], [bob.submit() for _ in range(2)]
        eventually(lambda: decoder.open == 5)
        assert ann.listed(status="processing") == many[3::-1]
        assert bob.listed(status="processing") == few[:1]
        for id in many[:3]:  # which brings her down to her half
            ann.call("DELETE", f"/{id}")
        eventually(lambda: ann.listed(status="processing") == [many[4], many[3]])
        assert {options.urgency.name for options in decoder.options} == {"BULK"}
        decoder.release()
        assert {bob.ended(id)["text"] for id in few} == {ann.ended(many[-1])["text"]} == {FOX}


def test_a_key_s_long_jobs_cannot_flood_the_engine(tmp_path, monkeypatch):
    monkeypatch.setattr("antiphon.runtime.transcript_jobs.queue._TURNS", 2)
    with serving(tmp_path, decoder := Decoder(0), **TEAM) as jobs:
        ann, bob = Jobs(jobs.http, "a"), Jobs(jobs.http, "b")
        ids = [ann.submit() for _ in range(4)]
        eventually(lambda: all(ann.get(id, "/segments").json()["duration"] for id in ids))
        bob.submit(prompt="Bob")
        eventually(lambda: any(options.prompt == "Bob" for options in decoder.options))
        eventually(lambda: decoder.open == 3)


def test_a_full_queue_or_folder_refuses_at_once(tmp_path):
    limits = {"max_queued_transcripts": 2, "max_transcripts_per_key": ["ann=1"]}
    limits |= {"max_data_bytes": 400_000, "max_upload_bytes": 500_000}
    with serving(tmp_path, decoder := Decoder(0), **TEAM, **limits) as jobs:
        ann, bob = Jobs(jobs.http, "a"), Jobs(jobs.http, "b")
        first, second = ann.submit(), bob.submit()

        def upload(content):
            return jobs.http.post("/v2/upload", content=content, headers=ann.headers)

        for reply, status, flag in (
            (ann.order(), 429, "--max-transcripts-per-key"),
            (bob.order(), 503, "--max-queued-transcripts"),
            (upload(bytes(300_000)), 503, "--max-data-bytes"),
            (upload(iter([bytes(300_000)])), 503, "--max-data-bytes"),
            (upload(bytes(450_000)), 413, "--max-data-bytes"),  # as it would never fit
            (upload(bytes(900_000)), 413, "--max-upload-bytes"),
        ):
            assert (reply.status_code, flag in reply.json()["error"]) == (status, True)
        decoder.release()
        assert ann.ended(first)["text"] == bob.ended(second)["text"] == FOX
        assert ann.order().is_success


def test_a_job_that_shows_as_ended_takes_no_place_in_the_queue(tmp_path, monkeypatch):
    async def never(_, ids):
        if ids:
            await asyncio.Event().wait()

    monkeypatch.setattr(store.DataStore, "_remove", never)  # which is the last step of a job
    limits = {"max_queued_transcripts": 1, "max_transcripts_per_key": ["1"]}
    with serving(tmp_path, **TEAM, **limits) as jobs:
        assert [Jobs(jobs.http, "a").transcribe()["text"] for _ in range(2)] == [FOX] * 2


def test_one_of_several_keys_cannot_fill_the_folder(tmp_path):
    def fill(jobs):
        replies = (
            jobs.http.post("/v2/upload", content=bytes(90_000), headers=jobs.headers)
            for _ in range(12)
        )
        return [reply.status_code for reply in replies]

    with serving(tmp_path / "team", max_data_bytes=10**6, **TEAM) as jobs:
        assert fill(Jobs(jobs.http, "a")) == [200] * 6 + [429] * 6
        assert Jobs(jobs.http, "b").transcribe()["text"] == FOX
    with serving(tmp_path / "alone", max_data_bytes=10**6, api_key="a") as jobs:
        assert fill(Jobs(jobs.http, "a")) == [200] * 10 + [503] * 2


@contextlib.contextmanager
def full_disk(*, for_files=True):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def no_commit(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store.DataStore, "_commit", no_commit)
        if for_files:
            patch.setattr(store.os, "fsync", no_room)
        yield


@pytest.mark.parametrize("for_files", [True, False])
def test_a_full_disk_refuses_new_work_and_loses_none(tmp_path, for_files):
    with serving(tmp_path, decoder := Decoder(0), max_running_transcripts=1) as jobs:
        ids, url = [jobs.submit(), jobs.submit()], jobs.upload(wav(FOX))
        eventually(lambda: decoder.open)
        with full_disk(for_files=for_files):
            for reply in (jobs.order(url), jobs.http.post("/v2/upload", content=b"more")):
                assert (reply.status_code, reply.json()["code"]) == (503, "storage_full")
            decoder.release()
            held_up = eventually(lambda: jobs.get(ids[0]).json()["metadata"])
            assert "--data-dir cannot be written" in held_up["warning"]
        assert [jobs.ended(id)["text"] for id in [*ids, jobs.submit(url)]] == [FOX] * 3
        assert decoder.started == len(jobs.listed()) == 3


@pytest.mark.parametrize("restarts", [False, True])
def test_jobs_can_be_deleted_on_a_full_disk(tmp_path, restarts):
    with contextlib.ExitStack() as server:
        jobs = server.enter_context(serving(tmp_path, decoder := Decoder(2)))
        kept, done, running = jobs.transcribe()["id"], jobs.transcribe()["id"], jobs.submit()
        eventually(lambda: decoder.open)
        with full_disk():
            for id in (done, running):
                assert jobs.call("DELETE", f"/{id}").status_code == 200
                assert jobs.call("DELETE", f"/{id}").status_code == 404
            assert jobs.listed(limit=1) == [kept]
            eventually(lambda: [path.name for path in tmp_path.glob("records/*")] == [kept])
            if restarts:
                server.close()
        if restarts:
            jobs = server.enter_context(serving(tmp_path))
        assert jobs.listed() == [kept]
        jobs.call("DELETE", f"/{kept}")
        assert [id for id in (kept, done, running) if id.encode() in on_disk(tmp_path)] == []


def test_a_job_that_is_slow_to_end_leaves_its_upload_to_a_later_one(tmp_path, monkeypatch):
    commit, has_room = store.DataStore._commit, threading.Event()

    def unless_ending(self, added, updated, deleted):
        if deleted and not has_room.is_set():
            raise sqlite3.OperationalError("database or disk is full")
        commit(self, added, updated, deleted)

    monkeypatch.setattr(store.DataStore, "_commit", unless_ending)
    with serving(tmp_path, max_running_transcripts=1) as jobs:
        first = jobs.submit(url := jobs.upload(wav(FOX)))
        eventually(lambda: jobs.get(first).json()["metadata"])
        second = jobs.submit(url)
        has_room.set()
        assert jobs.ended(first)["text"] == jobs.ended(second)["text"] == FOX


def test_a_job_waits_for_a_model_and_for_a_paused_engine(tmp_path):
    loaded, decoder = threading.Event(), Decoder()
    decoder.spec = decoder.spec._replace(
        load=lambda _: loaded.wait() and fakes.ToneWorker("tones"),
        policy=LoadPolicy.ON_DEMAND,
        facts={"name": "tones", "languages": ["en"]},
    )
    with serving(tmp_path, decoder, max_model_wait_seconds=0, enable_controls=True) as jobs:
        try:
            id = jobs.submit()
            assert "tones is" in eventually(lambda: jobs.get(id).json()["metadata"])["warning"]
        finally:
            loaded.set()
        assert jobs.ended(id)["text"] == FOX
        assert jobs.http.post("/pause").is_success
        id = jobs.submit()
        eventually(lambda: decoder.open)
        assert jobs.http.post("/resume").is_success
        assert jobs.ended(id)["text"] == FOX


def test_a_job_that_is_aborted_is_tried_again_and_one_that_fails_is_not(tmp_path):
    with serving(tmp_path, decoder := Decoder()) as jobs:
        decoder.failures = [RequestError("It was aborted.", status=503)] * 3
        assert jobs.transcribe()["text"] == FOX
        decoder.failures = [EngineError("The engine failed on this request.")]
        assert jobs.transcribe()["error"] == "The engine failed on this request."


def test_a_server_without_a_speech_model_leaves_the_jobs_alone(tmp_path):
    with serving(tmp_path, Decoder(0)) as jobs:
        id = jobs.submit()
    with fakes.client(fakes.spec("voice", "hum"), data_dir=str(tmp_path)) as http:
        assert Jobs(http).status(id) == "queued"
    with serving(tmp_path) as jobs:
        assert jobs.ended(id)["text"] == FOX


def resumed(folder, audio, fields, stop_after, **options):
    """Returns what a job gives undisturbed and after a stop, and the decodes that each took."""
    with serving(folder, decoder := Decoder(), **options) as jobs:
        whole, decodes = jobs.transcribe(audio, **fields), decoder.started
        decoder.allowed = decodes + stop_after
        id = jobs.submit(audio, **fields)
        eventually(lambda: decoder.started - decoder.open == decoder.allowed and decoder.open)
    stopped = on_disk(folder)
    with serving(folder, decoder := Decoder(), **options) as jobs:
        assert whole["status"] == "completed" and jobs.result(id) == jobs.result(whole["id"])
        assert jobs.get(id, "/srt").text == jobs.get(whole["id"], "/srt").text
        eventually(lambda: b"checkpoint" not in on_disk(folder))
    assert decoder.started == decodes - stop_after
    return whole, stopped


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.usefixtures("more_words")
def test_a_job_resumes_with_the_same_result_and_keeps_no_unredacted_text(tmp_path, channels):
    sound = fakes.tones("dog", 4, CARD, 4, FOX, 4, "lazy dog", 4, "kitchen light", 4, "fox")
    audio = media.sound_file(np.stack([sound, np.roll(sound, 30_000)][:channels], 1))
    fields = {"redact_pii": True, "redact_pii_policies": ["credit_card_number"]}
    whole, stopped = resumed(tmp_path, audio, fields | {"multichannel": channels > 1}, 4 * channels)
    assert "my card is ####" in whole["text"]
    assert len({word["confidence"] for word in whole["words"]}) > 3  # so the context counted
    assert b".checkpoint" in stopped and b"three" not in stopped and b"3333" not in stopped


def test_a_translation_resumes_with_its_context(tmp_path):
    with scripted_server() as chat:
        chat.script = lambda body: says(f"Das ist der Satz nach {len(body['messages'])} anderen.")
        audio = wav(*[f"{FOX} jumps over the lazy dog", 4] * 3)
        options = {"chat_url": chat.url, "chat_model": "none"}
        with serving(tmp_path, decoder := Decoder(), **options) as jobs:
            whole = jobs.transcribe(audio, to_language="de")
            decoder.allowed = decoder.started + 2
            id = jobs.submit(audio, to_language="de")
            eventually(lambda: jobs.get(id, "/segments").json()["segments"])
        with serving(tmp_path, **options) as jobs:
            assert jobs.result(id) == jobs.result(whole["id"])
            assert "Das ist der Satz" in jobs.get(id, "/vtt").text
        assert len(chat.requests) == 6 and len(set(whole["text"].split(". "))) == 3


@pytest.mark.slow
def test_a_job_resumes_without_finding_its_speakers_again(tmp_path, monkeypatch):
    from antiphon.diarize import diarizer

    excerpts, find = [], diarizer.phrases_of
    monkeypatch.setattr(diarizer, "phrases_of", lambda *a: excerpts.append(a[0].first) or find(*a))
    audio = media.sound_file(np.concatenate([dialogue(), support.silence(4), fakes.tones(FOX)]))
    options = {"diarization": "lazy", "speaker_model": speaker_model()}
    whole, _ = resumed(tmp_path, audio, {"speaker_labels": True}, 1, **options)
    assert len({each["speaker"] for each in whole["utterances"]}) > 1
    assert {excerpts.count(first) for first in excerpts} == {2}  # once for each job


def test_a_damaged_checkpoint_only_costs_its_work(tmp_path):
    with serving(tmp_path, decoder := Decoder(1)) as jobs:
        id = jobs.submit(wav(FOX, 4, "dog"))
        eventually(lambda: decoder.started == 2)
    [checkpoint] = tmp_path.rglob("*.checkpoint")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-5])
    with serving(tmp_path, decoder := Decoder()) as jobs:
        assert (jobs.ended(id)["text"], decoder.started) == (f"{FOX} dog", 2)
