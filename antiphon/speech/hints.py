"""A prompt or a list of names may steer words, but must not cost any."""

import dataclasses
import difflib
import math

from antiphon.speech.transcript import Hypothesis, Word, bare, mean_logprob, spaced

_LIKELY = math.log(0.5)  # of words that only the plain decode has


def reconciled(hinted: Hypothesis, plain: Hypothesis, hints: str) -> Hypothesis:
    """Where two decodes differ, the hinted words stand if they spell a hint or are likelier.

    Whisper takes hints for what was said just before, so it skips speech that repeats them, and
    goes on with a list.
    """
    terms = set(map(bare, hints.replace(",", " ").split())) - {""}
    one, other = ([bare(word.text) for word in each.words] for each in (hinted, plain))
    words: list[Word] = []
    for tag, a, b, c, d in difflib.SequenceMatcher(None, one, other, autojunk=False).get_opcodes():
        ours, theirs = hinted.words[a:b], plain.words[c:d]
        spelt = [word for word in ours if bare(word.text) in terms]
        # A name may have been heard as several words, but not as a whole phrase.
        longer = not ours or _letters(theirs) > 2 * _letters(ours) + 8
        omits = longer and mean_logprob(theirs) > _LIKELY
        stands = tag != "replace" or bool(spelt) or mean_logprob(ours) >= mean_logprob(theirs)
        chosen = ours if stands and not omits else theirs
        words += spaced(chosen) if words and not (a and c) else chosen
    return dataclasses.replace(hinted, words=tuple(words))


def _letters(words: tuple[Word, ...]) -> int:
    return sum(len(bare(word.text)) for word in words)
