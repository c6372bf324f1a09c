"""Judges whether a turn is over, from how it sounds, what it says and what was just asked.

Each sign is weighed in log odds, and they add up. The lists of words are English; in other
languages the sound, the punctuation and figures count.
"""

import math
import re

from antiphon.asr.live.events import TurnDetection

# The turn model is right about three times in four, however sure it is.
_SOUND_WEIGHT, _MAX_FROM_SOUND = 0.33, 1.2
_SURE, _LIKELY, _HINT = 2.5, 1.4, 0.4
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
_YES_OR_NO = re.compile(r"\W*((yes|yeah|yep|no|nope|sure|correct|okay|oh)\b\W*)+", re.IGNORECASE)
_OPEN_QUESTION = re.compile(
    r"\b(how (can|may) i|what can i|what brings|(can|could) you (repeat|spell|say|tell|give))\b"
)
_REQUEST = re.compile(  # as the last sentence
    r"\b(i( would|'d) like|i (need|want|was wondering))( [\w'-]+){2,}[.!]$", re.IGNORECASE
)
_ADDRESS = re.compile(r"(?<!mail )\baddress\b")  # it is said line by line, and ends in a code
_ASKS_FOR_A_FACT = re.compile(r"\b(what|which|when|where|who|how (many|much|long))\b[^.?!]*\?")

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
_LENGTHS = {  # of the numbers that are read in groups, by the words that ask for or announce them
    r"last (four|4)": (4,),
    r"zip|postal code|(?<!mail )\baddress\b": (5,),
    r"\bpin\b": (4, 6),
    r"social security": (9,),
    r"card number": (15, 16),
    r"\b(tele)?phone|mobile|\bcell\b|"
    r"(my|your|the best|a good) number|(call|reach) (me|you) (at|on)": (
        10,
        11,
    ),
}


def silence_share(text: str, turns: TurnDetection, turn_probability: float | None) -> float:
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
    odds += _odds_by_words(text, _last_question(turns.agent_text.lower()))
    return 0.0 if odds >= 0 else min(1.0, _MIN_SHARE - _SHARE_PER_ODDS * odds)


def ends_with_whole_number(text: str, turns: TurnDetection) -> bool:
    """Return whether the text ends in a number that is as long as the one that was asked for."""
    return _odds_by_digits(text.lower(), _last_question(turns.agent_text.lower())) == _LIKELY


def _last_question(said: str) -> str:
    """Return the text's last question, or else its last sentence."""
    sentences = re.split(r"(?<=[.!?]) +(?=\w)", said)
    return next(filter(_is_question, reversed(sentences)), sentences[-1])


def _share_by_words(text: str) -> float:
    if _is_question(text) or text.endswith(("!", "！")):
        return 0.0
    if _trails_off(text) or _NEVER_LAST.search(text) or _SELDOM_LAST.search(text):
        return 1.0
    return 0.0 if _has_stop(text) else 0.25


def _odds_by_words(text: str, question: str) -> float:
    """Return the log odds that the turn is over, by the first sign in its words that applies."""
    if (odds := _odds_by_digits(text.lower(), question)) is not None:
        return odds
    is_open = _OPEN_QUESTION.search(question)
    is_fact = _ASKS_FOR_A_FACT.search(question) and not is_open
    signs = (
        (_CLOSING.search(text) and not _STALLING.search(text), _LIKELY),
        (_COMPLETE_EXCEPTIONS.search(text), _HINT),
        (_NEVER_LAST.search(text), -_SURE),
        (_is_question(text), _LIKELY),
        (_SELDOM_LAST.search(text) or _STALLING.search(text), -_SURE),
        (_ADDRESS.search(f"{question} {text.lower()}") and not _REQUEST.search(text), -_SURE),
        (_trails_off(text), -_LIKELY),
        (_REQUEST.search(text), _LIKELY),
        (_INTRODUCTION.search(text), _LIKELY if "your name" in question else -_LIKELY),
        (_GREETING.fullmatch(text) and (is_open or is_fact), -_LIKELY),
        (_YES_OR_NO.fullmatch(text) and not is_open, _LIKELY if "?" in question else _HINT),
        (is_fact and _has_stop(text) and len(text.split()) <= 8, _LIKELY),
        (_has_stop(text), 0.0),
        (not text.islower() and text[-1].isascii(), -_LIKELY),  # left open, though it has case
    )
    return next((odds for applies, odds in signs if applies), -_HINT)


def _odds_by_digits(text: str, question: str) -> float | None:
    """A number that is read in groups is over when it is as long as such numbers are."""
    words, count = re.findall(r"\d+|[^\W\d]+|[$€£%:]", text), 0
    while words and (size := _digits_in(words[-1], followed=bool(count))):
        count += size
        words.pop()
    if not count or _is_question(text) or words[-1:] in (["$"], ["€"], ["£"], [":"]):
        return None
    for context in (" ".join(words[-8:]) * (count > 1), question):
        for kind, lengths in _LENGTHS.items():
            if re.search(kind, context):
                return _LIKELY if count in lengths else -_SURE if count < max(lengths) else None
    is_code = re.search(r"\b(number|code|id)\b", f"{' '.join(words[-4:])} {question}")
    return -_LIKELY if count in (3, 6) and (is_code or not (words or question)) else None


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
