"""A field that changes what is asked for is honoured, or refused by name."""

import httpx
import pytest
import soundfile
from opencc import OpenCC
from pydantic import BaseModel, Field
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from antiphon import Transcriber
from antiphon.chat.schema_prompt import describe_schema
from antiphon.realtime.commands import Feed
from tests import support
from tests.chat.support import user
from tests.realtime.script import Script
from tests.realtime.wire import listening

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
BODIES = {
    CHAT: {"messages": [user("Hi")]},
    RESPONSES: {"input": "Hi"},
    "/v1/completions": {"prompt": "Hi"},
}
SPOKEN = {"role": "assistant", "audio": {"id": "audio_1"}}


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        (RESPONSES, {"max_tokens": 5}, "use max_output_tokens"),
        (RESPONSES, {"response_format": {"type": "json_object"}}, "use text.format"),
        (RESPONSES, {"prompt_cache_options": {"prewarm": True}}, "prewarm"),
        (RESPONSES, {"reasoning": {"mode": "pro"}}, "reasoning.mode"),
        (RESPONSES, {"tools": [{"name": "f", "defer_loading": True}]}, "defer_loading"),
        (
            CHAT,
            {"response_format": {"type": "json_schema", "json_schema": {"name": "a"}}},
            ".schema",
        ),
        (CHAT, {"messages": [user("Hi"), SPOKEN, user("So?")]}, "The audio 'audio_1'"),
        (CHAT, {"moderation": {"model": "omni-moderation-latest"}}, "moderation"),
        (CHAT, {"web_search_options": {}}, "web_search_options"),
        (CHAT, {"max_output_tokens": 5}, "use max_tokens"),
        (CHAT, {"model": "gpt-4o-search-preview"}, "search the web"),
        ("/v1/completions", {"max_completion_tokens": 5}, "use max_tokens"),
    ],
)
def test_over_http(server, path, fields, named):
    reply = httpx.post(server.url + path, json=BODIES[path] | fields)
    assert reply.is_client_error and named in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("model=gpt-realtime-translate", b"/v1/realtime/translations"),
        ("to_language=en", b"to_language"),
    ],
)
def test_an_agent_that_is_asked_to_translate_is_refused(server, query, named):
    with pytest.raises(InvalidStatus) as refusal:
        connect(f"{server.socket_url}?{query}")
    assert named in refusal.value.response.body


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"input_audio_format": "g711_ulaw"}, "audio.input.format"),
        ({"turn_detection": None}, "audio.input.turn_detection"),
        ({"modalities": ["text"]}, "output_modalities"),
        ({"to_language": "en"}, "audio.input.transcription.to_language"),
        (listening(transcription={"task": "translate"}), "task"),
        (listening(transcription={"to_language": "en"}), "of the type transcription"),
    ],
)
def test_in_a_session(fields, named):
    script = Script()
    assert named in script.update(**fields)["message"]
    if "audio" not in fields:
        assert named in script.send("response.create", response=fields)[0]["error"]["message"]


def test_vllm_s_dialect_takes_a_language_and_refuses_one_that_it_cannot_write():
    script = Script(hinted=False)
    assert "Japanese" in script.send("session.update", model="m", to_language="ja")[0]["error"]
    script.send("session.update", model="m", language="de")
    script.send("input_audio_buffer.commit")
    script.append()
    assert script.commands(Feed)[0].config.language == "de"


def prompt_of(server, **fields):
    tokens = httpx.post(f"{server.url}/tokenize", json=BODIES[CHAT] | fields).json()["tokens"]
    return httpx.post(f"{server.url}/detokenize", json={"tokens": tokens}).json()["prompt"]


class Home(BaseModel):
    a: str = Field(description="The city")


class Person(BaseModel):
    homes: list[Home]
    children: list["Person"] | None


def form_of(schema, **more):
    return {"type": "json_schema", "json_schema": {"name": "form", "schema": schema, **more}}


def test_descriptions_verbosity_and_speakers_names_reach_the_model(server):
    described = form_of(Person.model_json_schema(), description="A family")
    assert 'A family\n\nAnswer in JSON of this form:\n{"homes": [{"a": <The city>}]' in prompt_of(
        server, response_format=described
    )
    assert prompt_of(server, response_format=form_of({"type": "object"})) == prompt_of(server)
    assert "<The city>" in prompt_of(server, structured_outputs={"json": Home.model_json_schema()})
    assert "Hi\n\nKeep your answer short." in prompt_of(server, verbosity="low")
    two = [user("Hi") | {"name": "Ann"}, user("Bye") | {"name": "Bo"}]
    assert "Bo: Bye" in prompt_of(server, messages=two)
    assert prompt_of(server, messages=two[:1]) == prompt_of(server)


def test_references_that_multiply_are_sketched_once():
    def twice(n):
        return {"properties": {k: {"$ref": f"#/$defs/{n + 1}"} for k in "ab"}, "description": "x"}

    assert (
        len(describe_schema({**twice(0), "$defs": {str(n): twice(n) for n in range(1, 999)}}))
        < 2000
    )


@pytest.mark.parametrize(
    ("language", "wanted", "unwanted"),
    [("zh-CN", "t2s", "s2t"), ("zh-Hans", "t2s", "s2t"), ("zh_TW", "s2tw", "t2s")],
)
def test_chinese_comes_in_the_script_that_is_asked_for(transcriber, language, wanted, unwanted):
    [clip] = [c for c in support.corpus("multilingual") if "zh-1883" in c["path"].name]
    samples, rate = soundfile.read(clip["path"])
    finals = list(transcriber.listen([samples], sample_rate=rate, language=language))
    for heard in (transcriber.transcribe(clip["path"], language=language), finals[-1]):
        assert (
            OpenCC(wanted).convert(heard.text) == heard.text != OpenCC(unwanted).convert(heard.text)
        )
        spelt = b"".join(piece.data for word in heard.words for piece in word.pieces)
        assert (spelt.decode().strip(), heard.language) == (heard.text, "zh")


@pytest.fixture(scope="module")
def transcriber():
    with Transcriber(support.SPEECH_MODEL) as loaded:
        yield loaded
