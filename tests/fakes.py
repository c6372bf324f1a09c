"""A recognizer and a voice without a model. Each word is a tone of its own pitch."""

import contextlib

import numpy as np
from starlette.testclient import TestClient

from antiphon.asr.cutting import runs
from antiphon.asr.recognizer import Recognizer
from antiphon.asr.transcript import Hypothesis, Piece, Word, normalize
from antiphon.audio.vad import FRAME
from antiphon.config.settings import Settings
from antiphon.engine.client import new_id
from antiphon.engine.messages import Compute
from antiphon.engine.worker import Interim, Worker
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.specs import ModelSpec
from antiphon.server.app import assemble
from antiphon.tts.synthesizer import JobSynthesizer

WORDS = "the quick brown fox jumps over lazy dog please turn on kitchen light".split()  # noqa: SIM905
_STEP = 100  # Hz between words


def tone(word, rate=16_000, speed=1.0):
    time = np.arange(round(0.3 * rate / speed)) / rate
    sound = 0.3 * np.sin(2 * np.pi * _STEP * (WORDS.index(normalize(word)) + 3) * time)
    return np.pad(sound, (0, rate // 20)).astype(np.float32)


def hum(text, rate=16_000):
    return np.concatenate([tone(word, rate) for word in text.split()])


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


@contextlib.contextmanager
def runtime(*specs, **options):
    specs = specs or (spec("speech", "tones"), spec("voice", "hum"))
    settings = Settings.from_options({"max_live_streams": 64, "turn_model": "none"} | options)
    with contextlib.closing(Runtime(settings, specs)) as loaded:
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
