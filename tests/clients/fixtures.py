"""One server for every client, and a caller who talks to it.

Hearing and speaking are real. The realtime replies are scripted and come through `--chat-url`,
so that a tool is called, and a reply is still running when it is interrupted, every time.
"""

import asyncio
import contextlib
import functools
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.chat.scripted_server import calls, says, scripted_server, stalls_after

RATE = 24_000
ROOT = Path(__file__).parents[2]
SERVER_PYTHON = ROOT / ".venv/bin/python"
GREETING, FORECAST, STOPPED = "Hello, how can I help?", "It is sunny.", "All right."
LOCAL = "HuggingFaceTB/SmolLM2-360M-Instruct"  # OpenAI's names go to --chat-url
GERMAN = "Guten Morgen."
STORY = "Once upon a time, " + "a dragon flew over the hills and far away. " * 4 + "The end."
_SPEAK = f"""
import sys
from antiphon.audio import pcm
from tests import support
sys.stdout.buffer.write(pcm.encode(support.speak(sys.argv[1], {RATE})))
"""

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "OTEL_SDK_DISABLED": "true"}


def _loopback_only(event, args):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and isinstance(args[1], tuple)):
        host = args[0] if event == "socket.getaddrinfo" else args[1][0]
        if host not in ("127.0.0.1", b"127.0.0.1", "localhost"):
            raise OSError(f"these tests stay on loopback, but a client asked for {host}")


sys.addaudithook(_loopback_only)


def _reply(body):
    last = body["messages"][-1]
    words = last["content"].lower()
    if last["role"] == "tool":
        return says(FORECAST if "sunny" in words else "The tool said nothing.")
    # A client may cut a reply to nothing, and the user's turns around it are then joined.
    words = words.rpartition("\n")[2]
    if words.endswith("into german."):
        return says(GERMAN)
    if "weather" in words:
        return calls("get_weather", {"city": "Paris"})
    if "story" in words:
        return stalls_after(STORY)
    return says(STOPPED if "enough" in words else GREETING)


@functools.cache
def speech(text):
    """Frames of 100 ms: the text, and then enough silence to end any turn.

    It is the main suite's steady voice, as the server's is random and sometimes misheard.
    """
    command = [SERVER_PYTHON, "-c", _SPEAK, text]
    audio = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    audio, frame = bytes(RATE) + audio + bytes(2 * RATE * 5), RATE // 5
    return [audio[at : at + frame] for at in range(0, len(audio) - frame, frame)]


class Antiphon:
    def __init__(self, url, brain):
        self.base_url = f"{url}/v1"
        self.socket_url = f"{self.base_url.replace('http', 'ws', 1)}/realtime"
        self.brain = brain

    def check_interruption(self):
        """The story was cancelled at its source, and only its beginning is remembered.

        Audio is sent faster than it is spoken, so a truncation shows only a turn later.
        """
        assert self.brain.hung_up.wait(20)
        messages = self.brain.requests[-1]["messages"]
        assert any("story" in m["content"].lower() for m in messages if m["role"] == "user")
        assert not any("The end" in m["content"] for m in messages)


async def eventually(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


@contextlib.contextmanager
def running(*more):
    with scripted_server() as brain:
        brain.script = _reply
        flags = ["--port", "0", "--chat-url", brain.url, "--speech-model", "openai/whisper-base"]
        command = [SERVER_PYTHON, "-m", "antiphon", "serve", "--eager-models", *flags, *more]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                ready = next(filter(None, (re.search(r"Open (\S+)", s) for s in process.stdout)))
                yield Antiphon(ready[1], brain)
            finally:
                process.send_signal(signal.SIGINT)


@pytest.fixture(scope="session")
def _running():
    with running() as antiphon:
        yield antiphon


@pytest.fixture
def antiphon(_running):
    _running.brain.requests.clear()
    _running.brain.hung_up.clear()
    return _running
