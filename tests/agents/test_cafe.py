"""The example's agent on one server, with OpenAI's SDK and talk.py as its clients."""

import contextlib
import sys
from types import SimpleNamespace

import openai
import psutil
import pytest
from websockets.exceptions import ConnectionClosedOK

from tests import fakes, support
from tests.agents.support import BY_COMMAND, Socket, eventually, running, write_agent
from tests.chat.scripted_server import calls, says, scripted_server
from tests.examples.microphone import talk
from tests.realtime.wire import message, only

CAFE = support.ROOT / "examples/cafe.yaml"
GREETING = "Lantern Cafe, hello. What can I get you?"


def barista(body):
    """It keeps no state, as a speculative reply may ask it twice."""
    last = body["messages"][-1]
    if last["role"] == "tool":
        return says(last["content"])
    if not body.get("tools"):
        return says("The quick brown fox.")
    if "fox" in last["content"]:
        return calls("place_order", {"drink": "flat white", "size": "small"})
    return calls("hang_up", {})


@pytest.fixture(scope="module")
def cafe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    (script := folder / "deaf.py").write_text("import time; open('up', 'w'); time.sleep(600)")
    deaf = write_agent(folder, "deaf", tools=[BY_COMMAND | {"command": f"python {script}"}])
    with scripted_server() as chat:
        chat.script = barista
        with fakes.serve("--chat-url", chat.url, "--agent", CAFE, deaf) as server:
            eventually(lambda: has_tools(server))  # a session would not wait as long
            yield SimpleNamespace(server=server, chat=chat, script=script)


class SdkSocket:
    def __init__(self, connection):
        self.send_json, self._connection = connection.send, connection

    def receive_json(self):
        return self._connection.recv().to_dict()


@contextlib.contextmanager
def ordering(server):
    url = f"{server.url.replace('http', 'ws')}/v1"
    with (
        openai.OpenAI(websocket_base_url=url, api_key="unused") as sdk,
        sdk.realtime.connect(model="gpt-realtime") as connection,
    ):
        connection.session.update(session={"type": "realtime", "prompt": {"id": "cafe"}})
        yield Socket(SdkSocket(connection))


def has_tools(server):
    with ordering(server) as socket:
        events = socket.until("mcp_list_tools.completed", "mcp_list_tools.failed")
    return only(events, "mcp_list_tools.completed")


def test_the_example_takes_a_spoken_order_and_hangs_up(cafe):
    with ordering(cafe.server) as socket:
        assert socket.reply() == GREETING
        socket.say(fakes.tones(5.0, "the quick brown fox", 2.5, rate=24_000))
        assert socket.reply() == "One small flat white, with whole milk. Is that right?"
        socket.send("conversation.item.create", item=message("Yes."))
        while (said := socket.reply()) == "One moment, please.":
            pass
        assert "Its number is 1" in said
        socket.ask("Bye.")
        assert socket.reply() == "Goodbye."
        with pytest.raises(ConnectionClosedOK, match=r"1000 \(OK\) hang_up"):
            with contextlib.suppress(ConnectionClosedOK):  # it may come before the last frame
                socket.say(fakes.tones(30.0, rate=24_000))
            [done] = only(socket.until("response.output_item.done")[-2:], "conversation.item.done")
            socket.until("error")
    assert (done["item"]["server_label"], done["item"]["name"]) == ("antiphon", "hang_up")
    assert len(CAFE.read_text().splitlines()) < 30


def test_talk_finds_the_agent_and_ends_when_that_hangs_up(cafe, tmp_path):
    speech = fakes.tones(5.0, "lazy dog", 2.5, rate=24_000)
    output, _ = talk(cafe.server, tmp_path, speech, greets=True)
    assert f"Agent: {GREETING}" in output
    assert "Agent: Goodbye.\nTool: The call has ended." in output


def test_talk_takes_instructions_in_the_agents_place(cafe, tmp_path):
    speech = fakes.tones(0.5, "lazy dog", 2.5, rate=24_000)
    talk(cafe.server, tmp_path, speech, "Be", "a guide.")
    assert cafe.chat.requests[-1]["messages"][0]["content"] == "Be a guide."


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a process with its parent")
def test_a_command_that_never_answers_does_not_outlive_a_killed_server(cafe):
    """This test must come last, as the server is shared."""
    server, script = cafe.server, cafe.script
    eventually(script.with_name("up").exists)
    [process] = running(script, server.process.pid)
    server.process.kill()
    eventually(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)
