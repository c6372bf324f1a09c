"""Finds where speech starts and stops, and which pause ends a turn. Positions are in samples."""

import math

from antiphon.asr.live.buffer import samples_in
from antiphon.asr.live.events import TurnDetection
from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.audio.vad import FRAME

# Without turn detection the caller vouches for the audio, so faint signs of speech are enough.
_MANUAL_THRESHOLD = 0.3
_MANUAL_PADDING = 1.0  # seconds
_HYSTERESIS = 0.15
_FRAMES_TO_START = 2
# Speech soon adds up to this much in log odds; coughs, clicks and tones do not. Music can, so a
# sound that does not stand out from what came before it needs far more.
_CERTAIN, _CERTAIN_IN_NOISE = 16.0, 64.0
_STANDING_OUT = 3.0  # times the background's level
_BACKGROUND_RATE = 0.08  # per frame
_MIN_SURE_FRAME, _MAX_SURE_FRAME = 0.8, 0.99  # a long sneeze must not add up from mere doubts

# The detector holds on after the sound has ended, so frames this much below the speech's recent
# peak count as silence, up to a point.
_FADED = 0.03
_PEAK_DECAY = 0.98  # per frame
_MAX_HANGOVER = SAMPLE_RATE // 5


class Endpointer:
    def __init__(self, position: int = 0) -> None:
        self.position = position  # all before it has been processed
        self.onset = 0  # where the present or last stretch of speech began
        self.end = 0  # where speech was last detected
        self.certain = False  # whether the last frame was speech beyond doubt
        self._frames = 0  # of the present stretch that passed the threshold
        self._evidence = 0.0
        self._peak = self._background = 0.0

    @property
    def speaking(self) -> bool:
        return self._frames >= _FRAMES_TO_START

    @property
    def pause(self) -> int:
        """The length of the silence so far; 0 if speech is on, or may be starting."""
        return 0 if self._frames else self.position - self.end

    def ends_turn(self, turns: TurnDetection, share: float | None = None) -> bool | None:
        """Whether the pause ends the turn. None means that it needs a `share` of `max_silence`."""
        if not self.has_paused(turns.silence):
            return False
        if self.has_paused(turns.max_silence):
            return True
        return None if share is None else self.has_paused(turns.max_silence * share)

    def has_paused(self, seconds: float) -> bool:
        # Both ends of a pause are known only to the frame, each half a frame late on average.
        return bool(self.pause) and (self.pause + FRAME) / SAMPLE_RATE >= seconds

    def reset_evidence(self) -> None:
        """Forget the evidence of speech so far, since the VAD stays high after a sound."""
        self._evidence, self.certain = 0.0, False

    def feed(self, probability: float, level: float, threshold: float, *, is_echo: bool) -> None:
        """Advance by a frame with this probability of speech and this RMS level."""
        self.position += FRAME
        floor = max(threshold - _HYSTERESIS, threshold / 2) if self._frames else threshold
        if probability < floor or (is_echo and not self.speaking):
            self._frames, self._evidence, self.certain = 0, 0.0, False
            self._background += (level - self._background) * _BACKGROUND_RATE
            return

        self._frames += probability >= threshold
        if probability >= _MIN_SURE_FRAME and not is_echo:
            sureness = min(probability, _MAX_SURE_FRAME)
            self._evidence += math.log(sureness / (1 - sureness))
        if self._frames == 1:
            self.onset = self.position - FRAME
        if self.speaking:
            self._peak = max(level, self._peak * _PEAK_DECAY)
            stands_out = self._peak >= _STANDING_OUT * self._background
            self.certain = self._evidence >= (_CERTAIN if stands_out else _CERTAIN_IN_NOISE)
            faded = level < self._peak * _FADED
            self.end = max(self.end, self.position - _MAX_HANGOVER * faded)


def threshold_of(turns: TurnDetection | None) -> float:
    return turns.threshold if turns else _MANUAL_THRESHOLD


def padding_of(turns: TurnDetection | None) -> int:
    """Return how many samples of the silence before speech belong to it."""
    return samples_in(turns.prefix_padding if turns else _MANUAL_PADDING)
