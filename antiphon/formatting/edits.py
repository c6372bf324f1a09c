"""The caller's replacements, and leaving out fillers and stutters."""

import bisect
import functools
import re
from collections.abc import Callable, Sequence

from antiphon.config.transcription import Replacement
from antiphon.formatting.english.words import CARDINALS, FILLER, FUNCTION_WORDS
from antiphon.formatting.scanner import Cursor, Rewrite
from antiphon.formatting.tokens import Token, word_set

_FILLERS = {
    "en": FILLER,
    "da": re.compile(r"øh+m*"),
    "de": re.compile(r"[äö]h+m*|hm+"),
    "es": re.compile(r"e+h+m*|em+|mm+"),
    "fr": re.compile(r"h?euh+|hum+"),
    "it": re.compile(r"ehm+|uhm+|mm+"),
    "nl": re.compile(r"e+h+m*|u+h+m*"),
    "pt": re.compile(r"hum+|ahn+|hã+"),
}
# "He had had enough" and "I know that that works" are no stutters.
_STUTTERED = FUNCTION_WORDS - word_set(
    "had that is was do her you it no yes yeah okay ok right well so there now in on this sorry"
    " please thanks again like"
)
_MAX_REPEATED = 3  # words of a phrase
_POSSESSIVE = re.compile(r"['\u2019]s$")


class Replacer:
    """Replaces whole words, the longest phrase first. No replacement is replaced again."""

    def __init__(self, replacements: Sequence[Replacement]) -> None:
        self._by_phrase: dict[str, list[Replacement]] = {}
        for each in replacements:
            self._by_phrase.setdefault(_phrase(each.source).casefold(), []).append(each)
        # What already reads as a longer replacement stays, so "Acme Inc" gets no second "Inc".
        for each in replacements:
            phrase = _phrase(each.target).casefold()
            if phrase.startswith(f"{_phrase(each.source).casefold()} "):
                self._by_phrase.setdefault(phrase, [Replacement(each.target, each.target, False)])
        self._phrases = sorted(self._by_phrase)

    def replace(self, cursor: Cursor) -> Rewrite | None:
        found = self._longest(cursor, 0)
        return cursor.rewrite(*found, "replaced") if found and found[1] else None

    def removal(self, cursor: Cursor, at: int) -> int:
        """Count the tokens from this index that are to be replaced with nothing."""
        found = self._longest(cursor, at)
        return found[0] - at if found and not found[1] else 0

    def _longest(self, cursor: Cursor, at: int) -> tuple[int, str] | None:
        text, best = "", None
        while (token := cursor[at]).core and token.change in ("", "figure", "spelled"):
            text += (" " if text and token.lead else "") + _phrase(token.core)
            at += 1
            for stem in {text: None, _POSSESSIVE.sub("", text): None}:
                for each in self._by_phrase.get(stem.casefold(), ()):
                    if (not each.exact or _phrase(each.source) == stem) and (best or (0,))[0] < at:
                        best = at, each.target and each.target + text[len(stem) :]
            if not self._may_go_on(text.casefold()) or (token.has_stop and len(token.core) > 3):
                break
        return best

    def _may_go_on(self, text: str) -> bool:
        at = bisect.bisect_right(self._phrases, text)
        return at < len(self._phrases) and self._phrases[at].startswith(text)


@functools.lru_cache(maxsize=16)
def replacer(replacements: tuple[Replacement, ...]) -> Replacer:
    return Replacer(replacements)


def disfluency(cursor: Cursor, at: int) -> int:
    """Count the tokens from this index that are a filler, or the false start of what follows."""
    token = cursor[at]
    filler = _FILLERS.get(token.language)
    if (
        filler
        and filler.fullmatch(token.key)
        and not (len(token.core) > 1 and token.core.isupper())
    ):
        return 1
    if token.trail in ("-", "—", "–") and token.key.isalpha():  # as in "th- the"
        return int(cursor[at + 1].key.startswith(token.key))
    if token.language != "en" or token.key not in FUNCTION_WORDS:
        return 0
    for count in range(1, _MAX_REPEATED + 1):
        if cursor[at + count - 1].has_stop or cursor[at + count - 1].key not in FUNCTION_WORDS:
            break
        if all(cursor[at + n].key == cursor[at + count + n].key for n in range(count)):
            is_meant = count == 1 and (token.key not in _STUTTERED or _is_spelt(cursor, at))
            return 0 if is_meant else count
    return 0


def omit(cursor: Cursor, unwanted: Callable[[Cursor, int], int]) -> Rewrite | None:
    """Leave out unwanted tokens, and mend the punctuation and the capital that they had."""
    first = cursor[0]
    if count := unwanted(cursor, 0):
        if not (following := cursor[count]).text:
            return Rewrite(count, [])
        is_opening = first.is_capitalized and cursor.opens_sentence and following.core.islower()
        core = following.core.capitalize() if is_opening else following.core
        lead = first.lead + following.lead.lstrip(" ")
        return Rewrite(
            count + 1, [following._replace(lead=lead, core=core, apart=first.apart)], True
        )
    if first.has_stop or not (count := unwanted(cursor, 1)):
        return None
    last = cursor[count]
    if last.has_stop and not last.trail.startswith("..."):
        trail = last.trail
    else:  # commas around a filler go with it, unless the first is the sentence's own
        is_pair = first.trail == last.trail == "," and not cursor.opens_sentence
        trail = "" if is_pair else first.trail
    return Rewrite(count + 1, [first._replace(trail=trail)], rescan=True)


def _is_spelt(cursor: Cursor, at: int) -> bool:
    """Whether a doubled "A" or "I" is part of a word or a code that is spelt out."""
    before: Token | None = cursor[at - 1] if at else next(reversed(cursor.history), None)
    neighbours = (token.key for token in (before, cursor[at + 2]) if token)
    return len(cursor[at].key) == 1 and any(
        (len(key) == 1 and key not in "ai") or CARDINALS.get(key, 10) < 10 for key in neighbours
    )


def _phrase(text: str) -> str:
    """Return the words without the punctuation around them. A hyphen counts as a space."""
    words = text.replace("\u2019", "'").replace("-", " ").split()
    return " ".join(filter(None, (word.strip(".,;:!?\"'“”") for word in words)))
