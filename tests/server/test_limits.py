"""One server with a key, JSON logs, one row a model, tight limits and a cap on its memory."""

import asyncio
import base64
import contextlib
import json
import resource
import select
import socket
import time
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests import fakes, support
from tests.media import sound_file
from tests.realtime.wire import COMPLETED, RATE, session

pytestmark = pytest.mark.timeout(120)

KEY = "open-sesame"
HEADERS = {"authorization": f"Bearer {KEY}"}
ENDLESS = {"prompt": "Once", "max_tokens": 100_000, "ignore_eos": True}
TEXT = "please turn on kitchen light"
BODY_BYTES, STALL_SECONDS = 8 * 2**20, 3


@pytest.fixture(scope="module")
def tight():
    with fakes.serve(
        *("--chat-model", fakes.chat_model(), "--api-key", KEY, "--log-format", "json"),
        *("--max-num-seqs", 1, "--max-requests", 12, "--max-queued-requests", 4),
        *("--max-live-streams", 1, "--max-body-bytes", BODY_BYTES, "--max-frame-bytes", 2**23),
        *("--max-stall-seconds", STALL_SECONDS, "--enable-controls"),
        *("--max-upload-seconds", 10, "--max-spooled-bytes", 0),
    ) as running:
        if hasattr(resource, "prlimit"):
            cap = psutil.Process(running.process.pid).memory_info().data + 2**30
            resource.prlimit(running.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield running
        assert "Traceback" not in running.log


@pytest.fixture
def http(tight):
    once = HEADERS | {"connection": "close"}  # the server soon drops a connection that is kept
    with httpx.Client(base_url=tight.url, headers=once, timeout=60) as client:
        yield client
        wait_for(client, idle=True, requests=0, sessions=0)


def wait_for(http, **wanted):
    deadline = time.monotonic() + 20
    while not wanted.items() <= (load := http.get("/load").json()).items():
        assert time.monotonic() < deadline, load
        time.sleep(0.02)


def dial(server):
    address = urlsplit(server.url)
    return socket.create_connection((address.hostname, address.port), timeout=30)


def posting(server, body, path="/v1/completions", length=None, more=""):
    """A connection on which a request has been sent, and nothing is read."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {KEY}\r\n{more}"
    line = dial(server)
    line.sendall(f"{head}content-length: {length or len(data)}\r\n\r\n".encode() + data)
    return line


def call(server):
    return session(server, "?intent=transcription", additional_headers=HEADERS)


def assert_busy(reply, flag):
    assert reply.status_code == 503 and reply.headers["retry-after"] and flag in reply.text


@pytest.mark.parametrize("stream", [False, True])
def test_with_a_key_a_caller_who_hangs_up_frees_its_place_queued_or_running(tight, http, stream):
    with posting(tight, ENDLESS | {"stream": stream}):
        wait_for(http, running=1)
        with posting(tight, ENDLESS | {"stream": stream}):
            wait_for(http, running=1, waiting=1, requests=2)
        wait_for(http, running=1, waiting=0, requests=1)
    wait_for(http, idle=True, requests=0)


def test_a_full_queue_refuses_work_but_not_its_operator(tight, http):
    http.post("/pause?mode=keep").raise_for_status()
    with posting(tight, ENDLESS | {"n": 4}):
        wait_for(http, waiting=4)
        assert_busy(http.post("/v1/completions", json=ENDLESS), "--max-queued-requests")
        assert http.post("/v1/realtime/client_secrets", json={}).status_code == 200
        assert http.get("/health").status_code == http.post("/resume").status_code == 200


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/completions", ENDLESS | {"prompt": ["Once", "Twice"], "n": 2}),
        ("/v1/completions", ENDLESS | {"n": "4", "stream": True}),
        ("/inference/v1/generate", {"token_ids": [1], "sampling_params": ENDLESS | {"n": 4}}),
    ],
)
def test_a_burst_cannot_overfill_the_queue(tight, http, path, body):
    with contextlib.ExitStack() as stack:
        lines = [stack.enter_context(posting(tight, body, path)) for _ in range(8)]
        wait_for(http, requests=1, running=1, waiting=3)
        answered = select.select(lines, [], [], 0)[0]
        assert sum(line.recv(12).endswith(b"503") for line in answered) == 7


def test_a_sleeping_server_is_healthy_and_says_that_it_sleeps(http):
    http.post("/sleep?level=1").raise_for_status()
    try:
        assert http.get("/health").status_code == 200
        assert 'sleep_state="weights_offloaded"} 1.0' in http.get("/metrics").text
    finally:
        http.post("/wake_up").raise_for_status()


def test_senders_who_stall_fill_the_places_only_for_a_while(tight, http):
    with contextlib.ExitStack() as stack:
        mute, halfway = stack.enter_context(dial(tight)), stack.enter_context(dial(tight))
        halfway.sendall(b"GET /health HTTP/1.1\r\nhost")
        lines = [stack.enter_context(posting(tight, b"{", length=9)) for _ in range(12)]
        wait_for(http, requests=12)
        assert_busy(http.post("/tokenize", json={"prompt": "Hi"}), "--max-requests")
        assert all(line.recv(12) == b"HTTP/1.1 408" for line in lines)
        assert mute.recv(1) == halfway.recv(1) == b""


def test_large_bodies_share_their_room_and_small_ones_need_none(tight, http):
    nearly, large = b" " * (BODY_BYTES - 1), {"prompt": "Hi", "padding": " " * 2**22}
    # A probe that overtakes one of the eight takes its room instead, and that round shows nothing.
    for _ in range(5):
        with contextlib.ExitStack() as stack:
            for _ in range(8):
                stack.enter_context(posting(tight, nearly, length=BODY_BYTES))
            time.sleep(0.5)
            reply = http.post("/tokenize", json=large)
            assert http.post("/tokenize", json={"prompt": "Hi"}).status_code == 200
        wait_for(http, requests=0)
        if reply.status_code != 200:
            break
    assert_busy(reply, "--max-body-bytes")
    assert http.post("/tokenize", json=large).status_code == 200


CHAT = {"messages": [{"role": "user", "content": "Hi"}]}
TOO_MUCH = {
    "bytes": (lambda: iter([b" " * 2**20] * 9), 413, "--max-body-bytes"),
    "depth": (lambda: b'{"messages":' + b"[" * 100_000, 400, "recursion limit"),
    "values": (lambda: b'{"x":[' + b"[]," * 2**21 + b"[]]}", 413, "commas and brackets"),
    "mistakes": (lambda: json.dumps(CHAT | {"allowed_token_ids": ["x"] * 2**17}), 400, "131072"),
    "n": (lambda: json.dumps(CHAT | {"n": 10**9}), 400, "128"),
    "messages": (lambda: json.dumps({"messages": CHAT["messages"] * 9000}), 400, "8192"),
    "grammar": (
        lambda: json.dumps(CHAT | {"structured_outputs": {"regex": "a" * 2**20}}),
        400,
        "262",
    ),
}


@pytest.mark.parametrize("kind", TOO_MUCH)
def test_too_much_is_refused_by_name(http, kind):
    body, status, name = TOO_MUCH[kind]
    reply = http.post("/v1/chat/completions", content=body())
    assert reply.status_code == status and name in reply.text, reply.text[:300]


def test_too_many_headers_are_refused_by_name(tight):
    with dial(tight) as line:
        line.sendall(b"GET /health HTTP/1.1\r\nhost: x\r\nx: " + b"x" * 70_000 + b"\r\n\r\n")
        reply = b""
        while b"65536" not in reply:
            more = line.recv(4096)
            assert more, reply
            reply += more
    assert reply.startswith((b"HTTP/1.1 431", b"HTTP/1.1 400"))


async def test_an_event_of_too_many_values_is_an_error_and_too_large_a_frame_closes(tight, http):
    async with call(tight) as caller:
        await caller.socket.send("[" + "0," * 2**21 + "0]")
        assert (await caller.until("error"))[-1]["error"]["code"] == "too_many_values"
        with pytest.raises(ConnectionClosed):
            await caller.socket.send(" " * (2**23 + 1))
            await caller.socket.recv()


async def test_a_stream_too_many_is_refused_and_the_admitted_one_goes_on(tight, http):
    async with call(tight) as first, call(tight) as second:
        await first.append(fakes.tones(0.3, TEXT, rate=RATE))
        await first.caught_up()

        with pytest.raises(InvalidStatus) as denied:
            async with call(tight):
                pass
        refusal = denied.value.response
        assert refusal.status_code == 503 and b"--max-live-streams" in refusal.body

        await second.append(support.silence(0.1))
        assert (await second.until("error"))[-1]["error"]["code"] == "too_many_streams"
        await second.socket.wait_closed()
        assert second.socket.close_code == 1013

        await first.send("input_audio_buffer.commit")
        assert (await first.until(COMPLETED))[-1]["transcript"] == TEXT
    wait_for(http, streams=0)


async def test_one_who_floods_and_never_reads_is_dropped_and_harms_nobody(tight, http):
    async def flood(caller):
        caller.socket.transport.pause_reading()
        with pytest.raises(ConnectionClosed):
            await caller.send("session.update", session={"instructions": "x" * 2**16})
            while True:
                await caller.send("session.update", session={})
                await asyncio.sleep(0.001)

    rude = session(tight, "?model=gpt-realtime", additional_headers=HEADERS, close_timeout=0)
    async with call(tight) as caller, rude as flooder:
        flooding = asyncio.create_task(flood(flooder))
        await caller.append(fakes.tones(0.3, TEXT, 1, rate=RATE))
        heard = (await caller.until(COMPLETED))[-1]["transcript"]
        await (await caller.socket.ping())
        await flooding
    assert heard == TEXT


async def test_one_who_hangs_up_while_nothing_is_read_loses_their_place(tight, http):
    http.post("/pause?mode=keep")
    try:
        async with call(tight) as client:
            await client.append(fakes.tones(0.3, TEXT, 1, rate=RATE), piece=48_000)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(3):
                    while True:
                        await client.append(support.silence(100), piece=2**21)
            client.socket.transport.abort()
        await asyncio.to_thread(wait_for, http, sessions=0)
    finally:
        http.post("/resume")


def test_waiting_uploads_leave_half_the_places_to_other_requests(tight, http):
    def upload():
        return httpx.Request("POST", tight.url, files={"file": sound_file(fakes.hum(TEXT))})

    http.post("/pause?mode=keep")
    with contextlib.ExitStack() as stack:
        stack.callback(http.post, "/resume")
        for count in range(1, 7):
            request = upload()
            kind = f"content-type: {request.headers['content-type']}\r\n"
            stack.enter_context(posting(tight, request.read(), "/v1/audio/translations", more=kind))
            wait_for(http, requests=count)
        refused = http.post("/v1/audio/translations", files={"file": b"x"}, timeout=20)
        assert refused.status_code == 503 and "half" in refused.text
        assert http.post("/tokenize", json={"prompt": "Hi"}).status_code == 200


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/tokenize"])
def test_all_the_audio_in_a_chat_counts_as_one_upload(http, path):
    audio = {"data": base64.b64encode(sound_file(support.silence(6))).decode()}
    for count, status in ((1, 200), (2, 413)):
        message = {
            "role": "user",
            "content": [{"type": "input_audio", "input_audio": audio}] * count,
        }
        reply = http.post(path, json={"messages": [message], "max_tokens": 1})
        assert reply.status_code == status
    assert "10 seconds, the limit set by --max-upload-seconds" in reply.text


def test_the_log_is_json_with_ids_and_holds_no_key_prompt_or_transcript(tight, http):
    file, secret = sound_file(fakes.hum(TEXT)), {"prompt": "marmalade", "max_tokens": 1}
    heard = http.post("/v1/audio/transcriptions", files={"file": file})
    written = http.post(f"/v1/completions?key={KEY}", json=secret | {"request_id": "mine"})
    http.get("/version", headers={"authorization": "Bearer wrong-sesame"})
    wait_for(http, requests=0)

    logged = tight.log.partition("/v1/realtime\n")[2]  # after the welcome
    lines = {line.get("request_id"): line for line in map(json.loads, logged.splitlines())}
    assert lines[heard.headers["x-request-id"]]["path"] == "/v1/audio/transcriptions"
    assert lines["mine"]["status"] == written.status_code == 200
    assert "kitchen" in heard.text
    assert not [word for word in ("sesame", "marmalade", "kitchen") if word in tight.log]
