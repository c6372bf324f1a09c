"""Serve's proxy before a replica that sends or reads as little as it is told to."""

import asyncio
import contextlib
import socket
import time

import httpx
import pytest
import ray
from ray import serve
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from antiphon.cluster import proxy
from antiphon.cluster.application import DEPLOYMENT
from antiphon.cluster.flow_control import flow_controlled
from antiphon.config.settings import Settings
from antiphon.server.connections import CONNECTION_LOST
from tests.cluster.ray_node import free_port, until

PIECE = bytes(2**16)
FLOOD = 2**27
# The kernel's buffers at both ends take some megabytes besides the window.
BOUND = 2**25
STALL_SECONDS = 10


def scripted_app():
    state, go = {"sent": 0, "left": 0}, asyncio.Event()

    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            for _ in ("startup", "shutdown"):
                await send({"type": (await receive())["type"] + ".complete"})
            return
        path, count = scope["path"].rpartition("/")[2], 0
        if scope["type"] == "websocket":
            await receive()
            await send({"type": "websocket.accept"})
            if path == "deaf":
                await scope["extensions"][CONNECTION_LOST]
                state["left"] += 1
                return
            while (message := await receive())["type"] == "websocket.receive":
                await send({"type": "websocket.send", "bytes": message["bytes"]})
            return
        if path == "go":
            go.set()
        elif path == "late":
            await go.wait()
        while (message := await receive()).get("more_body"):
            count += len(message["body"])
        await send({"type": "http.response.start", "status": 200, "headers": []})
        if path == "flood":
            for state["sent"] in range(0, FLOOD, len(PIECE)):
                await send({"type": "http.response.body", "body": PIECE, "more_body": True})
        answer = b"" if path == "flood" else b"%d" % state.get(path, count + len(message["body"]))
        await send({"type": "http.response.body", "body": answer})

    return app


def deployment(name, wrap):
    @serve.ingress()
    class Scripted:
        def __serve_build_asgi_app__(self):
            return wrap(scripted_app())

    return serve.deployment(Scripted, name=name, max_ongoing_requests=16).bind()


@pytest.fixture(scope="module")
def port(ray_address):
    port, settings = free_port(), Settings.from_options({"max_stall_seconds": STALL_SECONDS})
    with ray.init(ray_address):
        serve.start(
            http_options={"port": port}, controller_options=proxy.controller_options(settings)
        )
        serve.run(deployment(DEPLOYMENT, flow_controlled), name="ours")
        serve.run(deployment("Other", lambda app: app), name="other", route_prefix="/other")
        yield port
        serve.shutdown()


def ask(port, path):
    return int(httpx.get(f"http://127.0.0.1:{port}/{path}", timeout=60).text)


def settled(read):
    """The value that `read` gives once it is above 0 and has stopped growing."""
    last = None
    while (now := read()) != last or not now:
        last = now
        time.sleep(1.5)
    return now


async def test_an_upload_waits_for_its_replica_and_then_arrives_whole(port):
    sent = 0

    async def body():
        nonlocal sent
        while sent < FLOOD:
            yield PIECE
            sent += len(PIECE)

    async with httpx.AsyncClient(timeout=120) as http:
        reply = asyncio.create_task(http.post(f"http://127.0.0.1:{port}/late", content=body()))
        taken = await asyncio.to_thread(settled, lambda: sent)
        ask(port, "go")
        assert int((await reply).text) == FLOOD
    assert taken < BOUND


def test_a_reply_waits_for_its_reader_and_then_arrives_whole(port):
    with httpx.stream("GET", f"http://127.0.0.1:{port}/flood", timeout=120) as reply:
        assert settled(lambda: ask(port, "sent")) < BOUND
        assert sum(map(len, reply.iter_raw())) == FLOOD


def test_a_client_that_reads_nothing_is_dropped(port):
    with socket.create_connection(("127.0.0.1", port), 60) as client:
        client.sendall(b"GET /flood HTTP/1.1\r\nHost: localhost\r\n\r\n")
        time.sleep(3 * STALL_SECONDS)
        received = 0
        with contextlib.suppress(ConnectionResetError):
            while data := client.recv(2**20):
                received += len(data)
    assert received < BOUND


async def test_a_socket_is_read_no_faster_than_its_replica_reads_and_its_loss_is_told(port):
    sent = 0

    async def flood(client):
        nonlocal sent
        with contextlib.suppress(ConnectionClosed):
            while sent < FLOOD:
                await client.send(PIECE)
                sent += len(PIECE)

    client = await connect(f"ws://127.0.0.1:{port}/deaf", ping_interval=None, compression=None)
    flooding = asyncio.create_task(flood(client))
    assert await asyncio.to_thread(settled, lambda: sent) < BOUND
    client.transport.abort()
    await flooding
    await asyncio.to_thread(until, lambda: ask(port, "left"), 60)


@pytest.mark.parametrize("prefix", ["", "/other"])
async def test_frames_keep_their_order_and_another_application_is_left_alone(port, prefix):
    frames = [b"%d" % index + PIECE for index in range(100)]
    async with connect(f"ws://127.0.0.1:{port}{prefix}/echo", max_queue=None) as client:
        for frame in frames:
            await client.send(frame)
        assert [await client.recv() for _ in frames] == frames
