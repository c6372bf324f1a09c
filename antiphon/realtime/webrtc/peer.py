"""One peer connection, with Opus both ways and a data channel.

It uses private parts of aiortc: the ICE connection, the jitter buffer and SCTP's window.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any

import aiortc
import av
from aiortc.rtp import RtpPacket

from antiphon.audio import opus
from antiphon.config.calls import CallArgs
from antiphon.errors import RequestError
from antiphon.realtime.calls.line import CallLine, next_tick
from antiphon.realtime.calls.microphone import Microphone
from antiphon.realtime.commands import PcmFormat
from antiphon.realtime.webrtc.ice import IceAgent
from antiphon.realtime.webrtc.offer import prepare, refusal, without_own_mids

PLAYED = PcmFormat(24_000)
_FRAME_SECONDS = 0.04  # twice the usual, as a packet costs aiortc more than its sound costs Opus
_FRAME_BYTES = round(2 * PLAYED.rate * _FRAME_SECONDS)
_MAX_LATE = 0.2  # seconds that are made up for by sending faster
_MAX_OVERDRAWN = 2**20  # bytes of unfinished messages, beyond SCTP's window
_DTX_BYTES = 2  # the longest packet with which Opus says that it leaves a pause out
_FLUSH_SECONDS = 1.0
_EVENTS = "oai-events"


class _OutputTrack(aiortc.MediaStreamTrack):
    """Plays in real time. Its packets are ready-made, which spares aiortc a thread for each."""

    kind = "audio"

    def __init__(self, take: Callable[[int], bytes]) -> None:
        super().__init__()
        self._take, self._due = take, 0.0
        self._encoder = opus.PacketEncoder(PLAYED.rate, _FRAME_SECONDS)

    async def recv(self) -> "av.Packet[Any]":
        now = time.monotonic()
        on_time = now - self._due < _MAX_LATE
        self._due = self._due + _FRAME_SECONDS if on_time else next_tick(_FRAME_SECONDS)
        await asyncio.sleep(self._due - now)
        return self._encoder.encode(self._take(_FRAME_BYTES).ljust(_FRAME_BYTES, b"\0"))


class Peer(CallLine):
    input, output, tick_seconds = PcmFormat(opus.RATE), PLAYED, 0.08

    def __init__(self, args: CallArgs) -> None:
        self._args, self._made_at = args, time.monotonic()
        servers = [
            aiortc.RTCIceServer(url, args.webrtc_turn_username, args.webrtc_turn_password)
            for url in args.webrtc_ice_servers
        ]
        bundled = aiortc.RTCBundlePolicy.MAX_BUNDLE
        self._connection = aiortc.RTCPeerConnection(
            aiortc.RTCConfiguration(iceServers=servers, bundlePolicy=bundled)
        )
        audio = self._connection.addTransceiver(_OutputTrack(lambda size: self.take(size)))
        codecs = aiortc.RTCRtpSender.getCapabilities("audio").codecs
        audio.setCodecPreferences([each for each in codecs if each.mimeType == "audio/opus"])
        self._ice = IceAgent(audio.sender.transport.transport._connection, args)
        self._microphone, self._received = Microphone(opus.PacketDecoder(), self.input), b""
        # aiortc's own adds 80 ms to every turn, and 320 ms after a lost packet.
        audio.receiver._RTCRtpReceiver__jitter_buffer = self  # type: ignore[attr-defined]
        self._channel: aiortc.RTCDataChannel | None = None
        self._early: list[str] = []  # events from before the channel opened
        self._connection.on("datachannel", self._adopt)

    async def answer(self, offer: str, reached: str) -> str:
        try:
            sdp, bundle_tag = prepare(offer)
            await self._connection.setRemoteDescription(aiortc.RTCSessionDescription(sdp, "offer"))
            await self._decline_video(bundle_tag)
            answer = await self._connection.createAnswer()
        except RequestError:
            raise
        except Exception as error:  # the parser raises whatever its first false step does
            raise refusal(f"It is not valid SDP ({str(error)[:200] or 'malformed'}).") from None
        await self._ice.listen(reached)
        await self._connection.setLocalDescription(answer)
        return without_own_mids(self._connection.localDescription.sdp)

    @property
    def is_gone(self) -> bool:
        sctp, channel = self._connection.sctp, self._channel
        state = self._connection.connectionState
        alive_at = self._ice.received_at if state == "connected" else self._made_at
        return (
            state in ("failed", "closed")
            or self._ice.is_overrun
            or bool(channel and channel.readyState == "closed")
            or time.monotonic() - alive_at > self._args.webrtc_timeout_seconds
            or bool(sctp and sctp._advertised_rwnd < -_MAX_OVERDRAWN)
        )

    @property
    def unsent(self) -> int:
        return self._channel.bufferedAmount if self._channel else sum(map(len, self._early))

    def send(self, event: str) -> bool:
        if self._channel and self._channel.readyState == "open":
            try:
                self._channel.send(event)
            except (TypeError, ValueError, aiortc.exceptions.OperationError):
                return False
        elif self._connection.sctp and not self._channel:
            self._early.append(event)
        return True

    def tick(self) -> None:
        """Deliver the audio so far. Recognizing several packets costs little more than one."""
        audio, self._received = self._received + self._microphone.tick(time.monotonic()), b""
        if audio:
            self.deliver(audio)

    def add(self, packet: RtpPacket, retransmitted: bool = False) -> tuple[bool, list[Any]]:
        """Take a packet in the place of aiortc's jitter buffer, and leave it nothing to decode."""
        now = time.monotonic()
        self._microphone.skips_pauses |= 0 < len(packet.payload) <= _DTX_BYTES
        self._received += self._microphone.push(packet.sequence_number, packet.payload, now)
        return False, []

    async def flush(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_SECONDS):
                while self.unsent:  # noqa: ASYNC110 - it may never open, and has no event
                    await asyncio.sleep(self.tick_seconds)
        await asyncio.sleep(self.tick_seconds)

    async def close(self) -> None:
        with contextlib.suppress(ConnectionError):
            await self._connection.close()

    async def _decline_video(self, bundle_tag: str | None) -> None:
        for transceiver in self._connection.getTransceivers():
            if transceiver.kind == "video" and transceiver.mid == bundle_tag:
                transceiver.direction = "inactive"  # rejecting it would take Chromium's transport
            elif transceiver.kind == "video":
                await transceiver.stop()  # the answer then rejects its section

    def _adopt(self, channel: aiortc.RTCDataChannel) -> None:
        """Use the first data channel, whatever its label, until one comes with OpenAI's."""
        if self._channel and (channel.label != _EVENTS or self._channel.label == _EVENTS):
            channel.close()
            return
        self._channel = channel
        channel.on("message", self._read)
        for event in self._early:
            self.send(event)

    def _read(self, message: str | bytes) -> None:
        """Deliver a message as text, since some mobile libraries send their JSON as binary."""
        self.tick()  # a commit must follow its audio
        self.deliver(message if isinstance(message, str) else message.decode(errors="replace"))
