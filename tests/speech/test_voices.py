import sys

import pytest

from antiphon.errors import RequestError, StartupError
from antiphon.speech import synthesizer
from antiphon.speech.voice_args import VoiceArgs
from antiphon.speech.voices import fetch_voices
from tests import support


def fetch(*names):
    return fetch_voices(VoiceArgs(voice=tuple(map(str, names))), None)


def test_voices_come_from_the_hub_and_from_folders_in_order(tmp_path):
    for name in ("b.onnx", "b.onnx.json", "a.onnx", "a.onnx.json", "._a.onnx"):
        (tmp_path / name).touch()
    assert list(fetch(support.VOICE, tmp_path)) == [support.VOICE, "a", "b"]
    assert fetch("none") == {}


def test_a_voice_that_cannot_be_found_is_explained(tmp_path):
    with pytest.raises(StartupError, match="such as en_US-ljspeech-medium"):
        fetch("alloy")
    with pytest.raises(StartupError, match=r"no \.onnx file"):
        fetch(tmp_path)
    (tmp_path / "a.onnx").touch()
    with pytest.raises(StartupError, match=r"a\.onnx\.json is missing"):
        fetch(tmp_path)


def test_without_piper_the_start_and_each_request_say_what_to_install(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "piper", None)
    assert synthesizer.loader(VoiceArgs()) is None
    assert "antiphon[voice]" in caplog.text
    with pytest.raises(RequestError, match=r"antiphon\[voice\]"):
        synthesizer.require_piper(VoiceArgs())
