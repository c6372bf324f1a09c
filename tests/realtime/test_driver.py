"""A session's driver, on an application in this process."""

import asyncio
import base64
import threading

import numpy as np
import pytest

from antiphon.audio import pcm
from antiphon.chat.replies import ReplyEnded
from antiphon.engine.messages import Urgency
from antiphon.realtime import driver
from tests import fakes


def test_a_session_has_one_urgent_reply_at_a_time(monkeypatch):
    urgencies = []

    async def reply(_, spec, urgency):
        urgencies.append(urgency)
        if spec.max_tokens != 1:
            await asyncio.Future()
        yield ReplyEnded("stop", 0, 0)

    def until(type):
        while (event := socket.receive_json())["type"] != type:
            assert event["type"] != "error", event
        return event

    def ask(**response):
        response = {"conversation": "none", "input": [], **response}
        socket.send_json({"type": "response.create", "response": response})
        return until("response.created")["response"]["id"]

    monkeypatch.setattr(driver.Replier, "reply", reply)
    with (
        fakes.client(chat_url="http://127.0.0.1:1/v1") as http,
        http.websocket_connect("/v1/realtime?model=gpt-realtime") as socket,
    ):
        ask(output_modalities=["text"])
        first = ask()
        ask()
        socket.send_json({"type": "response.cancel", "response_id": first})
        until("response.done")
        for _ in range(2):
            ask(max_output_tokens=1)
            until("response.done")
    assert urgencies == [Urgency.CHAT, Urgency.REPLY, Urgency.CHAT, Urgency.REPLY, Urgency.REPLY]


@pytest.fixture
def behind(monkeypatch):
    """A session with a reply in progress, and 30 s of audio that is not heard until `go_on`."""

    async def decode(self, *request, real=fakes.ToneRecognizer.decode):
        await asyncio.to_thread(go_on.wait)
        return await real(self, *request)

    async def reply(*_):
        yield await asyncio.Future()

    go_on = threading.Event()
    monkeypatch.setattr(fakes.ToneRecognizer, "decode", decode)
    monkeypatch.setattr(driver.Replier, "reply", reply)
    turn = np.pad(fakes.hum("the dog", 24_000), (0, 31_200))
    turns = {"type": "server_vad", "interrupt_response": False, "create_response": False}
    session = {"type": "realtime", "audio": {"input": {"turn_detection": turns}}}
    with (
        fakes.client(chat_url="http://127.0.0.1:1/v1") as http,
        http.websocket_connect("/v1/realtime?model=gpt-realtime") as socket,
    ):
        socket.send_json({"type": "session.update", "session": session})
        socket.send_json({"type": "response.create"})
        for _ in range(15):
            audio = base64.b64encode(pcm.encode(turn)).decode()
            socket.send_json({"type": "input_audio_buffer.append", "audio": audio})
        types_until(socket, "input_audio_buffer.speech_started")
        try:
            yield socket, go_on.set
        finally:
            go_on.set()


def types_until(socket, last):
    types = []
    while last not in types:
        types.append(socket.receive_json()["type"])
    return types


def test_a_cancel_passes_audio_that_has_not_been_heard(behind):
    socket, go_on = behind
    socket.send_json({"type": "antiphon.mark", "name": "heard"})
    socket.send_json({"type": "response.cancel"})
    before = types_until(socket, "response.done")
    go_on()
    after = types_until(socket, "antiphon.mark")
    assert "error" not in before + after
    assert (before + after).count("input_audio_buffer.committed") == 15


def test_a_cancel_does_not_pass_the_request_that_it_is_meant_for(behind):
    socket, go_on = behind
    for type in ("response.cancel", "response.create", "response.cancel"):
        socket.send_json({"type": type})
    types_until(socket, "response.done")
    go_on()
    assert types_until(socket, "response.done")[-2:] == ["response.created", "response.done"]


def test_the_last_events_of_a_session_are_all_sent():
    query = "encoding=linear16&sample_rate=16000"
    with fakes.client() as http, http.websocket_connect(f"/v1/listen?{query}") as socket:
        socket.send_bytes(pcm.encode(fakes.hum("the dog")))
        socket.send_json({"type": "CloseStream"})
        assert types_until(socket, "Metadata") == ["Results", "Metadata"]
