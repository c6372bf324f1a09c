"""Both engines in one server, as `--voice auto` loads them."""

import io
from types import SimpleNamespace

import pytest
import soundfile

from antiphon.config.settings import Settings
from antiphon.errors import NotOnHub, StartupError
from antiphon.runtime.specs import specs_of
from antiphon.tts.voices import OPENAI_VOICES, realtime_first
from tests import fakes, support

SPANISH, GERMAN = "Claro, puedo ayudarte con eso.", "Guten Tag, wie geht es Ihnen heute?"


def specs(*voices):
    given = {"speech_model": "none", "chat_model": "none", "voice": voices}
    return list(specs_of(Settings.from_options(given)))


@pytest.fixture(scope="module")
def http():
    with fakes.client(*specs("kokoro", support.VOICE), voice="kokoro") as http:
        yield http


def speak(http, text, **fields):
    return http.post("/v1/audio/speech", json={"input": text, "response_format": "wav"} | fields)


def test_the_list_shows_both_engines_and_a_voice_of_its_own_for_each_of_openai_s_names(http):
    voices = {voice["id"]: voice for voice in http.get("/v1/audio/voices").json()["data"]}
    assert (voices["bf_emma"]["language"], voices[support.VOICE]["language"]) == ("en-GB", "en-US")
    assert [name for name, voice in voices.items() if voice["default"]] == ["af_heart"]
    aliases = sorted(voice["aliases"] for voice in voices.values() if voice["aliases"])
    assert aliases == [[name] for name in sorted(OPENAI_VOICES)]


def test_a_request_chooses_the_engine_by_its_voice_or_its_model(http):
    def sound(**fields):
        return speak(http, "Yes.", **fields).content

    assert (
        sound()
        == sound(voice="marin", model="tts-1")
        == sound(voice="af_heart", model=support.VOICE)
    )
    assert sound() not in (
        sound(voice="onyx"),
        sound(model=support.VOICE),
        sound(voice=support.VOICE),
    )
    assert "no voice 'nobody'" in speak(http, "Yes.", voice="nobody").json()["error"]["message"]


def test_openai_s_voices_follow_the_language_and_others_warn(http):
    followed = speak(http, SPANISH, voice="alloy")
    assert followed.content == speak(http, SPANISH, voice="ef_dora").content
    assert "x-antiphon-warning" not in followed.headers
    assert (
        "Ask for ef_dora" in speak(http, SPANISH, voice=support.VOICE).headers["x-antiphon-warning"]
    )
    assert "in de" in speak(http, GERMAN, model=support.VOICE).headers["x-antiphon-warning"]


@pytest.mark.parametrize(
    "text", ["Okay.", "Leonardo da Vinci", "Try the chili con carne.", "Café au lait,", "42"]
)
def test_a_name_or_a_short_text_is_no_other_language(http, text):
    assert "x-antiphon-warning" not in speak(http, text, voice=support.VOICE).headers


@pytest.mark.parametrize("speed", [0.25, 1.2, 4])
def test_kokoro_keeps_to_any_speed(http, speed):
    def seconds(**fields):
        return soundfile.info(
            io.BytesIO(speak(http, "Please bring a warm coat", **fields).content)
        ).duration

    assert seconds(speed=speed) * speed == pytest.approx(seconds(), rel=0.2)


def test_a_voice_that_is_too_slow_to_talk_with_is_not_the_default(caplog):
    caplog.set_level("INFO")
    slow, quick = (
        SimpleNamespace(name=n, voices=[n], real_time_factor=p) for n, p in (("a", 0.5), ("b", 0))
    )
    assert realtime_first([slow, quick]) == [quick, slow]
    assert "The default voice is b: a takes 0.50 s" in caplog.text


def test_without_kokoro_only_auto_goes_on(monkeypatch, caplog):
    def refuse(*_):
        raise NotOnHub("the hub cannot be reached")

    for module in ("runtime.specs", "tts.kokoro.worker"):
        monkeypatch.setattr(f"antiphon.{module}.fetch_kokoro", refuse)
    with fakes.installed(), fakes.client(*specs("auto")) as http:
        assert [voice["id"] for voice in http.get("/v1/audio/voices").json()["data"]] == ["hum"]
        assert speak(http, "the dog").status_code == 200
        assert speak(http, "the dog", model="kokoro").status_code == 503
    assert "Piper speaks in its place" in caplog.text
    with pytest.raises(StartupError, match="cannot be reached"), fakes.runtime(*specs("af_heart")):
        pass
