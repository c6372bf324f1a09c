"""Audio in chat completions, as an application that was written for gpt-4o-audio uses it."""

import base64
import io
import time

import openai
import pytest
import soundfile

from antiphon.audio import pcm
from antiphon.server.routes.chat import spoken
from tests import fakes, support
from tests.chat.scripted_server import calls, chunk, says, scripted_server, stalls_after
from tests.chat.support import tool, user
from tests.server.test_access import bearer

SENTENCES = "Please close the door. The room is getting cold."


def asking(format, **more):
    return {
        "model": "gpt-4o-audio-preview",
        "modalities": ["text", "audio"],
        "audio": {"voice": "alloy", "format": format},
        "messages": [user("Say something.")],
    } | more


FIXED = {"extra_body": {"structured_outputs": {"choice": [SENTENCES]}}}


def heard(client, data):
    return client.audio.transcriptions.create(model="whisper-1", file=("clip", data)).text


@pytest.mark.parametrize("format", ["wav", "mp3", "flac", "opus", "aac"])
def test_the_sound_says_what_its_transcript_does(client, format):
    message = client.chat.completions.create(**asking(format, **FIXED)).choices[0].message
    assert message.content is None and message.audio.transcript == SENTENCES
    assert message.audio.expires_at > time.time() + 3000
    assert support.error_rate(SENTENCES, heard(client, base64.b64decode(message.audio.data))) < 0.25


def test_a_stream_adds_up_to_such_a_message_which_comes_back_by_its_id(client):
    with client.chat.completions.stream(**asking("pcm16", **FIXED)) as stream:
        [choice] = stream.get_final_completion().choices
    audio = choice.message.audio
    assert (audio.transcript, choice.finish_reason) == (SENTENCES, "stop") and audio.expires_at
    # The SDK joins the pieces as text, so they must also be base64 when joined.
    samples = pcm.decode(base64.b64decode(audio.data, validate=True))
    soundfile.write(clip := io.BytesIO(), samples, 24_000, format="WAV")
    assert support.error_rate(SENTENCES, heard(client, clip.getvalue())) < 0.25

    def prompt_with(**reply):
        messages = [user("Hi"), {"role": "assistant", **reply}, user("Again")]
        return client.chat.completions.create(
            model="gpt-4o", messages=messages, max_tokens=1, extra_body={"return_token_ids": True}
        ).prompt_token_ids

    assert prompt_with(audio={"id": audio.id}) == prompt_with(content=SENTENCES)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        (asking("wav", stream=True), "pcm16"),
        (asking("wav", n=2), "n must be 1"),
        (asking("wav", modalities=["text"]), "modalities"),
        (asking("wav", audio=None), "audio"),
        (asking("wav", audio={"voice": "nobody", "format": "wav"}), "no voice 'nobody'"),
        (asking("ogg"), "audio.format"),
    ],
)
def test_what_cannot_be_spoken_is_refused_by_name(client, fields, named):
    with pytest.raises(openai.BadRequestError, match=named):
        client.chat.completions.create(**fields)


@pytest.fixture(scope="module")
def pair():
    with scripted_server() as other, fakes.client(chat_url=other.url, api_key=["a", "b"]) as http:
        yield http, other


def post(http, key, **fields):
    return http.post("/v1/chat/completions", json=asking("pcm16", **fields), headers=bearer(key))


def test_an_id_serves_only_its_key_and_only_until_it_expires(pair, monkeypatch):
    http, other = pair
    other.script = lambda _: says("the quick fox")

    def back(key):
        id = post(http, "a").json()["choices"][0]["message"]["audio"]["id"]
        return post(http, key, messages=[{"role": "assistant", "audio": {"id": id}}, user("Hi")])

    assert back("a").is_success and other.requests[-1]["messages"][0]["content"] == "the quick fox"
    foreign = back("b")
    monkeypatch.setattr(spoken, "KEPT_SECONDS", -1)
    for refusal in (foreign, back("a")):
        assert refusal.status_code == 400 and refusal.json()["error"]["code"] == "audio_not_found"
        assert "has expired" in refusal.text


def test_calls_pass_beside_the_sound_or_without_any(pair):
    http, other = pair
    for words in ("", "the dog"):
        other.script = lambda _, words=words: [chunk(content=words), *calls("look", {})]
        message = post(http, "a", tools=[tool("look")]).json()["choices"][0]["message"]
        assert message["tool_calls"][0]["function"]["name"] == "look"
        assert message.get("audio", {}).get("transcript", "") == words


def test_sound_is_streamed_while_the_reply_is_still_written():
    with scripted_server() as other:
        other.script = lambda _: stalls_after("Good morning. And")
        flags = *support.NO_MODELS[:4], "--voice", support.VOICE, "--chat-url", other.url
        with (
            support.serve(*flags) as server,
            openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client,
        ):
            with client.chat.completions.create(**asking("pcm16", stream=True)) as stream:
                first, second = (next(stream).choices[0].delta.to_dict()["audio"] for _ in "12")
            assert first["transcript"] == "Good morning." and second["data"]
            assert other.hung_up.wait(20)
