"""Holds what normalization needs to know of a language. Most of it is the Unicode CLDR's."""

import functools
import re
from dataclasses import dataclass
from decimal import Decimal

from babel import Locale, UnknownLocaleError, numbers
from unicode_rbnf import FormatPurpose, RbnfEngine

# The CLDR has no spoken names for signs. ":" follows a time's hours, and "-" joins a range.
_SIGNS = ("<", ">", "=", "*", "^", "/", ".", "@", "-", "_", ":", "dash")
_NAMES = {
    "en": "less than|greater than|equals|times|to the power of|slash|dot|at|to|underscore||dash",
    "de": "kleiner als|größer als|gleich|mal|hoch|Schrägstrich|Punkt|at|bis|Unterstrich|Uhr|Strich",
    "es": "menor que|mayor que|igual a|por|elevado a|barra|punto|arroba|a|guion bajo|y|guion",
    "fr": "inférieur à|supérieur à|égale|fois|puissance|slash|point|arobase|à|tiret bas|"
    "heures|tiret",
    "it": "minore di|maggiore di|uguale a|per|alla|barra|punto|chiocciola|a|underscore|e|trattino",
    "pt": "menor que|maior que|igual a|vezes|elevado a|barra|ponto|arroba|a|underline|e|hífen",
}

# For these the CLDR's word is misspelt, or is one that only mathematicians say.
_MINUS = {"hi": "माइनस", "id": "minus", "lt": "minus"}


@dataclass(frozen=True)
class Language:
    locale: Locale
    signs: dict[str, str]  # empty for a language whose names are not known

    @property
    def is_english(self) -> bool:
        return self.locale.language == "en"

    @functools.cached_property
    def minus(self) -> str:
        """Returns the word before a negative number. eSpeak drops the sign in most languages."""
        code = self.locale.language
        if code in _MINUS or not (engine := _engine(code)):
            return _MINUS.get(code, "minus")
        negative, positive = (engine.format_number(number).text for number in (-5, 5))
        return negative.replace(positive, "").strip(" \u200b")

    def cardinal(self, number: int) -> str:
        engine = _engine(self.locale.language)
        return engine.format_number(number).text if engine else str(number)

    def ordinal(self, number: int, gender: str = "masculine") -> str:
        """Returns the cardinal in a language for which the CLDR has no ordinals."""
        if engine := _engine(self.locale.language):
            for name in (f"spellout-ordinal-{gender}", "spellout-ordinal"):
                if name in engine.rulesets:
                    return engine.format_number(number, ruleset_names=[name]).text
        return self.cardinal(number)

    def amount(self, written: str) -> Decimal:
        """Parses a number with any marks. One before three digits is read as the locale does."""
        whole, mark, rest = re.split(r"([.,])(?=\d+$)|$", written, maxsplit=1)
        foreign = mark != numbers.get_decimal_symbol(self.locale)
        groups = (
            not mark
            or mark in whole
            or (foreign and len(rest) == 3 and whole.isdigit() and int(whole))
        )
        return Decimal(re.sub(r"\D", "", whole) + ("" if groups else ".") + rest)

    def written(self, amount: Decimal) -> str:
        """Formats an amount as eSpeak expects it, which reads plain numbers in every language."""
        return f"{amount:f}".replace(".", numbers.get_decimal_symbol(self.locale))


@functools.lru_cache(256)
def language_of(locale: str) -> Language | None:
    try:
        found = Locale.parse(locale := locale.replace("-", "_"))
    except (ValueError, UnknownLocaleError):  # the CLDR has Norwegian, but not Piper's no_NO
        return language_of(locale.rpartition("_")[0]) if "_" in locale else None
    names = _NAMES.get(found.language)
    return Language(found, dict(zip(_SIGNS, names.split("|"), strict=True)) if names else {})


def in_english(number: int, purpose: FormatPurpose = FormatPurpose.CARDINAL) -> str:
    english = _engine("en")
    assert english
    return english.format_number(number, purpose).text.replace("-", " ")


@functools.cache
def _engine(language: str) -> RbnfEngine | None:
    try:
        return RbnfEngine.for_language({"nb": "no"}.get(language, language))
    except ValueError:
        return None
