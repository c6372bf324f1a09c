"""Works out dates and times for a model that is poor at them, if its tools take any."""

import datetime
import re
from typing import Any

from text_to_num import text2num

from antiphon.chat.conversation import Conversation, Message
from antiphon.chat.schema_prompt import prompt_json

_DATE = re.compile(r"(?<![a-zA-Z])[dD]ate|(?<=[a-z])Date|YYYY")
_TIME = re.compile(r"time|HH", re.IGNORECASE)
_24_HOURS = re.compile(r'HH:[Mm]{2}|24[ -]?h|"format": "(date-)?time"')
_12_HOUR_TIME = re.compile(r"\b(1[0-2]|0?[1-9])(?::([0-5]\d))? ?([ap])(?:m\b|\.m\.)", re.IGNORECASE)
_MERIDIEM = r" ?[ap](?:m\b|\.m\.)"
_REPAIRED_TIME = re.compile(
    rf"\b\d\d?(?:(?::\d\d)?({_MERIDIEM})|:\d\d)"
    r"(?:[ ,.]+(?:no|wait|sorry|actually|rather|I mean|make (?:it|that)))+[ ,.]+(?:at )?"
    rf"(\d\d?(?::\d\d|(?={_MERIDIEM})))({_MERIDIEM})?",
    re.IGNORECASE,
)
_YEAR = re.compile(r"\b20\d\d\b")
_HOUR = r"1[0-2]|[1-9]|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
_CLOCK = re.compile(
    r"(?<!twenty[ -])\b(?:a )?"
    rf"(half past|quarter (?:past|after|to)|(?:five|ten|twenty|5|10|20|25) past) ({_HOUR})\b",
    re.IGNORECASE,
)


def with_times(conversation: Conversation, today: datetime.date) -> Conversation:
    schemas = prompt_json([tool.function.parameters for tool in conversation.tools])
    messages = conversation.messages
    if _TIME.search(schemas):
        in_24_hours = bool(_24_HOURS.search(schemas))
        messages = [_with_figures(m, in_24_hours) if m.role == "user" else m for m in messages]
    if _DATE.search(schemas):
        messages = _with_week(messages, today)
    return conversation.model_copy(update={"messages": messages})


def spellings(value: Any) -> list[Any]:
    """Returns the value, and for a time such as "20:00" also the ways to say it."""
    if not isinstance(value, str) or not (found := re.fullmatch(r"(\d\d):(\d\d)(:00)?", value)):
        return [value]
    hour, minutes, half = int(found[1]) % 12 or 12, found[2], "pm" if found[1] >= "12" else "am"
    on_the_hour = [f"{hour} {half}", f"{hour} o'clock", f"at {hour}"] if minutes == "00" else []
    return [value, f"{hour}:{minutes}", *on_the_hour]


def _with_week(messages: list[Message], today: datetime.date) -> list[Message]:
    """Adds the coming week to the instructions, unless they have a date of their own."""
    first, *rest = messages
    if not first.instructs:
        first, rest = Message(role="system"), messages
    if _YEAR.search(first.text):
        return messages
    days = [f"{today + datetime.timedelta(ahead):%A %Y-%m-%d}" for ahead in range(8)]
    week = f"Today is {days[0]}. Tomorrow is {days[1]}, and then {', '.join(days[2:])}."
    return [first.rewritten(f"{first.text}\n\n{week}".lstrip()), *rest]


def _with_figures(message: Message, in_24_hours: bool) -> Message:
    """Writes "half past six" as 6:30, "5 PM, no, 6 PM" as 6 PM, and perhaps that as 18:00 too."""

    def figures(found: re.Match[str]) -> str:
        amount, relation = found[1].lower().split()
        hour, minutes = (
            _number(found[2]),
            {"half": 30, "quarter": 15}.get(amount) or _number(amount),
        )
        return f"{hour - 1 or 12}:45" if relation == "to" else f"{hour}:{minutes:02}"

    def glossed(found: re.Match[str]) -> str:
        hour = int(found[1]) % 12 + 12 * (found[3].lower() == "p")
        return f"{found[0]} ({hour:02}:{found[2] or '00'})"

    text = _CLOCK.sub(figures, message.text)
    text = _REPAIRED_TIME.sub(lambda found: found[2] + (found[3] or found[1] or ""), text)
    return message.rewritten(_12_HOUR_TIME.sub(glossed, text) if in_24_hours else text)


def _number(word: str) -> int:
    return int(word) if word.isdecimal() else text2num(word.lower(), "en")
