import asyncio
import contextlib
import dataclasses
import itertools
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr

from antiphon.asr.expectation import expected_after
from antiphon.asr.live import events
from antiphon.asr.live.events import StreamConfig, TurnDetection
from antiphon.asr.live.listener import Listener
from antiphon.asr.transcript import Hypothesis, Piece, Word
from antiphon.asr.whisper.clip import Clip
from antiphon.engine.messages import Generate, Tokens, Urgency
from antiphon.errors import EngineError
from tests.support import corpus, error_rate, silence, speak, words

FOX = "The quick brown fox jumps over the lazy dog."
LIGHT = "Please turn on the kitchen light."
STORY = (
    "my grandmother kept a small garden behind the house where she grew beans and onions and "
    "every morning before the sun was up she walked down to the river with two buckets and "
    "carried water back along the narrow path while the neighbors were still sleeping and "
    "when the summer ended we helped her gather everything into baskets and took them to the "
    "market in the next town where people knew her name and waited in line to buy whatever "
    "she had brought that day and afterwards she would give each of us a coin to spend on "
    "candy before the long ride home through the hills"
)
MANUAL, TURNS = StreamConfig(language="en"), StreamConfig(TurnDetection(), language="en")


@pytest.fixture
def listener(router, voice_detector):
    with contextlib.ExitStack() as stack:
        yield lambda listening: stack.enter_context(
            contextlib.closing(Listener(router, voice_detector, listening))
        )


@pytest.fixture
def hear(listener):
    async def hear(listening, *sounds, chunk=16_000):
        live, audio, heard = listener(listening), np.concatenate(sounds), []
        for at in range(0, len(audio), chunk):
            await live.feed(audio[at : at + chunk])
            heard += live.take()
        if not listening.turns:
            await live.commit()
        return heard + live.take()

    return hear


def only(kind, heard):
    return [event for event in heard if isinstance(event, kind)]


def finals(heard):
    return [event.text for event in only(events.Final, heard)]


def stable(heard):
    return "".join(word.text for event in only(events.Partial, heard) for word in event.stable)


async def until(live, kind):
    async with asyncio.timeout(30):
        async for event in live:
            if isinstance(event, kind):
                return event


async def test_turns_are_found_in_order_and_timed(hear):
    heard = await hear(TURNS, silence(1), speak(FOX), silence(60), speak(LIGHT), silence(1))
    course = only(
        (events.SpeechStarted, events.SpeechStopped, events.Committed, events.Final), heard
    )
    assert [type(e).__name__ for e in course] == [
        "SpeechStarted",
        "SpeechStopped",
        "Committed",
        "Final",
    ] * 2
    assert list(map(words, finals(heard))) == [words(FOX), words(LIGHT)]
    assert course[0].start == pytest.approx(0.7, abs=0.15)
    assert course[1].end == pytest.approx(1.5 + len(speak(FOX)) / 16_000, abs=0.25)


async def test_finals_do_not_depend_on_the_chunks(hear):
    sounds = speak(FOX), silence(0.8), speak(LIGHT), silence(1)
    results = [only(events.Final, await hear(TURNS, *sounds, chunk=n)) for n in (167, 512, 10**6)]
    assert results[0] == results[1] == results[2] != []


@pytest.fixture
def sent(recognizer, monkeypatch):
    """The commands that reach the engine."""
    commands, open = [], recognizer.engine.open
    monkeypatch.setattr(recognizer.engine, "open", lambda c: commands.append(c) or open(c))
    return commands


async def test_a_recording_gets_the_same_finals_at_the_urgency_of_uploads(hear, sent):
    sounds = speak(FOX), silence(0.8), speak(LIGHT), silence(1)
    spoken = only(events.Final, await hear(TURNS, *sounds))
    sent.clear()
    recording = dataclasses.replace(TURNS, urgent=False, partials=False)
    assert only(events.Final, await hear(recording, *sounds)) == spoken != []
    assert {command.urgency for command in sent} == {Urgency.BULK}
    assert all(command.live for command in sent if isinstance(command, Generate))


@pytest.mark.parametrize("turns", [TurnDetection(), TurnDetection(max_silence=4)])
async def test_while_finals_queue_only_needed_passes_run_and_turns_are_the_same(
    hear, recognizer, router, sent, turns
):
    sounds = speak(FOX), silence(0.35), speak(LIGHT), silence(1.2)
    listening = StreamConfig(turns, language="en")
    alone = only((events.Committed, events.Final), await hear(listening, *sounds, chunk=512))
    with (
        recognizer.clips.open(silence(1), Urgency.FINAL),
        recognizer.clips.open(silence(1), Urgency.FINAL),
    ):
        sent.clear()
        crowded = only((events.Committed, events.Final), await hear(listening, *sounds, chunk=512))
    assert crowded == alone
    assert sum(isinstance(command, Generate) for command in sent) == len(finals(crowded)) > 0
    assert not router.crowded


async def test_words_become_stable_during_speech_and_cover_it(listener):
    live, audio, heard = (
        listener(dataclasses.replace(MANUAL, revise=False)),
        speak(FOX + " " + LIGHT),
        [],
    )
    for at in range(0, len(audio) - 8_000, 8_000):
        await live.feed(audio[at : at + 8_000])
        with contextlib.suppress(TimeoutError):
            heard.append(await asyncio.wait_for(until(live, events.Partial), 3 if at else 0.5))
    assert words(stable(heard))[:4] == words(FOX)[:4]
    await live.feed(audio[at + 8_000 :])
    await live.commit()
    heard += live.take()
    assert finals(heard) == [stable(heard)]
    assert error_rate(FOX + " " + LIGHT, stable(heard)) < 0.1


async def test_the_final_is_ready_during_the_pause_and_withdrawn_if_speech_resumes(listener):
    live = listener(StreamConfig(TurnDetection(silence=1.2), language="en"))
    await live.feed(np.concatenate([speak(FOX), silence(0.5)]))
    assert words((await until(live, events.Paused)).text) == words(FOX)
    await live.feed(np.concatenate([speak(LIGHT), silence(0.5)]))
    await until(live, events.Resumed)
    paused = await until(live, events.Paused)
    await live.feed(silence(1))
    assert (await until(live, events.Final)).text == paused.text
    assert words(paused.text) == words(FOX) + words(LIGHT)


async def test_unfinished_words_earn_a_longer_pause(hear):
    patient = StreamConfig(TurnDetection(max_silence=4), language="en")
    rest = silence(1.2), speak(LIGHT), silence(1)
    assert len(finals(await hear(patient, speak("I would like to book a table and"), *rest))) == 1
    assert len(finals(await hear(patient, speak("What time is it?"), *rest))) == 2


async def test_speech_without_a_pause_loses_and_doubles_no_word_at_its_cuts(hear):
    audio = speak(STORY)
    loud = np.convolve(np.abs(audio) > 0.02, np.ones(1_600), "same") > 0
    heard = await hear(dataclasses.replace(MANUAL, word_times=True), audio[loud], audio[loud])
    [final] = only(events.Final, heard)
    assert loud.sum() > 25 * 16_000
    assert error_rate(f"{STORY} {STORY}", final.text) < 0.03
    assert abs(len(words(final.text)) - 2 * len(words(STORY))) <= 1
    assert stable(heard) == final.text
    assert final.words[-1].end == pytest.approx(2 * loud.sum() / 16_000, abs=0.5)


async def test_a_commit_right_on_the_last_sound_keeps_the_last_word(hear):
    audio = speak(LIGHT)
    heard = await hear(MANUAL, audio[: np.flatnonzero(np.abs(audio) > 0.01)[-1]])
    assert words(finals(heard)[0]) == words(LIGHT)


async def test_quiet_speech_is_kept(hear):
    assert words(finals(await hear(TURNS, speak(LIGHT) * 0.03, silence(1)))[0]) == words(LIGHT)


def noises():
    random, time = np.random.default_rng(0), np.arange(4_000) / 16_000
    tones = [np.sin(2 * np.pi * f * time) + np.sin(2 * np.pi * 1_336 * time) for f in (697, 852)]
    tune = [
        sum(np.sin(2 * np.pi * f * k * time) / k for k in (1, 2, 3)) for f in (262, 330, 392) * 5
    ]
    cough = random.normal(size=4_000) * np.exp(-time * 14)
    parts = [silence(10), 0.01 * random.normal(size=48_000), *tones, cough, silence(1), *tune]
    return 0.2 * np.concatenate([*parts, silence(2)]).astype(np.float32)


async def test_silence_and_noise_give_no_text_and_start_no_turn(hear):
    assert await hear(TURNS, noises()) == []
    assert finals(await hear(MANUAL, noises())) == [""]


async def test_real_music_and_noise_start_no_turn(hear):
    for line in corpus("nonspeech"):
        samples, rate = soundfile.read(line["path"], dtype="float32", always_2d=True)
        assert await hear(TURNS, soxr.resample(samples.mean(1), rate, 16_000), silence(1)) == []


def while_saying(text):
    level = float(np.sqrt(np.mean(speak(text) ** 2)))
    return StreamConfig(TurnDetection(echo_level=level, echo_text=text), language="en")


async def test_an_echo_starts_no_turn_but_a_voice_over_it_does(hear):
    assert await hear(while_saying(FOX), 0.1 * speak(FOX), silence(1)) == []
    heard = await hear(while_saying(FOX), 0.1 * speak(FOX), speak(LIGHT), silence(1))
    assert list(map(words, finals(heard))) == [words(LIGHT)]


@pytest.mark.parametrize(
    ("delay", "text"), [(0.2, LIGHT), (1.5, LIGHT), (1.5, "No, not the lazy dog.")]
)
@pytest.mark.parametrize("chunk", [320, 16_000])
async def test_a_caller_as_faint_as_an_echo_is_heard_whole(hear, delay, text, chunk):
    sounds = silence(delay), 0.05 * speak(text), silence(1)
    heard = await hear(while_saying(FOX), *sounds, chunk=chunk)
    assert list(map(words, finals(heard))) == [words(text)]


async def test_a_language_is_held_until_another_is_clear(hear, monkeypatch):
    guesses = iter([0.95, 0.3, 0.02, 0.02])

    async def languages(self, among):
        return {"de": (german := next(guesses)), "en": 1 - german}

    monkeypatch.setattr(Clip, "languages", languages)
    monkeypatch.setattr("antiphon.asr.repair.RETRIES", ())  # the voice is English all the time
    sounds = [part for text in (FOX, FOX, "Okay.", FOX) for part in (speak(text), silence(1))]
    heard = await hear(StreamConfig(TurnDetection(), partials=False), *sounds)
    languages = [final.language for final in only(events.Final, heard)]
    assert languages == ["de", "de", "de", "en"]


async def test_an_opening_word_does_not_fix_the_language(hear, monkeypatch):
    guesses = iter([{"en": 0.95, "de": 0.05}, {"en": 0.01, "de": 0.99}])

    async def languages(self, among):
        return next(guesses)

    monkeypatch.setattr(Clip, "languages", languages)
    monkeypatch.setattr("antiphon.asr.repair.RETRIES", ())  # the voice is English all the time
    quiet = StreamConfig(TurnDetection(prefix_padding=1), partials=False)
    heard = await hear(quiet, silence(1), speak("Okay."), silence(1), speak(FOX), silence(1))
    assert [final.language for final in only(events.Final, heard)] == ["en", "de"]


async def test_a_looping_decode_is_tried_again_without_its_prompt(hear, monkeypatch):
    run = Clip.run

    async def loop_when_prompted(self, command):
        if len(command.prompt) == 4:
            return await run(self, command)
        return Tokens("", finish_reason="repetition")

    monkeypatch.setattr(Clip, "run", loop_when_prompted)
    heard = await hear(dataclasses.replace(MANUAL, prompt="Lights."), speak(LIGHT))
    assert words(finals(heard)[0]) == words(LIGHT)


async def test_a_decode_that_stops_early_is_completed(hear, monkeypatch):
    decode = Clip.decode

    async def stop_early_if_long(self, decoding, draft):
        whole = await decode(self, decoding, draft)
        return dataclasses.replace(whole, words=whole.words[: 3 if whole.seconds > 5 else None])

    monkeypatch.setattr(Clip, "decode", stop_early_if_long)
    heard = await hear(MANUAL, speak(FOX), silence(0.3), speak(LIGHT), silence(1))
    assert words(finals(heard)[0]) == words(f"{FOX} {LIGHT}")


async def test_windows_are_joined_by_a_space_where_whisper_gives_none(hear, monkeypatch):
    async def decode(self, decoding, draft):
        return Hypothesis((Word("Yes.", (Piece(1, b"Yes.", 0.0),)),), "en")

    monkeypatch.setattr(Clip, "decode", decode)
    quiet = dataclasses.replace(MANUAL, partials=False)
    heard = await hear(quiet, speak(LIGHT), silence(2), speak(LIGHT))
    assert finals(heard) == [stable(heard)] == ["Yes. Yes."]


async def test_a_failed_decode_fails_its_utterance_alone(listener, monkeypatch):
    async def fail(self, command):
        raise EngineError("out of luck")

    live = listener(MANUAL)
    with monkeypatch.context() as broken:
        broken.setattr(Clip, "run", fail)
        await live.feed(speak(FOX))
        await live.commit()
    await live.feed(speak(LIGHT))
    await live.commit()
    heard = live.take()
    assert only(events.Failed, heard) == [events.Failed(0, "out of luck")]
    assert list(map(words, finals(heard))) == [words(LIGHT)]


async def test_clear_forgets_the_audio(listener):
    live = listener(MANUAL)
    await live.feed(speak(FOX))
    await live.clear()
    await live.commit()
    assert live.take()[-2:] == [events.Cleared(0), events.NothingToCommit()]


@pytest.mark.parametrize("end", ["clear", "commit"])
@pytest.mark.parametrize(("cut", "hiss"), [(24_000, 0), (17_000, 0.003), (30_720, 0.02)])
async def test_quiet_after_speech_that_was_broken_off_gives_no_text(listener, end, cut, hiss):
    live = listener(MANUAL)
    await live.feed(speak(FOX)[:cut])
    await getattr(live, end)()
    await live.feed(np.random.default_rng(0).normal(0, hiss, 32_000).astype(np.float32))
    await live.commit()
    assert finals(live.take())[-1] == ""


async def test_speech_goes_on_across_a_commit(listener):
    live, audio = listener(MANUAL), speak(FOX)
    for part in np.split(audio, [int(1.95 * 16_000)]):
        await live.feed(part)
        await live.commit()
    assert words(finals(live.take())[-1])[-2:] == ["lazy", "dog"]


async def test_memory_stays_flat_through_endless_room_tone(listener):
    live, room = (
        listener(MANUAL),
        np.random.default_rng(0).normal(0, 1e-3, 16_000).astype(np.float32),
    )
    tracemalloc.start()
    for _ in range(120):
        await live.feed(room)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 20 * room.nbytes
    await live.feed(speak(LIGHT))
    await live.commit()
    assert words(finals(live.take())[0]) == words(LIGHT)


GUARDED = StreamConfig(TurnDetection(interrupt_on_words=True), language="en")


@pytest.mark.parametrize("text", ["Okay.", "All right."])
async def test_a_backchannel_over_a_reply_is_let_be_unless_the_reply_asks(hear, text):
    sounds = silence(0.5), speak(text), silence(1)
    assert await hear(GUARDED, *sounds) == []
    asking = dataclasses.replace(GUARDED, expected=expected_after("Shall I?"))
    assert list(map(words, finals(await hear(asking, *sounds)))) == [words(text)]


async def test_words_over_a_reply_start_a_turn_soon_and_none_is_lost(hear):
    sounds = silence(0.5), speak("Okay."), silence(1), speak(LIGHT), silence(1)
    heard = await hear(GUARDED, *sounds)
    assert list(map(words, finals(heard))) == [words(stable(heard))] == [words(LIGHT)]
    assert only(events.SpeechStarted, await hear(GUARDED, silence(0.5), speak(LIGHT)[:8_000]))


async def test_a_voice_over_a_reply_is_reported_until_it_is_judged(hear):
    turns = dataclasses.replace(GUARDED.turns, reports_overlap=True)
    config, both = (
        dataclasses.replace(GUARDED, turns=turns),
        [events.ReplyOverlap(True), events.ReplyOverlap(False)],
    )
    assert (await hear(config, silence(0.5), speak("Okay."), silence(1)))[-2:] == both
    heard = await hear(config, silence(0.5), speak(LIGHT), silence(1))
    assert heard[0] == both[0] and only(events.ReplyOverlap, heard)[-1] == both[1] and finals(heard)


async def test_a_commit_takes_even_a_backchannel(listener):
    live = listener(GUARDED)
    await live.feed(np.concatenate([silence(0.5), speak("Okay.")]))
    await live.commit()
    heard = live.take()
    assert words(finals(heard)[0]) == words(stable(heard)) == ["okay"]


async def test_near_field_noise_reduction_hears_the_caller_and_not_the_room(hear):
    call = np.concatenate([speak(FOX), silence(4), speak(LIGHT), silence(4)])
    room = sum(np.roll(np.resize(speak(STORY), len(call)), n * 20_000) for n in range(2)) / 12
    reduced = dataclasses.replace(TURNS, turns=TurnDetection(noise="near_field"))
    fox, light = finals(await hear(reduced, call + room))
    assert error_rate(f"{FOX} {LIGHT}", f"{fox} {light}") < 0.2
    assert finals(await hear(TURNS, call + room)) == []  # the turn never ends


@pytest.mark.parametrize("noise", ["near_field", "far_field"])
async def test_noise_reduction_keeps_a_soft_voice_where_there_is_no_other(hear, noise):
    reduced = dataclasses.replace(TURNS, turns=TurnDetection(noise=noise))
    sound = np.concatenate([speak(FOX), silence(2), speak(LIGHT) / 5, silence(1)])
    heard = await hear(reduced, sound + np.random.default_rng(0).normal(0, 0.004, len(sound)))
    assert list(map(words, finals(heard))) == [words(FOX), words(LIGHT)]


@pytest.mark.parametrize("turns", [None, TurnDetection()])
async def test_sentences_are_finals_of_their_own_whatever_the_chunks(hear, turns):
    listening = StreamConfig(turns, language="en", sentences=True)
    sounds = speak(FOX), speak(LIGHT), speak(FOX), silence(1)
    heard, again = [await hear(listening, *sounds, chunk=size) for size in (777, 10**6)]
    assert list(map(words, filter(None, finals(heard)))) == [words(FOX), words(LIGHT), words(FOX)]
    assert finals(heard) == finals(again)
    spans = [(event.start, event.end) for event in only(events.Committed, heard)]
    assert all(one[0] < one[1] <= other[0] for one, other in itertools.pairwise(spans)), spans


async def test_a_sentence_without_end_is_cut_and_loses_nothing(hear):
    heard = await hear(dataclasses.replace(MANUAL, sentences=True), speak(STORY))
    assert error_rate(STORY, " ".join(finals(heard))) < 0.06
    assert max(event.end - event.start for event in only(events.Committed, heard)) < 18
