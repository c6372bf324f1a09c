"""A reader that is slow, and one that has stopped, behind buffers of megabytes."""

import asyncio
import contextlib
import socket

import pytest
import uvicorn
from starlette.responses import StreamingResponse

from antiphon.server.connections import protocols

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
