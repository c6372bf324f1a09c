"""Cuts a text, as it arrives, into clauses that can each be spoken at once.

The first is short, so that the sound starts soon. Each later one may be as long as all before
it, which take longer to play than it takes to write and synthesise.
"""

import re

from antiphon.tts.normalization.codes import LEADS_TO_NUMBER
from antiphon.tts.normalization.roman import NUMBERED
from antiphon.tts.speakable import OPEN_TAG, speakable

OPENING = 22  # characters after which the first clause ends, even without punctuation
LONGEST = 120  # characters in any clause, since nothing can cut in while one is synthesised
_MAX_WORD = 200  # characters after which even a word is cut
_MAX_DIGITS = 40  # each takes long to say, and eSpeak drops what follows about a hundred

_CLOSERS = "\"'”’»)]*_`"
_STOPS, _BREAKS = ".!?…।؟", ",;:—–،"
_WIDE_STOPS, _WIDE_BREAKS = "。！？", "，、；："  # no space follows these
_ABBREVIATION = re.compile(
    r"(?:^\s*\d+"  # the number of a list's item
    r"|\b(?:am|de[mnr]|vom|zum) \d\d?|\b[IVX]+|\bVol"  # a German ordinal, or a volume
    r"|(?<![\w'’])(?:[^\W\d]|Mrs?|Ms|Mme|Dr|Prof|Sra?|Jr|St|Mt|Gen|Capt|Lt|Sgt|Rev|Inc|Ltd|Co|Ave"
    r"|Apt|Blvd|Rd|Ste|ext|Mio|Mrd|lbs?|oz|tb?sp|Tel|Fig|Nr|vs|approx|ca|cf|bzw|Jan|Feb|Mar|Apr|Ju[nl]|Aug|Sept?|Oct|Nov|Dec))\.$"
)
# A number is read with its unit, a month with its day, and a name with its "St.".
_READ_WITH_NEXT = re.compile(r"\d|^[A-Z$€£¥]|illion$")
# These say how the number after them is read. So does a mask, as in "**** 4821".
_BEFORE_NUMBER = re.compile(
    rf"(?:{LEADS_TO_NUMBER}|(?i:\b(?:{NUMBERED}|number|ends|last)))[*_:]*$"
    r"|(?<!\S)[*•●xX#\\-]{2,}$"
)
_SHORT_WORD = 3  # letters; such a word mostly leans on the next


def pause_after(clause: str) -> float:
    """Returns the seconds of silence that should follow a clause."""
    last = clause.rstrip(_CLOSERS)[-1:] or " "
    if last in _STOPS + _WIDE_STOPS:
        return 0.25
    return 0.1 if last in _BREAKS + _WIDE_BREAKS else 0.0


class Clauses:
    """Splits text into clauses that hold only what is to be said, and join to its transcript.

    They do not depend on how the text is cut into pieces.
    """

    def __init__(self, opening: int = OPENING) -> None:
        self._opening = opening
        self.pending = ""  # the text of the clause that is not yet complete
        self._said = 0  # characters

    def push(self, text: str) -> list[str]:
        clauses = []
        for character in text:
            if self._ends_before(character):
                clauses += self._close()
            self.pending += character
        return clauses

    def flush(self) -> list[str]:
        return self._close()

    def _ends_before(self, character: str) -> bool:
        if character == "\n" or len(self.pending) >= _MAX_WORD:
            return True
        bare = self.pending.rstrip(_CLOSERS)
        last = bare[-1:] or " "
        length, limit = len(self.pending), min(self._opening + self._said, LONGEST)
        worth_a_break = length >= min(self._said, LONGEST) / 3
        if last in _WIDE_STOPS or (last in _WIDE_BREAKS and worth_a_break):
            return character.isalnum() or character.isspace()
        if not character.isspace() or last.isspace() or OPEN_TAG.search(self.pending):
            return False
        if sum(map(str.isdigit, bare)) >= _MAX_DIGITS:
            return True
        if last in _STOPS:
            return not _ABBREVIATION.search(bare)
        word = bare.split()[-1]
        if last in _BREAKS:
            is_due = worth_a_break and not word.startswith("&")
        elif _READ_WITH_NEXT.search(word):
            is_due = length >= 3 * limit
        else:
            is_due = length >= (2 * limit if len(word) <= _SHORT_WORD else limit)
        return is_due and (length >= 3 * limit or not _BEFORE_NUMBER.search(self.pending[-40:]))

    def _close(self) -> list[str]:
        text, self.pending = self.pending, ""
        if not (clause := speakable(text, opens_line=not self._said or text.startswith("\n"))):
            return []
        gap = " " if self._said and text[0].isspace() else ""
        self._said += len(clause)
        return [gap + clause]
