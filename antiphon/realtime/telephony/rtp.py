"""A SIP call's media: its SDP offers and answers, and G.711 and keys over RTP."""

import collections
import contextlib
import logging
import random
import secrets
import socket
import time

import aiosipua as sip
from aiortc.rtp import RtpPacket, is_rtcp

from antiphon.audio import pcm
from antiphon.errors import RequestError
from antiphon.realtime.telephony.line import FRAME_SAMPLES, FRAME_SECONDS, RATE, TelephoneLine

logger = logging.getLogger(__name__)

_LAWS: dict[int, pcm.Encoding] = {0: "pcmu", 8: "pcma"}  # by payload type
_COMFORT_NOISE = 13
_KEYS = "0123456789*#ABCD"  # by RFC 4733's event code
_DIRECTIONS = ("sendrecv", "sendonly", "recvonly", "inactive")
_MAX_LATE, _MAX_READ = 10, 32  # packets that one tick sends, and reads


class RtpLine(TelephoneLine):
    """Reads its port at each tick, which costs less than waking for each packet.

    Sound goes to the SDP's address if that is listed. Behind NAT it is wrong, so sound then goes
    to wherever the caller's packets come from, if that is the SDP's host or the signalling one.
    """

    _socket: socket.socket | None = None
    _described: tuple[str, int] | None = None  # in the caller's SDP
    _remote: tuple[str, int] | None = None  # where sound goes
    _source: tuple[str, int] | None = None  # where it is taken from
    _is_latched = False  # whether that source has been found since the SDP last named an address
    _law, _key_type, _direction = 0, 101, "sendrecv"  # the last is the caller's

    def _open(self, signalling_host: str) -> None:
        self._signalling_host = signalling_host
        self._sdp_id = self._sdp_version = secrets.randbits(30)
        self._packet = RtpPacket(sequence_number=secrets.randbits(15), ssrc=secrets.randbits(32))
        self._frame = 0  # the last that was sent, counted on the clock
        self._ssrc, self._offset, self._number = -1, 0, 0  # of the caller's packets
        self._pressed = collections.deque[tuple[int, int]](maxlen=8)
        host, ports = self._args.sip_host, self._args.rtp_ports
        self._socket = socket.socket(
            socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM
        )
        self._socket.setblocking(False)
        start = random.randrange(len(ports))
        for port in (*ports[start:], *ports[:start]):
            with contextlib.suppress(OSError):
                return self._socket.bind((host, port))
        raise RequestError("Every port of --sip-rtp-ports is in use.", code="too_many_sessions")

    def _negotiate(self, sdp: str) -> sip.SdpMessage:
        """Follow the caller's SDP, and return the answer to it. Without one, return an offer."""
        assert self._socket
        address = self._args.sip_address, self._socket.getsockname()[1]
        if sdp:
            try:
                ours = self._follow(sip.parse_sdp(sdp), *address)
            except (ValueError, sip.SdpNegotiationError):
                raise RequestError(
                    "Its SDP has no G.711 over plain RTP.", code="invalid_offer"
                ) from None
        else:
            ours = sip.build_sdp(*address, 0, "PCMU", dtmf_payload_type=self._key_type or 101)
            ours.media[0].formats.insert(1, "8")
        self._sdp_version += 1
        ours.origin.session_id, ours.origin.session_version = (
            str(self._sdp_id),
            str(self._sdp_version),
        )
        return ours

    def _follow(self, theirs: sip.SdpMessage, host: str, port: int) -> sip.SdpMessage:
        audio, described = theirs.audio, theirs.rtp_address
        if not (audio and described and audio.proto == "RTP/AVP" and 0 < audio.port < 2**16):
            raise ValueError
        self._read()  # what has come so far belongs to the last description
        if not audio.attributes.keys() & _DIRECTIONS:  # aiosipua overlooks the session's own
            audio.attributes |= {name: [] for name in _DIRECTIONS if name in theirs.attributes}
        audio.attributes.pop("ptime", None)  # or the answer would promise to send packets so long
        events = (c for c in audio.codecs if c.encoding_name.lower() == "telephone-event")
        key_type = next((c.payload_type for c in events if c.clock_rate == RATE), 0)
        answer, self._law = sip.negotiate_sdp(theirs, host, port, list(_LAWS), key_type)
        self._key_type, self._heard_at = key_type, time.monotonic()
        self._direction = "inactive" if described[0] == "0.0.0.0" else audio.direction
        if described != self._described and self._direction != "inactive":
            self._described, self._is_latched = described, False
            self._remote = described if self._args.allows(described[0]) else self._source
            if not self._remote:
                logger.warning(
                    "Call %s asks for its sound at %r, which --sip-allowed-networks does not list. "
                    "It gets sound only once it sends some from %s.",
                    *(self.id, described[0][:50], self._signalling_host),
                )
        return answer

    def _read(self) -> None:
        assert self._socket
        with contextlib.suppress(OSError):  # nothing more to read
            for _ in range(_MAX_READ):
                data, source = self._socket.recvfrom(2048)
                with contextlib.suppress(ValueError):
                    if not is_rtcp(data):
                        self._on_packet(RtpPacket.parse(data), source[:2])

    def tick(self) -> None:
        assert self._socket
        self._read()
        super().tick()
        frame = round(time.monotonic() / FRAME_SECONDS)
        due = range(max(self._frame, frame - _MAX_LATE) + 1 if self._frame else frame, frame + 1)
        packet, self._frame = self._packet, frame
        if not self._remote or self._direction not in ("sendrecv", "recvonly"):
            return  # the reply waits, as on hold
        for each in due:
            audio = self.take(2 * FRAME_SAMPLES).ljust(2 * FRAME_SAMPLES, b"\0")
            packet.payload = pcm.to_g711(audio, _LAWS[self._law])
            packet.payload_type = self._law
            packet.sequence_number = (packet.sequence_number + 1) % 2**16
            packet.timestamp = (packet.ssrc + each * FRAME_SAMPLES) % 2**32
            with contextlib.suppress(OSError):
                self._socket.sendto(packet.serialize(), self._remote)

    def _on_packet(self, packet: RtpPacket, source: tuple[str, int]) -> None:
        if source != self._source:
            hosts = self._described and (self._described[0], self._signalling_host)
            is_first = not self._is_latched and source[0] in (hosts or ())
            if not ((is_first or source == self._described) and self._args.allows(source[0])):
                return
            self._source = self._remote = source
            self._is_latched = True
        if self._direction != "sendrecv":  # music on hold is not the caller's speech
            self._ssrc = -1
            return
        kind, is_new = packet.payload_type, packet.ssrc != self._ssrc
        if is_new:  # a PBX that switches its source counts anew
            self._ssrc, self._offset = packet.ssrc, self._number + 1 - packet.sequence_number
        self._number = packet.sequence_number + self._offset
        ends_pause = bool(packet.marker) and kind in _LAWS and not is_new
        self._microphone.skips_pauses |= ends_pause or kind == _COMFORT_NOISE
        if kind in _LAWS:
            self._receive(self._number, packet.payload, _LAWS[kind])
            return
        self._receive(self._number)
        if kind == self._key_type and len(packet.payload) >= 4 and packet.payload[0] < len(_KEYS):
            press = packet.timestamp, packet.payload[0]  # all the packets of one press share these
            if press not in self._pressed:
                self._pressed.append(press)
                self._press(_KEYS[packet.payload[0]])

    async def close(self) -> None:
        if self._socket:
            self._socket.close()
