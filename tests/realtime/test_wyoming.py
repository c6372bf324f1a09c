"""With the client of the wyoming package, which Home Assistant uses."""

import asyncio
import contextlib
import json
import re

import httpx
import numpy as np
import pytest
from wyoming import asr, audio, info, ping, tts
from wyoming.client import AsyncTcpClient
from wyoming.event import Event

from antiphon import create_app
from antiphon.audio import pcm
from antiphon.errors import StartupError
from tests import support


@pytest.fixture(scope="module")
def served():
    flags = "--chat-model", "none", "--wyoming-port", 0, "--max-requests", 8
    with support.serve(*support.SMALL_MODELS, *flags) as running:
        running.port = int(re.search(r"Wyoming +127.0.0.1, port (\d+)", running.log)[1])
        yield running
        running.wait_until_idle()
        assert "Traceback" not in running.log


@pytest.fixture
async def home(served):
    async with AsyncTcpClient("127.0.0.1", served.port) as client:
        yield client


async def send(client, *events):
    for each in events:
        await client.write_event(each if isinstance(each, Event) else each.event())


async def until(client, type):
    events = [await client.read_event()]
    while events[-1].type not in (type, "error"):
        events.append(await client.read_event())
    assert events[-1].type == type, events[-1]
    return events


async def transcribe(client, data, *format, **wanted):
    chunks = [audio.AudioChunk(*format, data[at : at + 2048]) for at in range(0, len(data), 2048)]
    start = asr.Transcribe(language="en", **wanted), audio.AudioStart(*format)
    await send(client, *start, *chunks, audio.AudioStop())
    return await until(client, "transcript-stop")


async def test_describe_lists_the_models_and_the_voices(home):
    await send(home, Event("of-another-service"), ping.Ping("a"), info.Describe())
    pong, described = await until(home, "info")
    offered = info.Info.from_event(described)
    [[model]], [[voice]] = [p.models for p in offered.asr], [p.voices for p in offered.tts]
    assert model.name == support.SPEECH_MODEL and "de" in model.languages
    assert (voice.name, voice.languages, pong.data) == (support.VOICE, ["en_US"], {"text": "a"})
    assert offered.asr[0].supports_transcript_streaming
    assert offered.tts[0].supports_synthesize_streaming


async def test_one_connection_transcribes_again_and_again(home):
    sound = support.speak("Turn on the kitchen light.", 44_100)
    data = pcm.encode(np.stack([sound, sound], 1))
    first, *chunks, final, _ = await transcribe(home, data, 44_100, 2, 2, context={"a": 1})
    assert support.words(final.data["text"]) == support.words("Turn on the kitchen light.")
    assert first.type == "transcript-start" and final.data["context"] == {"a": 1}
    assert support.words(chunks[-1].data["text"]) == support.words(final.data["text"])
    assert (await transcribe(home, b"", 16_000, 2, 1))[-2].data["text"] == ""


async def test_each_transcript_chunk_is_the_whole_transcript_so_far(home):
    text = "Please turn on the kitchen light, and then close the door of the garage for the night."
    data = pcm.encode(support.speak(text))
    await send(home, asr.Transcribe(language="en"), audio.AudioChunk(16_000, 2, 1, data[:96_000]))
    events = await until(home, "transcript-chunk")
    await send(home, audio.AudioChunk(16_000, 2, 1, data[96_000:]), audio.AudioStop())
    _, *chunks, final = events + await until(home, "transcript")
    heard = [support.words(chunk.data["text"]) for chunk in chunks]
    assert all(words[:2] == ["please", "turn"] for words in heard) and "night" not in heard[0]
    assert heard[-1][-1] == support.words(final.data["text"])[-1] == "night"


async def sound_of(client, text, **options):
    await send(client, tts.Synthesize(text, **options))
    return b"".join(event.payload or b"" for event in await until(client, "audio-stop"))


async def test_ssml_is_read_whole_or_in_chunks(home):
    ssml = """<?xml version="1.0"?><speak xml:lang="en-GB">Turn on the <mark name="a"/>
        <sub alias="kitchen light">K1</sub>.<break time="3s"/></speak>"""
    whole = await sound_of(home, ssml, text_format="ssml")
    chunks = (tts.SynthesizeChunk(ssml[at : at + 7]) for at in range(0, len(ssml), 7))
    await send(home, tts.SynthesizeStart(text_format="ssml"), *chunks, tts.SynthesizeStop())
    streamed = b"".join(each.payload or b"" for each in await until(home, "synthesize-stopped"))
    for sound in (whole, streamed):
        assert sound.endswith(bytes(3 * 48_000)) and not sound.endswith(bytes(4 * 48_000))
        heard = (await transcribe(home, sound[: -2 * 48_000], 24_000, 2, 1))[-2].data["text"]
        assert support.words(heard) == support.words("Turn on the kitchen light.")


async def test_ssml_sets_the_rate(home):
    slow, fast = [
        await sound_of(home, f'<prosody rate="{rate}">It is done.</prosody>', text_format="ssml")
        for rate in ("50%", "200%")
    ]
    assert len(slow) > 2.5 * len(fast)


@pytest.mark.parametrize(
    ("events", "answer"),
    [
        ([("ping", {"text": "\ud83d"})], "lone surrogate"),
        ([("transcribe", {"context": {"a": "\ud83d"}}), ("audio-stop", {})], "lone surrogate"),
        ([("transcribe", {"transcript_terms": ["\ud83d"]}), ("audio-stop", {})], "lone surrogate"),
        ([("synthesize", {"text": "Hi", "voice": {"name": "\ud83d"}})], "no voice"),
        ([("synthesize", {"text": "Hi", "text_format": "\ud83d"})], "text_format"),
        ([("synthesize", {"text": "Hi \ud83d"})], "audio-stop"),
        ([("synthesize", {"text": "<s>Hi \ud83d</s>", "text_format": "ssml"})], "audio-stop"),
    ],
)
async def test_a_lone_surrogate_is_left_unsaid_or_refused(served, events, answer):
    reader, writer = await asyncio.open_connection("127.0.0.1", served.port)
    writer.writelines(json.dumps({"type": t, "data": d}).encode() + b"\n" for t, d in events)
    writer.write_eof()
    assert answer.encode() in await reader.read() and "Traceback" not in served.log
    writer.close()


async def test_a_text_that_would_crash_espeak_is_spoken(home):
    assert len(await sound_of(home, "é." * 50)) > 3 * 48_000


async def test_a_text_is_spoken(home):
    voice = tts.SynthesizeVoice(language="en-GB")
    await send(home, tts.Synthesize("The kitchen light is on.", voice))
    start, *chunks, _ = await until(home, "audio-stop")
    heard = await transcribe(home, b"".join(c.payload for c in chunks), start.data["rate"], 2, 1)
    assert "kitchen" in heard[-2].data["text"].lower()


async def test_a_streamed_text_sounds_before_its_end_and_only_once(home):
    voice = tts.SynthesizeVoice(name=support.VOICE)
    await send(home, tts.SynthesizeStart(voice), tts.SynthesizeChunk("It is done. Anything"))
    events = await until(home, "audio-chunk")
    whole = tts.Synthesize("It is done. Anything else?", voice)
    await send(home, tts.SynthesizeChunk(" else?"), whole, tts.SynthesizeStop())
    events += await until(home, "synthesize-stopped")
    others = [event.type for event in events if event.type != "audio-chunk"]
    assert others == ["audio-start", "audio-stop", "synthesize-stopped"]
    assert 1 < sum(len(event.payload or b"") for event in events) / 48_000 < 3.5


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([asr.Transcribe(language="xx"), audio.AudioStart(16_000, 2, 1)], "language"),
        ([asr.Transcribe(name="other"), audio.AudioStart(16_000, 2, 1)], "other"),
        ([audio.AudioChunk(5, 2, 1, bytes(2))], "sample rate"),
        ([audio.AudioChunk(16_000, 7, 1, bytes(7))], "width"),
        ([audio.AudioChunk(16_000, 2, 2, bytes(3))], "whole samples"),
        ([Event("audio-chunk", {"rate": "fast", "width": 2, "channels": 1})], "rate"),
        ([tts.Synthesize("Hi", tts.SynthesizeVoice(name="nobody"))], "nobody"),
        ([tts.Synthesize("Hi", tts.SynthesizeVoice(language="de"))], "speaks"),
        ([tts.Synthesize("Hi " * 20_000)], "characters"),
        ([tts.Synthesize("Hi", text_format="markdown")], "markdown"),
        ([tts.Synthesize('<voice name="nobody">Hi</voice>', text_format="ssml")], "nobody"),
        ([tts.Synthesize('<lang xml:lang="de">Hallo</lang>', text_format="ssml")], "speaks"),
        ([tts.SynthesizeChunk("Hi")], "synthesize-start"),
    ],
)
async def test_a_bad_event_gets_an_error_that_names_its_cause(home, events, cause):
    await send(home, *events)
    assert cause in (await until(home, "error"))[-1].data["text"]
    assert await home.read_event() is None


@pytest.mark.parametrize(
    "line", [b"POST / HTTP/1.1\r\n", b"[]\n", b'{"type": "a", "payload_length": 99999999999}\n']
)
async def test_what_is_no_event_gets_an_error(served, line):
    reader, writer = await asyncio.open_connection("127.0.0.1", served.port)
    writer.write(line)
    assert b'"type": "error"' in await reader.read()
    writer.close()


async def test_a_stream_without_chunks_speaks_its_whole_text(home):
    await send(home, tts.SynthesizeStart(), tts.Synthesize("Done."), tts.SynthesizeStop())
    assert any(event.payload for event in await until(home, "synthesize-stopped"))


async def test_a_client_that_leaves_frees_its_work(served):
    async with AsyncTcpClient("127.0.0.1", served.port) as client:
        chunk = audio.AudioChunk(16_000, 2, 1, pcm.encode(support.speak("Turn on the")))
        await send(client, chunk, tts.Synthesize("One more sentence. " * 1500))
        await until(client, "audio-chunk")
    served.wait_until_idle()


async def test_idle_connections_are_few_and_take_no_place_from_http(served):
    async with contextlib.AsyncExitStack() as held:
        for _ in range(8):
            client = await held.enter_async_context(AsyncTcpClient("127.0.0.1", served.port))
        assert "4 connections" in (await until(client, "error"))[-1].data["text"]
        http = await held.enter_async_context(httpx.AsyncClient(timeout=60))
        assert (await http.post(f"{served.url}/v1/audio/speech", json={"input": "Hi"})).is_success


def test_it_is_off_unless_asked_for_and_needs_the_command(server):
    assert "Wyoming" not in server.log
    with pytest.raises(StartupError, match="antiphon serve"):
        create_app(wyoming_port=0)
