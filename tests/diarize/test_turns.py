import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from antiphon.diarize.models import FRAMES, HOP
from antiphon.diarize.phrases import Phrase, excerpts, is_narrowband
from antiphon.diarize.turns import SpeakerTracker, recording_turns
from antiphon.diarize.voices import SpeakerEmbedding, cluster
from tests.support import speak


def embedded(speaker, random, seconds=2.0):
    """As noisy as a real one: half of a second's embedding is noise."""
    vector = np.eye(192)[speaker] + random.normal(0, (192 * seconds) ** -0.5, 192)
    return SpeakerEmbedding.of((vector / np.linalg.norm(vector)).astype("f4"), seconds, seconds)


def phrases(speakers):
    """One in each excerpt, 3 s apart."""
    random = np.random.default_rng(0)
    return [[Phrase(3 * i, 3 * i + 2, 0, embedded(who, random))] for i, who in enumerate(speakers)]


def turns_of(phrases, *counts):
    return recording_turns(phrases, *counts)[0]


def pattern(labels):
    return [labels.index(label) for label in labels]


@given(st.lists(st.integers(0, 5), max_size=30))
def test_distinct_voices_are_found_whole_or_one_final_at_a_time(speakers):
    turns, roster = turns_of(phrases(speakers), 1, 32), SpeakerTracker()
    live = [turn for own in phrases(speakers) for turn in roster.turns([own])]
    assert pattern([turn.speaker for turn in turns]) == pattern(speakers)
    assert pattern([turn.speaker for turn in live]) == pattern(speakers)


def test_a_few_seconds_of_someone_keep_their_label_across_hours_of_others():
    speakers = [9, 9] + [0, 1, 1, 2] * 900 + [9]
    turns = turns_of(phrases(speakers), 1, 32)
    assert pattern([turn.speaker for turn in turns]) == pattern(speakers)


@given(st.lists(st.integers(0, 5), min_size=4, max_size=20), st.integers(1, 4), st.integers(0, 3))
def test_the_hints_bound_the_number_of_voices(speakers, min_speakers, more):
    voices = cluster([own[0].voice for own in phrases(speakers)], min_speakers, min_speakers + more)
    assert len(voices) == min(max(len(set(speakers)), min_speakers), min_speakers + more)


def test_someone_who_only_ever_talks_over_another_is_a_second_speaker():
    [alone], [other] = phrases([0, 1])
    over = Phrase(0.5, 1.0, 1, alone.voice.joined(other.voice)._replace(seconds=0))
    assert [turn.speaker for turn in turns_of([[alone, over]], 1, 32)] == [0, 1]
    assert [turn.speaker for turn in turns_of([[alone, over]], 1, 1)] == [0]


@given(st.lists(st.integers(0, 200_000), max_size=5))
def test_every_frame_is_one_excerpt_s_own(sizes):
    owned = [
        each.first // HOP + frame
        for each in excerpts(np.zeros(size, "f4") for size in sizes)
        for frame in each.own
        if frame < min(FRAMES, len(each.samples) // HOP)
    ]
    assert owned == list(range(len(owned))) and len(owned) >= sum(sizes) // HOP - 4


def test_a_session_may_open_with_less_than_a_second_of_speech():
    brief = Phrase(0, 0.6, 0, embedded(0, np.random.default_rng(0), 0.6))
    assert [turn.speaker for turn in SpeakerTracker().turns([[brief]])] == [0]


def test_one_voice_that_the_segmenter_hears_twice_is_one_speaker():
    [[alone]] = phrases([0])
    double = Phrase(0.5, 1.0, 1, alone.voice._replace(seconds=0))
    assert [turn.speaker for turn in turns_of([[alone, double]], 1, 32)] == [0]


def alike(share, slots, *, narrowband=False):
    """Two voices with this similarity take turns. Each excerpt has both, in these slots."""
    random, common = np.random.default_rng(0), (share / (1 - share)) ** 0.5 * np.eye(192)[9]

    def phrase(start, who, slot):
        voice = (np.eye(192)[who] + common) * (1 - share) ** 0.5
        vector = (voice + random.normal(0, (192 * 2) ** -0.5, 192)).astype("f4")
        return Phrase(start, start + 2, slot, SpeakerEmbedding(vector, 2.0, narrowband))

    return [[phrase(6 * i, 0, 0), phrase(6 * i + 3, 1, slot)] for i, slot in enumerate(slots)]


@pytest.mark.parametrize(
    ("share", "slots", "narrowband", "speakers"),
    [
        (0.58, [0, 0, 0, 0], True, 2),  # as alike as strangers are on a telephone
        (0.58, [0, 0, 0, 0], False, 1),  # as one person is on two microphones
        (0.78, [1, 0, 1, 0], True, 2),
        (0.78, [1, 0, 1, 0], False, 2),
        (0.78, [1, 0, 0, 0], True, 1),  # a reader who acts a part
        (0.78, [1, 1] + [0] * 20, False, 1),
        (0.97, [1, 1, 1, 1], True, 1),
    ],
)
def test_similar_voices_are_two_if_the_line_explains_it_or_the_segmenter_parts_them(
    share, slots, narrowband, speakers
):
    talk = alike(share, slots, narrowband=narrowband)
    turns = turns_of(talk, 1, 32)
    assert pattern([turn.speaker for turn in turns]) == [0, speakers - 1] * len(slots)
    assert {turn.speaker for turn in turns_of(talk, 1, 1)} == {0}


def test_a_session_tells_strangers_apart_on_a_telephone():
    tracker, talk = SpeakerTracker(), alike(0.5, [0] * 4, narrowband=True)
    finals = [tracker.turns([[phrase]]) for own in talk for phrase in own]
    assert [turn.speaker for [turn] in finals] == [0, 1] * 4


@pytest.mark.parametrize("level", [1, 0.01])
def test_a_telephone_s_band_is_known_at_any_level(level):
    wide = level * speak("She sells sea shells.")
    narrow = soxr.resample(soxr.resample(wide, 16_000, 8_000), 8_000, 16_000)
    bands = [is_narrowband(each[: 50 * HOP].reshape(-1, HOP)) for each in (wide, narrow)]
    assert bands == [False, True]
