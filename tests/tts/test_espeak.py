"""No text ends the server, changes another caller's words, or is read only in part."""

import collections
import unicodedata
from random import Random

import pytest
from piper import PiperConfig, PiperVoice

from antiphon.errors import RequestError
from antiphon.tts import espeak_fork
from antiphon.tts.clauses import Clauses
from antiphon.tts.espeak import EspeakVoice
from antiphon.tts.normalization.verbalize import verbalize
from tests.isolation import faults

ENGLISH = EspeakVoice("en-us")
VOICES = {"en_US": "en-us", "en_GB": "en", "es_ES": "es", "fr_FR": "fr", "hi_IN": "hi"}
VOICES |= {"it_IT": "it", "pt_BR": "pt-br", "de_DE": "de", "ru_RU": "ru", "zh_CN": "cmn"}
VOICES |= {"vi_VN": "vi", "ko_KR": "ko", "": "el"}


@pytest.mark.parametrize(
    ("name", "text", "clusters"),
    [
        ("en-us", "My time, please. Why not?", (("a", "ɪ"),)),
        ("de", "Guten Tag! Es sind 25 Grad.", ()),
        ("ar", "ذهب الولد إلى المدرسة.", ()),
    ],
)
def test_the_phonemes_are_those_that_piper_would_give_its_model(name, text, clusters):
    config = PiperConfig(1, 1, 1, name, {}, "espeak", vowel_clusters=set(clusters))
    sentences = PiperVoice(None, config).phonemize(text)
    expected = [phoneme for sentence in sentences for phoneme in (*sentence, " ")][:-1]
    assert EspeakVoice(name, clusters).phonemize(text) == expected


def test_a_text_adds_nothing_to_the_next():
    """Within one process, eSpeak would open the next text with "dot"."""
    alone = ENGLISH.phonemize("The end.")
    ENGLISH.phonemize("Well..")
    assert ENGLISH.phonemize("The end.") == alone


@pytest.mark.parametrize("unit", ["a.", "é.", "x", "字", "ሀለሐ ", "well-"])
def test_a_run_that_would_overflow_espeak_is_read_to_its_end(unit):
    count = 200 // len(unit) // 10
    short, long = (len(ENGLISH.phonemize(unit * count * times)) for times in (1, 10))
    assert long == pytest.approx(10 * short, rel=0.2)


def test_a_voice_that_espeak_lacks_is_named():
    with pytest.raises(RuntimeError, match="zz"):
        EspeakVoice("zz").phonemize("Hi")


def test_after_a_crash_the_text_is_read_in_halves_or_refused(monkeypatch, caplog):
    monkeypatch.setattr(espeak_fork, "phonemize", faults.phonemize)
    assert "".join(ENGLISH.phonemize("a bad pair")) == "a bad pair"
    assert "eSpeak crashed" in caplog.text and "pair" not in caplog.text
    with pytest.raises(RequestError, match=r"cannot pronounce.*crash"):
        ENGLISH.phonemize("one two three crash four five six")
    assert ENGLISH.phonemize("next") == list("next")


def scripts():
    """Unicode's characters by the first word of their names, such as LATIN, THAI or DIGIT."""
    found = collections.defaultdict(list)
    for character in map(chr, range(0x20000)):
        found[unicodedata.name(character, "UNNAMED").split()[0]].append(character)
    return [characters for characters in found.values() if len(characters) >= 10]


SCRIPTS = scripts()


def text_of(script, random):
    """eSpeak's faults show where a few characters come again and again."""
    alphabet = random.choices(script, k=3) + random.choices(random.choice(SCRIPTS), k=1)
    alphabet += random.choices("...,-' 19aI!?*", k=random.choice([0, 2, 4]))
    unit = "".join(random.choices(alphabet, k=random.choice([1, 2, 3, 6, 50])))
    return (unit * random.choice([1, 10, 100]))[:200]


def check_is_read_to_its_end(text, locale):
    voice, cutter = EspeakVoice(VOICES[locale]), Clauses()
    for clause in cutter.push(text) + cutter.flush():
        ending = voice.phonemize(f"{verbalize(clause, locale)}, banana")[-4:]
        assert ending == voice.phonemize("a, banana")[-4:], (locale, clause)


def test_every_script_is_read():
    random = Random(0)
    assert len(SCRIPTS) > 150
    for script in SCRIPTS:
        check_is_read_to_its_end(text_of(script, random), random.choice(list(VOICES)))
