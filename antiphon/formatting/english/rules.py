"""The order in which the English rules are tried."""

from antiphon.formatting.english import amounts, codes, dates, letters, times
from antiphon.formatting.english.numbers import may_start_number, read_decimals, read_groups
from antiphon.formatting.english.words import MONTHS, ZEROS
from antiphon.formatting.scanner import Cursor, Rewrite


def figures(cursor: Cursor) -> Rewrite | None:
    token = cursor[0]
    key = token.key
    if key in MONTHS:
        return dates.month_first(cursor)
    if key[:1] in ("$", "€"):
        return amounts.written_money(cursor)
    if key == "plus":
        return codes.international(cursor)
    if may_start_number(key):
        return _number(cursor)
    if key in ("a", "hundred") and (found := amounts.amount(cursor)):
        return found
    return letters.spelling(cursor) if len(key) == 1 or token.core.isupper() else None


def _number(cursor: Cursor) -> Rewrite | None:
    found = times.time_of_day(cursor) or letters.spelling(cursor) or dates.day_first(cursor)
    groups = [] if found else read_groups(cursor)
    if found := found or dates.year(cursor) or codes.code(cursor, groups):
        return found
    if cursor[0].key in ZEROS:
        return None
    adjacent = next((at for at, group in enumerate(groups) if group.gap), len(groups))
    while adjacent > 1 and codes.is_word(cursor, groups[adjacent - 1]):
        adjacent -= 1
    if adjacent > 1:  # "four fifty" may be 450, 4:50 or 4.50
        return cursor.keep(read_decimals(cursor, groups[adjacent - 1].end)[1])
    return amounts.amount(cursor)
