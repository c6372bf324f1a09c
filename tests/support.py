"""What many tests share: small real models, a real server, and speech made with Piper."""

import contextlib
import functools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import jiwer
import jsonschema
import numpy as np
import pytest
import soxr

ROOT = Path(__file__).parents[1]
SPEECH_MODEL = "openai/whisper-tiny"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOICE = "en_US-ljspeech-medium"
SMALL_MODELS = ("--speech-model", SPEECH_MODEL, "--chat-model", CHAT_MODEL, "--voice", VOICE)
NO_MODELS = ("--speech-model", "none", "--chat-model", "none", "--voice", "none")


def unavailable(reason):
    """Skip for want of something that a bare clone lacks. CI has it all, so there it fails."""
    if os.environ.get("ANTIPHON_TEST_EVERYTHING"):
        pytest.fail(reason)
    pytest.skip(reason)


def corpus_folder():
    folder = Path(os.environ.get("SPEECH_CORPUS", "/nonexistent"))
    if not (folder / "manifest.jsonl").exists():
        unavailable("needs real recordings: set SPEECH_CORPUS to a folder with a manifest.jsonl")
    return folder


def recording(name):
    """The samples of a file in the corpus, at 16 kHz."""
    from antiphon.audio.files import AudioFile

    with (corpus_folder() / name).open("rb") as file:
        return np.concatenate(list(AudioFile(file).blocks()))


def corpus(*kinds):
    """The manifest's lines of these kinds, with absolute paths, from `SPEECH_CORPUS`."""
    folder = corpus_folder()
    lines = map(json.loads, (folder / "manifest.jsonl").read_text().splitlines())
    found = [line | {"path": folder / line["path"]} for line in lines if line["kind"] in kinds]
    if kinds and not found:
        unavailable(f"the corpus has no recording of the kinds {kinds}")
    return found


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    log_path: Path

    @property
    def socket_url(self):
        return self.url.replace("http", "ws", 1) + "/v1/realtime"

    @property
    def log(self):
        return self.log_path.read_text()

    def load(self):
        return httpx.get(f"{self.url}/load").json()

    def wait_until_idle(self, seconds=20):
        """Fails unless every request, row and block is soon free."""
        deadline = time.monotonic() + seconds
        while not (load := self.load())["idle"]:
            assert time.monotonic() < deadline, f"the engine still holds work: {load}"
            time.sleep(0.02)


@contextlib.contextmanager
def serve(*flags, env=None, python=(sys.executable,)):
    """`antiphon serve` on a free port of loopback. Of repeated single flags the last wins."""
    with tempfile.TemporaryDirectory() as folder:
        log_path = Path(folder, "server.log")
        with log_path.open("w") as log:
            process = subprocess.Popen(
                [*python, "-m", "antiphon", "serve", "--port", "0", *map(str, flags)],
                stdout=log,
                stderr=log,
                # A busy machine must not make the server refuse a test's streams.
                env=os.environ | {"ANTIPHON_MAX_LIVE_STREAMS": "256"} | (env or {}),
            )
        try:
            while not (ready := re.search(r"Open (https?://\S+)\n", log_path.read_text())):
                assert process.poll() is None, log_path.read_text()
                time.sleep(0.05)
            yield Server(ready[1], process, log_path)
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


def link_voice(folder, name):
    """Put the tests' voice in `folder` under another name."""
    from antiphon.config.models import VoiceArgs
    from antiphon.tts.piper.voices import config_of, fetch_voices

    model = fetch_voices(VoiceArgs(voice=(VOICE,)), None)[VOICE]
    (folder / f"{name}.onnx").symlink_to(model)
    (folder / f"{name}.onnx.json").symlink_to(config_of(model))


@functools.cache
def _piper(voice):
    from piper import PiperVoice

    from antiphon.models.files import hub

    model = f"en/{voice.replace('-', '/')}/{voice}.onnx"
    files = [model, f"{model}.json"]
    folder = hub.fetch_files(
        "rhasspy/piper-voices", files, lambda at: all((at / f).exists() for f in files), voice
    )
    return PiperVoice.load(folder / model)


@functools.cache
def speak(text, rate=16_000, voice=VOICE):
    """Float samples of `text`, the same every time. Do not change them in place."""
    from piper import SynthesisConfig

    steady = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0, length_scale=1.1, volume=0.7)
    chunks = list(_piper(voice).synthesize(text, steady))
    samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
    return soxr.resample(samples.astype(np.float32), chunks[0].sample_rate, rate)


def silence(seconds, rate=16_000):
    return np.zeros(round(seconds * rate), np.float32)


def words(text):
    """Lower-case words without punctuation."""
    return re.findall(r"[\w']+", text.lower())


def error_rate(reference, text, measure=jiwer.wer):
    return measure(" ".join(words(reference)), " ".join(words(text)))


def conforming(url, **options):
    """Event hooks with which an httpx client holds each whole JSON reply to /openapi.json."""
    paths = httpx.get(f"{url}/openapi.json", **options).json()["paths"]

    def check(reply):
        operation = paths.get(reply.url.path, {}).get(reply.request.method.lower())
        if operation and reply.headers.get("content-type") == "application/json":
            content = operation["responses"]["200" if reply.is_success else "default"]["content"]
            jsonschema.validate(json.loads(reply.read()), content["application/json"]["schema"])

    return {"response": [check]}
