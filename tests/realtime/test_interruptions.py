"""False alarms, and what a listener is told of the reply."""

import asyncio

import numpy as np
import pytest

from antiphon.asr.live import events as live
from antiphon.chat.replies import ReplyEnded
from antiphon.realtime.commands import Feed, Resumption
from tests import support
from tests.realtime.script import Script, spoken
from tests.realtime.wire import (
    COMPLETED,
    RATE,
    audio_of,
    joined,
    listening,
    message,
    only,
    session,
    turn,
)

TRANSCRIPT = "response.output_audio_transcript.delta"
FRAME = RATE // 25
END = ReplyEnded("stop", 1, 1)
STARTED = "input_audio_buffer.speech_started"


def interrupted(*progress, **options):
    """A session whose reply has played for 1.5 s."""
    script = Script(**options)
    script.user_says(0, "Count.")
    script.advance(*progress)
    script.append(1.5)
    return script


@pytest.mark.parametrize("said", ["", "Mm-hmm, yeah."])
@pytest.mark.parametrize("whole", [True, False])
def test_after_a_false_alarm_the_reply_goes_on_from_its_clause(said, whole):
    clauses = spoken("One."), spoken(" Two.", 0.2), spoken("", 0.8), spoken(" Three.")
    script = interrupted(*clauses, *[END] * whole)
    assert only(script.user_says(1, said), "response.created")
    assert script.reply.spec.resumes == Resumption("One. Two. Three.", " Two. Three.", whole)
    assert script.prompt[-1] == ("user", "Count.")

    script.advance(spoken("Two."), spoken(" Three."))
    script.append(1.5)
    script.user_says(2, said)
    assert script.reply.spec.resumes == Resumption("One. Two. Three.", " Three.", False)


@pytest.mark.parametrize(
    ("clause", "said"),
    [
        (" Two.", "No, stop."),
        (" Two.", "Yes."),
        (" Two.", "Huh?"),
        (" Go on?", "Yeah."),
        (" Please say yes or no.", "Okay."),
    ],
)
def test_real_words_and_answers_are_answered(clause, said):
    script = interrupted(spoken("One."), spoken(clause))
    script.user_says(1, said)
    assert (script.reply.spec.resumes, script.prompt[-1]) == (None, ("user", said))


@pytest.mark.parametrize("clauses", [("Shall I", " book a", " table?"), ("Shall I?", " Tell me.")])
def test_a_question_is_known_before_its_end_and_after_it(clauses):
    script = interrupted(*map(spoken, clauses))
    script.append()
    assert script.commands(Feed)[-1].config.expected.answer == "yes_no"


def test_the_history_has_each_resumed_clause_once_even_after_two_false_alarms():
    script = interrupted(spoken("One."), spoken(" Two."), END)
    script.user_says(1, "")
    script.user_says(2, "")
    assert script.reply.spec.resumes.unplayed == " Two."
    script.advance(spoken("Two."), END)
    script.append(5)
    script.user_says(3, "Again.")
    assert script.prompt == [("user", "Count."), ("assistant", "One.\nTwo."), ("user", "Again.")]


def test_a_turn_that_is_cleared_leaves_nothing_to_resume():
    script = interrupted(spoken("One."), spoken(" Two."))
    script.hear(live.SpeechStarted(1, 1.0), live.Cleared(1))
    script.user_says(2, "Okay.")
    assert script.reply.spec.resumes is None


def test_a_client_that_moves_on_is_not_overruled():
    script = interrupted(spoken("One."), spoken(" Two."))
    script.hear(live.SpeechStarted(1, 1.0))
    script.send("conversation.item.create", item=message("Now in French."))
    script.user_ends(1, "")
    assert (script.reply.spec.resumes, script.prompt[-1]) == (None, ("user", "Now in French."))


def test_a_reply_guards_only_while_it_sounds_and_if_the_server_lets_it():
    def guarded(script):
        script.append()
        return script.commands(Feed)[-1].config.turns.interrupt_on_words

    assert not guarded(interrupted())
    assert guarded(interrupted(spoken("One.", 2)))
    assert not guarded(interrupted(spoken("One.", 2), interrupt_on="voice"))
    assert not guarded(interrupted(spoken("One."), END))


async def test_a_real_reply_that_is_resumed_is_written_to_its_end(server):
    settings = {"instructions": "Write at great length.", "max_output_tokens": 80}
    async with session(server, settings=settings) as client:
        await client.send("conversation.item.create", item=message("Tell me a story."))
        await client.send("response.create")
        begun = joined(await client.until("response.output_audio.delta"), TRANSCRIPT)
        # Too long to be let be, and yet no request.
        murmur = np.trim_zeros(support.speak("Okay, okay, okay, okay.", RATE))
        await client.append(np.concatenate([murmur, support.silence(1, RATE)]))
        await client.until(STARTED)
        await client.until("response.created")
        resumed = joined(await client.until("response.done"), TRANSCRIPT)
    assert len(resumed) > 200 and begun not in resumed[1:]


async def test_a_loud_echo_is_cancelled_and_the_caller_is_still_heard(server):
    """On a line in real time, whose delay changes from reply to reply."""
    vad = {"type": "server_vad", "create_response": False}
    heard = listening(echo_cancellation=True, transcription={"language": "en"}, turn_detection=vad)
    async with session(server, settings=heard | {"max_output_tokens": 16}) as client:
        for delay, caller in ((0.05, ""), (0.3, ""), (0.15, "Please turn on the kitchen light.")):
            await client.send("conversation.item.create", item=message("Tell me a story."))
            await client.send("response.create")
            line, events = support.silence(delay, RATE), []
            speech = np.pad(turn(caller), (RATE // 2, 0)) if caller else line[:0]
            while line.any() or len(speech) or not only(events, "response.done"):
                events += (new := await client.caught_up())
                if len(reply := audio_of(new)):  # after a gap too, it takes as long to come back
                    line = np.pad(line, (0, max(0, round(delay * RATE) - len(line))))
                    line = np.concatenate([line, reply * 10**-0.5])
                line = line[:0] if only(new, STARTED) else line  # the client stops playing
                if only(events, "response.output_audio.delta"):
                    frames = [np.pad(x[:FRAME], (0, FRAME))[:FRAME] for x in (line, speech)]
                    line, speech = line[FRAME:], speech[FRAME:]
                    await client.append(sum(frames))
                else:
                    await client.append(support.silence(FRAME / RATE, RATE))
                await asyncio.sleep(FRAME / RATE)
            await client.append(support.silence(1.5, RATE))
            events += await client.caught_up()
            assert len(only(events, STARTED)) == bool(caller)
    assert support.error_rate(caller, only(events, COMPLETED)[0]["transcript"]) < 0.4
