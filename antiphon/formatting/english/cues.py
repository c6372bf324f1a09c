"""What the words before a number say about its kind."""

import re

from antiphon.formatting.scanner import Cursor

_CODES = (
    r"numbers?(?! of)|code|zip|zipcode|postcode|pin|id|account|address|extension|reference"
    r"|confirmation|passcode|password|serial|digits|dial|enter|cvv|cvc|ssn|social|phone|telephone"
    r"|ending|ends in|last (?:four|4)"
)
_LABELS = (
    r"room|suite|apartment|apt|unit|box|flight|route|highway|gate|seat|platform|page|chapter"
    r"|section|option|version|press|extension|enter|dial"
)
_LINK = r"(?: (?:is|was|it's|that's|in|with|be|will|would|should|u[hm]))*"
_NAMED = re.compile(rf"\b(?:(?:{_CODES}){_LINK}|{_LABELS})$")
_LABEL = re.compile(rf"(?:{_LABELS})")
_PRICE = re.compile(
    r"\b(?:cost|price|pa(?:y|id)|charge|fees?\b|owe|total|amount|balance|bill\b|worth|sell|sold"
    r"|only|spen[dt]|sales|stock|shares|stood at|weigh|in (?:my|the|your) account)|[$€£]"
)
# The kinds of long number. If several were named, the last one counts.
_KINDS = re.compile(
    r"\b(?:(?P<expiration>expir\w*|valid (?:thr\w+|until))"
    r"|(?P<cvv>cvv|cvc|cv2|(?:security|verification) code|on the back)"
    r"|(?P<ssn>social|ssn)"
    r"|(?P<card>card|visa|mastercard|amex)"
    r"|(?P<phone>(?:tele|cell)?phone|mobile|cell|fax|(?:call|reach|text) (?:me|us|you|them|back))"
    r"|(?P<zip>zip|zipcode|postal code|postcode)"
    r"|(?P<other>account|routing|reference|confirmation|order|serial|tracking|policy|member\w*|id"
    r"|invoice|customer|case|ticket|pin))\b"
)


def follows_name(cursor: Cursor) -> bool:
    """Whether the words just before announce a code, as "my number is" and "room" do."""
    return bool(_NAMED.search(cursor.context)) or _follows_letters(cursor)


def follows_label(cursor: Cursor) -> bool:
    return bool(_LABEL.fullmatch(cursor.previous)) or _follows_letters(cursor)


def _follows_letters(cursor: Cursor) -> bool:
    return bool(cursor.previous and re.fullmatch("[A-Z]{3,}", cursor.history[-1].core))


def may_be_price(cursor: Cursor) -> bool:
    return bool(_PRICE.search(" ".join(token.key for token in cursor.history[-7:])))


def announced_kind(cursor: Cursor) -> str | None:
    """Return the kind of long number that was asked for or last spoken of, such as "phone"."""
    if cursor.expected.answer == "digits" and cursor.expected.topic not in ("", "other"):
        return cursor.expected.topic
    kinds = [found.lastgroup for found in _KINDS.finditer(cursor.context)]
    return kinds[-1] if kinds else None
