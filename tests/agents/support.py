"""Agent files for tests, and a session with one whose models and tools the test plays."""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

import psutil
import yaml

from antiphon.agents.file import AgentFile
from antiphon.agents.mcp_servers import ListedTool, ToolResult
from antiphon.audio import pcm
from antiphon.chat.replies import ArgumentsDelta, CallStarted, ReplyEnded
from antiphon.realtime.commands import CallTool, ListTools, SetTimer, ToolsListed, new_id
from tests import fakes
from tests.chat.scripted_server import scripted_server
from tests.realtime.script import FakeCapabilities, Script, spoken
from tests.realtime.wire import message, validated

SHOP = Path(__file__).with_name("shop_server.py")
BY_COMMAND = {"type": "mcp", "server_label": "shop", "command": [sys.executable, str(SHOP)]}
CONFIRMED = BY_COMMAND | {"require_approval": ["order"]}
URL = "http://127.0.0.1:9/mcp"  # which only sessions without I/O are given
MILK = {"default": "whole", "enum": ["whole", "oat"]}
RECORDS = "/v1/realtime/records"
TOOLS = [
    ListedTool("order", "Order a drink.", {"properties": {"milk": MILK}}),
    ListedTool("stamp", "Stamp a card.", {}),
    ListedTool("menu", "List the drinks.", {}, {"readOnlyHint": True}),
]
DONE = ReplyEnded("stop", 1, 1)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def write_agent(folder, name="cafe", **fields):
    (path := Path(folder, f"{name}.yaml")).write_text(yaml.safe_dump(fields, sort_keys=False))
    return str(path)


def agent_file(name="cafe", **fields):
    with tempfile.TemporaryDirectory() as folder:
        return AgentFile(Path(write_agent(folder, name, **fields)))


class AgentScript(Script):
    """An open session whose servers have listed `TOOLS`. `runs` gathers the calls it starts."""

    def __init__(self, *agents, given=None, lists=True):
        given = {"prompt": {"id": agents[0].id}} if given is None else given
        self.tool_commands, self.runs, self.turns, self._lists = [], [], 0, lists
        super().__init__(given=given, capabilities=FakeCapabilities(agents, [URL]))
        self.session.dialect.on_open()
        self.opening = self._events()

    def report(self, id, progress):
        self.session.dialect.on_tool_progress(id, progress)
        return self._events()

    def says(self, text):
        self.turns += 1
        return self.user_says(self.turns, text)

    def calls(self, *calls, ends=DONE, text=""):
        """Has the model make these calls, each a name and its arguments."""
        progress = [spoken(text)] if text else []
        for name, arguments in calls:
            progress += [CallStarted(new_id("call"), name), ArgumentsDelta(json.dumps(arguments))]
        return self.advance(*progress, *filter(None, [ends]))

    def speaks(self, text=None, seconds=3.0):
        """Has the voice say the model's `text`, or else the server's own words."""
        return self.advance(spoken(text or self.words, seconds), DONE)

    def returns(self, text="Number 7.", **failure):
        return self.report(self.runs[-1].id, ToolResult(text, **failure))

    def times_out(self):
        return self.report(self.taken(SetTimer)[-1].id, None)

    def taken(self, kind):
        return [command for command in self.tool_commands if isinstance(command, kind)]

    @property
    def words(self):
        """What the latest reply says without the model."""
        rest = self.reply and self.reply.spec.resumes
        return rest.unplayed if rest and rest.complete else None

    @property
    def offered(self):
        return [tool["function"]["name"] for tool in self.reply.spec.tools]

    def _events(self):
        commands = self.session.out.tool_commands
        while commands:
            self.tool_commands.append(command := commands.pop(0))
            self.runs += [command] * isinstance(command, CallTool)
            if isinstance(command, ListTools) and self._lists:
                listed = ToolsListed(command.server, TOOLS)
                self.session.dialect.on_tool_progress(command.id, listed)
        return super()._events()


class Socket:
    """A client of the application in this process, which checks each event with the SDK."""

    def __init__(self, socket):
        self.socket, self.seen = socket, []

    def send(self, type, **fields):
        self.socket.send_json({"type": type, **fields})

    def until(self, *types):
        events = []
        while not events or events[-1]["type"] not in types:
            events.append(validated(self.socket.receive_json()))
            assert "error" in types or events[-1]["type"] != "error", events[-1]
        self.seen += events
        return events

    def ask(self, text):
        self.send("conversation.item.create", item=message(text))
        self.send("response.create")

    def say(self, samples):
        for audio in pcm.base64_pieces(pcm.encode(samples), 24_000):
            self.send("input_audio_buffer.append", audio=audio)

    def reply(self):
        """The text of the next response that has any."""
        while True:
            for item in self.until("response.done")[-1]["response"]["output"]:
                if item["type"] == "message":
                    return item["content"][0].get("transcript") or item["content"][0]["text"]


@contextlib.contextmanager
def served(**options):
    """The application on the fakes, with a scripted chat model as its `chat`."""
    with scripted_server() as chat:
        options = {"chat_url": chat.url, "chat_url_model": "scripted"} | options
        with fakes.client(**options) as http:
            http.chat = chat
            for connection in http.app.state.runtime.mcp_connections.values():
                http.portal.call(connection.list_tools)  # a session would not wait as long
            yield http


@contextlib.contextmanager
def connected(http, key=None, **session):
    headers = {"authorization": f"Bearer {key}"} if key else {}
    admission = http.app.state.runtime.admission
    others = admission.sessions
    with http.websocket_connect("ws://localhost/v1/realtime", ["realtime"], headers=headers) as raw:
        socket = Socket(raw)
        if session:
            socket.send("session.update", session=session)
            socket.until("session.updated")
        yield socket
        raw.close()  # and wait, or the test client's own cancel could end the session first
        eventually(lambda: admission.sessions <= others)


def listed(http, key=None, **query):
    eventually(lambda: http.app.state.runtime.admission.idle)
    headers = {"authorization": f"Bearer {key}"} if key else {}
    return http.get(RECORDS, params=query, headers=headers).json()["data"]


def running(script, parent=None):
    """Return the processes whose last argument is this script."""
    found = []
    for child in psutil.Process(parent).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [child] * (child.cmdline()[-1:] == [str(script)])
    return found
