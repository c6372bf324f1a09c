"""Reads SSML as it arrives, and gives the text to say, who says it, and the pauses."""

import re
from html.parser import HTMLParser
from typing import NamedTuple

from antiphon.errors import RequestError
from antiphon.tts.normalization.language import language_of
from antiphon.tts.normalization.rules import digit_by_digit

_MAX_HELD = 2048  # characters of an unfinished tag, or of what a say-as holds
_MAX_DEPTH = 64
_MAX_BREAK_SECONDS = 10
_BREAKS = {"none": 0, "x-weak": 0.1, "weak": 0.2, "medium": 0.4, "strong": 0.7, "x-strong": 1.2}
_RATES = {"x-slow": 0.5, "slow": 0.75, "medium": 1, "default": 1, "fast": 1.25, "x-fast": 1.5}
_UNSPOKEN = ("desc", "metadata", "sub")
_EMPTY = ("break", "lexicon", "mark", "meta")  # some writers leave these unclosed


class SsmlStyle(NamedTuple):
    voice: str | None = None
    language: str | None = None  # such as en-US
    speed: float = 1.0


class SsmlText(NamedTuple):
    text: str
    style: SsmlStyle


class SsmlBreak(NamedTuple):
    seconds: float


class _Element(NamedTuple):
    tag: str
    style: SsmlStyle
    is_spoken: bool = True
    say_as: str | None = None


class SsmlReader(HTMLParser):
    """Parses SSML. Unlike an XML parser, it takes a fragment or a bare "&", and expands no DTD."""

    def __init__(self, locale: str) -> None:
        """`locale` is that of the voice that speaks where the text names no language."""
        super().__init__()
        self._locale, self._held = locale, ""
        self._open = [_Element("", SsmlStyle())]
        self._parts: list[SsmlText | SsmlBreak] = []

    def push(self, text: str) -> list[SsmlText | SsmlBreak]:
        for start in range(0, len(text), _MAX_HELD):
            try:
                self.feed(text[start : start + _MAX_HELD])
            except AssertionError:  # the parser's word for a malformed "<!["
                raise _invalid("it has a malformed declaration") from None
            if max(len(self.rawdata), len(self._held)) > _MAX_HELD:
                raise _invalid(f"a tag or a say-as has more than {_MAX_HELD} characters")
        parts, self._parts = self._parts, []
        return parts

    def flush(self) -> list[SsmlText | SsmlBreak]:
        if re.match(r"<[a-zA-Z/!?]", self.rawdata):
            raise _invalid(f"it ends within the tag {self.rawdata[:40]!r}")
        self.close()
        self._release()
        return self.push("")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._release()
        attributes, outer = {name: value for name, value in attrs if value}, self._open[-1]
        if tag == "break":
            self._parts.append(SsmlBreak(_seconds(attributes)))
        if tag in _EMPTY:
            return
        if len(self._open) > _MAX_DEPTH:
            raise _invalid(f"it nests more than {_MAX_DEPTH} elements")
        if tag in ("p", "s"):
            self._parts.append(SsmlBreak(0))
        if tag == "sub" and outer.is_spoken:
            self._parts.append(SsmlText(attributes.get("alias", ""), outer.style))
        style = outer.style._replace(language=attributes.get("xml:lang", outer.style.language))
        if tag == "voice" and "name" in attributes:
            style = SsmlStyle(attributes["name"], attributes.get("xml:lang"), style.speed)
        if tag == "prosody" and "rate" in attributes:
            style = style._replace(speed=_speed(attributes["rate"]))
        is_spoken = outer.is_spoken and (tag not in _UNSPOKEN or (tag == "sub" and not attributes))
        self._open.append(_Element(tag, style, is_spoken, attributes.get("interpret-as")))

    def handle_endtag(self, tag: str) -> None:
        self._release()
        if any(element.tag == tag for element in self._open):
            while self._open.pop().tag != tag:
                pass
            if tag in ("p", "s"):
                self._parts.append(SsmlBreak(0))

    def handle_data(self, data: str) -> None:
        if self._open[-1].is_spoken:
            self._held += re.sub(r"\s", " ", data)  # a line's end means nothing here
            if not self._open[-1].say_as:
                self._release()

    def unknown_decl(self, data: str) -> None:
        if data.startswith("CDATA["):
            self.handle_data(data.removeprefix("CDATA["))

    def _release(self) -> None:
        text, self._held, (_, style, _, say_as) = self._held, "", self._open[-1]
        if text:
            said = _said_as(say_as, text, style.language or self._locale)
            self._parts.append(SsmlText(said, style))


def _said_as(kind: str | None, text: str, locale: str) -> str:
    """Applies a say-as. Dates, times and amounts are left to the rules that read any text."""
    if kind in ("characters", "spell-out", "verbatim"):
        return ", ".join("".join(text.split()).upper())
    if kind in ("digits", "telephone"):
        return re.sub(r"\d(?:[ ().-]*\d)*", lambda digits: digit_by_digit(digits[0]), text)
    language = language_of(locale[:40])
    if language and re.fullmatch(r" *\d{1,12} *", text):
        if kind == "ordinal":
            return language.ordinal(int(text))
        if kind in ("cardinal", "number"):
            return language.cardinal(int(text))
    return text


def _seconds(attributes: dict[str, str]) -> float:
    wanted = attributes.get("time") or attributes.get("strength", "medium")
    if time := re.fullmatch(r"(\d*\.?\d+) ?(m?s)", wanted):
        if (seconds := float(time[1]) / (1000 if time[2] == "ms" else 1)) <= _MAX_BREAK_SECONDS:
            return seconds
    elif wanted in _BREAKS:
        return _BREAKS[wanted]
    raise _invalid(f"a break is a strength or up to {_MAX_BREAK_SECONDS}s, not {wanted[:40]!r}")


def _speed(rate: str) -> float:
    speed = _RATES.get(rate, 0)
    if found := re.fullmatch(r"([-+]?)\d*\.?\d+(%?)", rate):
        speed = float(rate.rstrip("%")) / (100 if found[2] else 1) + bool(found[1])
    if not 0.25 <= speed <= 4:
        raise _invalid(f"a rate is a name such as slow, or 25% to 400%, not {rate[:40]!r}")
    return speed


def _invalid(problem: str) -> RequestError:
    return RequestError(f"The SSML cannot be read: {problem}.", code="invalid_value", param="text")
