"""Real MCP servers behind the whole application, with a scripted chat model."""

import asyncio
import json
import logging
import socket
import subprocess
import sys

import psutil
import pytest

from antiphon.agents import mcp_servers
from antiphon.agents.mcp_servers import MAX_RESULT_CHARS, McpConnection, McpServer
from tests import fakes, support
from tests.agents.support import BY_COMMAND, SHOP, connected, eventually, served, write_agent
from tests.chat.scripted_server import calls, says
from tests.realtime.wire import message, only

TOKEN = "tok-0123456789"
CAFE = {"prompt": {"id": "cafe", "variables": {"caller": "+15550100"}}}


def obedient(body):
    """Makes the call that the user has written as JSON, and then repeats its result."""
    last = body["messages"][-1]
    return says(last["content"]) if last["role"] == "tool" else calls(*json.loads(last["content"]))


def run(socket, name, **arguments):
    socket.ask(json.dumps([name, arguments]))
    return socket.reply()


def running(script, parent=None):
    found = []
    for child in psutil.Process(parent).children(recursive=True):
        try:
            found += [child] * any(str(script) in part for part in child.cmdline())
        except psutil.Error:
            continue
    return found


@pytest.fixture
def shop_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, SHOP, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            process.kill()


def test_a_command_is_one_process_that_keeps_its_secrets_comes_back_and_ends(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    monkeypatch.setenv("OTHER", "not for tools")
    caplog.set_level(logging.DEBUG)
    fields = {
        "tools": [BY_COMMAND | {"env": {"TOKEN": "${SHOP_TOKEN}"}}],
        "output_modalities": ["text"],
    }
    fields["phrases"] = {"one_moment": ""}
    with served(agent=[write_agent(tmp_path, **fields)]) as http:
        http.chat.script = obedient
        [process] = running(SHOP)
        with connected(http, **CAFE) as first, connected(http, **CAFE) as second:
            assert run(first, "order", drink="latte") == "Order 1: latte"
            assert run(second, "order", drink="tea") == "Order 2: tea"
            assert run(first, "order", drink="gravel").endswith("We have no gravel.")
            assert (
                run(first, "tell") == f"{process.pid} [SECRET] None None {{'caller': '+15550100'}}"
            )
            assert MAX_RESULT_CHARS < len(run(first, "tell", repeats=999)) < MAX_RESULT_CHARS + 100
            assert "not known whether this was done" in run(first, "crash")
            assert run(second, "order", drink="mocha") == "Order 1: mocha"
        [restarted] = running(SHOP)
    assert restarted.pid != process.pid and not running(SHOP)
    assert "The token is [SECRET]" in caplog.text
    everything = str([first.seen, http.chat.requests]) + caplog.text
    assert TOKEN not in everything and SHOP.name not in str(first.seen)


def test_a_url_serves_an_agent_and_a_client_that_may_name_it(
    tmp_path, shop_url, monkeypatch, caplog
):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    caplog.set_level(logging.DEBUG)
    tool = {"type": "mcp", "server_label": "shop", "server_url": shop_url}
    filed = tool | {"server_url": shop_url + "?key=${SHOP_TOKEN}", "authorization": "${SHOP_TOKEN}"}
    text = {"output_modalities": ["text"]}
    paths = [
        write_agent(tmp_path, tools=[filed], phrases={"one_moment": ""}, **text),
        write_agent(tmp_path, "hasty", tools=[filed], tool_timeout_seconds=0.2, **text),
        write_agent(tmp_path, "slip", tools=[filed | {"require_approval": ["ordre"]}], **text),
    ]
    with served(agent=paths, allowed_mcp_urls=[shop_url]) as http:
        http.chat.script = obedient
        assert "slip.yaml, line 2): it cannot be used: it has no tool ordre" in caplog.text
        with connected(http, prompt={"id": "slip"}) as socket:
            socket.until("mcp_list_tools.failed")
        with connected(http, **CAFE) as socket:
            assert " Bearer [SECRET] " in run(socket, "tell")
        assert shop_url not in str(socket.seen) and TOKEN not in str(socket.seen) + caplog.text
        with connected(http, prompt={"id": "hasty"}) as socket:
            assert "No answer came within 0.2 s" in run(
                socket, "wait", path=str(tmp_path / "never")
            )

        own = tool | {"authorization": "mine-alone", "require_approval": "never"}
        with connected(http, tools=[own], **text) as socket:
            socket.until("mcp_list_tools.completed")
            socket.ask(json.dumps(["tell", {}]))
            socket.until("response.mcp_call.completed")
            assert " [SECRET] " in socket.until("conversation.item.done")[-1]["item"]["output"]
        eventually(lambda: http.app.state.runtime.admission.idle)
        refusal = http.post("/v1/realtime/client_secrets", json={"session": {"tools": [own]}})
        assert "not encrypted" in refusal.json()["error"]["message"]


@pytest.mark.slow
async def test_a_process_that_stops_answering_is_replaced(monkeypatch):
    connection = McpConnection(McpServer(label="shop", command=(sys.executable, str(SHOP))))
    monkeypatch.setattr(mcp_servers, "_REFRESH_SECONDS", 0.5)
    monkeypatch.setattr(mcp_servers, "_ANSWER_SECONDS", 2.0)
    try:
        assert await connection.list_tools()
        [frozen] = running(SHOP)
        frozen.suspend()
        monkeypatch.undo()
        await asyncio.to_thread(eventually, lambda: not frozen.is_running())
        assert (await connection.call("order", {"drink": "tea"}, {})).text == "Order 1: tea"
    finally:
        await connection.close()
    assert not running(SHOP)


def test_the_example_takes_a_spoken_order_and_hangs_up():
    order = {"drink": "flat white", "size": "small"}
    replies = iter([calls("place_order", order), says("It is number 1."), calls("hang_up", {})])
    with served(agent=[support.ROOT / "examples/cafe.yaml"]) as http:
        http.chat.script = lambda _: next(replies)
        with connected(http, prompt={"id": "cafe"}) as socket:
            assert socket.reply() == "Lantern Cafe, hello. What can I get you?"
            socket.say(fakes.tones(5.0, "the quick brown fox", 2.5, rate=24_000))
            assert socket.reply() == "One small flat white, with whole milk. Is that right?"
            socket.send("conversation.item.create", item=message("Yes."))
            while socket.reply() != "It is number 1.":
                pass
            assert "Its number is 1" in http.chat.requests[-1]["messages"][-1]["content"]
            socket.ask("Bye.")
            assert socket.reply() == "Goodbye."
            socket.say(fakes.tones(20.0, rate=24_000))
            [*_, done] = only(socket.until("response.output_item.done"), "conversation.item.done")
            assert (done["item"]["server_label"], done["item"]["name"]) == ("antiphon", "hang_up")
            assert socket.socket.receive() == {
                "type": "websocket.close",
                "code": 1000,
                "reason": "hang_up",
            }
    assert len((support.ROOT / "examples/cafe.yaml").read_text().splitlines()) < 30


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a process with its parent")
def test_a_command_that_never_answers_does_not_outlive_a_killed_server(tmp_path):
    (script := tmp_path / "deaf.py").write_text("import time; open('up', 'w'); time.sleep(600)")
    path = write_agent(tmp_path, tools=[BY_COMMAND | {"command": f"python {script}"}])
    with fakes.serve("--agent", path) as server:
        eventually((tmp_path / "up").exists)
        [process] = running(script, server.process.pid)
        server.process.kill()
        eventually(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)
