"""Where speech starts and stops in a stream. Positions are in samples."""

from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.audio.vad import FRAME
from antiphon.speech.live.events import TurnDetection

# Without turn detection the caller vouches for the audio, so faint signs of speech are enough.
_MANUAL_THRESHOLD = 0.3
_HYSTERESIS = 0.15
_FRAMES_TO_START = 2
# Speech soon reaches this probability; coughs, clicks, tones and music hardly ever do.
_CERTAIN, _FRAMES_TO_BE_CERTAIN = 0.98, 4
_ABOVE_ECHO = 0.28  # of the reply's level; the loudest frames of an echo 20 dB down stay below

# The detector holds on after the sound has ended, so frames this much below the speech's recent
# peak count as silence, up to a point.
_FADED = 0.02
_PEAK_DECAY = 0.98  # a frame
_LONGEST_HOLD = SAMPLE_RATE // 5


class Voice:
    def __init__(self) -> None:
        self.position = 0  # all before it has been heard
        self.onset = 0  # where the present or last stretch of speech began
        self.end = 0  # where speech was last heard
        self.certain = False  # whether the last frame was speech beyond doubt
        self._frames = 0  # of the present stretch that passed the threshold
        self._peak = 0.0

    @property
    def speaking(self) -> bool:
        return self._frames >= _FRAMES_TO_START

    @property
    def pause(self) -> int:
        """The length of the silence so far; 0 if speech is on, or may be starting."""
        return 0 if self._frames else self.position - self.end

    def hear(self, probability: float, level: float, turns: TurnDetection | None) -> None:
        """Advance by a frame with this probability of speech and this RMS level."""
        self.position += FRAME
        threshold = turns.threshold if turns else _MANUAL_THRESHOLD
        floor = max(threshold - _HYSTERESIS, threshold / 2) if self.speaking else threshold
        is_echo = turns is not None and level < turns.echo_level * _ABOVE_ECHO
        if probability < floor or (is_echo and self._frames < _FRAMES_TO_BE_CERTAIN):
            self._frames, self.certain = 0, False
            return

        self._frames += probability >= threshold
        self.certain = probability >= _CERTAIN and self._frames >= _FRAMES_TO_BE_CERTAIN
        if self._frames == 1:
            self.onset = self.position - FRAME
        if self.speaking:
            self._peak = max(level, self._peak * _PEAK_DECAY)
            faded = level < self._peak * _FADED
            self.end = max(self.end, self.position - _LONGEST_HOLD * faded)
