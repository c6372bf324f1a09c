"""Responses and turn taking. The SDK's types judge every event."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.asr.live import events as live
from antiphon.chat.replies import ArgumentsDelta, CallStarted, ReplyEnded, TextDelta
from antiphon.errors import EngineError
from antiphon.realtime.commands import Drop, Feed, Release, Reply, Warm
from tests.realtime.script import Script, spoken, words
from tests.realtime.wire import WEATHER, listening, message, only, types

END = ReplyEnded("stop", 20, 5, 16)
OPENING = ["response.output_item.added", "conversation.item.added"]
CLOSING = ["conversation.item.done", "response.output_item.done", "response.done"]


@pytest.fixture
def script():
    script = Script()
    script.update()
    script.commands()
    return script


def outcome(events):
    response = only(events, "response.done")[0]["response"]
    return response["status"], (response["status_details"] or {}).get("reason")


def test_a_spoken_turn_is_answered_in_openais_order(script):
    assert types(script.user_says(0, "Hello"))[-1] == "response.created"
    assert script.prompt == [("user", "Hello")]
    events = script.advance(spoken("Hi."), spoken(" Welcome."), END)
    assert types(events) == [
        *OPENING,
        "response.content_part.added",
        "response.output_audio.delta",
        "response.output_audio.done",
        "response.output_audio_transcript.done",
        "response.content_part.done",
        *CLOSING,
    ]
    response = events[-1]["response"]
    assert response["output"][0]["content"] == [
        {"type": "output_audio", "transcript": "Hi. Welcome."}
    ]
    assert response["usage"]["total_tokens"] == 25
    assert response["usage"]["input_token_details"]["cached_tokens"] == 16


def test_a_manual_commit_waits_to_be_asked_and_then_for_its_transcript(script):
    script.send("input_audio_buffer.commit")
    assert "response.created" not in types(script.hear(live.Committed(0, 0, 1)))
    assert types(script.send("response.create")) == ["response.created"]
    assert script.reply is None
    assert script.hear(live.Final(0, words("Hello"), "en")) == []
    assert script.prompt == [("user", "Hello")]


def test_overrides_last_for_one_response(script):
    overrides = {"instructions": "Rhyme.", "output_modalities": ["text"], "max_output_tokens": 3}
    [created] = script.send("response.create", response=overrides | {"metadata": {"id": "m"}})
    assert created["response"]["metadata"] == {"id": "m"}
    spec = script.reply.spec
    assert (spec.instructions, spec.voice, spec.max_tokens) == ("Rhyme.", None, 3)
    [busy] = script.send("response.create")
    assert busy["error"]["code"] == "conversation_already_has_active_response"
    events = script.advance(TextDelta("Roses"), ReplyEnded("length", 1, 3))
    assert outcome(events) == ("incomplete", "max_output_tokens")
    assert only(events, "response.output_text.done")[0]["text"] == "Roses"
    script.send("response.create")
    assert script.reply.spec.voice
    assert script.reply.spec.max_tokens is None


def test_an_out_of_band_response_runs_beside_the_conversation_and_leaves_no_trace(script):
    script.send("conversation.item.create", item=message("Hello", id="a"))
    script.send("response.create")
    input = [{"type": "item_reference", "id": "a"}, message("Classify.")]
    script.send("response.create", response={"conversation": "none", "input": input})
    aside = script.reply
    assert script.prompt == [("user", "Hello\nClassify.")]
    assert outcome(script.hear(live.SpeechStarted(0, 0))) == ("cancelled", "turn_detected")
    events = script.advance(spoken("Greeting."), END, reply=aside)
    assert outcome(events) == ("completed", None)
    assert not [name for name in types(events) if name.startswith("conversation")]
    script.user_ends(0, "Bye")
    assert script.prompt == [("user", "Hello\nBye")]


def test_a_call_and_its_result_reach_the_next_prompt(script):
    script.update(tools=[WEATHER], tool_choice={"type": "function", "name": "get_weather"})
    script.user_says(0, "Weather?")
    assert script.reply.spec.tool_choice == {
        "type": "function",
        "function": {"name": "get_weather"},
    }
    events = script.advance(CallStarted("c1", "get_weather"), ArgumentsDelta("{}"), END)
    arguments = [f"response.function_call_arguments.{stage}" for stage in ("delta", "done")]
    assert types(events) == [*OPENING, *arguments, *CLOSING]
    assert events[0]["item"]["status"] == "in_progress"

    script.user_says(1, "Well?")
    assert [role for role, _ in script.prompt] == ["user", "assistant", "tool", "user"]
    script.advance(END)
    result = {"type": "function_call_output", "call_id": "c1", "output": "sunny"}
    script.send("conversation.item.create", item=result)
    script.send("response.create")
    assert script.prompt[2] == ("tool", "sunny")
    assert script.reply.spec.turns[0].messages[1]["tool_calls"][0]["id"] == "c1"


def test_a_result_that_comes_after_another_reply_is_the_last_thing_in_the_prompt(script):
    script.user_says(0, "Weather?")
    script.advance(CallStarted("c1", "get_weather"), ArgumentsDelta("{}"), END)
    script.user_says(1, "Are you there?")
    script.advance(spoken("One moment."), END)
    result = {"type": "function_call_output", "call_id": "c1", "output": "sunny"}
    script.send("conversation.item.create", item=result)
    script.send("response.create")
    assert script.prompt[-2:] == [("assistant", "One moment."), ("tool", "sunny")]
    *_, call, answer = script.reply.spec.turns[-1].messages
    assert call["tool_calls"][0]["id"] == answer["tool_call_id"] != "c1"


def test_a_call_that_is_cut_short_is_neither_run_nor_remembered(script):
    script.user_says(0, "Weather?")
    script.advance(CallStarted("c1", "get_weather"), ArgumentsDelta('{"ci'))
    assert types(script.send("response.cancel")) == CLOSING
    script.user_says(1, "Stop")
    assert script.prompt == [("user", "Weather?\nStop")]


def test_speech_cancels_the_reply_and_the_history_keeps_what_was_heard(script):
    script.user_says(0, "Count")
    item = script.advance(spoken("One two."), spoken(" Three four five six."))[0]["item"]
    reply = script.reply
    events = script.hear(live.SpeechStarted(1, 4))
    assert types(events)[0] == "input_audio_buffer.speech_started"
    assert outcome(events) == ("cancelled", "turn_detected")
    assert script.commands(Drop) == [Drop(reply.id)]
    assert script.advance(spoken(" Seven."), END) == []
    script.send(
        "conversation.item.truncate", item_id=item["id"], content_index=0, audio_end_ms=1500
    )
    script.user_ends(1, "Go on")
    assert script.prompt == [
        ("user", "Count"),
        ("assistant", "One two. Three four"),
        ("user", "Go on"),
    ]


def test_truncating_an_earlier_reply_leaves_the_present_one_playing(script):
    script.user_says(0, "Count")
    id = script.advance(spoken("One two."))[0]["item"]["id"]
    script.user_says(1, "Enough")
    script.advance(spoken("All right.", seconds=5))

    script.send("conversation.item.truncate", item_id=id, content_index=0, audio_end_ms=500)
    script.append(2)
    script.append(2)
    assert script.commands(Feed)[-1].config.turns.echo_level > 0


def test_truncating_past_the_end_keeps_everything(script):
    script.user_says(0, "Hello")
    id = script.advance(spoken("Hi."), END)[0]["item"]["id"]
    script.send("conversation.item.truncate", item_id=id, content_index=0, audio_end_ms=9000)
    [event] = script.send("conversation.item.retrieve", item_id=id)
    assert event["item"]["content"][0]["transcript"] == "Hi."


def test_a_late_word_of_the_last_turn_does_not_cut_the_reply(script):
    script.hear(live.SpeechStarted(0, 0), live.SpeechStopped(0, 1), live.Committed(0, 0, 1))
    script.send("response.create")
    script.hear(live.Partial(0, words("late"), ()), live.Final(0, words("late"), "en"))
    events = script.advance(spoken("Hi."), END)
    assert outcome(events) == ("completed", None)
    assert len(script.commands(Reply, Drop)) == 1


def test_without_interruption_the_next_turn_is_answered_afterwards(script):
    script.update(**listening(turn_detection={"type": "server_vad", "interrupt_response": False}))
    script.user_says(0, "First")
    assert "response.done" not in types(script.user_says(1, "Second"))
    assert types(script.advance(spoken("One."), END))[-2:] == ["response.done", "response.created"]
    assert script.prompt == [("user", "First"), ("assistant", "One."), ("user", "Second")]


def test_a_turn_without_words_is_answered_only_if_it_cut_a_request_short(script):
    assert "response.created" not in types(script.user_says(0, ""))
    script.user_says(1, "Hello")
    assert "response.created" in types(script.user_says(2, ""))
    script.advance(spoken("Hi."), END)
    script.append(5)  # until it has played, a reply would be resumed
    assert "response.created" not in types(script.user_says(3, ""))


def test_the_reply_prepared_in_the_pause_is_released_when_the_turn_ends(script):
    script.hear(live.SpeechStarted(0, 0))
    assert script.hear(live.Paused(0, "Hello")) == []
    prepared = script.reply
    assert prepared.held
    script.user_ends(0, "Hello")
    assert script.commands(Reply, Release, Drop) == [prepared, Release(prepared.id)]


@pytest.mark.parametrize("change", ["resumes", "updates", "clears"])
def test_the_prepared_reply_is_dropped_if_anything_changes(script, change):
    script.hear(live.SpeechStarted(0, 0), live.Paused(0, "Hello"))
    prepared = script.reply
    if change == "updates":
        script.update(instructions="Shout.")
        script.user_ends(0, "Hello")
    else:
        script.hear(live.Resumed(0) if change == "resumes" else live.Cleared(0))
    assert script.commands(Release, Drop) == [Drop(prepared.id)]
    assert script.advance(spoken("Hi."), reply=prepared) == []


def test_a_stale_prepared_reply_goes_before_the_true_one_starts(script):
    script.hear(live.SpeechStarted(0, 0), live.Paused(0, "Hello"))
    prepared = script.reply
    script.user_ends(0, "Hello there")
    assert script.commands(Reply, Drop) == [prepared, Drop(prepared.id), script.reply]


def test_the_history_is_warmed_once_while_nobody_waits(script):
    script.user_says(0, "Hello")
    script.advance(spoken("Hi."), END)
    script.hear(live.SpeechStarted(1, 5))
    [warm] = script.commands(Warm)
    assert warm.spec.turns[0].messages[-1] == {"role": "assistant", "content": "Hi."}


def test_the_listener_is_told_of_the_reply_while_its_echo_can_arrive(script):
    def level(seconds):
        script.append(seconds)
        return script.commands(Feed)[-1].config.turns.echo_level

    script.user_says(0, "Hello")
    assert level(1) == 0
    script.advance(spoken("Hi.", seconds=2), END)
    assert [level(1.1) for _ in range(4)] == [0.1, 0.1, 0.1, 0]
    script.user_says(1, "Again")
    script.advance(spoken("Hi.", seconds=2), END)
    script.session.dialect.on_input_gap(5)
    assert level(1) == 0


def test_the_idle_time_out_counts_from_the_end_of_playback(script):
    script.update(**listening(turn_detection={"type": "server_vad", "idle_timeout_ms": 2000}))
    script.user_says(0, "Hello")
    script.advance(spoken("Hi.", seconds=3), END)
    assert [event for _ in range(5) for event in script.append(1)] == []
    events = script.append(1)
    assert types(events)[0] == "input_audio_buffer.timeout_triggered"
    assert (events[0]["audio_start_ms"], events[0]["audio_end_ms"]) == (3000, 5000)
    assert types(events)[-1] == "response.created"
    assert [role for role, _ in script.prompt] == ["user", "assistant", "user"]


def test_a_failure_fails_one_response(script):
    script.user_says(0, "Hello")
    events = script.advance(spoken("Hi,"), EngineError("out of luck"))
    assert events[-1]["response"]["status_details"]["error"]["message"] == "out of luck"
    script.user_says(1, "Again")
    assert outcome(script.advance(END)) == ("completed", None)


MOVES = ["user", "user", "pause", "speak", "call", "end", "create", "cancel", "aside", "delete"]


@given(st.lists(st.sampled_from(MOVES), max_size=30))
def test_whatever_the_order_all_that_opens_is_closed_and_no_work_is_left(moves):
    script, events, steps = Script(), [], 0

    def user():
        nonlocal steps
        (number, stage), steps = divmod(steps, 3), steps + 1
        heard = live.SpeechStarted(number, 0), live.Committed(number, 0, 1)
        return script.hear((*heard, live.Final(number, words("Hi"), "en"))[stage])

    def advance(progress):
        released = script.reply and not script.reply.held
        return script.advance(progress) if released else []

    def delete():
        added = only(events, "conversation.item.added")
        return (
            script.send("conversation.item.delete", item_id=added[-1]["item"]["id"])
            if added
            else []
        )

    play = {
        "user": user,
        "pause": lambda: script.hear(live.Paused(steps // 3, "Hi")) if steps % 3 == 1 else [],
        "speak": lambda: advance(spoken("Yes.", 0.01)),
        "call": lambda: advance(CallStarted("c", "f")),
        "end": lambda: advance(END),
        "create": lambda: script.send("response.create"),
        "cancel": lambda: script.send("response.cancel"),
        "aside": lambda: script.send("response.create", response={"conversation": "none"}),
        "delete": delete,
    }
    script.update()
    for move in moves:
        events += play[move]()
    while steps % 3:
        events += user()
    for command in script.session.out.reply_commands:  # grows as ends start what was waiting
        if isinstance(command, Reply | Release):
            events += script.advance(END, reply=command)
    for opening, closing in [("created", "done"), ("output_item.added", "output_item.done")]:
        assert len(only(events, f"response.{opening}")) == len(only(events, f"response.{closing}"))
    commands = script.commands(Reply, Release, Drop)
    held = {c.id for c in commands if isinstance(c, Reply) and c.held}
    assert held <= {c.id for c in commands if not isinstance(c, Reply)}
    assert not [e for e in only(events, "error") if e["error"]["type"] == "server_error"]
