"""When sockets are read, and what becomes of a reader that is slow or has stopped."""

import asyncio
import contextlib
import json
import socket
import time

import pytest
import uvicorn
from starlette.responses import StreamingResponse
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.asyncio.client import connect

from antiphon.server.connections import protocols
from tests.server.certificates import self_signed

STALL_SECONDS = 1


async def endless():
    while True:
        yield bytes(2**16)
        await asyncio.sleep(0)


@contextlib.asynccontextmanager
async def download():
    http, _ = protocols(STALL_SECONDS)
    app = StreamingResponse(endless())
    server = uvicorn.Server(uvicorn.Config(app, http=http, lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listening, socket.socket() as line:
        serving = asyncio.create_task(server.serve([listening]))
        line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**13)
        line.connect(listening.getsockname())
        line.sendall(b"GET / HTTP/1.1\r\nhost: x\r\n\r\n")
        try:
            yield line, server.server_state.connections
        finally:
            line.close()
            server.should_exit = True
            await serving


@pytest.mark.parametrize("reading", [True, False])
async def test_only_one_who_reads_nothing_is_dropped_and_the_log_says_so(reading, caplog):
    async with download() as (line, connections):
        for _ in range(30):
            await asyncio.sleep(STALL_SECONDS / 10)
            if reading:
                assert await asyncio.to_thread(line.recv, 2**13)
        assert len(connections) == reading
    assert ("127.0.0.1, who read nothing" in caplog.text) != reading


@pytest.mark.parametrize("scheme", ["ws", "wss"])
async def test_a_crowd_s_frames_are_read_several_at_a_time_and_in_order_while_some_leave(
    monkeypatch, tmp_path, caplog, scheme
):
    _, ws = protocols(STALL_SECONDS)
    reads, read = [], ws.data_received
    monkeypatch.setattr(ws, "data_received", lambda *given: reads.append(read(*given)))

    async def echo_at_the_end(scope, receive, send):
        await (line := WebSocket(scope, receive, send)).accept()
        with contextlib.suppress(WebSocketDisconnect):
            await line.send_json([await line.receive_text() for _ in frames])

    async def talk(port, *, leaves):
        url = f"{scheme}://127.0.0.1:{port}"
        async with asyncio.timeout(30), connect(url, ssl=trust if files else None) as line:
            due = time.monotonic()
            for frame in frames[:20] if leaves else frames:
                await line.send(frame)
                due += 0.02  # as from a microphone, which does not slow down with the machine
                if due > time.monotonic():
                    await asyncio.sleep(due - time.monotonic())
            return None if leaves else json.loads(await line.recv())

    frames = [str(number) for number in range(100)]
    certificate, key, trust = self_signed(tmp_path, "server")
    files = {"ssl_certfile": certificate, "ssl_keyfile": key} if scheme == "wss" else {}
    server = uvicorn.Server(
        uvicorn.Config(echo_at_the_end, ws=ws, lifespan="off", log_config=None, **files)
    )
    with socket.create_server(("127.0.0.1", 0)) as listening:
        serving, port = asyncio.create_task(server.serve([listening])), listening.getsockname()[1]
        heard = await asyncio.gather(*(talk(port, leaves=n < 6) for n in range(30)))
        server.should_exit = True
        await serving
    assert heard[6:] == [frames] * 24 and "Traceback" not in caplog.text
    assert len(reads) < 24 * len(frames) / 2
