"""Text to Kokoro's phonemes: eSpeak's IPA, with one letter for each diphthong and affricate."""

import re
import unicodedata
from collections.abc import Sequence

from antiphon.tts.espeak import EspeakVoice

# By the first letter of a voice's name. eSpeak reads neither kanji nor tones as Kokoro needs them,
# so the Japanese and Chinese voices are left out.
LOCALES = {"a": "en_US", "b": "en_GB", "e": "es_ES", "f": "fr_FR"}
LOCALES |= {"h": "hi_IN", "i": "it_IT", "p": "pt_BR"}
_ESPEAK = {"en_US": "en-us", "en_GB": "en", "pt_BR": "pt-br"}

_JOINED = {"aɪ": "I", "aʊ": "W", "eɪ": "A", "oʊ": "O", "əʊ": "Q", "ɔɪ": "Y", "dʒ": "ʤ", "tʃ": "ʧ"}
_ENGLISH = _JOINED | {"e": "A", "o": "ɔ", "ɐ": "ə", "ɚ": "əɹ", "r": "ɹ", "x": "k", "ɬ": "l"}
_ENGLISH |= {"n̩": "ᵊn", "ʔ": "t", "ɾ": "T", "ʲ": "", "\u0303": ""}
_SPELLINGS = {
    "en_US": _ENGLISH | {"ɜːɹ": "ɜɹ", "ɜː": "ɜɹ", "ɪə": "iə", "ː": ""},
    "en_GB": _ENGLISH | {"eə": "ɛː", "iə": "ɪə"},
    "it_IT": _JOINED | {"ts": "ʦ", "dz": "ʣ"},
}


def espeak_voice(voice: str) -> EspeakVoice:
    locale = LOCALES[voice[0]]
    return EspeakVoice(_ESPEAK.get(locale, locale[:2]))


def from_espeak(phonemes: Sequence[str], voice: str) -> str:
    ipa = " ".join("".join(phonemes).split()).replace(unicodedata.normalize("NFD", "ç"), "ç")
    spelling = _SPELLINGS.get(LOCALES[voice[0]], _JOINED)
    longest_first = "|".join(sorted(spelling, key=len, reverse=True))
    return re.sub(longest_first, lambda sound: spelling[sound[0]], ipa)
