import json
import subprocess
import sys

import pytest

from tests import support

pytestmark = pytest.mark.slow

# In a process of its own, and on a thread as in the engine, so that the heap is new.
SPEAK = """
import json, sys, threading, psutil
from antiphon.config.engine import EngineArgs
from antiphon.engine.worker import Assignment
from antiphon.models.device.platform import configure_process
from antiphon.tts.piper.worker import PiperWorker, Say
from antiphon.config.models import VoiceArgs
from antiphon.tts.normalization.verbalize import verbalize

def work():
    configure_process()
    worker = PiperWorker(VoiceArgs(voice=(sys.argv[1],)), EngineArgs())
    for voice, text in json.loads(sys.argv[2]):
        phonemes = worker.describe()["espeak"][voice].phonemize(verbalize(text, ""))
        task = Say(text, voice, 1, 8000, phonemes)
        steps = list(worker.compute([Assignment(task, None)]))
        seconds = sum(len(step.value) for step in steps if step) / 8000
        megabytes = psutil.Process().memory_info().rss / 2**20
        print(json.dumps([megabytes, seconds, len(steps)]))

threading.Thread(target=work).start()
"""
SENTENCE = (
    "The old lighthouse keeper climbed the winding stairs every evening "
    "and watched the fishing boats come back before dark."
)


@pytest.fixture
def speak(tmp_path):
    """Voices a, b and c say clauses. Of each: megabytes after it, its seconds, and its pauses."""

    def speak(*clauses):
        for name in {voice for voice, _ in clauses}:
            support.link_voice(tmp_path, name)
        lines = subprocess.check_output(
            [sys.executable, "-c", SPEAK, tmp_path, json.dumps(clauses)]
        )
        return zip(*map(json.loads, lines.splitlines()), strict=True)

    return speak


def test_memory_stays_level_after_the_longest_clause_whichever_voice_speaks(speak):
    clauses = [("abc"[n % 3], SENTENCE[: 40 + 20 * (n % 4)]) for n in range(12)]
    megabytes, _, _ = speak(("a", SENTENCE), *clauses)
    assert max(megabytes) - min(megabytes) < 20


def test_a_clause_of_numbers_is_said_whole_but_in_parts_of_an_ordinary_size(speak):
    number = "777777"
    clauses = [("a", text) for text in (SENTENCE, number, " ".join([number] * 12))]
    megabytes, seconds, pauses = speak(*clauses)
    assert all(count > length / 2 for count, length in zip(pauses, seconds, strict=True))
    assert seconds[2] == pytest.approx(12 * seconds[1], rel=0.25)
    assert megabytes[2] - megabytes[0] < 200


def test_a_number_of_any_length_is_read_to_its_end(speak):
    _, seconds, _ = speak(("a", "7" * 40), ("a", "7" * 80))
    assert seconds[1] == pytest.approx(2 * seconds[0], rel=0.2)
