"""What many tests share: small real models, a real server, and speech made with Piper."""

import contextlib
import functools
import hashlib
import importlib.metadata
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

from tests import forking

ROOT = Path(__file__).parents[1]
CACHE = ROOT / ".pytest_cache/antiphon"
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
def serve(*flags, env=None, python=None, within=contextlib.nullcontext):
    """`antiphon serve` on a free port of loopback. Of repeated single flags the last wins.

    A test gets a fork, which runs in the context `within()`. A benchmark gets a new interpreter, as
    does a test that gives `python`, or an `env`, which libraries may read as they are imported.
    """
    arguments = ["serve", "--port", "0", *map(str, flags)]
    forks = "PYTEST_CURRENT_TEST" in os.environ and not (python or env)
    # A busy machine must not make the server refuse a test's streams.
    usual = {"ANTIPHON_MAX_LIVE_STREAMS": "256"}
    if "PYTEST_CURRENT_TEST" not in os.environ:  # nor may a benchmark meet a model that loads
        usual |= {"ANTIPHON_EAGER_MODELS": "1", "ANTIPHON_MAX_MODEL_WAIT_SECONDS": "3600"}
    env = os.environ | usual | (env or {})
    with tempfile.TemporaryDirectory() as folder:
        log_path = Path(folder, "server.log")
        with log_path.open("w") as log:
            if forks:
                process = forking.Command(arguments, log_path, env, within)
            else:
                command = [*(python or [sys.executable]), "-m", "antiphon", *arguments]
                process = subprocess.Popen(command, stdout=log, stderr=log, env=env)
        try:
            while True:
                is_alive = process.poll() is None  # first, as it may end just after it got ready
                if ready := re.search(r"Open (https?://\S+)\n", text := log_path.read_text()):
                    break
                assert is_alive, text
                time.sleep(0.02)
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
    import onnxruntime
    from piper import PiperConfig, PiperVoice

    options, model = onnxruntime.SessionOptions(), _voice_file(voice)
    options.intra_op_num_threads = 1  # more would spin on the core of another worker
    config = PiperConfig.from_dict(json.loads(Path(f"{model}.json").read_text()))
    return PiperVoice(onnxruntime.InferenceSession(model, options), config)


@functools.cache
def _voice_file(voice):
    from antiphon.models.files import hub

    model = f"en/{voice.replace('-', '/')}/{voice}.onnx"
    files = [model, f"{model}.json"]
    folder = hub.fetch_files(
        "rhasspy/piper-voices", files, lambda at: all((at / f).exists() for f in files), voice
    )
    return folder / model


def _synthesized(text, voice):
    """Piper's samples and their rate. They are kept on disk, for other workers and later runs."""
    steady = {"noise_scale": 0.0, "noise_w_scale": 0.0, "length_scale": 1.1, "volume": 0.7}
    versions = [importlib.metadata.version(name) for name in ("piper-tts", "onnxruntime")]
    key = repr([text, _voice_file(voice).resolve(), steady, versions])
    path = CACHE / f"{hashlib.sha256(key.encode()).hexdigest()}.npz"
    if not path.exists():
        from piper import SynthesisConfig

        chunks = list(_piper(voice).synthesize(text, SynthesisConfig(**steady)))
        samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
        with written_whole(path) as draft:
            np.savez(draft, samples=samples.astype(np.float32), rate=chunks[0].sample_rate)
    with np.load(path) as kept:
        return kept["samples"], int(kept["rate"])


@contextlib.contextmanager
def written_whole(path):
    """A place to write the file, which appears at `path` at once. Another worker may do so too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        yield Path(folder, path.name)
        Path(folder, path.name).replace(path)


@functools.cache
def speak(text, rate=16_000, voice=VOICE):
    """Float samples of `text`, the same every time. Do not change them in place."""
    return soxr.resample(*_synthesized(text, voice), rate)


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
