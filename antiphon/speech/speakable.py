"""Takes out of a text what is meant for the eye alone."""

import re

_EMOJI = (
    "\U0001f000-\U0001faff\U000e0020-\U000e007f\u2300-\u23ff\u25a0-\u27bf\u2b00-\u2bff"
    "\u2022\u20e3\ufe0e\ufe0f"
)
_LINE_MARKS = re.compile(r"^\s*(?:(?:#{1,6}|>+|[-+*]|\[[ xX]\])(?:\s+|$))+")  # of lists and such
# Each mark is removed without its partner, which may lie in another clause.
_UNSPOKEN = re.compile(
    "|".join(
        [
            r"^\s*(?:```|~~~)\S*",  # a code fence, with its language
            r"\]\([^\s)]*\)?",  # a link's address
            r"!?\[|\]|`|~~",
            r"</?[a-z]+ ?/?>",
            r":?[-=]{3,}:?",  # rules, and the line under a table's head
            r"(?<![\w*])_+|_+(?!\w)",
            r"(?!(?<=\d)\*\d|(?<=\d )\* \d)\*+",  # emphasis, but not a product
            f"[{_EMOJI}][{_EMOJI}\u200d]*",
        ]
    )
)
_GAPS = re.compile(r"[\s|\x00-\x1f\x7f\ud800-\udfff]+")


def speakable(text: str, *, opens_line: bool) -> str:
    """`text` without Markdown and emoji; empty if it holds nothing to say."""
    text = _LINE_MARKS.sub("", text) if opens_line else text  # further on, > and + are signs
    text = _GAPS.sub(" ", _UNSPOKEN.sub("", text)).strip()
    return text if any(character.isalnum() for character in text) else ""


class ThoughtFilter:
    """Drops `<think>…</think>` from a text that arrives in pieces."""

    def __init__(self) -> None:
        self._thinking = False
        self._held = ""  # what may turn out to be the start of a tag

    def push(self, text: str) -> str:
        kept, rest = "", self._held + text
        while True:
            tag = "</think>" if self._thinking else "<think>"
            before, found, rest = rest.partition(tag)
            if not found:
                break
            kept += "" if self._thinking else before
            self._thinking = not self._thinking
        start = before.rfind("<")
        cut = start if start >= 0 and tag.startswith(before[start:]) else len(before)
        self._held = before[cut:]
        return kept if self._thinking else kept + before[:cut]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return "" if self._thinking else held
