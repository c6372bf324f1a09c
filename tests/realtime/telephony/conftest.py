import pytest

from tests.chat.scripted_server import says, scripted_server

STORY = "the quick brown fox jumps over the lazy dog. " * 8


@pytest.fixture(scope="module")
def brain():
    with scripted_server() as brain:
        brain.script = lambda body: says(
            STORY if "story" in body["messages"][-1]["content"] else "Kitchen light."
        )
        yield brain
