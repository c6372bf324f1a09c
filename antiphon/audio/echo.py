"""Cancels the loudspeaker's echo in the microphone's audio. Both are at 16 kHz.

WebRTC's AEC3 removes any room's echo, but with it most of what a caller says at the same time, and
all of it on a line without echo. So a plain subtraction runs beside it, and takes over whenever it
leaves more than the echo can explain.
"""

from collections import deque

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pywebrtc_audio import AudioProcessor

from antiphon.audio.pcm import NO_SAMPLES, SAMPLE_RATE, Samples

_BLOCK = SAMPLE_RATE // 50
_MAX_DELAY, _FITTED, _TAPS = SAMPLE_RATE // 2, SAMPLE_RATE // 2, 33  # samples
_ECHO_BLOCKS = 40  # a sound's echo has ended after this many
_WARMUP_BLOCKS = 25  # a reply's echo may not have arrived within this many
_REFIT_BLOCKS, _HOLD_BLOCKS, _RINGING_BLOCKS, _REMEMBERED_BLOCKS = 6, 15, 10, 500
_AUDIBLE = 1e-4  # mean square of the reply, from which on its leak is measured
_LEAK_QUANTILE = 0.9  # the quantile of those measurements that counts as the leak
_ABOVE_LEAK, _UNEXPLAINED = 5.0, 0.25  # a caller's energy: times the leak, and of all that is heard
_RECENT = 4 * _BLOCK  # samples that are compared with the reply
_ECHO_LIMIT, _DOUBLE_TALK_LIMIT = 0.7, 0.9  # correlations above which they count as its echo
_LEFT_OVER = 0.001  # an output above this share of the microphone's energy is checked for echo


class EchoCanceller:
    """Removes a reply's echo from a caller's audio. Audio between replies passes untouched."""

    def __init__(self) -> None:
        self._mic = self._reference = NO_SAMPLES
        self._path: _EchoPath | None = None
        self._leaks: deque[float] = deque(maxlen=_REMEMBERED_BLOCKS)  # a line's gain lasts
        self._quiet = 0  # blocks since the loudspeaker last made a sound

    def play(self, samples: Samples) -> None:
        """Queues what the loudspeaker plays during the next audio to be processed."""
        self._reference = np.concatenate([self._reference, samples])

    def process(self, samples: Samples, *, flush: bool = False) -> Samples:
        """Returns the audio without echo. Less than 20 ms is held back until the next call."""
        mic = np.concatenate([self._mic, samples])
        count = len(mic) if flush else len(mic) // _BLOCK * _BLOCK
        reference = np.pad(self._reference[:count], (0, max(0, count - len(self._reference))))
        self._mic, self._reference = mic[count:], self._reference[count:]
        blocks = (slice(at, min(at + _BLOCK, count)) for at in range(0, count, _BLOCK))
        return np.concatenate([NO_SAMPLES, *(self._clean(mic[b], reference[b]) for b in blocks)])

    def _clean(self, mic: Samples, reference: Samples) -> Samples:
        self._quiet = 0 if reference.any() else self._quiet + 1
        if self._quiet > _ECHO_BLOCKS:
            self._path = None
        elif not (self._quiet or self._path):
            self._path = _EchoPath(self._leaks)
        return self._path.clean(mic, reference) if self._path else mic


class _EchoPath:
    """Cancels one reply's echo. Each reply has another delay, and an AEC3 that has learnt the last
    one lets up to half a second through, where a new one is wary from its first frame."""

    def __init__(self, leaks: deque[float]) -> None:
        self._aec3 = AudioProcessor(sample_rate=SAMPLE_RATE, echo_cancellation=True)
        self._leaks = leaks  # what the subtraction has left, as shares of the reply's energy
        self._mic = np.zeros(_FITTED, np.float32)
        self._reference = np.zeros(_MAX_DELAY + _TAPS + _FITTED, np.float32)
        self._delay, self._taps = 0, np.zeros(_TAPS, np.float32)
        self._blocks = self._double_talk = 0  # blocks so far, and still to let through

    def clean(self, mic: Samples, reference: Samples) -> Samples:
        suppressed, count = self._aec3.process(mic, reference), len(mic)
        self._mic = np.concatenate([self._mic[count:], mic])
        self._reference = np.concatenate([self._reference[count:], reference])
        self._blocks += 1
        left = self._choose_output(mic, suppressed)
        # Both let the echo through for a while when its delay jumps, as after a gap in playback.
        is_loud = left @ left > _LEFT_OVER * (mic @ mic)
        limit = _DOUBLE_TALK_LIMIT if self._double_talk else _ECHO_LIMIT
        if is_loud and self._correlation(_RECENT).max() > limit:
            self._double_talk = 0
            return np.zeros_like(mic)
        return left

    def _choose_output(self, mic: Samples, suppressed: Samples) -> Samples:
        if self._blocks < _WARMUP_BLOCKS:
            return suppressed
        if (self._blocks - _WARMUP_BLOCKS) % _REFIT_BLOCKS == 0 and not self._double_talk:
            self._fit()
        residual = mic - self._delayed(len(mic)) @ self._taps
        residual = min(residual, mic, key=lambda x: float(x @ x))  # a poor fit adds sound
        is_talking = self._is_double_talk(mic, residual)
        self._double_talk = _HOLD_BLOCKS if is_talking else max(0, self._double_talk - 1)
        return residual if self._double_talk else suppressed

    def _is_double_talk(self, mic: Samples, residual: Samples) -> bool:
        ringing = self._delayed(_RINGING_BLOCKS * _BLOCK)[:, -1].reshape(-1, _BLOCK)
        reply, left = float(np.square(ringing).mean(1).max()), float(np.square(residual).mean())
        if reply > _AUDIBLE and not self._double_talk:
            self._leaks.append(left / reply)
        leak = sorted(self._leaks)[int(len(self._leaks) * _LEAK_QUANTILE)] if self._leaks else 1.0
        if left <= max(
            _ABOVE_LEAK * leak * max(reply, _AUDIBLE), _UNEXPLAINED * np.square(mic).mean()
        ):
            return False
        return self._correlation(_RECENT).max() < _ECHO_LIMIT  # or else the delay has jumped

    def _fit(self) -> None:
        self._delay = max(0, int(self._correlation(_FITTED).argmax()) - _TAPS // 2)
        rows = self._delayed(_FITTED).astype(np.float64)
        products = rows.T @ rows
        products += np.eye(_TAPS) * (1e-5 * products[0, 0] + _AUDIBLE)
        self._taps = np.linalg.solve(products, rows.T @ self._mic).astype(np.float32)

    def _delayed(self, count: int) -> Samples:
        """Returns the reference that may echo in each of the last samples, as [count, taps]."""
        end = len(self._reference) - self._delay
        return sliding_window_view(self._reference[end - count - _TAPS + 1 : end], _TAPS)

    def _correlation(self, count: int) -> Samples:
        """Returns the correlation of the last samples with the reply, at each delay."""
        # Differences flatten speech's spectrum, whose low harmonics would match at many delays.
        mic, reference = (
            np.diff(self._mic[-count:]),
            np.diff(self._reference[-count - _MAX_DELAY :]),
        )
        size = 1 << len(reference).bit_length()
        sums = np.fft.irfft(np.fft.rfft(reference, size) * np.fft.rfft(mic, size).conj())
        totals = np.cumsum(np.square(np.pad(reference, (1, 0)), dtype=np.float64))
        energies = (totals[len(mic) :] - totals[: -len(mic)] + 1e-6) * (mic @ mic + 1e-9)
        return (np.abs(sums[: len(energies)]) / np.sqrt(energies))[::-1].astype(np.float32)
