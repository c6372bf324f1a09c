"""The few sentences that the server says by itself, and how it reads answers to them."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

Words = tuple[str, ...]


class Phrases(NamedTuple):
    one_moment: str
    confirm: str  # follows a read-back
    goodbye: str
    transfer: str
    yes: str  # answers that confirm, between commas
    courtesies: str = ""  # words that may stand beside a yes
    no: str = ""  # words that refuse or begin a correction
    again: str = ""  # words that ask to hear the question again


PHRASES = {
    "en": Phrases(
        *("One moment, please.", "Is that right?", "Goodbye.", "I'll put you through."),
        "yes, yeah, yep, yup, sure, okay, ok, alright, right, correct, exactly, perfect, fine, "
        "absolutely, of course, go ahead, go for it, do it, please do, confirm, confirmed, "
        "sounds good, sounds great, sounds right, that's good, that's it, that works",
        "please, thanks, thank you, that's, that is, it is, it's, that, all, i, oh, um, uh, great",
        "no, nope, nah, not, don't, wrong, incorrect, cancel, stop, wait, but, actually, uh uh, "
        "mm mm, negative, nevermind",
        "again, repeat, pardon, sorry what",
    ),
    "de": Phrases(
        *("Einen Moment, bitte.", "Ist das richtig?", "Auf Wiederhören.", "Ich verbinde Sie."),
        "ja, jawohl, genau, richtig, stimmt, korrekt, passt, gern, gerne, okay, ok, in ordnung",
        "bitte, danke, das, ist, so, äh",
        "nein, nee, nö, nicht, falsch, halt, stopp, abbrechen, aber",
        "nochmal, noch einmal, wiederholen",
    ),
    "es": Phrases(
        *("Un momento, por favor.", "¿Es correcto?", "Adiós.", "Le paso la llamada."),
        "sí, si, claro, vale, correcto, exacto, perfecto, de acuerdo, adelante, está bien, eso es",
        "por favor, gracias, es",
        *("no, mal, incorrecto, cancelar, cancele, espere, pero", "repetir, repita, otra vez"),
    ),
    "fr": Phrases(
        *("Un instant, s'il vous plaît.", "Est-ce correct ?", "Au revoir.", "Je vous transfère."),
        "oui, ouais, d'accord, exact, exactement, correct, parfait, c'est ça, c'est bon, okay, ok",
        "s'il vous plaît, merci, c'est, euh",
        *("non, pas, faux, annuler, annulez, attendez, mais", "répéter, répétez, pardon"),
    ),
    "it": Phrases(
        *("Un momento, per favore.", "È corretto?", "Arrivederci.", "Trasferisco la chiamata."),
        "sì, si, certo, esatto, giusto, corretto, perfetto, va bene, d'accordo, okay, ok",
        "per favore, grazie, è",
        *("no, non, sbagliato, annulla, aspetti, ma", "ripetere, ripeta"),
    ),
    "nl": Phrases(
        *("Een ogenblik, alstublieft.", "Klopt dat?", "Tot ziens.", "Ik verbind u door."),
        "ja, jazeker, klopt, precies, prima, goed, graag, akkoord, oké, ok",
        "alstublieft, bedankt, dank u, dat, is",
        *("nee, neen, niet, fout, stop, annuleren, wacht, maar", "herhalen, nog een keer"),
    ),
    "pt": Phrases(
        *("Um momento, por favor.", "Está correto?", "Até logo.", "Vou transferir a chamada."),
        "sim, claro, certo, correto, exato, perfeito, isso, isso mesmo, pode ser, okay, ok",
        "por favor, obrigado, obrigada, está, é",
        *("não, errado, cancelar, cancele, espere, mas", "repetir, repita, de novo"),
    ),
}


def phrases_for(language: str | None) -> Phrases:
    return PHRASES.get(language or "", PHRASES["en"])


def is_yes(text: str, phrases: Phrases) -> bool:
    """Whether the text says yes and nothing else, so that "yes, but a small one" does not."""
    agreeing = _listed(phrases.yes)
    found, others = _split(text, agreeing | _listed(phrases.courtesies))
    return bool(found & agreeing) and not others


def is_unclear(text: str, phrases: Phrases, values: Iterable[str]) -> bool:
    """Whether the text asks to hear a question again, or may be a yes that was misheard.

    A no is clear, and so is a correction: a figure, one of the `values`, or several other words.
    """
    corrections = _listed(phrases.no) | {(word,) for value in values for word in _words(value)}
    if re.search(r"\d", text) or _split(text, corrections)[0]:
        return False
    _, others = _split(text, _listed(f"{phrases.yes},{phrases.courtesies}"))
    return others <= 1 or bool(_split(text, _listed(phrases.again))[0])


def _listed(phrases: str) -> set[Words]:
    return set(map(_words, phrases.split(","))) - {()}


def _split(text: str, known: set[Words]) -> tuple[set[Words], int]:
    """Return the `known` phrases in a text, longest first, and the number of its other words."""
    words, found, others, at = _words(text), set(), 0, 0
    lengths = sorted(set(map(len, known)), reverse=True)
    while at < len(words):
        phrase = next((each for n in lengths if (each := words[at : at + n]) in known), ())
        found |= {phrase} - {()}
        others, at = others + (not phrase), at + (len(phrase) or 1)
    return found, others


def spoken(value: Any) -> str:
    """Put a tool's name or arguments into words."""
    if isinstance(value, dict):
        given = {name: each for name, each in value.items() if each not in (None, "", [], {})}
        return ", ".join(f"{spoken(name)}: {spoken(each)}" for name, each in given.items())
    if isinstance(value, list):
        return "; ".join(map(spoken, value))
    text = str(value).lower() if isinstance(value, bool) else str("" if value is None else value)
    return text.replace("_", " ") if text.isidentifier() else text


def _words(text: str) -> Words:
    return tuple(re.findall(r"[^\s,.!?¡¿;:…。、，！？।\"-]+", text.lower().replace("\u2019", "'")))
