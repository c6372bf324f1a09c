"""Raw audio as it travels over a socket: 16-bit PCM and G.711, mono."""

import base64
import functools
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

Samples = npt.NDArray[np.float32]  # mono, from -1 to 1
Encoding = Literal["pcm", "pcmu", "pcma"]

SAMPLE_RATE = 16_000  # Hz, for everything that listens
FULL_SCALE = 32_768
NO_SAMPLES: Samples = np.zeros(0, np.float32)


def _mu_law_levels() -> npt.NDArray[np.int64]:
    code = 0xFF - np.arange(256)
    magnitude = (((code & 0x0F) << 3) + 0x84 << (code >> 4 & 7)) - 0x84
    return np.where(code & 0x80, -magnitude, magnitude)


def _a_law_levels() -> npt.NDArray[np.int64]:
    code = np.arange(256) ^ 0x55
    step, segment = ((code & 0x0F) << 4) + 8, code >> 4 & 7
    magnitude = np.where(segment == 0, step, step + 0x100 << np.maximum(segment - 1, 0))
    return np.where(code & 0x80, magnitude, -magnitude)


# The 16-bit level of each G.711 byte.
_LEVELS = {"pcmu": _mu_law_levels().astype("<i2"), "pcma": _a_law_levels().astype("<i2")}


def decode(data: bytes, encoding: Encoding = "pcm") -> Samples:
    levels = np.frombuffer(data if encoding == "pcm" else from_g711(data, encoding), "<i2")
    return np.multiply(levels, 1 / FULL_SCALE, dtype=np.float32)


def encode(samples: Samples, encoding: Encoding = "pcm") -> bytes:
    levels = np.clip(np.rint(samples * FULL_SCALE), -FULL_SCALE, FULL_SCALE - 1)
    data = levels.astype("<i2").tobytes()
    return data if encoding == "pcm" else to_g711(data, encoding)


def from_g711(data: bytes, law: Encoding) -> bytes:
    return _LEVELS[law].take(np.frombuffer(data, np.uint8)).tobytes()


def to_g711(data: bytes, law: Encoding) -> bytes:
    return _nearest_codes(law).take(np.frombuffer(data, "<u2")).tobytes()


@functools.cache
def _nearest_codes(law: Encoding) -> npt.NDArray[np.uint8]:
    """Returns the G.711 byte for each 16-bit level, which is read as unsigned."""
    codes = np.argsort(_LEVELS[law], kind="stable")
    ladder, levels = _LEVELS[law][codes] / 2, np.arange(2**16).astype(np.int16)
    return codes[np.searchsorted(ladder[:-1] + ladder[1:], levels, side="right")].astype(np.uint8)


def base64_pieces(audio: bytes, size: int) -> Iterator[str]:
    """Encode so many bytes at a time, as some clients bound the length of a line or a frame."""
    return (base64.b64encode(audio[at : at + size]).decode() for at in range(0, len(audio), size))


class Resampler:
    """Changes a stream's rate. The output does not depend on how the input is cut.

    FFmpeg's filter holds back 2 ms of audio, where soxr's would hold up to 115.
    """

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._filter: Any = None
        self._samples_in = self._samples_out = 0  # samples

    def push(self, samples: Samples) -> Samples:
        import av  # here, since the engine needs this module's constants but no audio library

        if self._rate == SAMPLE_RATE or not len(samples):
            return samples
        self._filter = self._filter or av.AudioResampler("flt", "mono", SAMPLE_RATE, threads=1)
        frame = av.AudioFrame.from_ndarray(np.array(samples[None], np.float32), "flt", "mono")
        frame.sample_rate = self._rate
        parts = [each.to_ndarray()[0] for each in self._filter.resample(frame)]
        self._samples_in += len(samples)
        self._samples_out += sum(map(len, parts))
        return np.concatenate([NO_SAMPLES, *parts])

    def flush(self) -> Samples:
        """Returns the samples that the filter still holds. The next push starts a new stream."""
        # Silence pushes them out. The filter's own flush would drop a very short stream.
        owed = -(-self._samples_in * SAMPLE_RATE // self._rate) - self._samples_out
        rest = self.push(np.zeros(self._rate // 10, np.float32))[:owed] if owed else NO_SAMPLES
        self._filter, self._samples_in, self._samples_out = None, 0, 0
        return rest


class PcmReader:
    """Turns a stream of bytes, cut anywhere, into samples at 16 kHz."""

    def __init__(self, rate: int, encoding: Encoding = "pcm") -> None:
        self._encoding = encoding
        self._resampler = Resampler(rate)
        self._odd_byte = b""

    def push(self, data: bytes) -> Samples:
        data = self._odd_byte + data
        whole = len(data) - len(data) % 2 if self._encoding == "pcm" else len(data)
        self._odd_byte = data[whole:]
        return self._resampler.push(decode(data[:whole], self._encoding))

    def flush(self) -> Samples:
        """Returns the samples still in the filter. Call it before a commit."""
        return self._resampler.flush()
