"""The server as users start it. tests/asr/test_default_models.py has the slow tests of it."""

import httpx

from antiphon.config.models import SpeechArgs
from tests import support
from tests.media import sound_file

FOX = "The quick brown fox jumps over the lazy dog."


def test_the_default_speech_model_hears_a_sentence_on_several_threads():
    flags = "--chat-model", "none", "--voice", "none"
    with support.serve(*flags, env={"OMP_NUM_THREADS": "2"}) as server:
        files = {"file": sound_file(support.speak(FOX))}
        heard = httpx.post(f"{server.url}/v1/audio/transcriptions", files=files, timeout=300).json()
    assert (heard["model"], heard["text"]) == (SpeechArgs().models[0], FOX)
