"""Noise reduction for turn detection: only a voice that stands out from the rest is the caller's.

What starts false turns is other people's speech, which spectral denoisers keep. So this goes by
level, and the recognizer still gets the audio as it came.
"""

import bisect
import math
import statistics
from collections import deque

from antiphon.asr.live.events import TurnDetection

_SMOOTHING, _HISTORY, _HANGOVER = 6, 400, 7  # frames
_FLOOR, _DIPS = 0.25, 0.05  # quantiles: of the smoothed loudness, and of single frames'
_DEEPEST_DIPS = 9.0  # dB; a crowd's are no deeper, but one voice's are
_OPENS, _STAYS_OPEN = 6.5, 4.0  # dB above the floor
_BABBLE, _BABBLE_RATE = 0.35, 0.02  # of the frames at the floor, the share that passes for speech
_BELOW_CALLER = 9.0  # dB below the peaks of a caller who is close to the microphone
_SILENT_FRAMES = 30  # without any voice, which show that the caller is alone
_CALLER_RISE, _CALLER_DECAY = 0.1, 0.004  # a share of the difference; dB a frame


class Foreground:
    def __init__(self) -> None:
        self._energies: deque[float] = deque(maxlen=_SMOOTHING)
        self._smoothed, self._single = _MovingQuantile(), _MovingQuantile()
        self._caller = -100.0  # dB
        self._babble = _BABBLE
        self._silent = 0  # frames in a row
        self._open = self._alone = 0  # frames for which the gate stays open, and the room quiet

    def admits(self, level: float, turns: TurnDetection, *, voiced: bool) -> bool:
        """Take a frame with this RMS level, and return whether it may be the caller's voice."""
        self._energies.append(level * level)
        own, loudness = _decibels(level * level), _decibels(statistics.fmean(self._energies))
        # A long speech raises the quantile, and must not become its own floor.
        floor = min(
            self._smoothed.add(loudness, _FLOOR), self._single.add(own, _DIPS) + _DEEPEST_DIPS
        )
        self._silent = 0 if voiced else self._silent + 1
        self._alone = _HISTORY if self._silent >= _SILENT_FRAMES else max(0, self._alone - 1)
        if loudness <= floor:
            self._babble += _BABBLE_RATE * (voiced - self._babble)

        # In any other noise the voice detector is right, and levels would only lose soft words.
        threshold = (
            floor + (_STAYS_OPEN if self._open else _OPENS) if self._babble > _BABBLE else -math.inf
        )
        if turns.noise == "near_field" and not self._alone:  # or a soft voice is the caller's too
            threshold = max(threshold, self._caller - _BELOW_CALLER - (_OPENS if self._open else 0))
        threshold += _threshold_offset(turns.noise_strength)
        self._open = _HANGOVER if loudness >= threshold else max(0, self._open - 1)
        self._caller -= _CALLER_DECAY
        if voiced and self._open:  # slowly, so that one shout does not shut the caller out
            self._caller += _CALLER_RISE * max(0.0, loudness - self._caller)
        return bool(self._open)


class _MovingQuantile:
    def __init__(self) -> None:
        self._arrived: deque[float] = deque()
        self._sorted: list[float] = []

    def add(self, value: float, quantile: float) -> float:
        """Add a value, and return this quantile of the recent ones."""
        if len(self._arrived) == _HISTORY:
            del self._sorted[bisect.bisect_left(self._sorted, self._arrived.popleft())]
        self._arrived.append(value)
        bisect.insort(self._sorted, value)
        return self._sorted[int(len(self._sorted) * quantile)]


def _threshold_offset(strength: float) -> float:
    """Returns dB: -100 at 0, and 0 at 1. It stays below 6, since more would shut out the caller."""
    return _decibels((2 * (strength / (1 + strength))) ** 2)


def _decibels(energy: float) -> float:
    return 10 * math.log10(energy + 1e-10)
