"""Voice agents through the socket, with real models."""

import asyncio
import base64
import json

import jiwer
import pytest

from antiphon.audio import pcm
from tests import support
from tests.realtime.wire import (
    COMPLETED,
    RATE,
    WEATHER,
    audio_of,
    joined,
    listening,
    message,
    only,
    session,
    turn,
    types,
)

QUESTION = "What is the capital of France?"
TRANSCRIPT = "response.output_audio_transcript.delta"
SHORT = {"max_output_tokens": 16}
TEXT = SHORT | {"output_modalities": ["text"]}


async def test_a_spoken_question_gets_a_reply_that_says_its_own_transcript(server):
    settings = SHORT | listening(transcription={"model": "whisper-1"})
    async with session(server, "?model=gpt-realtime", settings=settings) as client:
        await client.append(turn(QUESTION))
        events = await client.until("response.done")
        assert support.error_rate(QUESTION, only(events, COMPLETED)[0]["transcript"]) < 0.2

        audio = base64.b64encode(pcm.encode(audio_of(events))).decode()
        item = {"role": "user", "content": [{"type": "input_audio", "audio": audio}]}
        await client.send("conversation.item.create", item=item)
        heard = (await client.until(COMPLETED))[-1]["transcript"]
    # By letter, as the voice is random and "France is" may come back as "Francis".
    assert support.error_rate(joined(events, TRANSCRIPT), heard, jiwer.cer) <= 0.35


async def test_a_cancel_that_waits_behind_a_turn_spares_its_reply(server):
    async with session(server, "?model=gpt-realtime", settings=SHORT) as client:
        await client.append(turn(QUESTION), piece=2**20)
        await client.send("response.cancel")
        while (event := json.loads(await client.socket.recv()))["type"] != "response.done":
            pass
    assert event["response"]["status"] in ("completed", "incomplete")


async def test_the_history_is_found_in_the_prefix_cache(server):
    async with session(server, settings=TEXT) as client:
        first = (await client.ask("Name a colour of the rainbow."))[-1]["response"]["usage"]
        second = (await client.ask("And another?"))[-1]["response"]["usage"]
    assert second["input_token_details"]["cached_tokens"] > first["input_tokens"] - 16 > 0


async def test_the_built_in_model_calls_a_tool_and_reads_its_result(server):
    async with session(server, settings=TEXT | {"tools": [WEATHER]}) as client:
        events = await client.ask(
            "Weather in Paris?",
            tool_choice={"type": "function", "name": "get_weather"},
            max_output_tokens=80,
        )
        [call] = only(events, "response.function_call_arguments.done")
        assert call["name"] == "get_weather"
        assert "city" in call["arguments"]
        result = {"type": "function_call_output", "call_id": call["call_id"], "output": "sunny"}
        await client.send("conversation.item.create", item=result)
        await client.send("response.create", response={"tool_choice": "none"})
        assert joined(await client.until("response.done"), "response.output_text.delta")


async def test_nothing_prepared_in_a_pause_leaks_if_the_person_goes_on(server):
    vad = {"type": "server_vad", "silence_duration_ms": 2000}
    async with session(server, settings=SHORT | listening(turn_detection=vad)) as client:
        before = server.load()["models"]["chat"]["generated_tokens"]
        await client.append(turn(QUESTION, pause=1.0))
        events = []
        while server.load()["models"]["chat"]["generated_tokens"] < before + 4:
            events += await client.caught_up()
            await asyncio.sleep(0.05)
        await client.append(turn("And what about Spain?", pause=0.1))
        events += await client.caught_up()
        assert types(events) == ["input_audio_buffer.speech_started"]
        await client.append(support.silence(2.5, RATE))
        assert len(only(await client.until("response.done"), "response.created")) == 1


@pytest.mark.parametrize("ending", ["cancel", "hang up"])
async def test_a_reply_that_is_not_wanted_frees_its_work(server, ending):
    async with session(server, settings={"instructions": "Write at great length."}) as client:
        await client.send(
            "response.create",
            response={"input": [message("Tell a very long story about a dragon.")]},
        )
        await client.until("response.output_audio.delta")
        if ending == "cancel":
            await client.send("response.cancel")
            assert (await client.until("response.done"))[-1]["response"]["status"] == "cancelled"
            server.wait_until_idle(10)
            assert await client.caught_up() == []
    server.wait_until_idle(10)
