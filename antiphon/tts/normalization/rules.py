"""A rule rewrites what a pattern finds. Those here serve any language."""

import contextlib
import datetime
import re
from collections.abc import Callable
from typing import NamedTuple

from babel import dates, numbers, units

from antiphon.tts.normalization.language import Language

Match = re.Match[str]


class Rule(NamedTuple):
    pattern: re.Pattern[str]
    say: Callable[[Match, Language], str]


def rule(pattern: str, flags: int = 0) -> Callable[[Callable[[Match, Language], str]], Rule]:
    return lambda say: Rule(re.compile(pattern, flags), say)


AMOUNT = r"(?:\d{1,3}(?:[.,\u202f]\d{2,3}){1,4}|\d{1,15})(?:[.,]\d{1,8})?(?![.,]?\d)"
BOUNDARY = r"(?<![\w.,])"  # from what comes before

_CURRENCIES = {"US$": "USD", "R$": "BRL", "C$": "CAD", "A$": "AUD", "$": "USD", "€": "EUR"}
_CURRENCIES |= {"CA$": "CAD", "AU$": "AUD", "NZ$": "NZD", "HK$": "HKD", "MX$": "MXN"}
_CURRENCIES |= {"£": "GBP", "¥": "JPY", "₹": "INR", "₩": "KRW", "₽": "RUB", "₺": "TRY"}
_CODES = "CHF|CNY|MXN|NZD|SEK|NOK|DKK|PLN|ZAR|SGD|HKD|" + "|".join(sorted({*_CURRENCIES.values()}))
_CURRENCY = "|".join([*map(re.escape, _CURRENCIES), rf"\b(?:{_CODES})"])
_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion", "t": "trillion"}
_SCALE = (
    r"(?i: ?(?:thousand|tausend|mil(?:a|le)?|[mb]il+[ijhó]\w+|trillion|bn|लाख|करोड़|M(?:io|rd)\.?)"
    r"|[kmbt])(?!\w)"
)
_HUNDREDTHS = {"GBP": ("penny", "pence"), "INR": ("paisa", "paise")}
_HUNDREDTHS |= dict.fromkeys(("USD", "EUR", "CAD", "AUD", "NZD"), ("cent", "cents"))

# By the CLDR's names. "in" and "s" are left out, as they are seldom units.
_UNITS = {
    "kilometer-per-hour": "km/h kph",
    "mile-per-hour": "mph",
    "meter-per-second": "m/s",
    "mile-per-gallon": "mpg",
    "square-meter": "m² m2",
    "square-kilometer": "km² km2",
    "square-foot": "ft² sqft",
    "cubic-meter": "m³",
    "temperature-celsius": "°C ℃",
    "temperature-fahrenheit": "°F ℉",
    "angle-degree": "°",
    "concentr-percent": "%",
    "length-kilometer": "km",
    "length-meter": "m",
    "length-centimeter": "cm",
    "length-millimeter": "mm",
    "length-mile": "mi",
    "length-foot": "ft",
    "length-yard": "yd",
    "kilogram": "kg",
    "mass-gram": "g",
    "milligram": "mg",
    "microgram": "mcg µg μg",
    "mass-pound": "lb lbs",
    "mass-ounce": "oz",
    "volume-liter": "l L",
    "milliliter": "ml mL",
    "volume-gallon": "gal",
    "teaspoon": "tsp",
    "tablespoon": "tbsp",
    "duration-hour": "h hr hrs",
    "duration-minute": "min mins",
    "duration-second": "sec secs",
    "millisecond": "ms",
    "kilobyte": "kB KB",
    "megabyte": "MB",
    "gigabyte": "GB",
    "terabyte": "TB",
    "frequency-hertz": "Hz",
    "kilohertz": "kHz",
    "megahertz": "MHz",
    "gigahertz": "GHz",
    "power-watt": "W",
    "kilowatt": "kW",
    "energy-kilowatt-hour": "kWh",
    "electric-volt": "V",
    "kilocalorie": "kcal",
}
_UNIT_OF = {sign: unit for unit, signs in _UNITS.items() for sign in signs.split()}
_UNIT = "|".join(map(re.escape, sorted(_UNIT_OF, key=len, reverse=True)))
_LABEL = r"(?i:seat|row|gate|room|apartment|suite|unit|flat|size|terminal|platform) $"
_DOMAINS = "com|org|net|edu|gov|io|ai|dev|app|info|co|uk|de|fr|es|it|br|eu"


def digit_by_digit(written: str) -> str:
    """Spaces out digits, with a pause after each group. A long run is cut like a phone number."""
    groups: list[str] = []
    for run in re.findall(r"\d+", written):
        size = 4 if len(run) > 11 else 3
        while len(run) > 5 or (len(run) == 5 and size == 4):
            groups, run = [*groups, run[:size]], run[size:]
        groups.append(run)
    return ", ".join(" ".join(group) for group in groups)


@rule(
    rf"\b(?:https?://|www\.)[^\s<>\"]*[\w/]|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"
    rf"|(?<![\w.-])(?:[\w-]+\.)+(?:{_DOMAINS})\b(?:/[^\s<>\"]*\w)?"
    r"|\b\d{1,3}(?:\.\d{1,3}){3}\b(?<!\.\d{3}\.\d{3}\.\d{3})"
)
def address(found: Match, language: Language) -> str:
    text = re.sub(r"^https?://|/$", "", found[0]).replace("www", "w w w")
    names = language.signs | {"-": language.signs.get("dash", "-"), ":": ","}
    return re.sub(r"[-./@_:=]", lambda sign: f" {names.get(sign[0], sign[0])} ", text)


@rule(r"(?<![\w.,+])(?<!\d )[1-9]\d{0,2}(?: \d{3})+(?![ -]?\d)")
def grouped(found: Match, language: Language) -> str:
    """Joins digits that spaces group. In English, though, "2 500 mg tablets" are two."""
    if language.is_english:
        return found[0].replace(" ", ",") if " 000" in found[0] else found[0]
    return found[0].replace(" ", "\u202f")


@rule(r"(?<=\d{4}-\d\d-\d\d)T(\d\d:\d\d)(?::00|(:\d\d))?(?:\.\d+)?(Z)?")
def timestamp(found: Match, _: Language) -> str:
    return f", {found[1]}{found[2] or ''}{' UTC' if found[3] else ''}"


@rule(rf"{BOUNDARY}(?:(\d{{4}})-(\d\d)-(\d\d)|(\d\d?)([/.])(\d\d?)\5(\d{{4}}|(?<=/)\d\d))\b")
def date(found: Match, language: Language) -> str:
    """Reads a date, with day and month in the locale's order unless only the other is valid."""
    if found[1]:
        year, orders = int(found[1]), [(int(found[2]), int(found[3]))]
    else:
        year, first, second = int(found[7]), int(found[4]), int(found[6])
        year += 0 if year > 99 else 2000 if year < 40 else 1900
        month_first = language.locale.date_formats["short"].pattern.startswith("M")
        orders = [(first, second), (second, first)][:: 1 if month_first and found[5] == "/" else -1]
    for month, day in orders:
        with contextlib.suppress(ValueError):
            return dates.format_date(datetime.date(year, month, day), "long", language.locale)
    return found[0]


@rule(
    r"(?<![\w.,:$€£¥₹\u202f])(?:\+\d(?:[ .-]?\(?\d\)?){6,14}"
    r"|(?:1[ .-]?)?\(\d{2,5}\) ?\d{3,4}[ .-]?\d{3,4}"
    r"|(?:1[ .-])?\d{3}([ .-])\d{3}[ .-]\d{4}|\d{3}-\d\d-\d{4}|(?!\d\d0-\d{3}0)\d{3}-\d{4}"
    r"|0\d{1,4}(?:[ -]\d{2,8}){1,4}|\d{4}(?:[ -]\d{4}){3}"
    r"|0\d{2,}|\d{16,}|\d{7,}(?<!000)|\d{10}(?<!00000))(?![.,]?\d| ?[%$€£])"
)
def code(found: Match, _: Language) -> str:
    """Reads a telephone number, or other digits that count nothing, digit by digit."""
    return "+ " * found[0].startswith("+") + digit_by_digit(found[0])


@rule(
    rf"(?<![\w.,:/])(?<!\w-)(?P<currency>{_CURRENCY})?(?P<first>{AMOUNT}"
    rf"(?:(?::\d\d)?(?i: ?[ap]m) ?|:\d\d ?|%?))(?:(?<=[ mM])- ?|-| ?– ?)"
    rf"(?=[-−]?(?P<again>{_CURRENCY})?{AMOUNT}(?![/-]| ?=))"
)
def span(found: Match, language: Language) -> str:
    """Reads a range. A currency moves to the second amount, which may have a scale for both."""
    if not language.signs:
        return found[0]
    currency, words = found["currency"] or "", f"{found['first']} {language.signs['-']} "
    return currency + words if found["again"] else words + currency


@rule(
    r"(?:(?<![^\s(\[{\"'“‘„«=:/<>~≈,;*×，：（])(?<!\d[\"'])(?<!\d (?=–))|(?<=UTC|GMT)|(?<=\.\.))"
    rf"[-‐‑‒–－](?=(?:(?:{_CURRENCY}) ?)?(?:[.,]?\d|[½¼¾⅓⅔]))"
    r"|(?<=[\u0e00-\u0e7f\u3040-\u9fff])[-－](?=[\d.]+ ?(?:[度°℃%]|องศา))"
    rf"|− ?(?=(?:{_CURRENCY})?[.,]?\d)|(?<=\d) ?[-–] ?(?=\d[\d.,]* ?=)"
)
def minus(found: Match, language: Language) -> str:
    """Reads a hyphen that opens a word as minus. In a script without spaces, a unit must tell."""
    opens = found.string[: found.start()].endswith("(")
    return f"{'' if opens else ' '}{language.minus} "


@rule(rf"({_CURRENCY})(?:([-−])(?=\d)|(?=\.\d))")
def odd_price(found: Match, _: Language) -> str:
    return f"-{found[1]}" if found[2] else f"{found[1]}0"


@rule(
    rf"(?P<before>{_CURRENCY}) ?(?P<first>{AMOUNT})(?P<scale>{_SCALE})?"
    rf"|{BOUNDARY}(?P<second>{AMOUNT})(?P<scaled>{_SCALE})? ?(?P<after>{_CURRENCY})(?!\w)"
)
def money(found: Match, language: Language) -> str:
    sign, scale = found["before"] or found["after"], found["scale"] or found["scaled"]
    currency = _CURRENCIES.get(sign, sign)
    amount = language.amount(found["first"] or found["second"])
    describes = language.is_english and re.search(r"\b[Aa]n? $", found.string[: found.start()])

    def counted(count: int | str) -> str:
        many = 1 if describes else count if isinstance(count, int) else 2
        name = numbers.get_currency_name(currency, many, language.locale)
        # In English, a bare sign needs no country.
        is_plain = language.is_english and len(sign) == 1
        return f"{count} {name.split()[-1].lower() if is_plain else name}"

    if scale:
        scale = _SCALES.get(scale.strip().lower(), scale) if language.is_english else scale
        return counted(f"{language.written(amount)} {scale.strip()}")
    whole, hundredths = divmod(amount * 100, 100)
    if not hundredths:
        return counted(int(whole))
    if hundredths % 1:
        return counted(language.written(amount))
    if not (language.is_english and (names := _HUNDREDTHS.get(currency))):
        return f"{counted(int(whole))} {int(hundredths)}"
    change = f"{int(hundredths)} {names[hundredths != 1]}"
    return f"{counted(int(whole))} and {change}" if whole else change


@rule(
    rf"(?<![\w.,:])({AMOUNT})([½¼¾⅓⅔]?)[ \u00a0\u202f]?({_UNIT})"
    r"(?![\w'’&]|\.\w|-[A-Za-z])(?:\.(?= [a-z]))?"
)
def measure(found: Match, language: Language) -> str:
    before, after = found.string[: found.start()], found.string[found.end() :]
    is_label = re.search(_LABEL, before) or (found[3] == "W" and re.match(r"\.? [A-Z\d]", after))
    is_not_length = re.fullmatch(r"[\d.,]+m", found[0]) and (
        re.search(r"\dh $", before) or re.match(r" (?:people|\w\w+s)\b", after)
    )
    if is_label or is_not_length:
        return found[0]
    amount, unit = language.amount(found[1]), _UNIT_OF[found[3]]
    said = units.format_unit(amount, unit, "long", "'#'", language.locale)
    return said.replace("#", language.written(amount) + found[2])


@rule(r"(?<![\w:])([01]?\d|2[0-4]):([0-5]\d)(?![\d:])(?: Uhr\b| h\b| heures\b)?")
def clock(found: Match, language: Language) -> str:
    if not (word := language.signs.get(":")):
        return found[0]
    hours, minutes = int(found[1]), int(found[2])
    return f"{hours} {word} {minutes}" if minutes else f"{hours} {word if len(word) > 1 else ''}"


@rule(r"(?<=\s)(?:->|=>|→)(?=\s)")
def arrow(found: Match, language: Language) -> str:
    return language.signs.get("-", found[0])


@rule(r"[<>]|(?<=[\w ])=(?=[\w ])|(?<=\d) ?(\*\*?|[×^]|x(?= ?\d)) ?(?=\d)")
def sign(found: Match, language: Language) -> str:
    written = {"**": "^", "×": "*", "x": "*"}.get(found[1], found[1]) or found[0]
    return f" {language.signs[written]} " if language.signs else found[0]
