"""No text ends the server, changes another caller's words, or is read only in part."""

import asyncio
import collections
import contextlib
import os
import signal
import subprocess
import sys
import time
import unicodedata
from random import Random

import psutil
import pytest
from piper import PiperConfig, PiperVoice

from antiphon.errors import EngineError, RequestError
from antiphon.tts import espeak
from antiphon.tts.clauses import Clauses
from antiphon.tts.espeak import EspeakVoice
from antiphon.tts.reading.verbalize import verbalize

ENGLISH = EspeakVoice("en-us")
VOICES = {"en_US": "en-us", "en_GB": "en", "es_ES": "es", "fr_FR": "fr", "hi_IN": "hi"}
VOICES |= {"it_IT": "it", "pt_BR": "pt-br", "de_DE": "de", "ru_RU": "ru", "zh_CN": "cmn"}
VOICES |= {"vi_VN": "vi", "ko_KR": "ko", "": "el"}

# Stands for Piper's eSpeak, and fails as a text's words tell it to.
FAULTY = """
import os, signal

class EspeakPhonemizer:
    def phonemize(self, voice, text):
        if "crash" in text or "bad pair" in text:
            os.kill(os.getpid(), signal.SIGSEGV)
        if "stall" in text:
            signal.pause()
        while "spin" in text:
            pass
        return [list(text)]
"""


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    (tmp_path / "phonemize_espeak.py").write_text(FAULTY)
    with contextlib.closing(espeak.ForkServer(tmp_path)) as server:
        monkeypatch.setattr(espeak, "fork_server", lambda: server)
        yield tmp_path


def processes(folder):
    """The fork server of that folder and its forks, oldest first."""
    every = psutil.process_iter(["cmdline"])
    found = [each for each in every if str(folder) in (each.info["cmdline"] or [])[3:4]]
    return sorted(found, key=lambda each: each.create_time())


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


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
    with pytest.raises(EngineError, match="zz"):
        EspeakVoice("zz").phonemize("Hi")


def test_after_a_crash_the_text_is_read_in_halves_or_refused(faulty, caplog):
    assert "".join(ENGLISH.phonemize("a bad pair")) == "a bad pair"
    assert "eSpeak crashed" in caplog.text and "pair" not in caplog.text
    with pytest.raises(RequestError, match=r"cannot pronounce.*crash"):
        ENGLISH.phonemize("one two three crash four five six")
    assert ENGLISH.phonemize("next") == list("next")


@pytest.mark.parametrize(("word", "limit"), [("spin", "CPU_SECONDS"), ("stall", "STALL_SECONDS")])
def test_a_hang_is_ended(faulty, monkeypatch, word, limit):
    monkeypatch.setattr(espeak, limit, 0.1 if word == "spin" else 1.5)
    monkeypatch.setattr(espeak, "_MAX_CRASHES", 0)
    with pytest.raises(RequestError, match=word):
        ENGLISH.phonemize(word)
    assert ENGLISH.phonemize("next") == list("next")
    wait_for(lambda: len(processes(faulty)) == 1)


async def test_others_are_read_while_one_text_hangs(faulty, monkeypatch):
    monkeypatch.setattr(espeak, "_MAX_CRASHES", 0)
    hung = asyncio.create_task(ENGLISH.phonemize_async("stall"))
    await asyncio.to_thread(wait_for, lambda: len(processes(faulty)) == 2)
    assert await ENGLISH.phonemize_async("other") == list("other")
    assert not hung.done()
    espeak.fork_server().close()
    with pytest.raises(RequestError):
        await hung


def test_a_fork_server_that_was_killed_costs_no_request(faulty):
    ENGLISH.phonemize("first")
    wait_for(lambda: len(processes(faulty)) == 1)
    processes(faulty)[0].kill()
    assert ENGLISH.phonemize("second") == list("second")


def test_a_killed_server_leaves_no_process_behind(faulty):
    code = "from antiphon.tts.espeak import *\n"
    code += f"ForkServer({str(faulty)!r}).run(EspeakVoice('en'), 'stall')"
    with subprocess.Popen([sys.executable, "-c", code]) as server:
        wait_for(lambda: len(processes(faulty)) == 2)
        os.kill(server.pid, signal.SIGKILL)
    wait_for(lambda: not processes(faulty))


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
