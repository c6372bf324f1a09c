"""Models that cost nothing. To the recognizer and the voice, each word is a tone of its own pitch.

`client` runs the application in this process, and `serve` runs the command on loopback.
"""

import contextlib
import functools
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from starlette.testclient import TestClient

from antiphon.asr.cutting import runs
from antiphon.asr.recognizer import Recognizer
from antiphon.asr.registry import FAMILIES, Family
from antiphon.asr.transcript import Hypothesis, Piece, Word, normalize
from antiphon.audio.vad import FRAME, VoiceDetector
from antiphon.config.settings import Settings
from antiphon.engine.client import new_id
from antiphon.engine.messages import Compute
from antiphon.engine.worker import Interim, Worker
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.specs import ModelSpec, speaker_specs
from antiphon.server.app import assemble
from antiphon.tts.synthesizer import JobSynthesizer
from tests import support

WORDS = "the quick brown fox jumps over lazy dog please turn on kitchen light".split()  # noqa: SIM905
_STEP = 100  # Hz between words


def tone(word, rate=16_000, speed=1.0):
    """A word that is not among `WORDS` gets a lower tone, which the recognizer passes over."""
    time = np.arange(round(0.3 * rate / speed)) / rate
    token = WORDS.index(normalize(word)) if normalize(word) in WORDS else -1
    sound = 0.3 * np.sin(2 * np.pi * _STEP * (token + 3) * time)
    return np.pad(sound, (0, rate // 20)).astype(np.float32)


def hum(text, rate=16_000):
    return np.concatenate([tone(word, rate) for word in text.split()])


def tones(*script, rate=16_000):
    """The sound of texts, and of pauses in seconds."""
    return np.concatenate(
        [
            hum(part, rate) if isinstance(part, str) else support.silence(part, rate)
            for part in script
        ]
    )


class Loudness:
    """Stands for the voice detector, which takes no tone for speech."""

    def scan(self, state, samples):
        return (np.abs(samples).reshape(-1, FRAME).max(axis=1) > 0.02).astype(np.float32)

    async def detect(self, state, samples):
        return self.scan(state, samples)

    def close(self):
        pass


class ToneWorker(Worker):
    def __init__(self, name):
        self.name = name

    def describe(self):
        return {"name": self.name, "languages": ["en"], "voices": [self.name]}

    def compute(self, assignments):
        results = []
        for index, (task, _) in enumerate(assignments):
            if isinstance(task, np.ndarray):
                results.append(tuple(words_in(task)))
                continue
            *early, last = (tone(word, task.rate, task.speed) for word in task.text.split())
            yield from (Interim(index, sound) for sound in early)
            results.append(last)
        return results


def words_in(samples):
    loud = np.abs(samples[: len(samples) // 160 * 160]).reshape(-1, 160).max(axis=1) > 0.02
    for first, last in runs(loud):
        pitch = np.abs(np.fft.rfft(samples[first * 160 : last * 160], 16_000)).argmax()
        if last - first > 5 and 0 <= (token := round(pitch / _STEP) - 3) < len(WORDS):
            text = f" {WORDS[token]}"
            yield Word(text, (Piece(token, text.encode(), -0.1),), first / 100, last / 100)


class ToneRecognizer(Recognizer):
    async def decode(self, stretch, options, prior):
        job = Compute(id=new_id(), model=self.key, task=stretch.samples, urgency=options.urgency)
        return Hypothesis(await self.engine.compute(job), "en")


def spec(kind, id):
    front = {"speech": ToneRecognizer, "voice": JobSynthesizer}[kind]
    return ModelSpec(kind, id, lambda _: ToneWorker(id), front)


@functools.cache
def speech_model():
    """A folder that stands for the recognizer wherever the fakes are `installed`."""
    (folder := Path(_folder().name, "tones")).mkdir()
    (folder / "config.json").write_text('{"model_type": "tones"}')
    return str(folder)


@functools.cache
def chat_model():
    """The folder of a tiny random Llama, whose context no test has the time to fill."""
    from tests import training

    model = training.small_llama(0, max_position_embeddings=2**17)
    return training.save(model, Path(_folder().name, "babble"))


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory()


@contextlib.contextmanager
def installed():
    """Lets commands load `speech_model()`, and gives them the fake voice and voice detector."""
    family = Family(lambda *_: ToneWorker("tones"), ToneRecognizer)
    methods = {name: getattr(Loudness, name) for name in ("scan", "detect", "close")}
    with (
        mock.patch.dict(FAMILIES, tones=family),
        mock.patch("antiphon.runtime.specs.PiperWorker", lambda *_: ToneWorker("hum")),
        mock.patch.multiple(VoiceDetector, __init__=lambda _: None, **methods),
    ):
        yield


def serve(*flags):
    """As `support.serve`, with the fake recognizer and voice. The flags may name a chat model."""
    models = "--speech-model", speech_model(), "--voice", "hum", "--chat-model", "none"
    return support.serve(*models, "--turn-model", "none", *flags, within=installed)


@contextlib.contextmanager
def runtime(*specs, **options):
    specs = specs or (spec("speech", "tones"), spec("voice", "hum"))
    settings = Settings.from_options({"max_live_streams": 64, "turn_model": "none"} | options)
    with contextlib.closing(Runtime(settings, [*specs, *speaker_specs(settings)])) as loaded:
        loaded.voice_detector = Loudness()
        yield loaded


@contextlib.contextmanager
def client(*specs, **options):
    """The whole application in this process."""
    with (
        runtime(*specs, **options) as loaded,
        TestClient(assemble(loaded.settings, loaded), base_url="http://localhost") as http,
    ):
        yield http
