"""Real recordings from which a model once lost words, or invented some."""

import contextlib
import functools
import os
import re
from pathlib import Path

import numpy as np
import pytest

from antiphon import Transcriber
from antiphon.asr.language.tracker import is_written_in
from antiphon.audio.files import AudioFile
from antiphon.config.models import SpeechArgs
from antiphon.runtime.defaults import SMALL
from tests.support import corpus, silence, words

pytestmark = pytest.mark.slow

PAIR = ",".join(SpeechArgs().models)  # the defaults that do not load on demand
NAMES = "Kubernetes, Grafana, Anneliese, PostgreSQL, Terraform, Siobhan"
KINDS = "librispeech-clean", "multilingual", "telephone", "short", "nonspeech"


@pytest.fixture(scope="module", params=[PAIR, "openai/whisper-base"])
def transcriber(request):
    corpus()
    with Transcriber(request.param) as loaded:
        yield loaded


def clips(name):
    return sorted((c for c in corpus(*KINDS) if name in str(c["path"])), key=lambda c: c["path"])


@functools.cache
def load(name):
    with clips(str(name))[0]["path"].open("rb") as file:
        return np.concatenate(list(AudioFile(file).blocks()))


def joined(*parts):
    """Each is a recording's name, samples, or seconds of silence."""
    parts = [load(part) if isinstance(part, str) else part for part in parts]
    return np.concatenate([part if np.ndim(part) else silence(part) for part in parts])


def finals(transcriber, samples, **options):
    with contextlib.closing(transcriber.listen(iter([samples]), **options)) as heard:
        return [event.text for event in heard if hasattr(event, "text") and event.text]


@pytest.fixture(params=["upload", "live"])
def hear(request, transcriber):
    def hear(*parts, **options):
        if request.param == "upload":
            return " ".join(words(transcriber.transcribe(joined(*parts), **options).text))
        return " ".join(words(" ".join(finals(transcriber, joined(*parts), **options))))

    return hear


def test_a_short_sentence_after_a_long_one_is_kept(hear):
    assert "have to check some more" in hear("1988-147956-0007", "1988-24833-0027")
    assert "savagely" in hear("673-143397-0014", 0.3, "777-126732-0072")


def test_a_quiet_sentence_between_loud_ones_is_kept(hear):
    quiet = load("3752-4944-0058") * 10 ** (-25 / 20)
    heard = hear("6241-61943-0019", 0.4, quiet, 0.4, "2428-83705-0031")
    assert "report this to the government" in heard


def test_a_sentence_that_is_said_three_times_is_written_three_times(hear):
    [clip] = [c for c in corpus(*KINDS) if c.get("text") == "LOMBROSO IS AN ASS"]
    assert hear(*[str(clip["path"]), 0.5] * 3).count("an ass") == 3


def test_so_is_one_that_is_said_eight_times(hear):
    assert hear(*["3752-4944-0058", 0.4] * 8).count("report this") == 8


@pytest.mark.parametrize("gap", [0, 0.5])
def test_music_between_sentences_gives_no_word(hear, gap):
    music = load("music-vibe-ace")[: 40 * 16_000]
    assert "to lose such is" in hear("6241-61943-0019", gap, music, gap, "2428-83705-0031")


def test_a_change_of_language_is_followed(hear):
    heard = hear("fleurs-de-004", 1, "en/privacy-incorrect")
    assert "auf der spitze" in heard and heard.endswith("that number is not valid")


def test_a_sentence_in_another_language_is_not_left_out_of_a_call(hear):
    assert "agent" in hear("ru/vm-whichbox", 1, "en/agent-user")


def test_a_prompt_that_is_said_again_is_written(hear):
    prompt = "then back i turned my face to those high"
    assert hear("84-121550-0012", prompt=prompt).startswith(prompt)


def single_words_right(transcriber, **hints):
    return sum(
        words(transcriber.transcribe(clip["path"], language="en", **hints).text)
        == words(clip["text"])
        for clip in clips("_nohash")
    )


@pytest.fixture(scope="module")
def right_without_hints(transcriber):
    return single_words_right(transcriber)


@pytest.mark.parametrize(
    "hints", [{"hotwords": NAMES}, {"prompt": NAMES}, {"prompt": "Grafana, Siobhan, and Terraform"}]
)
def test_a_list_of_names_spoils_no_single_word(transcriber, right_without_hints, hints):
    assert single_words_right(transcriber, **hints) >= right_without_hints > 30


@pytest.mark.parametrize("lead", [0.02, 0.5])
def test_a_word_that_begins_as_a_pause_runs_out_is_kept(transcriber, lead):
    heard = words(" ".join(finals(transcriber, joined(lead, "174-168635-0003", 1))))
    assert heard[heard.index("love") + 1] in ("is", "it's")  # the model hears either


@pytest.mark.parametrize("lead", [0.02, 0.5])
def test_one_word_turns_are_all_heard_in_one_session(transcriber, lead):
    turns = [part for clip in clips("short/up-") for part in (str(clip["path"]), 1)]
    assert len(finals(transcriber, joined(lead, *turns))) == 5


def recording(name):
    return Path(os.environ["SPEECH_CORPUS"], name)


def fault(name):
    with recording(f"faults/{name}.flac").open("rb") as file:
        return np.concatenate([*AudioFile(file).blocks(), silence(1)])


by_default = pytest.mark.parametrize("transcriber", [PAIR], indirect=True)


@by_default
@pytest.mark.parametrize(
    ("name", "hotwords", "ending"),
    [
        ("zero", "three", "zero"),
        ("send-me-a-new-one", "", "send me a new one"),
        ("slow-digits", "", "70023"),
        ("surname", "", "rodriguez i would like to schedule an appointment"),
    ],
)
def test_a_caller_s_words_are_written_as_they_were_said(hear, name, hotwords, ending):
    text = hear(fault(name), language="en", hotwords=hotwords)
    assert text.endswith(ending) and (text == ending or not hotwords)


@by_default
@pytest.mark.parametrize("ending", ["every man must", "as if he"])
def test_a_recording_that_breaks_off_ends_with_its_last_word(transcriber, ending):
    clip = recording(f"faults/{ending.replace(' ', '-')}.flac")
    assert " ".join(words(transcriber.transcribe(clip).text)).endswith(ending)


@by_default
def test_a_quiet_line_gives_no_word(hear):
    assert hear(fault("line-noise"), language="en") == ""


@by_default
def test_faint_sound_between_a_call_s_turns_gives_no_phrase(transcriber):
    text = transcriber.transcribe(recording("calls/03a17cc36d474151.flac")).text
    assert re.search("(two|2) can you repeat", " ".join(words(text)))


@by_default
def test_the_digits_as_hotwords_add_no_word_to_any_call(transcriber):
    digits = "zero, one, two, three, four, five, six, seven, eight, nine"
    for call in sorted(recording("calls").glob("*.flac"))[:3]:
        plain, hinted = (
            transcriber.transcribe(call, hotwords=h, numbers="unchanged").words
            for h in ("", digits)
        )
        assert len(hinted) <= len(plain)


@by_default
def test_a_translation_has_every_utterance_in_english(transcriber):
    both = transcriber.transcribe(fault("english-then-mandarin"), translate=True)
    assert [word.model for word in both.words[:1]] == [SpeechArgs().models[0]]
    assert both.text.isascii() and both.segments[-1].end > both.duration - 3
    assert [segment.language for segment in both.segments].count("zh") >= 2
    french = transcriber.transcribe(recording("multilingual/fr/fleurs-fr-006.ogg"), translate=True)
    assert all(each.untranslated or is_written_in(each.text, "en") for each in french.segments)


def test_loud_sound_without_words_is_marked(transcriber):
    music = load("music-vibe-ace")[: 20 * 16_000]
    transcript = transcriber.transcribe(joined("6241-61943-0019", music, "2428-83705-0031", 9))
    [(start, end)], first = transcript.untranscribed, len(load("6241-61943-0019")) / 16_000
    assert (start, end) == pytest.approx((first, first + 20), abs=1.5)


def test_a_foreign_sentence_goes_to_the_large_model_and_english_beside_it_does_not():
    hindi, (first, quick) = recording("languages/common_voice_hi_23901989.mp3"), SpeechArgs().models
    with Transcriber(f"{first},{SMALL},{quick}") as transcriber:
        for language in (None, "hi"):
            heard = transcriber.transcribe(hindi, language=language)
            assert (heard.language, heard.model) == ("hi", SMALL)
            assert re.search("[\u0900-\u097f]{3}", heard.text) and not re.search(
                "[a-z]", heard.text
            )
        both = transcriber.transcribe(fault("english-then-mandarin"))
    assert {(each.language, each.model) for each in both.segments} == {("en", first), ("zh", SMALL)}
