"""Settings, transcription and the conversation. The SDK's types judge every event."""

import pytest

from antiphon.asr.live import events as live
from antiphon.realtime.commands import Clear, Commit, Feed, Reply, Transcribe, Warm
from tests.realtime.script import Script, words
from tests.realtime.wire import COMPLETED, DELTA, WEATHER, listening, message, types

CREATE = "conversation.item.create"


@pytest.fixture
def script():
    script = Script()
    script.update()
    return script


@pytest.fixture
def transcriber():
    script = Script(given={"type": "transcription"})
    script.update()
    return script


def turns_heard(script):
    script.append()
    return script.commands(Feed)[-1].config.turns


def test_null_turns_detection_off_and_absence_leaves_it_off(transcriber):
    assert turns_heard(transcriber) == live.TurnDetection()
    transcriber.update(**listening(turn_detection=None))
    session = transcriber.update(**listening(transcription={"language": "German"}))
    assert session["audio"]["input"]["turn_detection"] is None
    assert turns_heard(transcriber) is None


def test_updates_merge_and_empty_values_clear(script):
    hints = {"language": "fr", "prompt": "Bonjour", "keywords": ["Nice", "Metz"]}
    vad = {"type": "server_vad", "silence_duration_ms": 350}
    script.update(
        instructions="Be brief.",
        tools=[WEATHER],
        **listening(transcription=hints, turn_detection=vad),
    )
    session = script.update(
        **listening(transcription={"prompt": ""}, turn_detection={"threshold": 0.7})
    )
    assert (session["instructions"], session["tools"]) == ("Be brief.", [WEATHER])
    script.append()
    assert script.commands(Feed)[0].config == live.StreamConfig(
        live.TurnDetection(threshold=0.7, silence=0.35),
        model="ears",
        language="fr",
        hotwords="Nice, Metz",
        phrases=("paris", "rome"),
    )
    session = script.update(instructions=None, tools=[], **listening(transcription=None))
    assert (session["instructions"], session["tools"]) == ("", [])
    assert session["audio"]["input"]["transcription"] is None


@pytest.mark.parametrize(("eagerness", "seconds"), [("low", 8), ("auto", 4), ("high", 2)])
def test_eagerness_scales_the_semantic_wait(script, eagerness, seconds):
    script.update(**listening(turn_detection={"type": "semantic_vad", "eagerness": eagerness}))
    script.update(instructions="")
    assert turns_heard(script).max_silence == seconds


def test_models_whose_clients_commit_start_without_turn_detection(transcriber):
    transcriber.update(**listening(transcription={"model": "gpt-realtime-whisper"}))
    assert turns_heard(transcriber) is None
    transcriber.update(**listening(turn_detection={"type": "server_vad"}))
    assert turns_heard(transcriber)


@pytest.mark.parametrize(
    ("session", "param"),
    [
        (listening(format={"type": "audio/pcm", "rate": 7}), "audio.input.format.rate"),
        (listening(turn_detection={"threshold": 2}), "audio.input.turn_detection.threshold"),
        ({"output_modalities": ["text", "audio"]}, "output_modalities"),
        ({"tools": [{"type": "web_search", "name": "x"}]}, "tools.0.type"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt.id"),
        (listening(transcription={"model": "unknown"}), None),
    ],
)
def test_a_bad_update_names_its_field_and_changes_nothing(script, session, param):
    before = script.update()
    [event] = script.send("session.update", event_id="e1", session=session | {"instructions": "x"})
    assert (event["error"]["param"], event["error"]["event_id"]) == (param, "e1")
    assert script.update() == before


def test_a_number_that_json_cannot_carry_back_is_refused(script):
    tool = '{"name": "f", "parameters": {"maximum": 1e999}}'
    [event] = script.frame(f'{{"type": "session.update", "session": {{"tools": [{tool}]}}}}')
    assert event["error"]["type"] == "invalid_request_error"


def test_a_transcription_session_gives_transcripts_and_nothing_else(transcriber):
    events = transcriber.hear(live.SpeechStarted(0, 0.7), live.Partial(0, words("Hi"), words("yo")))
    events += transcriber.hear(live.Paused(0, "Hi you")) + transcriber.user_ends(0, "Hi you")
    assert types(events) == [
        "input_audio_buffer.speech_started",
        DELTA,
        "input_audio_buffer.speech_stopped",
        "input_audio_buffer.committed",
        "conversation.item.added",
        "conversation.item.done",
        COMPLETED,
    ]
    assert len({event.get("item_id") or event["item"]["id"] for event in events}) == 1
    assert events[0]["audio_start_ms"] == 700
    assert (events[-1]["transcript"], events[-1]["usage"]["seconds"]) == ("Hi you", 2)
    assert types(transcriber.send("response.create")) == ["error"]
    assert transcriber.commands(Reply, Warm) == []


def test_logprobs_and_captions_come_only_when_asked_for(transcriber):
    assert "logprobs" not in transcriber.user_says(0, "Hi")[-1]
    transcriber.update(include=["item.input_audio_transcription.logprobs"])
    scores = transcriber.user_says(1, "Hi")[-1]["logprobs"]
    assert scores == [{"token": "Hi", "bytes": [72, 105], "logprob": -0.5}]

    transcriber.strict = False
    transcriber.update(include=["antiphon.captions"])
    [caption] = transcriber.hear(live.Partial(2, (), words("So")))
    assert (caption["final"], caption["stable"]) == (False, [])
    assert caption["tentative"] == [{"text": "So", "start": None, "end": None}]
    final = transcriber.user_ends(2, "So long")[-2]
    assert (final["final"], len(final["stable"]), final["language"]) == (True, 2, "en")


def test_a_failed_transcription_fails_one_item(transcriber):
    failed = transcriber.hear(live.Committed(0, 0, 1), live.Failed(0, "broken"))[-1]
    assert failed["error"]["message"] == "broken"
    assert transcriber.user_says(1, "Hi")[-1]["transcript"] == "Hi"


def test_an_empty_commit_is_refused_under_the_clients_event_id(script):
    assert types(script.send("input_audio_buffer.clear")) == ["input_audio_buffer.cleared"]
    script.send("input_audio_buffer.commit", event_id="e2")
    assert script.commands(Clear, Commit) == [Clear(), Commit()]
    [event] = script.hear(live.NothingToCommit())
    assert (event["error"]["code"], event["error"]["event_id"]) == (
        "input_audio_buffer_commit_empty",
        "e2",
    )


def test_items_go_where_the_client_puts_them(script):
    def create(id, role, **place):
        return script.send(CREATE, item=message(id, role, id=id), **place)[0]["previous_item_id"]

    assert create("b", "user") is None
    assert create("d", "user") == "b"
    assert create("a", "system", previous_item_id="root") is None
    assert create("c", "assistant", previous_item_id="b") == "b"
    assert create("e", "assistant") == "d"
    assert script.send("conversation.item.delete", item_id="e")[0]["item_id"] == "e"
    assert script.send("conversation.item.retrieve", item_id="c")[0]["item"]["role"] == "assistant"
    script.send("response.create")
    assert script.prompt == [("system", "a"), ("user", "b"), ("assistant", "c"), ("user", "d")]


@pytest.mark.parametrize(
    ("type", "fields", "code"),
    [
        (CREATE, {"item": message("again", id="a")}, "item_create_duplicate_item_id"),
        (CREATE, {"item": message("x"), "previous_item_id": "z"}, "invalid_value"),
        (CREATE, {"item": {"role": "user", "content": [{"type": "input_image"}]}}, "invalid_value"),
        (CREATE, {"item": message("x" * 2**20)}, "invalid_value"),
        (
            CREATE,
            {"item": {"type": "function_call_output", "call_id": "z", "output": ""}},
            "invalid_tool_call_id",
        ),
        ("conversation.item.retrieve", {"item_id": "z"}, "item_retrieve_invalid_item_id"),
        ("conversation.item.delete", {"item_id": "z"}, "item_delete_invalid_item_id"),
        (
            "conversation.item.truncate",
            {"item_id": "a", "audio_end_ms": 5},
            "unsupported_content_type",
        ),
        ("response.cancel", {}, "response_cancel_not_active"),
        ("response.create", {"response": {"tool_choice": "required"}}, "invalid_value"),
    ],
)
def test_errors_have_the_codes_that_clients_rely_on(script, type, fields, code):
    script.send(CREATE, item=message("hi", id="a"))
    [event] = script.send(type, event_id="e3", **fields)
    assert (event["error"]["code"], event["error"]["event_id"]) == (code, "e3")


def test_audio_inside_an_item_is_transcribed_before_it_is_answered(script):
    script.send(
        CREATE, item={"role": "user", "content": [{"type": "input_audio", "audio": "AAAA"}]}
    )
    script.send("response.create")
    [command] = script.commands(Transcribe, Reply)
    script.session.dialect.on_clip_result(command.id, live.Final(0, words("Hello"), "en"))
    script.hear()
    assert script.prompt == [("user", "Hello")]


def test_a_full_conversation_forgets_its_oldest_items_but_not_its_system_messages():
    script = Script(max_conversation_chars=2000)
    script.send(CREATE, item=message("Be kind.", "system"))
    for number in range(100):
        script.send(CREATE, item=message(str(number), "user" if number % 2 else "assistant"))
    script.send("response.create")
    assert (script.prompt[0], script.prompt[-1]) == (("system", "Be kind."), ("user", "99"))
    assert len(script.prompt) < 8


def test_a_switch_to_a_model_whose_clients_commit_ends_the_earlier_turn_detection():
    def detection(**input):
        return script.update(**listening(**input))["audio"]["input"]["turn_detection"]

    script, vad = Script(given={"type": "transcription"}), {"type": "server_vad", "threshold": 0.7}
    assert detection(transcription={"model": "whisper-1"}, turn_detection=vad)
    assert detection(transcription={"model": "gpt-live-transcribe"}) is None
    assert detection(turn_detection=vad) and detection(transcription={"language": "de"})
    assert detection(transcription={"model": "whisper-1"})
    assert detection(transcription={"model": "gpt-live-transcribe"}, turn_detection=vad)
    assert detection(transcription={"model": "whisper-1"}, turn_detection=None) is None
    for model in ("gpt-live-transcribe", "whisper-1"):
        assert detection(transcription={"model": model}) is None
