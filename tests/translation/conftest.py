import codecs
import json

import pytest

from tests import support
from tests.chat.scripted_server import says, scripted_server


def sentence_of(body):
    return json.loads(body["messages"][-1]["content"].splitlines()[0])


def rot13(text):
    return codecs.encode(text, "rot13")


def shouting(body):
    """Stands for a translation, of which a test can tell with `rot13` what it came from."""
    return says(rot13(sentence_of(body).upper()))


@pytest.fixture(scope="session")
def _running():
    with scripted_server() as other:
        flags = "--chat-url", other.url, "--chat-model", "none", "--api-key", "key"
        with support.serve(*support.SMALL_MODELS, *flags) as running:
            yield running, other


@pytest.fixture
def translating(_running):
    """A server that translates with another."""
    return _running[0]


@pytest.fixture
def other(_running):
    _running[1].script = shouting
    _running[1].requests.clear()
    _running[1].hung_up.clear()
    return _running[1]
