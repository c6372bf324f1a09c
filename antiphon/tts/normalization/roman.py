"""Reads Roman numerals, which eSpeak would call "roman" or take for words."""

import re
import unicodedata

from antiphon.tts.normalization.language import Language
from antiphon.tts.normalization.rules import Match, rule

_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}
_NUMERAL = r"(?=[IVXLCDM])M{0,3}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})"
_SMALL_NUMERAL = r"(?=[ivx]{2})x{0,3}(?:i[xv]|v?i{0,3})"
_ALSO_LETTERS = ("IV", "VI", "XX", "XXX")  # by themselves, these are seldom numerals in English

# What is numbered, in English, French, Spanish, Italian, Portuguese and German.
NUMBERED = (
    r"(?:world war|act|amendment|annex|appendix|article|book|bowl|category|chapter|class|division"
    r"|episode|figure|grade|level|part|phase|psalm|scene|schedule|section|stage|table|tier|title"
    r"|type|vatican|vol\.|volume|acte|annexe|chapitre|livre|partie|scène|titre|tome|acto|anexo"
    r"|artículo|capítulo|fase|libro|parte|siglo|tipo|título|tomo|articolo|atto|capitolo|secolo"
    r"|artigo|ato|livro|século|abschnitt|akt|band|kapitel|klasse|stufe|teil|typ)s?"
)
_KINGS = (
    "Abdullah Adrian Afonso Albert Alberto Alexander Alexandre Alessandro Alfonso Amenhotep "
    "Antiochus Baldwin Benedetto Benedict Benedicto Benedikt Benoît Bento Boniface Carl Carlo "
    "Carlos Casimir Charles Christian Clement Clemente Constantine Cyrus Darius David Edward "
    "Emanuele Emmanuel Enrico Enrique Federico Felipe Ferdinand Ferdinando Fernando Filipe Filippo "
    "Francesco Francis Francisco François Franz Frederick Frederik Friedrich Georg George Giovanni "
    "Gregorio Gregory Guillaume Gustaf Gustav Haakon Harald Harold Hassan Heinrich Henri Henry "
    "Innocent Ivan James Jean Johannes John Joseph João Juan Julius Justinian Karl Leo Leone "
    "Leopold León Louis Ludwig Luigi Luis Manuel Maximilian Mehmed Michael Mohammed Murad Napoleon "
    "Napoleone Napoleón Napoléon Nebuchadnezzar Nicholas Nicolas Otto Pablo Paolo Paul Paulo Pedro "
    "Peter Philip Philipp Philippe Pie Pio Pius Ptolemy Pío Rama Rameses Ramesses Ramses Ramsès "
    "Ramsés Richard Robert Selim Seti Sixtus Stephen Suleiman Thomas Thutmose Umberto Urban "
    "Wilhelm Willem William Xerxes King Pope Emperor Pharaoh Prince Sultan Tsar Roi Rey Re Rei "
    "Papa Pape König Kaiser Papst"
)
_QUEENS = (
    "Anne Caterina Catalina Catherine Cleopatra Cléopâtre Elisabeth Elisabetta Elizabeth Isabel "
    "Isabella Juana Katharina Margaret Margrethe Maria María Mary Élisabeth Queen Empress"
)
# The numeral may follow a surname or a second name, as in "John Smith III".
_REGNAL = re.compile(
    rf"\b(?:{'|'.join(_KINGS.split())}|(?P<queen>{'|'.join(_QUEENS.split())}))"
    r"(?: [A-ZÀ-Þ]\w*\.?){0,2} $"
)
_TITLED = r"\b(?:King|Queen|Pope|Emperor|Empress|Pharaoh|Sultan|Tsar) (?:[A-Z]\w+ ){1,2}$"
_NO_PRONOUN = r"$|[,.;:!?)]|['’]s\b| (?:and|of|in|to|is|has|died|reigned|ruled|became)\b"
_INTRAVENOUS = r" (?:access|antibiotics?|bags?|doses?|drips?|fluids?|infusions?|lines?|therapy)\b"
_GERMAN_ARTICLE = r"(?i)\b(?:der|die|das|(?P<inflects>de[mns]|[ai]m|vom|zu[mr])) $"
_LAST_ORDINAL = {"fr": 1, "es": 10, "pt": 10}  # after it, a ruler's number is a cardinal


def _value(numeral: str) -> int:
    values = [_VALUES[letter] for letter in numeral.upper()]
    return sum(-v if v < after else v for v, after in zip(values, [*values[1:], 0], strict=True))


@rule(r"[\u2160-\u217f]+")
def numeral_sign(found: Match, _: Language) -> str:
    return unicodedata.normalize("NFKC", found[0]).upper()


@rule(r"\b(?!Ver\b|Xe(?! s))((?=[IVX])X{0,3}(?:I[XV]|V?I{0,3}))((?<=\bI)er|(?<=\bI)re|ème|e)\b")
def french_ordinal(found: Match, language: Language) -> str:
    if language.locale.language != "fr":
        return found[0]
    return language.ordinal(_value(found[1]), "feminine" if found[2] == "re" else "masculine")


@rule(rf"(?<![\w'’&])(?<!\w\.)({_NUMERAL}|{_SMALL_NUMERAL})\b(?<=\w)(?!&)(\.?)")
def numeral(found: Match, language: Language) -> str:
    """Reads a numeral, if its context tells it from a word, an initial or an acronym."""
    written, stop = found[1], found[2]
    before, after = found.string[: found.start()], found.string[found.end(1) :]
    number, code = _value(written), language.locale.language
    figure = f"{number}{stop}" + " " * after.startswith("/")  # "II/III" is no fraction
    if noun := re.search(rf"(?i)\b({NUMBERED}) (?:[IVX]+(?: to | and |[-–/]))?$", before):
        return figure if _counts(written.upper(), noun, after, language) else found[0]
    if not re.fullmatch(r"(?i)[IVX]+|X?L[IVX]{2,}|XL[IVX]|M[CM]\w{2,}", written):
        return found[0]
    is_item = re.search(r"^ ?$|\($", before) and after[:1] in (".", ")") and len(written) > 1
    if written.islower():
        is_word = not language.is_english or written.upper() in _ALSO_LETTERS
        return _spelled_out(found, language) if is_word and not is_item else figure
    if re.match(_INTRAVENOUS, after):
        return _spelled_out(found, language)
    ruler = re.search(r"\b[А-Я][а-яё]+?(?P<queen>[ая])? $" if code == "ru" else _REGNAL, before)
    if ruler and not (len(written) == 1 and _is_letter(written, before, after, language)):
        is_ordinal_mark = code == "de" and after[1:]
        return _regnal(number, bool(ruler["queen"]), language) + ("" if is_ordinal_mark else stop)
    if len(written) == 1:
        return found[0]
    if code in ("es", "it", "pt", "ru") and (thing := re.match(r" ([A-Z]\w+|secolo|век\b)", after)):
        is_feminine = thing[1].endswith(("a", "ión", "ione", "ção"))
        return language.ordinal(number, "feminine" if is_feminine else "masculine")
    if code == "de" and stop and (article := re.search(_GERMAN_ARTICLE, before)):
        return language.ordinal(number) + "n" * bool(article["inflects"])
    follows_name = re.search(r"\b(?!(?:An|The|Your|His|Her) )[A-ZÀ-Þ][a-zß-ÿ]+ $", before)
    is_word = written in (_ALSO_LETTERS if language.is_english else ("VI", "XXX"))
    return _spelled_out(found, language) if is_word and not (follows_name or is_item) else figure


def _spelled_out(found: Match, language: Language) -> str:
    is_misread = language.is_english and found[1].upper() in ("IV", "XX")
    return "-".join(found[1].upper()) + found[2] if is_misread else found[0]


def _counts(written: str, noun: Match, after: str, language: Language) -> bool:
    """Returns whether the letters after such a noun as "chapter" are its number."""
    if written == "I" and language.is_english and noun[1].islower():
        earlier = noun.string[: noun.start()]
        has_article = re.search(r"(?i)\b(?:an?|the|this|that|my|after|in) $", earlier)
        is_kind = noun[1] in ("type", "stage", "phase", "class", "grade") and not has_article
        return is_kind or bool(re.match(r"$|[,.;:!?)]| (?:of|is)\b", after))
    if written == "X" and noun[1].lower().startswith(("typ", "tipo", "class", "figure", "table")):
        return False
    return bool(re.fullmatch(r"[IVX]+|(?!XL$)[IVXL]{2,}|[IVXLC]{3,}", written))


def _is_letter(written: str, before: str, after: str, language: Language) -> bool:
    """Returns whether one letter after a ruler's name is an initial, or the English pronoun."""
    if re.search(_TITLED, before):
        return False
    if re.match(r"\. (?!(?:He|She|It|The|His|Her)\b)[A-Z]", after):
        return True
    opens = written == "I" and re.fullmatch(r" ?\w+ ", before) and after.startswith(" was ")
    return written == "I" and language.is_english and not (opens or re.match(_NO_PRONOUN, after))


def _regnal(number: int, is_queen: bool, language: Language) -> str:
    code = language.locale.language
    if code not in ("en", "de", "es", "fr", "it", "pt", "ru") or number > _LAST_ORDINAL.get(
        code, 99
    ):
        return str(number)
    article = {"en": "the ", "de": "die " if is_queen else "der "}.get(code, "")
    return article + language.ordinal(number, "feminine" if is_queen else "masculine")
