"""The rules that only English needs. The last spells every number out."""

import re

from babel import Locale
from unicode_rbnf import FormatPurpose

from antiphon.tts.normalization.language import Language, in_english
from antiphon.tts.normalization.rules import BOUNDARY, Match, rule

_MONTHS = list(Locale("en").months["format"]["wide"].values())
_MONTH = rf"({'|'.join(_MONTHS)}|(?:Jan|Feb|Mar|Apr|Ju[nl]|Aug|Sept?|Oct|Nov|Dec)\b\.?)"
_WEEKDAYS = list(Locale("en").days["format"]["wide"].values())
_WEEKDAY = r"(Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]*day)?"
_DAY = r"([12]\d|3[01]|0?[1-9])(?:st|nd|rd|th)?"
_YEAR = r"(?:1[1-9]|20)\d\d"
_ABBREVIATIONS = {"e.g.": "for example", "i.e.": "that is", "vs.": "versus", "vs": "versus"}
_ABBREVIATIONS |= {"approx.": "approximately", "Prof.": "Professor", "Mt.": "Mount", "w/": "with"}
_ABBREVIATIONS |= {
    "Mr.": "Mister",
    "Mrs.": "Missus",
    "Ms.": "Miz",
    "Jr.": "Junior",
    "Sr.": "Senior",
}
_ABBREVIATIONS |= {"Apt.": "Apartment", "Ste.": "Suite", "ext.": "extension", "Dept.": "Department"}
_ABBREVIATIONS |= {"Ave.": "Avenue", "Ave": "Avenue", "Blvd.": "Boulevard", "Blvd": "Boulevard"}
_ABBREVIATIONS |= {"Rd.": "Road", "Rd": "Road", "Ln.": "Lane", "Hwy": "Highway", "Fig.": "Figure"}
_ABBREVIATIONS |= {"Ltd.": "Limited", "Capt.": "Captain", "Lt.": "Lieutenant", "Sgt.": "Sergeant"}
_ABBREVIATIONS |= {"Tue.": "Tuesday", "Thu.": "Thursday", "Fri.": "Friday", "Mon.": "Monday"}
_ABBREVIATIONS |= {"24/7": "24 7", "sq ft": "square feet", "P.O.": "P O", "&": "and"}
_ABBREVIATIONS |= {"WWI": "World War 1", "WWII": "World War 2", "WWIII": "World War 3"}
_PLACE_OR_TITLE = {"St": ("Street", "Saint"), "Dr": ("Drive", "Doctor")}
_STREET = r"(?:St|Ave|Blvd|Rd|Dr|Ln|Street|Avenue|Boulevard|Road|Drive|Lane|Way|Court|Place)\b"
_SENTENCE_OPENER = r"(?:The|It|We|I|You|He|She|They|Then|Please|Turn|Call|Is|Our|There|That|This)\b"
_BEFORE_DECADES = (
    r"(?i:\b(?:the|my|your|his|her|our|their|early|mid|late|low|high|upper|and|or)[ -])$"
)
_SIGNS = {"-": "minus", "~": "about", "*": "star", "#": "pound"}


def _ordinal(number: str) -> str:
    return in_english(int(number), FormatPurpose.ORDINAL)


def _in_pairs(number: str) -> str:
    """Spells a number in pairs of digits, as a year or a house's number is said."""
    high, low = divmod(int(number), 100)
    if high % 10 == 0 and low < 10:
        return in_english(int(number))
    return f"{in_english(high)} {'oh ' * (0 < low < 10)}{in_english(low) if low else 'hundred'}"


def _month(written: str) -> str:
    return next(name for name in _MONTHS if name.startswith(written[:3]))


def _stop(found: Match) -> str:
    """Returns an abbreviation's full stop, if it ends the sentence too."""
    ends = re.match(rf"$| {_SENTENCE_OPENER}", found.string[found.end() :])
    return "." if ends and found[0].endswith(".") else ""


@rule(rf"(?<!\w)(?:{'|'.join(map(re.escape, _ABBREVIATIONS))})(?!\w)")
def abbreviation(found: Match, _: Language) -> str:
    return _ABBREVIATIONS[found[0]] + _stop(found)


@rule(r"\b(St|Dr)\b\.?")
def place_or_title(found: Match, _: Language) -> str:
    """Expands St and Dr. A street follows its name, and a saint comes before one."""
    before, after = found.string[: found.start()], found.string[found.end() :]
    precedes = re.match(rf" (?!{_SENTENCE_OPENER})(?:[^\W\da-z]|(?:van|von|de) )", after)
    numbered = re.search(
        r"(?<![:\d])\d+[A-Z]? (?:[NSEW] )?(?:[A-Z][a-z]+ |\d+[a-z]{2} ){1,3}$", before
    )
    named = re.search(r"[a-z,] (?:[A-Z][a-z]+ |\d+[a-z]{2} )+$", before)
    if found[1] == "St":
        is_place = bool(numbered or named or not precedes)
    else:
        is_place = bool(numbered or (not precedes and re.search(r"[A-Z][a-z]+ $", before)))
    return _PLACE_OR_TITLE[found[1]][not is_place] + _stop(found)


@rule(rf"{BOUNDARY}(\d{{3,4}})([A-Z]?)(?= (?:[A-Z]\S* ){{1,3}}{_STREET})")
def house(found: Match, _: Language) -> str:
    return f"{_in_pairs(found[1])} {found[2]}"


@rule(rf"\b{_WEEKDAY}\.? ?[-–] ?{_WEEKDAY}\b")
def weekdays(found: Match, _: Language) -> str:
    return " to ".join(next(day for day in _WEEKDAYS if day.startswith(f)) for f in found.groups())


@rule(r"((?i:\b(?:on|due|until|day,?) ))(1[0-2]|0?[1-9])/([12]\d|3[01]|0?[1-9])(?![\w/]| of\b)")
def short_date(found: Match, language: Language) -> str:
    month, day = map(int, found.group(2, 3))
    if day <= 12 and not language.locale.date_formats["short"].pattern.startswith("M"):
        month, day = day, month
    return f"{found[1]}{_MONTHS[month - 1]} {day}"


@rule(r"(?:#|\bNo\. ?)(?=\d)")
def number_sign(found: Match, _: Language) -> str:
    return "" if found.string[: found.start()].endswith("number ") else "number "


@rule(
    r"(?<![\w:.])(?:([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?"
    r"|(1[0-2]|0?[1-9])(?:\.([0-5]\d))?(?= ?[ap]\.?m\b))(?![\d:])"
    r"(?: ?([ap])(?:\.m\.?|m\b))?",
    re.IGNORECASE,
)
def clock(found: Match, _: Language) -> str:
    hours, minutes = int(found[1] or found[4]), int(found[2] or found[5] or 0)
    if minutes:
        said = f"{hours} {'oh ' * (minutes < 10)}{minutes}"
    else:
        said = f"{hours}" + ("" if found[6] else " o'clock" if 0 < hours <= 12 else " hundred")
    seconds = f" and {int(found[3])} seconds" if found[3] and int(found[3]) else ""
    half = {"a": " A.M", "p": " P.M"}.get((found[6] or "").lower(), "")
    return said + half + seconds + _stop(found)


@rule(rf"\b{_MONTH} {_DAY}(?: to {_DAY})?\b(?![.,:]\d)(?:,? ({_YEAR})\b)?")
def month_and_day(found: Match, _: Language) -> str:
    days = " to ".join(map(_ordinal, filter(None, found.group(2, 3))))
    return f"{_month(found[1])} {days}" + (f", {_in_pairs(found[4])}" if found[4] else "")


@rule(rf"(\b[Tt]he )?{BOUNDARY}{_DAY} (?:of )?{_MONTH}(?!\w)")
def day_and_month(found: Match, _: Language) -> str:
    return f"{found[1] or 'the '}{_ordinal(found[2])} of {_month(found[3])}{_stop(found)}"


@rule(rf"{BOUNDARY}(\d{{1,3}}(?:,\d{{3}}){{0,3}}|\d{{1,12}})(?:st|nd|rd|th)\b")
def ordinal(found: Match, _: Language) -> str:
    return _ordinal(found[1].replace(",", ""))


@rule(rf"{BOUNDARY}['’]?({_YEAR}|[1-9]0)(?<=0)['’]?s\b")
def decade(found: Match, _: Language) -> str:
    if len(found[0]) == 3 and not re.search(_BEFORE_DECADES, found.string[: found.start()]):
        return f"{found[1]} seconds"
    said = _in_pairs(found[1]) if len(found[1]) == 4 else in_english(int(found[1]))
    return re.sub("y$", "ie", said) + "s"


@rule(
    rf"((?i:\b(?:in|since|from|until|by|of|year|before|after|around|between|circa) )"
    rf"|\b{_MONTH},? |\()?"
    rf"{BOUNDARY}({_YEAR})(?: (to|and) ({_YEAR}))?\b(?![.,]\d)( [a-z]+)?"
)
def year(found: Match, _: Language) -> str:
    """Spells a year. Before a plural it is a count, unless the words before make it a date."""
    lead, following = found[1] or "", found[6] or ""
    counts = re.fullmatch(
        r" (?!(?:was|is|has|as|its|this)$)(?:\w+s|people|feet|percent)", following
    )
    if not (lead or found[5]) and found[3] < "18":
        return found[0]
    if counts and lead.lower() not in ("in ", "since ") and not found[2]:
        return found[0]
    lead = f"{_month(found[2])} " if found[2] else lead
    second = f" {found[4]} {_in_pairs(found[5])}" if found[5] else ""
    return lead + _in_pairs(found[3]) + second + following


@rule(r"(?<![\w/.])(?:(\d{1,3}) )?([1-9])/([2-9]|10|16)(?![\w/])|(\d*) ?([½¼¾⅓⅔])")
def fraction(found: Match, _: Language) -> str:
    signs = {"½": (1, 2), "¼": (1, 4), "¾": (3, 4), "⅓": (1, 3), "⅔": (2, 3)}
    parts, of = signs[found[5]] if found[5] else (int(found[2]), int(found[3]))
    if parts >= of or of in (5, 7, 9, 10):  # more likely a score or a date
        return found[0].replace("/", " out of ") if parts <= of in (5, 10) else found[0]
    name = {2: "half", 4: "quarter"}.get(of) or _ordinal(str(of))
    whole = found[1] or found[4]
    count = "a" if whole and parts == 1 and of != 8 else parts
    return f" {f'{whole} and ' if whole else ''}{count} {name}{'s' * (parts > 1)}"


@rule(rf"{BOUNDARY}(\d)['′’] ?(\d\d?)(?:[\"″”]|'')")
def height(found: Match, _: Language) -> str:
    return f"{found[1]} foot {found[2]}"


@rule(r"(?<=[a-z])/(?=(?:month|mo|year|yr|week|day|night|hour|hr|person|kg|lb)\b)(\w+)")
def per(found: Match, _: Language) -> str:
    units = {"mo": "month", "yr": "year", "hr": "hour", "kg": "kilogram", "lb": "pound"}
    return f" per {units.get(found[1], found[1])}"


@rule(r"[<>]=|[≤≥]")
def bound(found: Match, _: Language) -> str:
    return f" {'less' if found[0][0] in '<≤' else 'greater'} than or equal to "


@rule(r"(?<![^\s(])(?:~ ?(?=\d|minus)|[*#](?![^\s.,!?\d]))|(?<=\d) ?- ?(?=\d+ +is \d)")
def sign(found: Match, _: Language) -> str:
    return f" {_SIGNS[found[0].strip()]} "


@rule(r"(\d{1,3}(?:,\d{3}){1,4}(?!\d)|\d+|(?<![\w.])(?=\.\d))((?:\.\d+)*)")
def number(found: Match, _: Language) -> str:
    def digits(run: str) -> str:
        return " ".join(in_english(int(digit)) for digit in run)

    whole, rest = found[1].replace(",", ""), found[2].split(".")[1:]
    said = digits(whole) if whole[:1] in "0" or len(whole) > 15 else in_english(int(whole))
    # A version's parts are whole numbers.
    parts = [digits(p) if len(rest) == 1 or len(p) > 3 else in_english(int(p)) for p in rest]
    before, after = found.string[: found.start()][-1:], found.string[found.end() :][:1]
    return " " * before.isalpha() + " point ".join([said, *parts]).strip() + " " * after.isalpha()
