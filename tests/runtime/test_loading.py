"""Models that load in the background or on demand, and that are unloaded again."""

import base64
import errno
import shutil
import threading
import time
from unittest import mock

import huggingface_hub
import llguidance
import pytest
import transformers

from antiphon.audio import pcm
from antiphon.config.engine import LARGE_CHAT_MODEL
from antiphon.config.settings import Settings
from antiphon.errors import StartupError
from antiphon.models.files.hub import fetch_matching
from antiphon.runtime import defaults
from antiphon.runtime.specs import LoadPolicy, specs_of
from tests import fakes, support
from tests.media import sound_file
from tests.realtime import wire
from tests.runtime import hub as loopback

FOX = "the quick brown fox"
GB = 10**9


def whisper(id, policy=LoadPolicy.ON_DEMAND, **fields):
    """A recognizer that knows Hindi, which the first one does not."""
    facts = {"name": id, "languages": ["en", "hi"]}

    class Worker(fakes.ToneWorker):
        def describe(self):
            return facts

    spec = fakes.spec("speech", id)
    return spec._replace(load=lambda _: Worker(id), policy=policy, facts=facts, **fields)


def serving(*others, **options):
    return fakes.client(fakes.spec("speech", "tones"), *others, **options)


def upload(http, model="whisper-1", language="hi"):
    form, files = {"model": model, "language": language}, {"file": sound_file(fakes.hum(FOX))}
    return http.post("/v1/audio/transcriptions", data=form, files=files)


def status(http, id):
    return http.get(f"/v1/models/{id}").json()["status"]


def states(http):
    cards = http.get("/v1/models").json()["data"]
    return {card["id"]: card["status"]["state"] for card in cards if card["kind"] != "speakers"}


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def hub():
    with loopback.running() as running:
        yield running


@pytest.fixture
def large(tmp_path):
    def fetch():
        return [fetch_matching(loopback.REPOSITORY, [loopback.FILE], str(tmp_path)) / loopback.FILE]

    return whisper("large", fetch=fetch, stand_in="The small one stands in.")


@pytest.fixture
def sized(tmp_path):
    def spec(id, size, **fields):
        with (path := tmp_path / id).open("wb") as file:
            file.truncate(size)
        return whisper(id, fetch=lambda: [path], **fields)

    return spec


def test_usual_models_follow_the_port_and_rare_ones_their_first_request():
    may_load = threading.Event()
    usual = whisper("usual", LoadPolicy.BACKGROUND, fetch=lambda: may_load.wait() and [])
    with serving(whisper("rare"), usual) as http:
        assert upload(http, language="en").json()["model"] == "tones"
        assert states(http) == {"tones": "ready", "rare": "unloaded", "usual": "loading"}
        may_load.set()
        until(lambda: status(http, "usual")["state"] == "ready")
        assert status(http, "rare")["state"] == "unloaded"
        assert upload(http).json()["model"] == "rare"


def test_a_chat_model_s_tokenizer_is_parsed_at_the_start_and_by_no_load(tmp_path, monkeypatch):
    """Parsing holds the GIL, so during a load it would stall every other caller."""
    shutil.copytree(fakes.chat_model(), tmp_path, dirs_exist_ok=True)  # which nobody has parsed
    threads, parse = [], transformers.AutoTokenizer.from_pretrained

    def recorded(*args, **options):
        threads.append(threading.current_thread().name)
        return parse(*args, **options)

    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", recorded)
    monkeypatch.delattr(llguidance, "LLTokenizer")
    flags = {"chat_model": str(tmp_path), "speech_model": "none", "voice": ["none"]}
    [chat] = specs_of(Settings.from_options(flags | {"max_model_len": 256}))
    with serving(chat._replace(policy=LoadPolicy.ON_DEMAND), unload_idle_seconds=0) as http:
        until(lambda: threads)
        for _ in range(2):
            until(lambda: set(states(http).values()) == {"ready", "unloaded"})
            assert http.post("/v1/completions", json={"prompt": "a", "max_tokens": 1}).is_success
    assert threads == ["preload"]


def test_a_request_is_told_how_far_the_download_is_and_gets_no_worse_model(hub, large):
    with serving(large, whisper("small"), max_model_wait_seconds=0.05) as http:
        assert upload(http).status_code == 503
        until(lambda: status(http, "large")["progress"] == 0.5)
        refused = upload(http)
        assert refused.status_code == 503 and int(refused.headers["retry-after"]) >= 1
        assert "large is 50% downloaded, of 1.05 MB" in refused.json()["error"]["message"]
        assert upload(http, language="en").json()["text"] == FOX
        hub.released.set()
        until(lambda: status(http, "large")["state"] == "ready")
        assert upload(http).json()["model"] == "large"
        assert hub.downloads == 1 and status(http, "small")["state"] == "unloaded"


def test_a_session_is_told_keeps_its_audio_and_goes_on(hub, large):
    settings = wire.listening(transcription={"language": "hi"})
    audio = pcm.encode(fakes.tones(FOX, 1.0, "lazy dog", 1.0, rate=wire.RATE))
    with (
        serving(large, max_model_wait_seconds=0) as http,
        http.websocket_connect("ws://localhost/v1/realtime?intent=transcription") as socket,
    ):

        def next_of(type):
            return next(event for event in iter(socket.receive_json, None) if event["type"] == type)

        def next_status():
            return wire.validated(next_of("rate_limits.updated"))["model_status"]

        socket.send_json({"type": "session.update", "session": settings})
        append = {"type": "input_audio_buffer.append", "audio": base64.b64encode(audio).decode()}
        socket.send_json(append)
        while (told := next_status())["progress"] != 0.5:
            assert told["model"] == "large"
        hub.released.set()
        while next_status()["state"] != "ready":
            pass
        assert [next_of(wire.COMPLETED)["transcript"] for _ in range(2)] == [FOX, "lazy dog"]


def test_a_failed_download_is_reported_and_tried_again_unasked(hub, large, caplog):
    hub.status = 500
    hub.released.set()
    with serving(large, whisper("small")) as http:
        refused = upload(http)
        assert refused.status_code == 503 and "status 500" in refused.json()["error"]["message"]
        assert status(http, "large")["state"] == "failed"
        hub.status = 200
        until(lambda: status(http, "large")["state"] == "ready")
        assert upload(http).json()["model"] == "large" and "status 500" in caplog.text


@pytest.mark.parametrize("cause", ["offline", "not on the hub"])
def test_a_host_that_cannot_get_a_default_keeps_the_old_one(hub, large, cause, monkeypatch, caplog):
    hub.status = 404
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", cause == "offline")
    with serving(large, whisper("small")) as http:
        assert upload(http).json()["model"] == "small"
        assert status(http, "large")["state"] == "unavailable"
        assert upload(http, "large").json()["error"]["code"] == "model_unavailable"
    assert caplog.text.count("The small one stands in.") == 1


def test_so_does_one_whose_cache_is_full(hub, large):
    full = OSError(errno.ENOSPC, "No space left on device")
    with (
        mock.patch("huggingface_hub.snapshot_download", side_effect=full),
        serving(large, whisper("small")) as http,
    ):
        assert upload(http).json()["model"] == "small"
        assert "No space left" in status(http, "large")["message"]


def test_a_hub_that_never_answers_is_out_of_reach(hub, large, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 0.1)
    hub.shutdown()  # its socket still takes connections
    with serving(large, whisper("small")) as http:
        assert upload(http).json()["model"] == "small"


def test_a_voice_that_fails_leaves_the_other_but_ends_an_eager_start():
    def fail():
        raise StartupError("its file is damaged")

    broken = fakes.spec("voice", "fine")._replace(policy=LoadPolicy.BACKGROUND, fetch=fail)
    with serving(broken, fakes.spec("voice", "hum")) as http:
        for model, code in (("tts-1", 200), ("hum", 200), ("fine", 503)):
            assert (
                http.post("/v1/audio/speech", json={"input": FOX, "model": model}).status_code
                == code
            )
    with pytest.raises(StartupError, match="damaged"), serving(broken, eager_models=True):
        pass


def test_the_default_limit_never_displaces_a_named_model(sized, monkeypatch):
    monkeypatch.setattr(defaults, "usable_memory", lambda: 4 * GB)
    named = sized("named", 3 * GB, policy=LoadPolicy.AT_START)
    with serving(sized("large", GB, stand_in="So be it."), sized("small", GB // 10), named) as http:
        assert upload(http).json()["model"] == "small"
        assert [states(http)[id] for id in ("large", "named")] == ["unavailable", "ready"]


def test_room_is_made_even_if_the_request_has_given_up(sized):
    limits = {"max_model_memory_bytes": GB, "max_model_wait_seconds": 0}
    with serving(sized("a", GB, policy=LoadPolicy.AT_START), sized("b", GB), **limits) as http:
        assert upload(http, "b").status_code == 503
        until(lambda: states(http) == {"tones": "ready", "a": "unloaded", "b": "ready"})


def test_an_idle_model_is_unloaded_and_comes_back():
    with serving(whisper("rare"), fakes.spec("voice", "hum"), unload_idle_seconds=0) as http:
        for _ in range(2):
            assert upload(http).json()["text"] == FOX
            assert http.post("/v1/audio/speech", json={"input": FOX}).status_code == 200
            until(lambda: states(http) == {"tones": "ready", "rare": "unloaded", "hum": "unloaded"})


def test_the_least_recently_used_makes_room_and_one_too_large_is_refused(sized):
    specs = [sized(id, GB) for id in "abc"]
    with serving(*specs, sized("huge", 3 * GB), max_model_memory_bytes=2 * GB) as http:
        for id in "abac":
            assert upload(http, id).json()["model"] == id
        assert [states(http)[id] for id in "abc"] == ["ready", "unloaded", "ready"]
        message = upload(http, "huge").json()["error"]["message"]
        assert "huge is not loaded: it needs 3.0 GB, and --max-model-memory-bytes" in message
        assert [states(http)[id] for id in "abc"] == ["ready", "unloaded", "ready"]


def test_a_session_keeps_its_model_between_its_turns(sized):
    settings = wire.listening(transcription={"language": "hi", "model": "a"})
    audio = base64.b64encode(pcm.encode(fakes.tones(FOX, 1.0, rate=wire.RATE))).decode()
    with serving(sized("a", GB), sized("b", GB), max_model_memory_bytes=GB) as http:
        with http.websocket_connect("ws://localhost/v1/realtime?intent=transcription") as socket:
            socket.send_json({"type": "session.update", "session": settings})
            socket.send_json({"type": "input_audio_buffer.append", "audio": audio})
            while socket.receive_json()["type"] != wire.COMPLETED:
                pass
            assert "beside a" in upload(http, "b").json()["error"]["message"]
        until(lambda: upload(http, "b").status_code == 200)


def test_a_named_model_that_cannot_fit_ends_the_start(sized):
    named = serving(sized("a", GB, policy=LoadPolicy.AT_START), max_model_memory_bytes=GB // 2)
    with pytest.raises(StartupError, match=r"cannot load a: it needs 1\.0 GB"), named:
        pass


@pytest.mark.parametrize(
    ("flags", "state"),
    [({}, "unloaded"), ({"enable_controls": True}, "ready"), ({"enable_lora": True}, "ready")],
)
def test_a_chat_model_is_unloaded_unless_a_trainer_can_change_it(flags, state):
    flags |= {"chat_model": fakes.chat_model(), "unload_idle_seconds": 0, "max_model_len": 256}
    [chat] = specs_of(Settings.from_options(flags | {"speech_model": "none", "voice": ["none"]}))
    body = {"prompt": "a b", "max_tokens": 4, "temperature": 0}
    with serving(chat, fakes.spec("voice", "hum"), **flags) as http:
        before = http.post("/v1/completions", json=body).json()["choices"]
        assert http.post("/v1/audio/speech", json={"input": FOX}).status_code == 200
        until(lambda: states(http) == {"tones": "ready", chat.id: state, "hum": "unloaded"})
        assert http.post("/v1/completions", json=body).json()["choices"] == before


class TestDefaults:
    @pytest.fixture
    def policies(self, monkeypatch):
        def of(cores=8, memory=16 * GB, **options):
            monkeypatch.setattr(defaults, "usable_cores", lambda: cores)
            monkeypatch.setattr(defaults, "usable_memory", lambda: memory)
            specs = specs_of(Settings.from_options({"device": "cpu"} | options))
            return {spec.id.rpartition("/")[2]: spec.policy.name for spec in specs}

        return of

    def test_only_parakeet_comes_before_the_port(self, policies):
        assert policies() == {
            "parakeet-tdt-0.6b-v3": "AT_START",
            **dict.fromkeys(["whisper-base", "kokoro", support.VOICE], "BACKGROUND"),
            **dict.fromkeys(["whisper-large-v3-turbo", "whisper-small"], "ON_DEMAND"),
            **dict.fromkeys(["SmolLM3-3B", "SmolLM2-360M-Instruct", "diarization"], "ON_DEMAND"),
        }

    def test_one_large_model_chats_and_translates_in_four_bits(self, policies, caplog):
        assert policies(eager_models=True)["SmolLM3-3B"] == "BACKGROUND"
        specs = specs_of(Settings.from_options({"device": "cpu"}))
        [large] = [spec for spec in specs if spec.id == LARGE_CHAT_MODEL]
        assert large.kind == "chat" and large.weight_bytes < 1 and not caplog.text

    @pytest.mark.parametrize(
        ("options", "said"),
        [
            ({"memory": 5 * GB}, "too slow or too small"),
            ({"enable_lora": True}, "the flags"),
            ({"chat_model": "auto-small"}, ""),
        ],
    )
    def test_the_small_model_chats_elsewhere_and_the_log_says_why(
        self, policies, caplog, options, said
    ):
        chosen = policies(translation_model="none", **options)
        assert "SmolLM3-3B" not in chosen and chosen["SmolLM2-360M-Instruct"] != "ON_DEMAND"
        assert said in caplog.text and bool(said) == bool(caplog.text)

    def test_what_the_operator_names_does_too(self, policies):
        named = {"speech_model": "tiny", "chat_model": support.CHAT_MODEL, "voice": [support.VOICE]}
        assert set(policies(**named, diarization="eager").values()) == {"AT_START"}

    def test_a_small_or_slow_machine_gets_smaller_models(self, policies):
        large = {"whisper-large-v3-turbo", "SmolLM3-3B"}
        assert large & policies(memory=5 * GB).keys() == {"whisper-large-v3-turbo"}
        for machine in ({"memory": 3 * GB}, {"cores": 0.25}, {"max_model_memory_bytes": 2 * GB}):
            assert not large & policies(**machine).keys() and "whisper-small" in policies(**machine)

    @pytest.mark.parametrize(
        "options",
        [
            {"translation_model": "none"},
            {"translation_languages": ["none"]},
            {"translation_languages": ["en", "de"], "chat_model": support.CHAT_MODEL},
            {"chat_url": "http://127.0.0.1:1/v1"},
        ],
    )
    def test_no_translator_is_added_to_the_operator_s_choice(self, policies, options):
        assert "SmolLM3-3B" not in policies(**{"chat_model": "auto-small"} | options)
