"""Live transcription through the socket, in both dialects."""

import asyncio
import base64

import numpy as np
import openai
import pytest

from antiphon.audio import pcm
from tests import support
from tests.realtime.wire import (
    COMPLETED,
    DELTA,
    RATE,
    joined,
    listening,
    only,
    session,
    turn,
    validated,
)

FOX = "The quick brown fox jumps over the lazy dog."
RAIN = "It will rain in the city tomorrow morning."
INTENT = "?intent=transcription"
COMMIT = "input_audio_buffer.commit"
MANUAL = listening(turn_detection=None, transcription={"language": "en"})


async def transcript(server, text, piece=4800):
    async with session(server, INTENT, settings=MANUAL) as client:
        await client.append(support.speak(text, RATE), piece=piece)
        await client.send(COMMIT)
        return (await client.until(COMPLETED))[-1]["transcript"]


async def test_the_sdks_client_gets_a_transcript(server):
    sdk = openai.AsyncOpenAI(api_key="unused", websocket_base_url=server.socket_url[:-9])
    async with sdk, sdk.realtime.connect(extra_query={"intent": "transcription"}) as connection:
        hints = {"model": "gpt-4o-transcribe", "language": "en"}
        await connection.session.update(
            session={"type": "transcription", **listening(transcription=hints)}
        )
        audio = base64.b64encode(pcm.encode(turn(FOX))).decode()
        await connection.input_audio_buffer.append(audio=audio)
        events = []
        async for event in connection:
            events.append(validated(event.to_dict()))
            if event.type in (COMPLETED, "error"):
                break
    assert support.error_rate(FOX, events[-1]["transcript"]) < 0.25
    assert support.error_rate(FOX, joined(events, DELTA)) < 0.35


async def test_vllms_done_text_is_exactly_its_deltas_run_after_run(server):
    async with session(server, strict=False) as client:
        await client.send("session.update", model=support.SPEECH_MODEL)
        for text in (FOX, RAIN):
            await client.send(COMMIT)
            await client.append(support.speak(text), piece=4095)
            await client.send(COMMIT, final=True)
        for text in (FOX, RAIN):
            events = await client.until("transcription.done")
            assert events[-1]["text"] == joined(events, "transcription.delta")
            assert support.error_rate(text, events[-1]["text"]) < 0.35


async def test_words_come_while_the_person_is_still_speaking(server):
    settings = MANUAL | {"include": ["antiphon.word_times"]}
    async with session(server, INTENT, settings=settings, strict=False) as client:
        speech = np.concatenate([support.speak(text, RATE) for text in (FOX, RAIN, FOX)])
        first_delta = asyncio.create_task(client.until(DELTA))
        for piece in np.array_split(speech, 16):
            await client.append(piece)
            if (await asyncio.wait([first_delta], timeout=0.5))[0]:
                break
        events = await asyncio.wait_for(first_delta, 30)
        assert any(caption["tentative"] for caption in only(events, "antiphon.caption"))
        await client.send(COMMIT)
        words = only(await client.until(COMPLETED), "antiphon.caption")[-1]["stable"]
        assert 0 <= words[0]["start"] < words[-1]["end"] < len(speech) / RATE + 0.1


async def test_callers_at_once_and_odd_chunks_give_the_same_text_as_one_alone(server):
    alone = [await transcript(server, text) for text in (FOX, RAIN)]
    assert await asyncio.gather(transcript(server, FOX, 333), transcript(server, RAIN)) == alone
    assert support.error_rate(f"{FOX} {RAIN}", " ".join(alone)) < 0.25


@pytest.mark.parametrize(("type", "rate"), [("pcmu", 8000), ("pcma", 8000), ("pcm", 44100)])
async def test_other_formats_are_heard(server, type, rate):
    settings = listening(format={"type": f"audio/{type}", "rate": rate})
    async with session(server, INTENT, settings=settings, strict=type != "pcm") as client:
        await client.append(turn(RAIN, rate), type)
        assert support.error_rate(RAIN, (await client.until(COMPLETED))[-1]["transcript"]) < 0.3


async def test_a_minute_of_quiet_between_two_turns_loses_neither(server):
    async with session(server, INTENT, settings={}) as client:
        await client.append(np.concatenate([turn(FOX, pause=60), turn(RAIN)]), piece=48_000)
        events = await client.until(COMPLETED) + await client.until(COMPLETED)
    assert support.error_rate(RAIN, events[-1]["transcript"]) < 0.3
    assert not only(events, "response.created")
    second = only(events, "input_audio_buffer.speech_started")[1]
    assert second["audio_start_ms"] / 1e3 == pytest.approx(len(turn(FOX, pause=60)) / RATE, abs=0.3)


async def test_clips_of_awkward_lengths_are_each_answered(server):
    settings = listening(turn_detection=None, format={"type": "audio/pcm", "rate": 16000})
    async with session(server, INTENT, settings=settings, strict=False) as client:
        await client.send(COMMIT)
        assert (await client.until("error"))[-1]["error"][
            "code"
        ] == "input_audio_buffer_commit_empty"
        for length in (1, 511, 512, 513):
            await client.append(np.zeros(length, np.float32))
            await client.send(COMMIT)
            assert (await client.until(COMPLETED))[-1]["transcript"] == ""
        await client.append(support.speak(FOX))
        await client.send("input_audio_buffer.clear")
        await client.append(support.speak(RAIN))
        await client.send(COMMIT)
        assert support.error_rate(RAIN, (await client.until(COMPLETED))[-1]["transcript"]) < 0.3


async def test_a_caller_that_vanishes_disturbs_nobody_and_leaves_nothing(server):
    async with session(server, INTENT, settings=MANUAL) as client:
        other = asyncio.create_task(transcript(server, RAIN))
        await client.append(np.tile(support.speak(FOX, RATE), 40), piece=48_000)
        # Minutes of audio are still unheard, and yet the ping is answered before any transcript.
        await client.send(COMMIT)
        done = asyncio.create_task(client.until(COMPLETED))
        await (await client.socket.ping())
        assert done.cancel()
        client.socket.transport.abort()
    assert support.error_rate(RAIN, await other) < 0.3
    server.wait_until_idle()


async def test_the_language_auto_asks_for_detection(server):
    settings = listening(transcription={"language": "auto"})
    async with session(server, "?intent=transcription", settings=settings) as client:
        await client.append(turn("Please close the door."))
        assert "door" in (await client.until(COMPLETED))[-1]["transcript"]


async def test_a_mark_comes_back_after_the_finals_of_the_audio_before_it(server):
    async with session(
        server, INTENT, strict=False, settings=listening(transcription={})
    ) as client:
        await client.append(np.concatenate([turn(FOX), turn(RAIN)]))
        await client.send("antiphon.mark", name="both")
        *events, mark = await client.until("antiphon.mark")
    assert mark["name"] == "both" and len(only(events, COMPLETED)) == 2
