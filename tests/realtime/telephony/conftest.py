import pytest

from tests.chat.scripted_server import storyteller

STORY = "the quick brown fox jumps over the lazy dog. " * 8


@pytest.fixture(scope="module")
def brain():
    with storyteller(STORY, "Kitchen light.") as brain:
        yield brain
