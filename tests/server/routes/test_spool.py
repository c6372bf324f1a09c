"""The limits of uploads, on the real routes over the engine that is already in this process."""

import asyncio

import httpx
import pytest

from antiphon.asr.transcript import Hypothesis
from antiphon.asr.whisper.recognizer import WhisperRecognizer
from antiphon.config.server import UploadArgs
from antiphon.errors import StartupError
from antiphon.runtime import metrics
from antiphon.server.app import assemble
from antiphon.server.routes.audio import transcription_reply
from tests import fakes
from tests.media import sound_file
from tests.support import silence, speak

URL = "http://server/v1/audio/transcriptions"
LIMITS = UploadArgs(max_upload_bytes=2**20, upload_spool_bytes=2**20, max_upload_seconds=40)


@pytest.fixture
async def http(recognizer, voice_detector):
    limits = {name: getattr(LIMITS, name) for name in vars(LIMITS)}
    spec = fakes.spec("speech", "tiny")._replace(client=lambda *_: recognizer)
    with fakes.runtime(spec, **limits) as runtime:
        runtime.voice_detector, app = voice_detector, assemble(runtime.settings, runtime)
        app.state.runtime = runtime
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            yield client


def upload(data):
    request = httpx.Request("POST", URL, files={"file": data})
    return request.read(), dict(request.headers)


async def test_a_stated_size_past_the_limit_is_refused_unread(http):
    async def unread():
        pytest.fail("the body was read")
        yield

    _, headers = upload(bytes(2**21))
    response = await http.post(URL, content=unread(), headers=headers)
    assert response.status_code == 413
    assert "--max-upload-bytes" in response.text


async def test_a_body_without_end_is_refused_at_the_limit(http):
    body, headers = upload(bytes(1_000))

    async def endless():
        yield body[:500]
        while True:
            yield bytes(2**16)

    del headers["content-length"]
    assert (await http.post(URL, content=endless(), headers=headers)).status_code == 413


async def test_the_limit_of_bytes_is_exact(http):
    largest = sound_file(silence((2**20 - 44) / 32_000))
    assert (await http.post(URL, files={"file": largest})).status_code == 200
    assert (await http.post(URL, files={"file": largest + b"0"})).status_code == 413


@pytest.mark.parametrize("stream", ["false", "true"])
async def test_a_small_file_that_lasts_too_long_is_a_413(http, stream):
    data = sound_file(silence(41), format="FLAC")
    response = await http.post(URL, files={"file": data}, data={"stream": stream})
    assert (response.status_code, response.json()["error"]["code"]) == (413, "audio_too_long")


async def test_uploads_share_the_spool_and_give_their_room_back(http):
    body, headers = upload(sound_file(silence(30)))
    sent, finish = asyncio.Event(), asyncio.Event()

    async def slow():
        yield body[:-100]
        sent.set()
        await finish.wait()
        yield body[-100:]

    first = asyncio.create_task(http.post(URL, content=slow(), headers=headers))
    await sent.wait()
    refused = await http.post(URL, content=body, headers=headers)
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    finish.set()
    assert (await first).status_code == 200
    assert (await http.post(URL, content=body, headers=headers)).status_code == 200


async def test_a_stream_keeps_talking_while_the_work_is_slow(http, monkeypatch):
    async def slow(*_):
        await asyncio.sleep(0.3)
        return Hypothesis((), "en")

    monkeypatch.setattr(WhisperRecognizer, "decode", slow)
    monkeypatch.setattr(transcription_reply, "HEARTBEAT_SECONDS", 0)
    data = sound_file(speak("Please remember to close the window."))
    response = await http.post(URL, files={"file": data}, data={"stream": "true"})
    assert response.text.count('"delta":""') > 3  # its start, its one stretch and its end
    assert "transcript.text.done" in response.text


@pytest.mark.parametrize("stream", ["false", "true"])
async def test_a_recording_s_seconds_are_counted(http, stream):
    def counted():
        samples = metrics.AUDIO_SECONDS.labels("upload").collect()[0].samples
        return samples[0].value

    before = counted()
    await http.post(URL, files={"file": sound_file(silence(2))}, data={"stream": stream})
    assert counted() - before == pytest.approx(2)


def test_a_spool_smaller_than_one_upload_is_refused():
    with pytest.raises(StartupError, match="upload_spool_bytes"):
        UploadArgs(upload_spool_bytes=1)
