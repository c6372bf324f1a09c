import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from antiphon.diarize.models import FRAMES, HOP
from antiphon.diarize.phrases import Phrase, excerpts
from antiphon.diarize.turns import SpeakerTracker, recording_turns
from antiphon.diarize.voices import SpeakerEmbedding, cluster


def embedded(speaker, random, seconds=2.0):
    """As noisy as a real one: half of a second's embedding is noise."""
    vector = np.eye(192)[speaker] + random.normal(0, (192 * seconds) ** -0.5, 192)
    return SpeakerEmbedding.of((vector / np.linalg.norm(vector)).astype("f4"), seconds, seconds)


def phrases(speakers):
    """One in each excerpt, 3 s apart."""
    random = np.random.default_rng(0)
    return [[Phrase(3 * i, 3 * i + 2, 0, embedded(who, random))] for i, who in enumerate(speakers)]


def pattern(labels):
    return [labels.index(label) for label in labels]


@given(st.lists(st.integers(0, 5), max_size=30))
def test_distinct_voices_are_found_whole_or_one_final_at_a_time(speakers):
    turns, roster = recording_turns(phrases(speakers), [], 1, 32), SpeakerTracker()
    live = [turn for own in phrases(speakers) for turn in roster.turns([own])]
    assert pattern([turn.speaker for turn in turns]) == pattern(speakers)
    assert pattern([turn.speaker for turn in live]) == pattern(speakers)


def test_a_few_seconds_of_someone_keep_their_label_across_hours_of_others():
    speakers = [9, 9] + [0, 1, 1, 2] * 900 + [9]
    turns = recording_turns(phrases(speakers), [], 1, 32)
    assert pattern([turn.speaker for turn in turns]) == pattern(speakers)


@given(st.lists(st.integers(0, 5), min_size=4, max_size=20), st.integers(1, 4), st.integers(0, 3))
def test_the_hints_bound_the_number_of_voices(speakers, min_speakers, more):
    voices = cluster([own[0].voice for own in phrases(speakers)], min_speakers, min_speakers + more)
    assert len(voices) == min(max(len(set(speakers)), min_speakers), min_speakers + more)


def test_someone_who_only_ever_talks_over_another_is_a_second_speaker():
    [[alone]] = phrases([0])
    over = Phrase(0.5, 1.0, 1, alone.voice._replace(seconds=0))
    assert [turn.speaker for turn in recording_turns([[alone, over]], [], 1, 32)] == [0, 1]
    assert [turn.speaker for turn in recording_turns([[alone, over]], [], 1, 1)] == [0]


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
