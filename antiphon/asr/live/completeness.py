"""Judges whether a turn is over, from how it sounds, what it says and what was just asked.

Each sign is weighed in log odds, and they add up. The lists of words are English; in other
languages the sound, the punctuation and figures count.
"""

import math
import re

from antiphon.asr.expectation import ADDRESS, Expectation, lengths_announced
from antiphon.asr.live.events import TurnDetection

# The turn model is right about three times in four, however sure it is.
_SOUND_WEIGHT, _MAX_FROM_SOUND = 0.33, 1.2
_SURE, _LIKELY, _HINT = 2.5, 1.4, 0.4
# Seconds of silence: within a code that is known to be longer, and after one that may be whole.
_SHORT_CODE_PAUSE, _OPEN_CODE_PAUSE = 3.0, 2.0
_MIN_SHARE, _SHARE_PER_ODDS = 0.35, 0.25


def _ending(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{words})\W*$", re.IGNORECASE)


# Models close even a broken-off sentence with a full stop.
_NEVER_LAST = _ending(
    "a|an|the|my|your|our|their|and|but|or|because|if|although|unless|whether|than|um+|uh+|er+m?"
    "|i|i'm|i'd|i'll|it's|very|let me (see|think)|such as"
)
_SELDOM_LAST = _ending(
    "while|to|of|for|with|from|at|about|into|between|hm+|is|are|was|were|would like"
)
_STALLING = _ending(
    r"(hold|hang) on|(one|a) (second|sec|moment|minute)( please)?|let('s| me) (see|check|look)"
    r"|i (mean|need|want|have|was wondering)|i'd like"
    r"|(would|will) be|(?<!think )(?<!hope )so|^well|(?<=[.,] )well"
)
_CLOSING = _ending(
    r"thanks?( you)?( (so|very) much| again| a lot| for \w+( \w+)?)?|(good)?-?bye|please|you too"
    r"|(that|this)('s|'ll| is| was| will| would)( be)? (all|it|everything|right|correct|fine)"
    r"( for (now|today))?|as well|(good|nice|great) (day|one)|i'm (good|fine|all set)"
)
_COMPLETE_EXCEPTIONS = re.compile(  # as these end in words that mostly lead on
    r"(?i:\b(yes|yeah|no|sure),? (it|that|he|she|they|we) (is|are|was|were))[.!]$|[a-z] A\.$| I\?$"
)
_GREETING = re.compile(
    r"\W*((hi|hello|hey|yeah|yes|okay|ok|oh|there|good \w+)\b\W*)+", re.IGNORECASE
)
_INTRODUCTION = _ending(r"(my name is|my name's|(hi|hello)\W+this is)( [\w'-]+){1,3}")
_YES_OR_NO = re.compile(
    r"\W*((yes|yeah|yep|yup|no|nope|sure|correct|right|alright|okay|ok|oh)\b\W*)+", re.IGNORECASE
)
_BEFORE_CODE = _ending(r"is|it's|that's|be|spel(led|t)|u+[hm]+|^(sure|okay|yes|yeah)")
_REQUEST = re.compile(  # as the last sentence
    r"\b(i( would|'d) like|i (need|want|was wondering))( [\w'-]+){2,}[.!]$", re.IGNORECASE
)

_DIGITS = {
    **dict.fromkeys(("zero", "oh", "one", "two", "three", "four", "five", "six", "seven"), 1),
    "eight": 1,
    "nine": 1,
    "double": 1,
    "triple": 2,
    "ten": 2,
    "eleven": 2,
    "twelve": 2,
    "hundred": 2,
}


def answer_pause(text: str, code: str, expected: Expectation, turns: TurnDetection) -> float:
    """Return the seconds of silence for which a code may yet go on, or begin.

    `code` is as much of the expected one as the text ends in.
    """
    if not code:
        return _OPEN_CODE_PAUSE if _BEFORE_CODE.search(text) else 0.0
    if expected.is_whole(code):
        return 0.0
    is_short = len(code) < max(expected.lengths, default=0) and not code.startswith("+")
    return (turns.max_silence or _SHORT_CODE_PAUSE) if is_short else _OPEN_CODE_PAUSE


def is_bare_yes(text: str) -> bool:
    """Return whether the text only agrees. A "no" often leads on to a reason or a correction."""
    agrees = _YES_OR_NO.fullmatch(text) and not re.search(r"\b(no|nope|oh\W*$)", text.lower())
    return bool(agrees) and _has_stop(text) and not _trails_off(text)


def silence_share(
    text: str, expected: Expectation, turns: TurnDetection, turn_probability: float | None
) -> float:
    """Return the share of `max_silence` that a pause must last. At 0 the shortest pause will do.

    `turn_probability` is the turn model's output, if there is a model.
    """
    text = text.rstrip(" \"'”’»)")
    if not text:
        return 0.0
    if turn_probability is None:
        return _share_by_words(text)
    sound = _SOUND_WEIGHT * math.log(max(turn_probability, 1e-6) / max(1 - turn_probability, 1e-6))
    odds = max(-_MAX_FROM_SOUND, min(sound, _MAX_FROM_SOUND)) + turns.eagerness
    odds += _odds_by_words(text, expected)
    return 0.0 if odds >= 0 else min(1.0, _MIN_SHARE - _SHARE_PER_ODDS * odds)


def ends_with_whole_number(text: str, expected: Expectation) -> bool:
    """Return whether the text ends in a number that is as long as such numbers are."""
    return _odds_by_digits(text.lower(), expected) == _LIKELY


def _share_by_words(text: str) -> float:
    if _is_question(text) or text.endswith(("!", "！")):
        return 0.0
    if _trails_off(text) or _NEVER_LAST.search(text) or _SELDOM_LAST.search(text):
        return 1.0
    return 0.0 if _has_stop(text) else 0.25


def _odds_by_words(text: str, expected: Expectation) -> float:
    """Return the log odds that the turn is over, by the first sign in its words that applies."""
    if (odds := _odds_by_digits(text.lower(), expected)) is not None:
        return odds
    answer = expected.answer
    is_open, is_fact = answer == "open", answer in ("fact", "name", "address", "digits")
    is_address = answer == "address" or ADDRESS.search(text.lower())
    signs = (
        (_CLOSING.search(text) and not _STALLING.search(text), _LIKELY),
        (_COMPLETE_EXCEPTIONS.search(text), _HINT),
        (_NEVER_LAST.search(text), -_SURE),
        (_is_question(text), _LIKELY),
        (_SELDOM_LAST.search(text) or _STALLING.search(text), -_SURE),
        (is_address and not _REQUEST.search(text), -_SURE),
        (_trails_off(text), -_LIKELY),
        (_REQUEST.search(text), _LIKELY),
        (_INTRODUCTION.search(text), _LIKELY if answer == "name" else -_LIKELY),
        (_GREETING.fullmatch(text) and (is_open or is_fact or expected.is_code), -_LIKELY),
        (_YES_OR_NO.fullmatch(text) and not is_open, _LIKELY if expected.asked else _HINT),
        (is_fact and _has_stop(text) and len(text.split()) <= 8, _LIKELY),
        (_has_stop(text), 0.0),
        (not text.islower() and text[-1].isascii(), -_LIKELY),  # left open, though it has case
    )
    return next((odds for applies, odds in signs if applies), -_HINT)


def _odds_by_digits(text: str, expected: Expectation) -> float | None:
    """A number that is read in groups is over when it is as long as such numbers are."""
    words, count = re.findall(r"\d+|[^\W\d]+|[$€£%:]", text), 0
    while words and (size := _digits_in(words[-1], followed=bool(count))):
        count += size
        words.pop()
    if not count or _is_question(text) or words[-1:] in (["$"], ["€"], ["£"], [":"]):
        return None
    if lengths := lengths_announced(" ".join(words[-8:]) * (count > 1)) or expected.lengths:
        return _LIKELY if count in lengths else -_SURE if count < max(lengths) else None
    is_code = re.search(r"\b(number|code|id)\b", " ".join(words[-4:]))
    return -_LIKELY if count in (3, 6) and (is_code or not (words or expected.asked)) else None


def _digits_in(word: str, *, followed: bool) -> int:
    """Count a word's digits. The "twenty" of "twenty four" is one."""
    if word.isdecimal():
        return len(word)
    if re.fullmatch(r"(twen|thir|for|fif|six|seven|eigh|nine)ty", word):
        return 1 if followed else 2
    return 2 if word.endswith("teen") else _DIGITS.get(word, 0)


def _trails_off(text: str) -> bool:
    return text.endswith(("...", "…", ",", "，", "、", "-", "—", ":", ";"))


def _has_stop(text: str) -> bool:
    return text.endswith((".", "。", "।", "!", "！"))


def _is_question(text: str) -> bool:
    return text.endswith(("?", "？", "؟"))
