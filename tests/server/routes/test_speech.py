import base64
import json

import httpx
import openai
import pytest

from tests import support

TEXT = "The weather is warm today, and the children are playing in the garden."


def speak(client, text=TEXT, **options):
    return client.audio.speech.create(**{"model": "tts-1", "voice": "alloy"} | options, input=text)


@pytest.mark.parametrize("format", ["mp3", "wav"])
def test_speech_says_its_text(client, format):
    reply = speak(client, f"**{TEXT}** 🙂", response_format=format)
    assert reply.response.headers["transfer-encoding"] == "chunked"
    heard = client.audio.transcriptions.create(model="whisper-1", file=("a", reply.content))
    assert support.error_rate(TEXT, heard.text) < 0.3


@pytest.mark.parametrize(
    ("format", "media_type", "magic"),
    [
        (openai.omit, "audio/mpeg", b"ID3"),
        ("opus", "audio/ogg", b"OggS"),
        ("aac", "audio/aac", b"\xff\xf1"),
        ("flac", "audio/flac", b"fLaC"),
        ("wav", "audio/wav", b"RIFF"),
        ("pcm", "audio/pcm", b"\0\0"),
    ],
)
def test_every_format_is_served_even_with_nothing_to_say(client, format, media_type, magic):
    reply = speak(client, "🙂", response_format=format, voice={"id": support.VOICE})
    assert reply.response.headers["content-type"] == media_type
    assert reply.content.startswith(magic)


def test_a_text_that_would_crash_espeak_is_spoken(client):
    assert len(speak(client, "a." * 100, response_format="pcm").content) > 5 * 48_000


def test_speed_shortens_the_sound(client):
    slow, fast = (
        len(speak(client, "Good morning.", response_format="pcm", speed=s).content)
        for s in (0.5, 4)
    )
    assert 5 < slow / fast < 12


def test_events_carry_the_audio_and_then_the_usage(client):
    body = speak(client, "Good morning.", response_format="pcm", stream_format="sse").text
    *deltas, done = (json.loads(frame[6:]) for frame in body.split("\n\n")[:-2])
    assert len(b"".join(base64.b64decode(delta["audio"]) for delta in deltas)) > 24_000
    assert (done["type"], done["usage"]["input_tokens"]) == ("speech.audio.done", 13)


@pytest.mark.parametrize(
    ("options", "status", "named"),
    [
        ({"voice": "../nobody"}, 400, support.VOICE),
        ({"model": "kokoro"}, 404, "--model-alias"),
        ({"speed": 9}, 400, "speed"),
        ({"response_format": "midi"}, 400, "response_format"),
        ({"text": "a" * 4097}, 400, "input"),
    ],
)
def test_a_bad_request_names_its_cause(client, options, status, named):
    with pytest.raises(openai.APIStatusError, match=named) as refusal:
        speak(client, **options)
    assert refusal.value.status_code == status


def test_a_caller_that_leaves_frees_the_voice(server):
    body = {"input": f"{TEXT} " * 55, "response_format": "pcm"}
    with httpx.stream("POST", f"{server.url}/v1/audio/speech", json=body, timeout=60) as reply:
        assert next(reply.iter_bytes())
    server.wait_until_idle(10)
