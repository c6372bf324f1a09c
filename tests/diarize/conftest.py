import pytest

from tests import support
from tests.diarize.models import speaker_model


@pytest.fixture(scope="session")
def server():
    speech = "--speech-model", support.SPEECH_MODEL, "--speaker-model", speaker_model()
    with support.serve(*support.NO_MODELS, *speech) as running:
        yield running
