"""Routes and sessions over models that the server has never heard of."""

import base64
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from antiphon import Transcriber
from antiphon.asr.registry import FAMILIES, Family
from antiphon.audio import pcm
from antiphon.config.settings import Settings
from antiphon.runtime.specs import LoadPolicy, specs_of
from tests import fakes
from tests.media import sound_file
from tests.realtime.wire import COMPLETED, listening

FOX = "the quick brown fox"


class Shouting(fakes.ToneWorker):
    def compute(self, assignments):
        [heard] = yield from super().compute(assignments)
        return [tuple(type(w)(w.text.upper(), w.pieces, w.start, w.end) for w in heard)]


@pytest.fixture(scope="module")
def http():
    loud = fakes.spec("speech", "loud")._replace(load=lambda _: Shouting("loud"))
    with fakes.client(fakes.spec("speech", "soft"), loud, fakes.spec("voice", "hum")) as client:
        yield client


@pytest.mark.parametrize(("model", "text"), [("whisper-1", FOX), ("loud", FOX.upper())])
def test_what_one_route_says_another_hears_with_the_model_that_it_names(http, model, text):
    said = http.post("/v1/audio/speech", json={"input": FOX, "response_format": "wav"}).content
    reply = http.post("/v1/audio/transcriptions", files={"file": said}, data={"model": model})
    assert reply.json()["text"] == text


def test_each_model_is_listed_by_its_id(http):
    cards = http.get("/v1/models").json()["data"]
    assert [(c["id"], c["kind"]) for c in cards] == [
        ("soft", "speech"),
        ("loud", "speech"),
        ("hum", "voice"),
        ("diarization", "speakers"),
    ]
    assert http.get("/v1/models/loud").json()["id"] == "loud"


def test_a_session_may_change_its_model_between_turns(http):
    def turn(model):
        settings = listening(turn_detection=None, transcription={"model": model})
        socket.send_json({"type": "session.update", "session": settings})
        audio = base64.b64encode(pcm.encode(fakes.hum(FOX, 24_000), "pcm")).decode()
        socket.send_json({"type": "input_audio_buffer.append", "audio": audio})
        socket.send_json({"type": "input_audio_buffer.commit"})
        while (event := socket.receive_json())["type"] not in (COMPLETED, "error"):
            pass
        return event

    with http.websocket_connect("/v1/realtime?intent=transcription") as socket:
        heard = [(event["model"], event["transcript"]) for event in map(turn, ["loud", "soft"])]
    assert heard == [("loud", FOX.upper()), ("soft", FOX)]


def test_one_registration_serves_a_new_kind_of_checkpoint(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"model_type": "tones"}')
    family = Family(lambda speech, _: fakes.ToneWorker(speech.speech_model), fakes.ToneRecognizer)
    monkeypatch.setitem(FAMILIES, "tones", family)
    monkeypatch.setattr("antiphon.runtime.models.VoiceDetector", fakes.Loudness)
    with Transcriber(tmp_path) as transcriber:
        assert transcriber.transcribe(sound_file(fakes.hum(FOX))).text == FOX


@pytest.mark.parametrize("policy", [LoadPolicy.AT_START, LoadPolicy.ON_DEMAND])
def test_beside_a_gpu_a_clause_holds_up_no_other_model(monkeypatch, policy):
    class Slow(fakes.ToneWorker):
        def compute(self, assignments):
            begun.set()
            assert transcribed.wait(30)
            return super().compute(assignments)

    begun, transcribed = threading.Event(), threading.Event()
    gpu = SimpleNamespace(device=torch.device("cuda"))
    monkeypatch.setattr("antiphon.runtime.models.platform_for", lambda _: gpu)
    voice = fakes.spec("voice", "hum")._replace(load=lambda _: Slow("hum"), policy=policy)
    with fakes.client(fakes.spec("speech", "tones"), voice) as http, ThreadPoolExecutor() as pool:
        order = {"input": FOX, "voice": "hum", "model": "tts-1", "response_format": "wav"}
        speech = pool.submit(http.post, "/v1/audio/speech", json=order)
        assert begun.wait(30)
        for sound in (lambda: sound_file(fakes.hum(FOX)), lambda: speech.result().content):
            assert (
                http.post("/v1/audio/transcriptions", files={"file": sound()}).json()["text"] == FOX
            )
            transcribed.set()


def test_room_for_many_streams_is_the_first_speech_model_s_alone(monkeypatch):
    monkeypatch.setattr("antiphon.runtime.specs.family_of", lambda *_: FAMILIES["parakeet_tdt"])
    options = {"encoder_cache_windows": 1000, "chat_model": "none", "voice": ["none"]}
    specs = [spec for spec in specs_of(Settings.from_options(options)) if spec.kind == "speech"]
    first, *others = (spec.load.args[0].encoder_cache_windows for spec in specs)
    assert first == 1000 and set(others) == {16}
