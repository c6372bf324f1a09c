"""The few sentences that the server says by itself, and the answers that it takes for a yes."""

import re
from typing import Any, NamedTuple


class Phrases(NamedTuple):
    one_moment: str
    confirm: str  # follows a read-back
    goodbye: str
    transfer: str
    yes: str  # answers that confirm, between commas
    courtesies: str = ""  # words that may stand beside a yes


PHRASES = {
    "en": Phrases(
        *("One moment, please.", "Is that right?", "Goodbye.", "I'll put you through."),
        "yes, yeah, yep, yup, sure, okay, ok, alright, right, correct, exactly, perfect, fine, "
        "absolutely, of course, go ahead, go for it, do it, please do, confirm, confirmed, "
        "sounds good, sounds great, sounds right, that's good, that's it, that works",
        "please, thanks, thank you, that's, that is, it is, it's, that, all, i, oh, um, uh, great",
    ),
    "de": Phrases(
        *("Einen Moment, bitte.", "Ist das richtig?", "Auf Wiederhören.", "Ich verbinde Sie."),
        "ja, jawohl, genau, richtig, stimmt, korrekt, passt, gern, gerne, okay, ok, in ordnung",
        "bitte, danke, das, ist, so, äh",
    ),
    "es": Phrases(
        *("Un momento, por favor.", "¿Es correcto?", "Adiós.", "Le paso la llamada."),
        "sí, si, claro, vale, correcto, exacto, perfecto, de acuerdo, adelante, está bien, eso es",
        "por favor, gracias, es",
    ),
    "fr": Phrases(
        *("Un instant, s'il vous plaît.", "Est-ce correct ?", "Au revoir.", "Je vous transfère."),
        "oui, ouais, d'accord, exact, exactement, correct, parfait, c'est ça, c'est bon, okay, ok",
        "s'il vous plaît, merci, c'est, euh",
    ),
    "it": Phrases(
        *("Un momento, per favore.", "È corretto?", "Arrivederci.", "Trasferisco la chiamata."),
        "sì, si, certo, esatto, giusto, corretto, perfetto, va bene, d'accordo, okay, ok",
        "per favore, grazie, è",
    ),
    "nl": Phrases(
        *("Een ogenblik, alstublieft.", "Klopt dat?", "Tot ziens.", "Ik verbind u door."),
        "ja, jazeker, klopt, precies, prima, goed, graag, akkoord, oké, ok",
        "alstublieft, bedankt, dank u, dat, is",
    ),
    "pt": Phrases(
        *("Um momento, por favor.", "Está correto?", "Até logo.", "Vou transferir a chamada."),
        "sim, claro, certo, correto, exato, perfeito, isso, isso mesmo, pode ser, okay, ok",
        "por favor, obrigado, obrigada, está, é",
    ),
}


def phrases_for(language: str | None) -> Phrases:
    return PHRASES.get(language or "", PHRASES["en"])


def is_yes(text: str, phrases: Phrases) -> bool:
    """Whether the text says yes and nothing else, so that "yes, but a small one" does not."""
    agreeing = set(map(_words, phrases.yes.split(",")))
    known = sorted(agreeing | set(map(_words, phrases.courtesies.split(","))), key=len)[::-1]
    rest, agrees = _words(text), False
    while found := next((each for each in known if each and rest[: len(each)] == each), None):
        rest, agrees = rest[len(found) :], agrees or found in agreeing
    return agrees and not rest


def spoken(value: Any) -> str:
    """Put a tool's name or arguments into words."""
    if isinstance(value, dict):
        given = {name: each for name, each in value.items() if each not in (None, "", [], {})}
        return ", ".join(f"{spoken(name)}: {spoken(each)}" for name, each in given.items())
    if isinstance(value, list):
        return "; ".join(map(spoken, value))
    text = str(value).lower() if isinstance(value, bool) else str("" if value is None else value)
    return text.replace("_", " ") if text.isidentifier() else text


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,.!?¡¿;:…。、，！？।\"-]+", text.lower().replace("\u2019", "'")))
