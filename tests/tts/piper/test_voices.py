import json
import sys
import tarfile
from unittest import mock

import pytest
from starlette.testclient import TestClient

from antiphon import create_app
from antiphon.cli.main import main
from antiphon.config.engine import EngineArgs
from antiphon.config.models import VoiceArgs
from antiphon.errors import StartupError
from antiphon.models.files import hub
from antiphon.tts.piper import pinyin
from antiphon.tts.piper.voices import fetch_voices
from antiphon.tts.piper.worker import PiperWorker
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
    with TestClient(create_app(speech_model="none", chat_model="none")) as http:
        assert "antiphon[voice]" in caplog.text
        assert "antiphon[voice]" in http.post("/v1/audio/speech", json={"input": "Hi"}).text


def test_a_pinyin_voice_keeps_its_models_in_the_cache_where_download_puts_them(
    tmp_path, monkeypatch
):
    """With stand-ins for those models, and for the packages that run them."""
    voices, cache, here = (tmp_path / name for name in ("voices", "cache", "here"))
    for folder in (voices, here, (cache / pinyin.ARCHIVE).parent):
        folder.mkdir(parents=True)
    support.link_voice(voices, "zh")
    config = json.loads((voices / "zh.onnx.json").read_text()) | {"phoneme_type": "pinyin"}
    (voices / "zh.onnx.json").unlink()
    (voices / "zh.onnx.json").write_text(json.dumps(config))
    with tarfile.open(cache / pinyin.ARCHIVE, "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("g2pw.onnx"))
    fetched = []
    monkeypatch.setattr(hub, "fetch_files", lambda *a, **o: fetched.append(o["cache"]) or cache)
    monkeypatch.chdir(here)

    flags = ["--speech-model", "none", "--chat-model", "none", "--download-dir", str(cache)]
    assert main(["download", *flags, "--voice", str(voices)]) == 0
    assert (cache / "g2pW/g2pw.onnx").exists() and fetched == [str(cache)] * 2

    monkeypatch.setitem(sys.modules, "unicode_rbnf", None)
    args = VoiceArgs(voice=(str(voices),)), EngineArgs(download_dir=str(cache))
    with pytest.raises(StartupError, match=r"unicode_rbnf.*piper-tts\[zh\]"):
        PiperWorker(*args)

    converter = mock.Mock(return_value=lambda text: [["ma1"] * len(text)])
    numbers = mock.Mock()
    numbers.RbnfEngine.for_language().format_number().text = "一"
    monkeypatch.setitem(sys.modules, "unicode_rbnf", numbers)
    monkeypatch.setitem(sys.modules, "sentence_stream", mock.Mock(stream_to_sentences=list))
    monkeypatch.setattr("piper.phonemize_chinese.G2PWOnnxConverter", converter)
    PiperWorker(*args)
    given = converter.call_args.kwargs
    assert (given["model_dir"], given["model_source"]) == (cache / "g2pW", str(cache))
    assert not list(here.iterdir())
