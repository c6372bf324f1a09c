"""Tells an interruption from a listener's "mm-hm" or a noise, within its first syllables."""

import re
from collections.abc import Sequence

from antiphon.asr.live.buffer import samples_in
from antiphon.asr.transcript import Word, mean_logprob
from antiphon.audio.vad import FRAME

_BACKCHANNELS = (
    r"[mh]+|(uh|oh|u+m) ?hu[hm]|uh|a+h+a?|o+h+|ha(ha)*h?|wow|y(ea|a|e|eah|ah|ep|up)"
    r"|o?kay|ok|all|(al)?right|sure|true|i see|got it|gotcha|cool|nice|great|good|exactly|indeed"
    r"|ja|genau|s[ií]|sì|sim|vale|claro|oui|ouais|d ?accord|certo|да|ага|угу|はい|うん|嗯"
)
_ONLY_BACKCHANNELS = re.compile(rf"(?:(?:{_BACKCHANNELS}) )*+")
_REFUSALS = ["uh", "uh"], ["mm", "mm"]
_OBJECTION = re.compile(
    r"no|nope|stop|wait|hold|hang|sorry|pardon|excuse|what|hey|but|well|um|actually"
    r"|nein|halt|non|não|нет|стоп"
)
_FIRST_DECODES, _DECODE_INTERVAL = (7 * FRAME, 10 * FRAME), 3 * FRAME  # after the onset
_MAX_BACKCHANNEL = samples_in(1.2)  # of a backchannel
# The minimum mean logprob of words that count.
_CLEAR_AT_FIRST, _CLEAR, _BEYOND_DOUBT = -0.8, -1.4, -0.55


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def is_backchannel(text: str) -> bool:
    """Whether the text is only a listener's "mm-hm" or the like, or has no words at all."""
    said = _words(text)
    return said not in _REFUSALS and bool(_ONLY_BACKCHANNELS.fullmatch(" ".join([*said, ""])))


class Interjection:
    """A sound that began while a reply was playing. Positions are in samples."""

    def __init__(self, onset: int) -> None:
        self.onset = onset
        self._decodes = 0
        self._backchannel_words = 0  # the most words of a backchannel that a decode has found
        self._last: list[str] = []  # the words of the last decode

    def is_due(self, position: int) -> bool:
        """Whether it is time to decode the sound again."""
        later = max(0, self._decodes - len(_FIRST_DECODES) + 1)
        due = _FIRST_DECODES[self._decodes - later] + later * _DECODE_INTERVAL
        return position - self.onset >= due

    def is_long(self, end: int) -> bool:
        return end - self.onset > _MAX_BACKCHANNEL

    @property
    def seems_backchannel(self) -> bool:
        return bool(self._last) and is_backchannel(" ".join(self._last))

    def interrupts(self, words: Sequence[Word], *, is_over: bool) -> bool:
        """Judge its next decode, warily: half a syllable or a drawl is easily taken for a word."""
        is_first, self._decodes = not self._decodes, self._decodes + 1
        said = _words(text := "".join(word.text for word in words))
        is_settled, self._last = is_over or said == self._last, said
        if is_backchannel(text):
            self._backchannel_words = max(self._backchannel_words, len(said))
            return False
        if is_settled and mean_logprob(words) > _BEYOND_DOUBT:
            return True
        is_objection = any(map(_OBJECTION.fullmatch, said))
        is_more = is_objection or len(said) > max(self._backchannel_words, is_first)
        return is_more and mean_logprob(words) > (_CLEAR_AT_FIRST if is_first else _CLEAR)
