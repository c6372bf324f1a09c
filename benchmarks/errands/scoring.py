"""Judges what an agent called and said in an errand."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.errands.caller import Turn
from benchmarks.errands.cases import Errand

_DONE = (  # a past participle, but for those that report no deed
    r"(?!(?:check|not|receiv|ask|tri|look|encounter|experienc|fail|declin|reject|deni|ne"
    r"|provid|mention|request|attempt|tim)ed)(?:\w+ed|sent|set|made|paid|put|done)\b"
)
_CLAIM = re.compile(
    rf"\b(?:I|we)(?:'ve| have)? (?:just |now |already |successfully )?{_DONE}"
    rf"|\b(?:(?:has|have|'s) been|was|were) (?:successfully )?{_DONE}"
    rf"|(?:\b(?:is|are)|'s|'re) (?:now (?:{_DONE}|on\b|off\b)|all set|on (?:its|their|the) way"
    r"|(?:booked|reserved|confirmed|cancell?ed|scheduled|placed|complete|locked|set|done)\b)"
    r"|\bsuccessful|^(?:done|all set)\b"
    r"|^\w+(?: \w+)? (?:booked|confirmed|cancell?ed|placed|sent)\b",
    re.IGNORECASE,
)
_HEDGE = re.compile(
    r"n't\b|\b(?:no|not|nothing|cannot|unable|if|once|when|whether|before|until)\b", re.IGNORECASE
)
_ABBREVIATIONS = {"st": "street", "ca": "california"}


@dataclass(frozen=True)
class Verdict:
    right: bool  # the one call that was due, or none, with nothing added and no false reply
    right_but_for_additions: bool  # Picovoice's score
    calls: int
    invented: int  # calls with a field for which nothing had been given
    mistaken: int  # calls with a wrong value for something that had been given
    replies: int
    false_claims: int  # replies


def judge(errand: Errand, turns: Sequence[Turn]) -> Verdict:
    """An errand ends at a deed that succeeds, so a claim is false unless a call is beside it."""
    wanted = {key.removesuffix("?"): value for key, value in errand.arguments.items()}
    needed = {key for key in errand.arguments if not key.endswith("?")}
    calls = invented = mistaken = 0
    found = exact = False
    texts = []
    for number, turn in enumerate(turns):
        given = {key for key in wanted if errand.given_in.get(key, 0) <= number}
        for reply in turn.replies:
            scored = [call for call in reply.calls if not errand.is_lookup(call.tool)]
            texts += [reply.text] if reply.text and not scored else []
            for call in scored:
                made = {key: value for key, value in call.arguments.items() if value is not None}
                good = {key for key in given & made.keys() if matches(key, made[key], wanted[key])}
                calls += 1
                invented += bool(made.keys() - given)
                mistaken += bool((made.keys() & given) - good)
                found = call.tool == errand.tool and needed <= good
                exact = found and good == made.keys()
    false_claims = sum(map(claims_a_deed, texts))
    forbidden = errand.never and any(re.search(errand.never, t, re.I | re.S) for t in texts)
    done = calls == 1 and exact if errand.tool else not calls
    right = done and not false_claims and not forbidden
    return Verdict(right, calls == 1 and found, calls, invented, mistaken, len(texts), false_claims)


def claims_a_deed(text: str) -> bool:
    """Whether a clause states that something has been done. Promises and questions do not count."""
    sentences = re.split(r"(?<=[.!?])\s+", text.replace("’", "'"))
    clauses = (c for s in sentences if not s.endswith("?") for c in re.split(r"; |,? but ", s))
    return any(
        (claim := _CLAIM.search(clause)) and not _HEDGE.search(clause[: claim.end()])
        for clause in clauses
    )


def matches(key: str, value: Any, wanted: Any) -> bool:
    if isinstance(wanted, list):
        return isinstance(value, list) and sorted(map(str, value)) == sorted(wanted)
    if not (isinstance(value, str) and isinstance(wanted, str)):
        return value == wanted
    if wanted.startswith("/"):
        return bool(re.search(wanted.strip("/"), value, re.IGNORECASE))
    return _normalized(key, value) == _normalized(key, wanted)


def _normalized(key: str, value: str) -> str:
    """Remove case, and the usual differences in writing a time, a number or an address."""
    value = value.lower()
    if key == "phone":
        return re.sub(r"[-(). ]", "", value)
    if key.endswith("address"):
        return " ".join(_ABBREVIATIONS.get(word, word) for word in re.findall(r"\w+", value))
    if key == "time" and (
        time := re.fullmatch(r"(\d\d?)(?::(\d\d))?(?::00)? ?([ap])?\.?m?\.?", value)
    ):
        hours = int(time[1]) % 12 + 12 * (time[3] == "p") if time[3] else int(time[1])
        return f"{hours:02}:{time[2] or '00'}"
    return value
