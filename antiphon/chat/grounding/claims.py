"""Finds a reply's claims that something has been done, or is about to be. It knows English."""

import re
from collections.abc import Iterable

_REGULAR = (
    "add|arrange|block|book|cancel|change|close|complete|confirm|create|delete|dispatch|email|issue"
    "|lock|mail|move|order|place|process|refund|register|remove|renew|replace|reschedule|reserve"
    "|save|schedule|start|stop|submit|switch|transfer|turn|unlock|update"
)
_STEMS = rf"(?:{_REGULAR.replace('e|', '|').removesuffix('e')})[lprt]?"
_DO = rf"(?:{_REGULAR}|check|freeze|look|pay|prepare|reset|send|set)"
_DOING = rf"(?:{_STEMS}|check|freez|pay|prepar|resett|send|sett)ing"
_DONE = rf"(?:{_STEMS}ed|frozen|paid|reset|sent|set)"
_ADVERBS = r"(?: (?:now|just|already|also|all|successfully|go(?:ne)? ahead and))*"
_SENTENCE = r"(?:^\s*|[.!,]\s+)"
_OBJECT = "(?:an?|the|your?|that|it)"
_IS = r"(?: is| are| was| were|'s)"

_CLAIM = re.compile(
    "|".join(
        [
            rf"\b(?:I|we)(?:'ve| have)?{_ADVERBS} ({_DONE})\b",
            rf"(?:\bhas|\bhave|'s){_ADVERBS} been{_ADVERBS} ({_DONE})\b",
            rf"\b(?:your\b[^.?!\n]{{1,80}}{_IS}|(?:it|that)(?: is|'s)|you(?:'re| are)"
            r"|(?:is|are) now)"
            rf"{_ADVERBS} (?:being )?({_DONE}|on (?:its|the|their) way)\b(?! in\b)",
            rf"{_SENTENCE}(?:\w+ )?({_DONE}|done)(?:[.!]| for\b| successfully\b)",
            rf"\b(?:(?:I|we)(?:'ll| will)|I'm going to|let me){_ADVERBS} ({_DO})\b"
            r"(?! (?:at|by|with)\b)",
            rf"(?:\b(?:I'm|I am|we're){_ADVERBS} |{_SENTENCE})({_DOING}) {_OBJECT}\b"
            r"(?![^.?!]* (?:is|are|can|takes)\b)",
            r"\byour (?:order|booking|confirmation|reservation) (?:number|code) is #?(\w+)",
            r"\b(?:is|are) now (on|off|open|active)\b",
            r"\byour\b[^.?!\n]{1,80} will (be ready|arrive)\b|\b(coming right up)\b",
        ]
    ),
    re.IGNORECASE,
)
_CONDITION = re.compile(r"\b(after|before|if|once|until|when|whether)\b[^.?!\n]*\Z", re.IGNORECASE)
_DENIAL = re.compile(r"\b(not|nothing|well|(no \w+|none|nothing) ha(s|ve) been) \Z", re.IGNORECASE)
_CALL = re.compile(r"""(\A|[.!]\s)\s*(\{\s*["']name["']|<tools?>)|\b(function|tool) call:""")


def spells_out_call(text: str, names: Iterable[str]) -> bool:
    """Returns whether the text has a call without its tags, or tells the user to make one."""
    compounds = [name for name in names if "_" in name]
    is_alone = text.strip(" \n.!").lower().replace(" ", "_") in compounds  # "Hang up."
    is_named = any(name in text for name in compounds) and re.search(r"\b[Cc]all|\{", text)
    return bool(is_alone or is_named or _CALL.search(text))


def claims_deed(text: str, results: str) -> bool:
    """Returns whether the text tells of a deed in a word that the tools' `results` do not have."""
    for found in _CLAIM.finditer(text.replace("\u2019", "'")):
        verb = found.lastindex or 0
        is_reported = re.search(rf"(?<![a-z]){found[verb].lower()}(?![a-z])", results)
        is_denied = _DENIAL.search(text, 0, found.start(verb))
        if not (is_reported or is_denied or _CONDITION.search(text, 0, found.start(verb))):
            return True
    return False
