"""A call over Twilio's Media Streams: µ-law in JSON on a socket that Twilio opens."""

import asyncio
import base64
import contextlib
import itertools
import secrets
import time
from collections.abc import Mapping
from typing import Any

import pydantic_core
from starlette.websockets import WebSocketDisconnect
from websockets.frames import CloseCode

from antiphon.audio import pcm
from antiphon.config.calls import TelephoneArgs
from antiphon.realtime.frames import Frames
from antiphon.realtime.link import Link
from antiphon.realtime.telephony.line import (
    FRAME_SAMPLES,
    FRAME_SECONDS,
    RATE,
    TelephoneLine,
    transfer_failed,
)
from antiphon.runtime.wire import dumps

_LEAD_SECONDS = 0.1  # of sound that Twilio is sent ahead, so that a late message leaves no gap
_MARK_SECONDS = 3.0
_MAX_MESSAGE = 2**14  # characters; Twilio's are a few hundred


class TwilioLine(TelephoneLine):
    """It begins with Twilio's webhook, whose `form` it takes, and gets its socket later."""

    ring_seconds = 12.0  # Twilio gives up on a webhook after 15

    def __init__(self, args: TelephoneArgs, form: Mapping[str, str], agent: str) -> None:
        super().__init__(args, form.get("From", ""), form.get("To", ""), agent, list(form.items()))
        self.token, self.is_claimed = secrets.token_urlsafe(24), False  # it opens one socket
        self.status: asyncio.Future[int] = asyncio.Future()  # 200, or why the call is declined
        self._stream, self._unsent, self._numbers = "", Frames[str](), itertools.count()
        self._played_at = 0.0  # when all that has been sent will have been
        self._marked, self._released, self._redirected = (asyncio.Event() for _ in range(3))
        self._destination: str | None = None

    @property
    def unsent(self) -> int:
        return self._unsent.size

    def answer(self) -> None:
        super().answer()
        self.status.set_result(200)

    def reject(self, status: int) -> None:
        if not self.status.done():
            self.status.set_result(status)

    def abandon(self) -> None:
        self._ended = True
        self._marked.set()
        self._released.set()

    async def carry(self, socket: Link) -> None:
        """Serve Twilio's socket until either side ends the stream."""

        async def read() -> None:
            async for frame in socket.frames():
                with contextlib.suppress(ValueError):  # a bad message costs the call nothing
                    self._on_message(pydantic_core.from_json(frame[:_MAX_MESSAGE]))

        async def write() -> None:
            with contextlib.suppress(WebSocketDisconnect, RuntimeError):
                while True:
                    await socket.send(await self._unsent.get())

        tasks = [asyncio.create_task(work) for work in (read(), write(), self._released.wait())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.abandon()
            for task in tasks:
                task.cancel()
        await socket.close(CloseCode.NORMAL_CLOSURE)

    def _on_message(self, message: Any) -> None:
        match message:
            case {"event": "media", "media": {"payload": str(payload)}}:
                audio = base64.b64decode(payload)
                self._receive(next(self._numbers), audio)
            case {"event": "start", "start": {"streamSid": str(stream)}}:
                self._stream = stream
            case {"event": "dtmf", "dtmf": {"digit": str(key)}}:
                self._press(key)
            case {"event": "mark"}:
                self._marked.set()
            case {"event": "stop"}:
                self.abandon()

    def tick(self) -> None:
        super().tick()
        now = time.monotonic()
        starts_at = max(self._played_at, now)
        frames = int((now + _LEAD_SECONDS - starts_at) / FRAME_SECONDS)
        if self._stream and frames > 0 and (audio := self.take(2 * FRAME_SAMPLES * frames)):
            self._played_at = starts_at + self.output.seconds(audio)
            payload = base64.b64encode(pcm.to_g711(audio, "pcmu")).decode()
            self._send("media", media={"payload": payload})

    def clear(self) -> int:
        ahead, self._played_at = max(0.0, self._played_at - time.monotonic()), 0.0
        self._send("clear")
        return 2 * round(ahead * RATE)

    async def flush(self) -> None:
        """Twilio returns a mark once it has played all that came before it."""
        if self._stream and not self._ended:
            self._marked.clear()
            self._send("mark", mark={"name": "end"})
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._marked.wait(), _MARK_SECONDS)

    async def _hand_over(self, uri: str) -> None:
        """Once the stream has ended, Twilio asks what to do next, and `redirect` tells it."""
        await self.flush()
        if self._ended or not self._stream:
            raise transfer_failed("the caller is not on the line")
        self._destination = uri
        self.abandon()
        await self._redirected.wait()

    def redirect(self) -> str | None:
        self._redirected.set()
        return self._destination

    async def close(self) -> None:
        self.reject(503)
        self.abandon()

    def _send(self, event: str, **fields: Any) -> None:
        if self._stream:
            self._unsent.put(dumps({"event": event, "streamSid": self._stream, **fields}))
