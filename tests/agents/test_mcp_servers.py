"""Real MCP servers behind the whole application, with a scripted chat model."""

import asyncio
import io
import json
import logging
import socket
import subprocess
import sys

import pytest
import soundfile

from antiphon.agents import mcp_servers
from antiphon.agents.mcp_servers import MAX_RESULT_CHARS, McpConnection, McpServer
from antiphon.audio import pcm
from tests import fakes
from tests.agents.support import (
    BY_COMMAND,
    RECORDS,
    SHOP,
    connected,
    eventually,
    listed,
    running,
    served,
    write_agent,
)
from tests.chat.scripted_server import calls, says

TOKEN = "tok-0123456789"
CAFE = {"prompt": {"id": "cafe", "variables": {"caller": "+15550100"}}}


def obedient(body):
    """Makes the call that the user has written as JSON, and then repeats its result."""
    last = body["messages"][-1]
    return says(last["content"]) if last["role"] == "tool" else calls(*json.loads(last["content"]))


def run(socket, name, **arguments):
    socket.ask(json.dumps([name, arguments]))
    return socket.reply()


@pytest.fixture(scope="module")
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
    monkeypatch.setattr(mcp_servers, "_RESTART_SECONDS", 0)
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
    quiet = text | {"phrases": {"one_moment": ""}}
    paths = [
        write_agent(tmp_path, tools=[filed], **quiet),
        write_agent(tmp_path, "hasty", tools=[filed], tool_timeout_seconds=0.2, **quiet),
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


def test_a_caller_who_leaves_during_a_tool_is_freed_and_the_record_has_its_result_and_sound(
    tmp_path, shop_url
):
    tool = {"type": "mcp", "server_label": "shop", "server_url": shop_url}
    fields = {"tools": [tool], "greeting": "Lazy dog.", "phrases": {"one_moment": ""}}
    path, gate = write_agent(tmp_path, records={"audio": True}, **fields), tmp_path / "gate"
    with served(agent=[path], data_dir=tmp_path / "data") as http:
        http.chat.script = lambda _: calls("wait", {"path": str(gate)})
        with connected(http, **CAFE) as socket:
            socket.reply()
            socket.say(fakes.tones(2.0, "the quick brown fox", 1.0, rate=24_000))
            eventually(gate.with_suffix(".begun").exists)
        admission = http.app.state.runtime.admission
        eventually(lambda: not admission.sessions)
        assert not admission.idle and not http.get(RECORDS).json()["data"]
        gate.touch()
        [card] = listed(http)
        record = http.get(url := f"{RECORDS}/{card['id']}").json()
        sound, rate = soundfile.read(io.BytesIO(http.get(f"{url}/audio").content), dtype="float32")
        assert http.delete(url).json()["deleted"] and http.get(url).status_code == 404
    assert not list(tmp_path.glob("data/records/*"))
    assert (card["outcome"], record["outcome"], record["sound"]) == ("caller_left",) * 2 + (
        "whole",
    )
    assert [turn["text"] for turn in record["turns"]] == ["Lazy dog.", "the quick brown fox"]
    [call] = record["tool_calls"]
    assert (call["status"], call["output"]) == ("completed", "The wait is over.")
    assert call["start"] <= record["seconds"] <= call["end"]
    heard = ["".join(word.text for word in fakes.words_in(side)) for side in sound.T]
    assert (rate, heard) == (pcm.SAMPLE_RATE, [" the quick brown fox", " lazy dog"])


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
