"""Takes out of a text what is meant for the eye alone."""

import html
import re

from antiphon.tts.normalization.codes import MASKED

_EMOJI = (
    "\U0001f000-\U0001faff\U000e0020-\U000e007f\u2300-\u23ff\u25a0-\u27bf\u2b00-\u2bff"
    "\u2022\u20e3\ufe0e\ufe0f"
)
# Of HTML, and of SSML.
_INLINE_TAGS = "a|b|code|em|font|i|kbd|mark|s|small|span|strong|sub|sup|u"
_INLINE_TAGS += "|emphasis|lang|phoneme|prosody|say-as|speak|voice"
_BLOCK_TAGS = "br|div|h[1-6]|hr|img|li|ol|p|pre|table|td|th|tr|ul|audio|break"
_ATTRIBUTES = r"(?: +[\w:-]+=[^<>]*)? ?/?>"
OPEN_TAG = re.compile(rf"<(?:{_INLINE_TAGS}|{_BLOCK_TAGS})(?: [^<>]*)?$")
_BREAK_TAG = re.compile(rf"(?<=\w) *<break{_ATTRIBUTES}")  # after a stop there is a pause already
_BLOCK_TAG = re.compile(rf"</?(?:{_BLOCK_TAGS}){_ATTRIBUTES}")
_POWER, _CELLS = re.compile(r"(?<=\d)<sup>(?=\d)"), re.compile(r"(?<=\d) *\| *(?=\d)")
_FOOTNOTE = re.compile(r"(?<=[\d\].,])\[\d{1,3}\](?!\()")
_ENTITY = re.compile(r"&#?\w+;")  # without its semicolon, it may be part of an address
_OTHER_TAG = re.compile(r"</?([a-z]+) ?/?>")  # is being talked about
_LINE_MARKS = re.compile(r"^\s*(?:(?:#{1,6}|>+|[-+*]|\[[ xX]\])(?:\s+|$))+")  # of lists and such
# Each mark is removed without its partner, which may lie in another clause.
_UNSPOKEN = re.compile(
    "|".join(
        [
            f"(?P<masked>{MASKED})",  # is kept, since it tells that its digits are a code
            r"^\s*(?:```|~~~)\S*",  # a code fence, with its language
            r"\]\([^\s)]*\)?",  # a link's address
            r"!?\[|\]|`|~~",
            rf"</?(?:{_INLINE_TAGS}){_ATTRIBUTES}",
            r":?[-=]{3,}:?",  # rules, and the line under a table's head
            r"(?<![\w*])_+|_+(?!\w)",
            # Emphasis, but not a product, a power or a telephone's key.
            r"(?<!\*)(?!(?<=\d)\*{1,2}\d|(?<!\S)\*(?:[\s.,!?]|$|\d+\b(?![^*]*\*))"
            r"|(?<=\d )\*\* \d)\*+",
            f"[{_EMOJI}][{_EMOJI}\u200d]*",
        ]
    )
)
_GAPS = re.compile(r"[\s|\x00-\x1f\x7f\ud800-\udfff]+")


def speakable(text: str, *, opens_line: bool) -> str:
    """Returns `text` without markup and emoji, or "" if it holds nothing to say."""
    text = _LINE_MARKS.sub("", text) if opens_line else text  # further on, > and + are signs
    text = _CELLS.sub(
        ", ", _FOOTNOTE.sub("", _POWER.sub("^", text))
    )  # or digits would run together
    text = _BLOCK_TAG.sub(" ", _BREAK_TAG.sub(", ", text))
    text = _OTHER_TAG.sub(r" \1 ", _UNSPOKEN.sub(r"\g<masked>", text))
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    text = _GAPS.sub(" ", text).strip()
    return text if any(character.isalnum() for character in text) else ""
