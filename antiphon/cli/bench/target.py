"""The server under test, and the ways to call it."""

import asyncio
import base64
import contextlib
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx2
import numpy as np
from websockets.asyncio.client import ClientConnection, connect

from antiphon.audio import pcm
from antiphon.audio.pcm import Encoding, Samples
from antiphon.errors import AntiphonError

T = TypeVar("T")
R = TypeVar("R")

FRAME = 0.02  # seconds of audio in an append
PAUSE = 0.5  # seconds of silence that end a turn
TIMEOUT_SECONDS = 300  # seconds after which a silent server is given up on
RATES: dict[Encoding, int] = {"pcm": 24_000, "pcmu": 8_000, "pcma": 8_000}

now = time.perf_counter


@dataclass(frozen=True)
class Target:
    url: str  # without /v1
    model: str | None = None
    api_key: str | None = None

    @property
    def _headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.api_key}"} if self.api_key else {}

    def http(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            base_url=f"{self.url}/v1",
            headers=self._headers,
            timeout=TIMEOUT_SECONDS,
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [_raise_for_status]},
        )

    @contextlib.asynccontextmanager
    async def session(
        self, query: str, settings: dict[str, Any], encoding: Encoding = "pcm"
    ) -> AsyncIterator["Connection"]:
        url = f"{self.url.replace('http', 'ws', 1)}/v1/realtime?{query}"
        # A ping would wait behind audio that is sent ahead of time.
        async with connect(
            url, additional_headers=self._headers, compression=None, ping_interval=None
        ) as socket:
            conn = Connection(socket, encoding)
            reader = asyncio.create_task(conn.read_events())
            try:
                await conn.send("session.update", session=settings)
                await conn.until("session.updated")
                yield conn
            finally:
                reader.cancel()


class Connection:
    """A realtime session. Every event is kept with its time of arrival."""

    def __init__(self, socket: ClientConnection, encoding: Encoding) -> None:
        self.encoding, self.rate = encoding, RATES[encoding]
        self.events: list[tuple[float, dict[str, Any]]] = []
        self._socket = socket
        self._unread: asyncio.Queue[tuple[float, dict[str, Any]]] = asyncio.Queue()

    async def read_events(self) -> None:
        try:
            async for frame in self._socket:
                self.events.append((now(), json.loads(frame)))
                self._unread.put_nowait(self.events[-1])
        finally:
            self._unread.put_nowait((now(), {"type": "error", "error": "the socket closed"}))

    async def send(self, type: str, **fields: Any) -> None:
        await self._socket.send(json.dumps({"type": type, **fields}))

    async def until(self, type: str) -> tuple[float, dict[str, Any]]:
        while True:
            at, event = await asyncio.wait_for(self._unread.get(), TIMEOUT_SECONDS)
            if "error" in event:
                raise AntiphonError(f"the server reports an error: {event['error']}")
            if event["type"] == type:
                return at, event

    async def speak(self, samples: Samples, start: float) -> None:
        """Send audio that began at `start`, each frame at the moment when it is over."""
        for second in range(0, len(samples), self.rate):
            # The client shares its machine with the server, so it does little for each frame.
            some = samples[second : second + self.rate]
            data = pcm.encode(some, self.encoding)
            rate = self.rate * len(data) // len(some)  # bytes a second
            for at in range(0, len(data), size := round(FRAME * rate)):
                frame = data[at : at + size]
                await asyncio.sleep(start + second / self.rate + (at + len(frame)) / rate - now())
                audio = base64.b64encode(frame).decode()
                await self._socket.send(f'{{"type":"input_audio_buffer.append","audio":"{audio}"}}')

    @contextlib.asynccontextmanager
    async def talking(self, samples: Samples) -> AsyncIterator[float]:
        """Send these samples and then silence, as a microphone would, and yield the start time."""
        start = now()
        sending = asyncio.create_task(
            self.speak(np.pad(samples, (0, TIMEOUT_SECONDS * self.rate)), start)
        )
        try:
            yield start
        finally:
            sending.cancel()


def speech_end(samples: Samples, rate: int) -> float:
    """Return the time of the last sound within 30 dB of the loudest and well above the noise."""
    frames = samples[: len(samples) // (rate // 100) * (rate // 100)].reshape(-1, rate // 100)
    levels = np.sqrt(np.square(frames).mean(axis=1))
    floor = min(max(levels.max() / 32, 4 * np.percentile(levels, 5)), levels.max())
    return float(np.flatnonzero(levels >= floor)[-1] + 1) / 100


async def map_concurrently(
    items: Sequence[T], callers: int, call: Callable[[T], Awaitable[R]]
) -> list[R]:
    """Return each item's result, in order, with this many calls open at a time."""
    places = asyncio.Semaphore(callers)

    async def one(item: T) -> R:
        async with places:
            return await call(item)

    return await asyncio.gather(*map(one, items))


async def _raise_for_status(response: httpx2.Response) -> None:
    if response.is_error:
        body = (await response.aread()).decode(errors="replace")[:300]
        raise AntiphonError(f"{response.url} answers {response.status_code}: {body}")
