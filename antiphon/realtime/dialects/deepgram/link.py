"""A socket whose binary frames come out as 16-bit PCM, however they were encoded."""

import asyncio
import contextlib
import hashlib
import json
from collections.abc import AsyncGenerator, Callable, Iterator

from starlette.websockets import WebSocket

from antiphon.audio import pcm
from antiphon.audio.files import to_mono
from antiphon.audio.streams import SIGNATURES, ContainerStream, OpusStream, StreamDecoder
from antiphon.errors import RequestError
from antiphon.realtime.commands import PcmFormat
from antiphon.realtime.dialects.deepgram.query import ListenQuery
from antiphon.realtime.link import SocketLink

_CLOSE = '{"type": "CloseStream"}'
_MAX_CLOSE_CHARS = 2**12  # characters
_WAV = b"RIFF"
_REASONS = {"invalid_audio": "DATA-0000"}


class DecodingLink(SocketLink):
    """Decodes audio into interleaved PCM. The first binary frame sets `format` and `channels`.

    `check_channels` raises if so many cannot be transcribed apart, as soon as that is known.
    """

    def __init__(
        self, socket: WebSocket, query: ListenQuery, check_channels: Callable[[int], None]
    ) -> None:
        super().__init__(socket)
        self.format, self.channels = PcmFormat(pcm.SAMPLE_RATE), 1
        self.hash = hashlib.sha256()
        self._query, self._check_channels = query, check_channels
        self._decoder: StreamDecoder | None = None
        self._opening, self._has_begun = b"", False
        if query.multichannel and query.raw:
            check_channels(query.channels)

    async def frames(self) -> AsyncGenerator[str | bytes, None]:
        try:
            async for frame in super().frames():
                frame = _CLOSE if frame == b"" else frame  # as older clients end a stream
                for decoder, data in self._pieces(frame):
                    async with contextlib.aclosing(decoder.push(data)) as blocks:
                        async for block in blocks:
                            if len(block):
                                yield self._encoded(block, decoder.rate)
                            await asyncio.sleep(0)
                if isinstance(frame, str):
                    yield frame
        finally:
            if self._decoder:
                self._decoder.close()

    def _pieces(self, frame: str | bytes) -> Iterator[tuple[StreamDecoder, bytes]]:
        """Yield the frame's data with the decoder for it. Empty data flushes a decoder."""
        if isinstance(frame, str):
            if self._decoder and _closes(frame):
                yield self._decoder, b""
            return
        self.hash.update(frame)
        if not self._decoder:
            frame = self._opening = self._opening + frame
            if any(each.startswith(frame) and each != frame for each in SIGNATURES):
                return  # Chromium's first message may be one byte
            self._decoder, self._opening = self._decoder_for(frame), frame[: len(_WAV)]
        elif self._opening == _WAV and frame.startswith(_WAV):  # some send a file in each message
            yield self._decoder, b""
            self._decoder = ContainerStream()
        yield self._decoder, frame

    async def close(self, code: int, reason: str = "") -> None:
        await super().close(code, _REASONS.get(reason, reason))

    def _decoder_for(self, opening: bytes) -> StreamDecoder:
        """As with Deepgram, a container's header overrules `encoding`."""
        if opening.startswith(SIGNATURES):
            return ContainerStream()
        if self._query.encoding == "opus":
            return OpusStream(self._query.channels)
        return self._query.raw or ContainerStream()

    def _encoded(self, block: pcm.Samples, rate: int) -> bytes:
        channels = block.shape[1] if self._query.multichannel else 1
        if not self._has_begun:
            self._check_channels(channels)
        elif channels != self.channels:
            raise RequestError("The number of channels has changed.", code="invalid_audio")
        self.format, self.channels, self._has_begun = PcmFormat(rate), channels, True
        return pcm.encode(block if self._query.multichannel else to_mono(block))


def _closes(frame: str) -> bool:
    with contextlib.suppress(ValueError, AttributeError, RecursionError):
        return len(frame) < _MAX_CLOSE_CHARS and json.loads(frame).get("type") == "CloseStream"
    return False
