"""Wyoming's connections. Each has its events answered in turn, and ends at its first error."""

import asyncio
import contextlib
import functools
import json
import re
import socket
from collections.abc import AsyncIterator
from typing import TypeVar

import pydantic
from wyoming import asr, audio, tts
from wyoming.error import Error
from wyoming.event import Event, Eventable, async_read_event, async_write_event
from wyoming.ping import Pong

from antiphon.errors import AntiphonError, RequestError, explained
from antiphon.realtime.wyoming import info
from antiphon.realtime.wyoming.services import SpeechToText, TextToSpeech
from antiphon.runtime import wire
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.waiting import ModelScope

E = TypeVar("E", bound=Eventable)

_MAX_BYTES = 2**22  # of an event's data, or of its payload
_MAX_TEXT = 2**15  # characters in one event
_MAX_CONNECTIONS = 64
_LINGER_SECONDS = 1.0
_SURROGATE = re.compile("[\ud800-\udfff]")


class _BoundedReader(asyncio.StreamReader):
    """Bounds a read, since the wyoming package reads as much as an event announces."""

    async def readexactly(self, n: int) -> bytes:
        if n > _MAX_BYTES:
            raise AntiphonError(f"An event may hold at most {_MAX_BYTES} bytes.")
        return await super().readexactly(n)


class WyomingConnection:
    def __init__(
        self,
        runtime: Runtime,
        connections: set["WyomingConnection"],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self._runtime, self._reader, self._writer = runtime, reader, writer
        self._timeout = runtime.settings.serving.max_stall_seconds
        self._all = connections  # all that are open
        # They bring no key, and must leave room for those who do.
        self._limit = min(_MAX_CONNECTIONS, max(1, runtime.settings.serving.max_requests // 2))
        self._request = asr.Transcribe()
        self._stt: SpeechToText | None = None
        self._tts: TextToSpeech | None = None

    async def run(self) -> None:
        admission = self._runtime.admission
        self._all.add(self)
        serving = asyncio.create_task(self._serve())
        closing = asyncio.create_task(admission.closing.wait())
        try:
            await asyncio.wait([serving, closing], return_when=asyncio.FIRST_COMPLETED)
            if not serving.done():  # half a command must not pass for a whole one
                raise RequestError("The server is shutting down.", code="server_shutting_down")
            serving.result()
        except (OSError, asyncio.IncompleteReadError):  # it has left, or stalled
            pass
        except Exception as error:
            await self._refuse(explained(error, "A Wyoming event failed"))
        finally:
            serving.cancel()
            closing.cancel()
            self._close_stt()
            self._close_tts()
            self._all.discard(self)
            self._writer.close()
            if self._writer.transport.get_write_buffer_size():  # it may never read the rest
                asyncio.get_running_loop().call_later(self._timeout, self._writer.transport.abort)

    async def _serve(self) -> None:
        if len(self._all) > self._limit:
            message = f"Wyoming already has its {self._limit} connections. Try again shortly."
            raise RequestError(message, status=503, code="too_many_requests")
        with ModelScope(self._runtime.settings.loading.max_model_wait_seconds).entered():
            while event := await self._read():
                await self._handle(event)
                await asyncio.sleep(0)  # a full buffer must not starve other callers

    async def _read(self) -> Event | None:
        with contextlib.suppress(AttributeError, KeyError, TypeError, RecursionError):
            async with asyncio.timeout(self._timeout):
                event = await async_read_event(self._reader)
            if event or self._reader.at_eof():
                return event
        raise RequestError("That is not a Wyoming event.", code="invalid_event")

    async def _send(self, event: Eventable) -> None:
        async with asyncio.timeout(self._timeout):
            await async_write_event(event.event(), self._writer)

    async def _refuse(self, error: Exception) -> None:
        """Send an error, and read on briefly: closing with data unread would lose it to a reset."""
        body = wire.describe(error)[1]
        with contextlib.suppress(OSError, RuntimeError):
            await self._send(Error(body["message"], body["code"] or body["type"]))
            self._writer.write_eof()
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self._reader.read(2**16):
                    pass

    async def _handle(self, event: Event) -> None:
        """Answer one event. As the protocol asks, events of other services are ignored."""
        match event.type:
            case "describe":
                await self._send(info.describe(self._runtime))
            case "ping":
                await self._send(Pong(_parsed(Pong, event).text))
            case "transcribe":
                self._request = _parsed(asr.Transcribe, event)
            case "audio-start":
                self._close_stt()
                self._open_stt()
            case "audio-chunk":
                await self._open_stt().feed(_parsed(audio.AudioChunk, event))
            case "audio-stop":
                await self._open_stt().finish()
                self._close_stt()
                self._request = asr.Transcribe()
            case "synthesize" if not self._tts:
                whole = _parsed(tts.Synthesize, event)
                speech = await self._open_tts(whole)
                await speech.push(whole.text)
                await speech.finish()
                self._close_tts()
            case "synthesize" if self._tts and not self._tts.has_text:  # or it repeats
                await self._tts.push(_parsed(tts.Synthesize, event).text)
            case "synthesize-start":
                await self._open_tts(_parsed(tts.SynthesizeStart, event))
            case "synthesize-chunk" | "synthesize-stop" if not self._tts:
                raise RequestError(f"{event.type} needs a synthesize-start.", code="invalid_event")
            case "synthesize-chunk" if self._tts:
                await self._tts.push(_parsed(tts.SynthesizeChunk, event).text)
            case "synthesize-stop" if self._tts:
                await self._tts.finish()
                await self._send(tts.SynthesizeStopped())
                self._close_tts()

    async def _open_tts(self, request: tts.Synthesize | tts.SynthesizeStart) -> TextToSpeech:
        self._close_tts()
        self._tts = TextToSpeech(self._runtime, await self._runtime.voices(), request, self._send)
        await self._tts.start()
        return self._tts

    def _close_tts(self) -> None:
        if self._tts:
            self._tts.close()
            self._tts = None

    def _open_stt(self) -> SpeechToText:
        if not self._stt:
            self._stt = SpeechToText(self._runtime, self._request, self._send)
        return self._stt

    def _close_stt(self) -> None:
        if self._stt:
            self._stt.close()
            self._stt = None


def _parsed(kind: type[E], event: Event) -> E:
    """Validate an event, since the wyoming package's own readers check no types."""
    fields = event.data if isinstance(event.data, dict) else {}
    if len(str(fields)) > _MAX_TEXT:
        raise RequestError(f"An event may hold {_MAX_TEXT} characters.", code="invalid_event")
    # A text to speak may hold half an emoji. Other fields are sent back or tokenized.
    is_spoken = event.type.startswith("synthesize")
    if not is_spoken and _SURROGATE.search(json.dumps(fields, ensure_ascii=False)):
        message = f"The {event.type} event is not valid Unicode: it has a lone surrogate."
        raise RequestError(message, code="invalid_event")
    with wire.validation_errors():
        return _adapter(kind).validate_python(fields | {"audio": event.payload or b""})


_adapter = functools.cache(pydantic.TypeAdapter)


@contextlib.asynccontextmanager
async def serving_wyoming(runtime: Runtime, listener: socket.socket) -> AsyncIterator[None]:
    connections: set[WyomingConnection] = set()

    def protocol() -> asyncio.StreamReaderProtocol:
        return asyncio.StreamReaderProtocol(
            _BoundedReader(), lambda *ends: WyomingConnection(runtime, connections, *ends).run()
        )

    server = await asyncio.get_running_loop().create_server(protocol, sock=listener)
    with contextlib.closing(server):
        yield
