import contextlib
import functools
import gc
import signal

import openai
import pytest
from hypothesis import HealthCheck, settings

from tests import support

# A shell's background job ignores Ctrl-C, and so would the servers that tests stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all that the tests have imported


@pytest.fixture(scope="session")
def server():
    """One real server with the three small models, shared by every test that can share."""
    with support.serve(*support.SMALL_MODELS) as running:
        yield running


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as sdk:
        yield sdk


@pytest.fixture
def fake_models():
    """Lets a command in this process load `fakes.speech_model()`."""
    from tests import fakes

    with fakes.installed():
        yield


@pytest.fixture(scope="session")
def recognizer():
    """The small speech model on an engine in this process."""
    from antiphon.asr.whisper.recognizer import WhisperRecognizer
    from antiphon.asr.whisper.worker import WhisperWorker
    from antiphon.config.engine import EngineArgs
    from antiphon.config.models import SpeechArgs
    from antiphon.engine.client import Engine

    loader = functools.partial(WhisperWorker, SpeechArgs(speech_model=support.SPEECH_MODEL))
    with contextlib.closing(Engine(EngineArgs(), {"speech": loader})) as engine:
        yield WhisperRecognizer(engine, "speech")


@pytest.fixture(scope="session")
def router(recognizer):
    from antiphon.asr.router import Router

    return Router([recognizer])


@pytest.fixture(scope="session")
def voice_detector():
    from antiphon.audio.vad import VoiceDetector

    with contextlib.closing(VoiceDetector()) as detector:
        yield detector
