"""The answer that a turn is expected to be, which recognition, formatting and turn-taking all read.

A client states it, or it is inferred from the agent's last question. The phrases that ask are
English and the lengths American, so a question in another language counts only as a question.
"""

import functools
import re
from dataclasses import dataclass
from typing import Literal

# A "fact" is a word or two, and an "open" question may get any number of sentences.
Answer = Literal["any", "open", "fact", "name", "address", "yes_no", "digits", "spelling"]

MAX_CODE = 32  # digits and letters


@dataclass(frozen=True, slots=True)
class Expectation:
    answer: Answer = "any"
    asked: bool = False  # even an "okay" is then a turn, and no backchannel
    lengths: tuple[int, ...] = ()  # that a whole code may have, if they are known
    topic: str = ""  # of a code, such as "phone" or "name", which says how it is written
    language: str | None = None  # of the question
    serial: int = 0  # not 0 if a client has stated it, and then it serves for one turn

    @property
    def is_code(self) -> bool:
        return self.answer in ("digits", "spelling")

    @property
    def is_closed(self) -> bool:
        """Whether the answer is made of a few known words."""
        return self.is_code or self.answer == "yes_no"

    def is_whole(self, code: str) -> bool:
        """Return whether a code has an expected length. Its start may rule out the shorter one."""
        longer = _LONGER.get(self.topic) if len(code) < max(self.lengths, default=0) else None
        return len(code) in self.lengths and not (longer and re.match(longer, code))


NO_EXPECTATION, _YES_NO = Expectation(), Expectation("yes_no", True, language="en")

# Numbers of a known kind: the words that ask for or announce each, its topic and its lengths.
_NUMBERS: tuple[tuple[str, str, tuple[int, ...]], ...] = (
    (r"\bzip", "zip", (5,)),
    (r"\bpin\b", "other", (4, 6)),
    (r"social security|\bssn\b", "ssn", (9,)),
    (r"\bcv[vc]|card's security code|security code (on|from)", "cvv", (3, 4)),
    (r"(?<!gift )(?<!library )(?<!loyalty )card number|number (on|of) (your|the) card", "card",
     (15, 16)),
    (r"routing number", "other", (9,)),
    (r"area code", "other", (3,)),
    (r"(phone|mobile|cell|contact|call-?back|fax) number|(my|your) (tele|cell ?)?phone(\W*$| is)"
     r"|(my|your|the best|a good) number|(call|reach|text) (me|you) (back )?(at|on)", "phone",
     (10, 11)),
)  # fmt: skip
_LONGER = {"phone": "[01]", "card": "[^3]"}  # the first digits of a number of the longer length
_COUNTS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_COUNT = rf"({'|'.join(_COUNTS)}|[1-9]\d?)"
_LENGTH = re.compile(rf"\b(?:last {_COUNT}\b|{_COUNT}[- ](?:digit|letter|character))")
_DIGITS = re.compile(r"\bdigits?\b|\bextension\b|passcode|(verification|security|one-time) code")
_NUMBER = re.compile(r"\b(your|the|that) (\w+ ){0,2}number\b(?! of)")
_SPELLING = re.compile(
    r"\bspell|\bspelt|\bletters\b|letter by letter|\d[- ]character|\w-(letter|character)"
    r"|\b(post)?code\b|\bid\b|\breference\b|\bplate\b"
    r"|(confirmation|booking|tracking|serial|policy|flight|passport|licen[cs]e) number"
)
ADDRESS = re.compile(r"(?<!mail )\baddress\b")  # it is said line by line, and ends in a ZIP code

_CLAUSE = r"(?:^|[,:;—] ?)(?:(?:and|so|but|now|then|okay|also|just) )*"
_REQUEST = re.compile(
    rf"(?:{_CLAUSE}|please |(?:can|could|would|will) you (?:just |kindly )?)"
    r"(?:tell|give|say|spell|read|repeat|enter|provide|share|state|confirm|verify|answer)\b"
    r"|\b(?:can|could|may) i (?:please )?(?:have|get|take|ask)|\bdo you (?:have|know|remember)"
    r"|\b(?:i|we)(?:'ll| will| just| also| still)* need (?:your|the|you to)"
)
_WH = re.compile(r"\b(what|which|when|where|who|how (many|much|long|do you spell|is))\b")
_OPEN = re.compile(r"\b(how (can|may) i|what can i|what brings|repeat|say (that|it) again)\b")
_POLAR = re.compile(
    rf"{_CLAUSE}(is|are|was|were|do|does|did|has|have|shall|should|would|will|can|could|may)\b"
)
_YES_OR_NO = re.compile(  # whatever else the question holds
    r"\byes\W* or \W*no\b|\bconfirm (that|if|whether|.*\d{3})|\bsay \W?yes\b|did you say"
    rf"|(, | that )(right|correct|ok|okay)\?|{_CLAUSE}(do you want me|would you like me|shall i)\b"
)
_REFERS_BACK = re.compile(r"\b(repeat|spell) (that|it)\b|\b(say (that|it)|try|come) again")
_SENTENCE_END = re.compile(r"(?<=[.!?؟])\s+(?=\w)|(?<=[。！？])(?=.)")


@functools.lru_cache(maxsize=256)  # since it is asked for each piece of audio
def expected_after(said: str, before: str = "") -> Expectation:
    """Infer the answer from the last question or request in what the agent has said.

    "Could you spell that?" and "Could you repeat that?" refer to what it said `before`.
    """
    sentences = _SENTENCE_END.split(said.lower().replace("\u2019", "'"))
    is_name = bool(re.search(r"name\b", " ".join(sentences[-2:])))
    expected = NO_EXPECTATION
    for question in filter(_asks, reversed(sentences)):
        expected = _answer_to(question, before, is_name=is_name)
        # A request such as "Say it slowly." only adds to the question before it.
        if expected.answer != "open" or "?" in question:
            break
    return expected


def _answer_to(question: str, before: str, *, is_name: bool) -> Expectation:
    wants_a_value = _WH.search(question) or _REQUEST.search(question)
    if _YES_OR_NO.search(question) or (_POLAR.search(question) and not wants_a_value):
        is_choice = re.search(r"(?<!yes) or (?!no)", question)
        return Expectation("fact", True) if is_choice else _YES_NO
    earlier = expected_after(before) if before and _REFERS_BACK.search(question) else NO_EXPECTATION
    if code := _code_in(question, is_name=is_name or earlier.answer == "name"):
        return code
    if earlier.asked:
        return earlier
    if ADDRESS.search(question):
        return Expectation("address", True, lengths=(5,))
    if re.search(r"your (\w+ )?(sur)?name", question):
        return Expectation("name", True)
    if _OPEN.search(question):
        return Expectation("open", True)
    if _WH.search(question):
        return Expectation("fact", True)
    if re.search(r"\b(confirm|do you)\b", question):  # which has asked for no value after all
        return _YES_NO
    return Expectation("open" if wants_a_value else "any", True)


def lengths_announced(words: str) -> tuple[int, ...]:
    """Return the lengths of the number that words such as "my PIN is" announce, if any."""
    lengths = _number_in(words)[1]
    return lengths or ((5,) if ADDRESS.search(words) else ())


def _asks(sentence: str) -> bool:
    return any(mark in sentence for mark in "?？؟") or bool(_REQUEST.search(sentence))


def _code_in(question: str, *, is_name: bool) -> Expectation | None:
    (topic, lengths), has_letters = _number_in(question), _SPELLING.search(question)
    if topic or _DIGITS.search(question) or (_NUMBER.search(question) and not has_letters):
        return Expectation("digits", True, lengths, topic or "other", "en")
    if has_letters:
        return Expectation("spelling", True, lengths, "name" if is_name else "", "en")
    return None


def _number_in(text: str) -> tuple[str, tuple[int, ...]]:
    """Return the topic and the lengths of the number that the text names."""
    topic, lengths = next((each[1:] for each in _NUMBERS if re.search(each[0], text)), ("", ()))
    if found := _LENGTH.search(text):
        count = found[1] or found[2]
        lengths = (int(count) if count.isdecimal() else _COUNTS.index(count) + 2,)
    return topic, lengths
