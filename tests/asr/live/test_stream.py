"""The live state machine, whose jobs the test finishes in any order. There is no event loop."""

import contextlib
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.asr.expectation import expected_after
from antiphon.asr.live import events
from antiphon.asr.live.events import StreamConfig, TurnDetection
from antiphon.asr.live.jobs import DecodeJob, TurnModelJob, VadJob
from antiphon.asr.live.stream import StreamState
from antiphon.asr.router import Router
from antiphon.asr.transcript import text_of
from antiphon.engine.messages import Urgency
from tests import fakes
from tests.asr.scripted import FOX, Scripted, written
from tests.support import silence

TURNS = StreamConfig(TurnDetection(), language="en")


class Player:
    """Runs a stream. Each step finishes a job that is wanted, chosen at random."""

    def __init__(self, config=TURNS, seed=0, **model):
        self.model = Scripted("tones", ["en", "de"], uses_context=True, **model)
        self.router = Router([self.model])
        self.state, self.random, self.now = StreamState(config, self.router), random.Random(seed), 0

    def play(self, *sounds, chunk=4_000):
        samples = np.concatenate(sounds)
        for at in range(0, len(samples), chunk):
            self.now += chunk / 16_000
            self.state.feed(samples[at : at + chunk], self.now)
            while self.random.random() < 0.5 and self.step():
                pass
        while self.state.awaited:
            self.step()
        return list(self.state.events)

    def step(self):
        jobs = [job for job in (self.state.awaited, *self.state.background_jobs) if job]
        if jobs:
            job = self.random.choice(jobs)
            self.state.finish(job, self._outcome(job), self.now)
        return bool(jobs)

    def _outcome(self, job):
        if isinstance(job, VadJob):
            return fakes.Loudness().scan(None, job.samples)
        if isinstance(job, DecodeJob):
            with contextlib.suppress(GeneratorExit), pytest.raises(StopIteration) as done:
                self.router.decode(job.stretch, job.options, job.prior).send(None)
            return done.value.value

    @property
    def final_passes(self):
        return [run for run in self.model.passes if not run.options.partial]


def finals(heard):
    return [event for event in heard if isinstance(event, events.Final)]


_TURN = st.lists(st.sampled_from(FOX.split()), min_size=1, max_size=12, unique=True).map(" ".join)


@given(st.lists(_TURN, min_size=1, max_size=4), st.integers(0, 99), st.integers(500, 16_000))
def test_finals_depend_on_neither_the_chunks_nor_the_order_of_jobs(turns, seed, chunk):
    sounds = (part for turn in turns for part in (fakes.hum(turn), silence(1)))
    heard = (player := Player(seed=seed)).play(*sounds, chunk=chunk)
    assert [final.text for final in finals(heard)] == turns
    for final in finals(heard):
        own = [e for e in heard if isinstance(e, events.Partial) and e.utterance == final.utterance]
        assert "".join(text_of(partial.stable) for partial in own) == final.text
    assert not player.state.background_jobs


def test_a_turn_s_context_is_the_speech_before_it_without_the_pauses_and_is_bounded():
    player = Player()
    player.play(*[fakes.hum(FOX), silence(9), fakes.hum("lazy dog"), silence(1)] * 3)
    contexts = [run.prior.context for run in player.final_passes]
    assert text_of(list(fakes.words_in(contexts[1].before))).strip() == FOX
    assert len(contexts[0].before) == 0 and len(contexts[1].before) < 4 * 16_000
    assert max(len(run.prior.history.samples) for run in player.final_passes) == 6 * 16_000


def test_a_sentence_gets_its_context_even_if_it_would_be_sure_alone():
    player = Player()
    player.play(fakes.hum(FOX), silence(2))
    earlier = len(player.final_passes)
    player.play(fakes.hum(FOX), silence(2))
    assert [any(run.prior.context.lengths) for run in player.final_passes[earlier:]] == [True]


def test_beside_other_streams_partials_come_only_at_checkpoints_or_when_words_are_overdue():
    def partials(others):
        player = Player(checkpoint=lambda samples: samples // 30_720 * 30_720 * (samples >= 61_440))
        player.model.passes_open[Urgency.PARTIAL] = others
        player.random.random = lambda: 0  # so each job is finished at once
        player.play(fakes.hum(" ".join(fakes.WORDS * 2)), chunk=1_024)
        return [run.stretch.seconds for run in player.model.passes]

    assert partials(others=1) == pytest.approx([2, 3.84, 5.76, 7.68], abs=0.1)
    assert len(partials(others=0)) > 20


def test_a_stream_does_not_take_its_own_dropped_final_for_a_crowd():
    player = Player()

    def feed(samples):
        player.now += len(samples) / 16_000
        player.state.feed(samples, player.now)
        while job := player.state.awaited:
            player.state.finish(job, player._outcome(job), player.now)
        return [job for job in player.state.background_jobs if isinstance(job, DecodeJob)]

    [guess] = feed(fakes.tones("the", 0.3))
    player.model.passes_open[Urgency.FINAL] = 1
    [partial] = feed(fakes.hum("brown fox"))
    assert guess.speculative and partial.options.partial


@pytest.mark.parametrize(("speed", "guesses"), [(1, 1), (100, 0)])
def test_a_recording_that_is_sent_ahead_gets_no_guessed_final_at_its_pauses(speed, guesses):
    player, samples = Player(StreamConfig(language="en")), fakes.tones(FOX, 0.6)
    for at in range(0, len(samples), 4_000):
        player.state.feed(samples[at : at + 4_000], at / 16_000 / speed)
        while job := player.state.awaited:
            player.state.finish(job, player._outcome(job), at / 16_000 / speed)
    jobs = player.state.background_jobs
    assert sum(isinstance(job, DecodeJob) and job.speculative for job in jobs) == guesses


def test_the_context_of_a_cut_window_ends_where_the_next_window_begins():
    player = Player()
    player.play(fakes.hum(" ".join(fakes.WORDS * 5)), silence(1))
    run = next(run for run in player.final_passes if run.prior.history.last_word)
    last = fakes.WORDS.index(run.prior.history.last_word.text.strip())
    first = fakes.WORDS.index(next(fakes.words_in(run.stretch.samples)).text.strip())
    assert (first - last) % len(fakes.WORDS) in (0, 1)  # the cut may fall within a word


def test_audio_that_was_cleared_is_no_context():
    player = Player(StreamConfig(language="en"))
    player.play(fakes.hum(FOX))
    player.state.clear()
    player.play(silence(1), fakes.hum("the dog"), silence(2))
    assert len(player.final_passes[-1].prior.context.before) == 0


@pytest.mark.parametrize(
    ("faint", "decibels", "turns"), [("fox", -28, 2), ("fox", -40, 1), (FOX, -40, 2)]
)
def test_a_brief_sound_far_below_the_speaker_is_the_line_s_noise(faint, decibels, turns):
    loud, quiet = fakes.hum(FOX) * 10, fakes.hum(faint) * 10 * 10 ** (decibels / 20)
    heard = Player().play(loud, silence(1), quiet, silence(1))
    assert len([final for final in finals(heard) if final.words]) == turns


def test_words_keep_their_language_and_their_model():
    [final] = finals(Player().play(fakes.hum(FOX), silence(1)))
    assert {(word.language, word.model) for word in final.words} == {("en", "tones")}


@pytest.mark.parametrize(
    ("asked", "said", "sounds_over", "wait"),
    [
        ("Shall I?", "Right.", 0.9, 0.3),
        ("Shall I?", "Right.", 0.1, 0.5),
        ("Shall I?", "No.", 0.9, 0.5),
        ("It is done.", "Right.", 0.9, 0.5),
    ],
)
def test_a_yes_that_was_asked_for_ends_sooner(asked, said, sounds_over, wait):
    config = StreamConfig(TurnDetection(max_silence=4.0), expected_after(asked), language="en")
    player = Player(config, fault=lambda *_: written(said))
    player.state, outcome = StreamState(config, player.router, has_turn_model=True), player._outcome
    player._outcome = lambda job: sounds_over if isinstance(job, TurnModelJob) else outcome(job)
    [stop] = [e for e in player.play(fakes.tones("fox", 5)) if isinstance(e, events.SpeechStopped)]
    assert stop.end == pytest.approx(0.3 + wait, abs=0.05)
