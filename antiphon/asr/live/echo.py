"""Tells the echo of a reply from a caller who speaks as faintly. Positions are in samples."""

import difflib
from collections.abc import Sequence

from antiphon.asr.live.buffer import samples_in
from antiphon.asr.live.events import TurnDetection
from antiphon.asr.live.windows import Window
from antiphon.asr.transcript import Word, mean_logprob, normalize
from antiphon.audio.vad import FRAME

_ABOVE_ECHO = 0.28  # of the reply's level; the loudest frames of an echo 20 dB down stay below
_HANGOVER = 3  # frames after a loud one that still pass the gate
_LEAD, _MIN_FAINT, _MAX_FAINT = map(samples_in, (0.3, 0.15, 2.0))  # of faint speech that is judged
_MIN_MATCH, _ECHOED_SHARE = 3, 0.5  # letters in a row; and of all that were decoded
_USUAL_ECHO_DELAY, _ECHO_DELAY = samples_in(0.4), samples_in(1.0)  # the second is the longest
_QUOTATION, _QUOTED_SHARE = 5, 0.9  # words
_CLEAR = -0.6  # mean logprob


class EchoGate:
    """Mutes what is faint enough to be echo, and keeps any speech in it to be judged by its words.

    A verdict holds until the reply has died away.
    """

    def __init__(self) -> None:
        self.echoes: bool | None = None
        self.faint: Window | None = None  # muted speech that is yet to be judged
        self._level = 0.0
        self._since_loud = 0  # frames
        self._silent = 0  # of the reply, for which no voice came back
        self._muted, self._broke_in = 0, False  # how much of `faint` was; whether any passed

    @property
    def undecided(self) -> bool:
        return self.echoes is None and bool(self._level or self.faint)

    def configure(self, turns: TurnDetection | None) -> None:
        self._level = turns.echo_level * _ABOVE_ECHO if turns else 0.0
        if not self._level:
            self.echoes, self._silent = None, self._silent if self.faint else 0

    def is_faint(self, level: float) -> bool:
        """On a line that has brought no echo back, a loud voice's soft syllables are its own."""
        goes_on = self.faint and self._broke_in and self._silent >= _USUAL_ECHO_DELAY
        return self.echoes is not False and level < self._level and not goes_on

    def audible(self, levels: list[float]) -> list[bool]:
        """Say which frames pass the gate. Echo would make the VAD take noise for speech."""
        since, audible = self._since_loud, []
        for level in levels:
            since = since + 1 if self.is_faint(level) else 0
            audible.append(since <= _HANGOVER)
        return audible

    def feed(self, position: int, level: float, *, voiced: bool, passed: bool) -> Window | None:
        """Take the frame that ends here, and return faint speech that is due to be judged.

        It was `voiced` as it came, and `passed` as speech in spite of the gate.
        """
        self._since_loud = self._since_loud + 1 if self.is_faint(level) else 0
        self._silent += FRAME * bool(self._level and not self.faint)
        if voiced and self.undecided:
            if not self.faint:
                self.faint, self._muted, self._broke_in = Window(position - FRAME - _LEAD), 0, False
            self.faint.speech_end = position
            self._muted += FRAME * (not passed)
            is_loud = level >= self._level > 0 and self._silent >= _USUAL_ECHO_DELAY
            self._broke_in |= passed or is_loud  # a vowel may last one frame, as in "which"
        if not (faint := self.faint):
            return None
        # Once some of it has passed, the rest must follow before the turn seems to end.
        due = self._muted >= (_LEAD if self._broke_in else _MAX_FAINT)
        if due or position >= faint.end:
            self.faint = None
            if due or (self._muted >= _MIN_FAINT and not self._broke_in):
                return faint
        return None

    def classify(self, words: Sequence[Word], played: str) -> None:
        """Decide whether faint words are echo. Early ones must clearly differ from the reply."""
        text = normalize("".join(word.text for word in words))
        late = self._silent >= _ECHO_DELAY or not self._level  # or it has outlasted any echo
        runs = _shared(text, normalize(played))
        # A caller may well answer in the reply's own words, but will not quote it at length.
        quoted = len(words) >= _QUOTATION and max(runs, default=0) >= _QUOTED_SHARE * len(text)
        if text and (quoted if late else sum(runs) >= _ECHOED_SHARE * len(text)):
            self.echoes = True
        elif text and (late or mean_logprob(words) > _CLEAR):
            self.echoes = False
        if not late:
            self._silent = 0


def _shared(one: str, other: str) -> list[int]:
    matches = difflib.SequenceMatcher(None, one, other, autojunk=False).get_matching_blocks()
    return [match.size for match in matches if match.size >= min(_MIN_MATCH, len(one))]
