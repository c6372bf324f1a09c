"""Tells digits that name something, and are read one by one, from those that count."""

import re

from antiphon.tts.normalization.language import Language
from antiphon.tts.normalization.rules import Match, digit_by_digit, rule

# The words are English, French, Spanish, Italian, Portuguese, German and Hindi.
_CODE_WORDS = (
    r"(?:(?:pass|post|zip)?code|zip|pin|otp|password|extension|ending(?: in)?|dial"
    r"|(?:account|booking|card|case|claim|confirmation|customer|flight|invoice|member|order|phone"
    r"|policy|reference|serial|ticket|tracking) (?:number|no\.|id)|last \w+ digits"
    r"|code postal|c[óo]digo(?: postal)?|codice|cep|plz|postleitzahl|\w{4,}(?:code|nummer)|कोड|पिन)"
)
# After these, a number may also be a count or a year: "order 2500 screws".
_THING_WORDS = (
    r"(?:account|booking|card|case|claim|ends (?:in|with)|flight|id|invoice|order|policy|ref\.?"
    r"|reference|room|ticket|carte|commande|vol|cuenta|pedido|tarjeta|vuelo|carta|ordine|volo"
    r"|cartão|conta|voo|bestellung|flug|karte|konto)"
)
_AMOUNT_WORDS = (
    r"(?:about|answer|approximately|around|balance|costs?|equals?|minus|nearly|only|over|plus"
    r"|population|price|product|result|roughly|scored?|sum|times|total|than|divided by|environ"
    r"|résultat|aproximadamente|resultado|circa|risultato|totale|ergebnis|etwa|summe)"
)
_LINK = r"(?: (?:is|was|are|of|est|es|è|é|ist|lautet|है))?"
# A clause must not end on one of these, or its number would be read without it.
LEADS_TO_NUMBER = rf"(?i:(?<!\w)(?:{_CODE_WORDS}|{_THING_WORDS}|{_AMOUNT_WORDS}){_LINK})"
# What hides digits, as in "****4821" and "xxx-xx-1234". Fewer stars are Markdown's.
MASK = r"(?:(?:\\?\*){4,}+|\*{3}(?!\d+[^*]*\*{3})|[•●]{2,}+|[xX]{3,}+|#{3,}+)"
MASKED = rf"(?<!\w)(?:\d{{3,6}}[ -]?)?{MASK}(?:[ -]?(?:\\?[*•●xX#])++)*+[ -]?\d+(?:[ -]\d{{4}}\b)*"

_WHOLE = r"(?![.,:/]?\d|\w)"
_NOT_COUNTED = re.compile(  # what may follow a number that counts nothing
    r"$| ?[,.;:!?)\"”]| (?:est|et|ou|es|y|o|è|e|é|ist|und|oder|ein|है)(?!\w)"
)
_PLURAL = re.compile(
    r"(?: (?!(?:and|as|at|for|in|is|on|or|to|was|with)\b)[a-z]+)??"
    r" (?!(?:was|is|has|as|its|this|does|yes|thanks|\w+ss)\b)"
    r"(?:[a-z]+s|people|men|women|children|feet|percent|dollar|euro|yen|won|yuan|more|left)\b"
)


def _is_counted(found: Match, language: Language) -> bool:
    after = re.sub(r"^(?: \w{1,3} |[-–])[\d,]+", "", found.string[found.end() :])  # a range's end
    if re.match(r" ?[-+−×*/=<>^%] ?\d", after):
        return True
    if language.is_english:
        return bool(_PLURAL.match(after))
    is_town = language.locale.language != "de" and after[1:2].isupper()
    return not (_NOT_COUNTED.match(after) or is_town)


@rule(MASKED)
def masked(found: Match, _: Language) -> str:
    return f" {digit_by_digit(found[0])}"


@rule(
    rf"((?i:(?<!\w){_CODE_WORDS}{_LINK} ?:? #?)|(?i:\bcall )(?=(?:[2-9]11|999|112)\b)"
    r"|(?:, |^ ?)[A-Z]{2} (?=\d{5}\b))(\d{3,}(?:-\d+)*)\b(?![.,]\d)"
)
def named(found: Match, _: Language) -> str:
    return found[1].removesuffix("#") + digit_by_digit(found[2])


@rule(r"(?<=[A-Z])-?(?!(?:19|20)\d\d\b)(\d{4,})(?<!000)(?![.,]?\d)")
def lettered(found: Match, _: Language) -> str:
    return f" {digit_by_digit(found[1])} "


@rule(rf"(?<![\w.,:/\u202f])(?!0)\d{{4,6}}(?<!00){_WHOLE}")
def bare(found: Match, language: Language) -> str:
    """Reads bare digits as a code, as people give an amount separators, a unit or round digits."""
    before = found.string[: found.start()]
    is_amount = re.search(
        rf"(?i)(?:\b{_AMOUNT_WORDS}{_LINK}:?|[+−×*/=<>^~]|\d \w{{1,3}}|\d ?[-–]|(?<!\w)[-–]) ?$",
        before,
    )
    if is_amount or before.endswith(f"{language.minus} ") or _is_counted(found, language):
        return found[0]
    is_named = re.search(rf"(?i)(?:\b{_THING_WORDS}{_LINK}:? (?:number )?|#)$", before)
    is_code = len(found[0]) > 4 or (is_named and not found[0].startswith(("19", "20")))
    return digit_by_digit(found[0]) if is_code else found[0]
