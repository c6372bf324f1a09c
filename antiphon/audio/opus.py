"""Bare Opus packets, as RTP and some sockets carry them."""

from fractions import Fraction

import av
import numpy as np

RATE = 48_000  # Hz, at which every packet is decoded and timed
_BIT_RATE = 64_000
# This leaves out Opus's speech coder, which costs several times as much and pays only at low rates.
_OPTIONS = {"application": "lowdelay", "compression_level": "5", "packet_loss": "5"}


class PacketDecoder:
    """Decodes Opus packets into 16-bit PCM, with the channels interleaved."""

    def __init__(self, channels: int = 1) -> None:
        self._codec = av.AudioCodecContext.create("libopus", "r")
        assert isinstance(self._codec, av.AudioCodecContext)
        self._codec.layout = "mono" if channels == 1 else "stereo"
        self._codec.format, self._codec.sample_rate = "s16", RATE
        self._last, self._size = b"", 0  # a packet, and the bytes of its sound

    def decode(self, packet: bytes) -> bytes:
        """Raises `av.FFmpegError` for what is not Opus."""
        frames = self._codec.decode(av.Packet(packet)) if packet else []
        audio = b"".join(frame.to_ndarray().tobytes() for frame in frames)
        if audio:
            self._last, self._size = packet, len(audio)
        return audio

    def conceal(self) -> bytes:
        """Returns a guess at a lost packet, which libopus makes when given a bare header."""
        size, audio = self._size, b""
        one_frame = bytes(byte & 0xFC for byte in self._last[:1])  # the packet may have held more
        while len(audio) < size and (frame := self.decode(one_frame)):
            audio += frame
        self._size = size
        return audio


class PacketEncoder:
    """Encodes `seconds` of mono 16-bit PCM at a time into one Opus packet."""

    def __init__(self, rate: int, seconds: float = 0.02) -> None:
        self._codec = av.AudioCodecContext.create("libopus", "w")
        assert isinstance(self._codec, av.AudioCodecContext)
        self._codec.layout, self._codec.format, self._codec.sample_rate = "mono", "s16", rate
        self._codec.bit_rate, self._codec.time_base = _BIT_RATE, Fraction(1, rate)
        self._codec.options = _OPTIONS | {"frame_duration": f"{1e3 * seconds:g}"}
        self._rate, self._samples = rate, 0

    def encode(self, audio: bytes) -> "av.Packet[av.AudioStream]":
        frame = av.AudioFrame.from_ndarray(np.frombuffer(audio, "<i2")[None], "s16", "mono")
        frame.sample_rate, frame.pts = self._rate, self._samples
        [packet] = self._codec.encode(frame)
        packet.pts, packet.time_base = self._samples, Fraction(1, self._rate)
        self._samples += frame.samples
        return packet
