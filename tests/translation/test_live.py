"""Live translation, as the openai SDK and the two dialects of the realtime socket see it."""

import asyncio
import base64
import contextlib
import json
from types import SimpleNamespace

import numpy as np
import openai
import pydantic
import pytest
import soundfile
import soxr
from openai.types.realtime import RealtimeTranslationServerEvent
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from antiphon.asr.live import events as live
from antiphon.audio import pcm
from antiphon.translation.dubbing import MAX_BEHIND, Dubber
from antiphon.translation.live import TranslationStage
from antiphon.translation.plan import TranslationPlan
from tests import support
from tests.chat.scripted_server import says, stalls_after
from tests.media import sound_file
from tests.realtime.script import Script, words
from tests.realtime.wire import COMPLETED, DELTA, RATE, joined, listening, only, session
from tests.translation.conftest import rot13, sentence_of, shouting

TALK = (
    "The weather is lovely today.",
    "Please remember to close the window.",
    "We will meet at the station tomorrow.",
)
SAID = " ".join(TALK)
SOURCE, TEXT, SOUND = (
    f"session.{name}.delta" for name in ("input_transcript", "output_transcript", "output_audio")
)
KEY = {"additional_headers": {"authorization": "Bearer key"}}
_EVENT = pydantic.TypeAdapter(RealtimeTranslationServerEvent)


def unbroken(rate=RATE):
    """No pause in it would end a turn."""
    return np.concatenate([support.speak(sentence, rate) for sentence in TALK])


def into(language, spoken="en"):
    heard = {"transcription": {"model": "gpt-realtime-whisper", "language": spoken}}
    return {"audio": {"input": heard, "output": {"language": language}}}


@contextlib.asynccontextmanager
async def connected(server, key="key"):
    sdk = openai.AsyncOpenAI(api_key=key, websocket_base_url=server.socket_url[:-9])
    async with sdk, sdk.realtime.translations.connect(model="gpt-realtime-translate") as connection:
        yield connection


async def speak(connection, samples):
    audio = base64.b64encode(pcm.encode(samples)).decode()
    await connection.send({"type": "session.input_audio_buffer.append", "audio": audio})


async def until(connection, type):
    events = []
    while not events or events[-1]["type"] != type:
        events.append(json.loads(await connection.recv_bytes()))
        _EVENT.validate_python(events[-1], strict=True)
    return events


async def interpreted(server, settings, samples=None, key="key"):
    async with connected(server, key) as connection:
        await connection.send({"type": "session.update", "session": settings})
        await speak(connection, unbroken() if samples is None else samples)
        await connection.send({"type": "session.close"})
        return await until(connection, "session.closed")


def sound_of(events):
    return pcm.decode(b"".join(base64.b64decode(e["delta"]) for e in only(events, SOUND)), "pcm")


def codes(events):
    return [event["error"]["code"] for event in only(events, "error")]


async def test_sentences_come_while_the_speaker_goes_on_and_the_rest_on_close(translating, other):
    async with connected(translating) as connection:
        await connection.send({"type": "session.update", "session": into("German")})
        await speak(connection, unbroken())
        events = await until(connection, TEXT)
        assert support.words(joined(events, TEXT)) == support.words(rot13(TALK[0]))
        await connection.send({"type": "session.close"})
        events += await until(connection, "session.closed")
    assert support.error_rate(SAID, joined(events, SOURCE)) < 0.1
    assert support.words(joined(events, TEXT)) == support.words(rot13(SAID))
    assert joined(events, TEXT).isupper() and len(only(events, TEXT)) == len(TALK)
    times = [event["elapsed_ms"] / 1000 for event in only(events, TEXT)]
    ends = np.cumsum([len(support.speak(sentence)) / 16_000 for sentence in TALK])
    assert times == pytest.approx(ends, abs=0.5)
    # No voice speaks German, which the session is told once.
    assert not only(events, SOUND) and codes(events) == ["voice_not_found"]
    assert "--voice" in only(events, "error")[0]["error"]["message"]


async def test_the_translation_is_spoken(translating, other, client):
    other.script = lambda _: says("Good morning to you.")
    events = await interpreted(translating, into("en", "de"), support.speak("Guten Tag.", RATE))
    file = "a.wav", sound_file(soxr.resample(sound_of(events), RATE, 16_000))
    heard = client.audio.transcriptions.create(model="whisper-1", file=file, language="en").text
    assert support.error_rate(joined(events, TEXT), heard) < 0.3 and not codes(events)


async def test_speech_in_the_target_language_passes_through(translating, other):
    events = await interpreted(translating, into("en"))
    assert support.words(joined(events, TEXT)) == support.words(SAID) and not other.requests
    assert len(sound_of(events)) == pytest.approx(len(unbroken()), abs=0.3 * RATE)


async def test_a_slow_sentence_keeps_its_place_and_a_failed_one_is_told(translating, other):
    def script(body):
        if "weather" in sentence_of(body):
            other.hung_up.wait(1)  # for time alone
        return (500, {"error": "no"}) if "window" in sentence_of(body) else shouting(body)

    other.script = script
    events = await interpreted(translating, into("de"))
    assert support.words(joined(events, TEXT)) == support.words(rot13(f"{TALK[0]} {TALK[2]}"))
    [failure] = [event for event in events if "source_transcript" in event]
    assert support.words(failure["source_transcript"]) == support.words(TALK[1])


async def test_a_caller_who_leaves_cancels_the_translation(translating, other):
    other.script = lambda _: stalls_after("Das")
    async with connected(translating) as connection:
        await connection.send({"type": "session.update", "session": into("de")})
        await speak(connection, unbroken())
        async with asyncio.timeout(30):
            while not other.requests:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
    assert await asyncio.to_thread(other.hung_up.wait, 20)


async def test_a_client_secret_carries_its_language_to_this_socket_alone(translating, other):
    async with openai.AsyncOpenAI(base_url=f"{translating.url}/v1", api_key="key") as sdk:
        wanted = {"model": "gpt-realtime-translate"} | into("fr")
        secret = await sdk.realtime.translations.client_secrets.create(session=wanted)
        foreign = await sdk.realtime.client_secrets.create()
    assert secret.session.audio.output.language == "fr"
    events = await interpreted(translating, {}, support.speak(TALK[0], RATE), secret.value)
    assert joined(events, TEXT).isupper() and "French" in str(other.requests[0]["messages"][-1])
    for path, value in (("", secret.value), ("/translations", foreign.value)):
        with pytest.raises(InvalidStatus):
            key = {"authorization": f"Bearer {value}"}
            await connect(translating.socket_url + path, additional_headers=key)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (into("de"), "--chat-url"),
        (into("Klingon"), "Klingon"),
        ({"audio": {"output": {"voice": "alloy"}}}, "voice"),
        ({"instructions": "Be rude."}, "instructions"),
    ],
)
async def test_what_the_models_cannot_do_is_refused_by_name(server, settings, named):
    async with connected(server) as connection:
        await connection.send({"type": "session.update", "session": settings})
        assert named in (await until(connection, "error"))[-1]["error"]["message"]


async def test_whisper_alone_translates_real_speech_into_english(server):
    [line, *_] = [each for each in support.corpus("multilingual") if each["language"] == "es"]
    samples = soxr.resample(*soundfile.read(line["path"], dtype="float32"), RATE)
    events = await interpreted(server, into("en", "es"), samples)
    assert "the" in support.words(joined(events, TEXT)) and len(sound_of(events)) > RATE
    assert "the" not in support.words(joined(events, SOURCE))


@pytest.mark.parametrize("hint", [{"sentences": True}, {"to_language": "de"}])
async def test_a_transcription_session_has_an_item_for_each_sentence(translating, other, hint):
    settings = listening(transcription={"language": "en"} | hint)
    async with session(translating, "?intent=transcription", settings=settings, **KEY) as client:
        await client.append(np.concatenate([unbroken(), support.silence(1, RATE)]))
        events = [event for _ in TALK for event in await client.until(COMPLETED)]
    finals = only(events, COMPLETED)
    expected = map(rot13, TALK) if "to_language" in hint else TALK
    assert [support.words(f["transcript"]) for f in finals] == [*map(support.words, expected)]
    assert len({final["item_id"] for final in finals}) == len(TALK)
    if "to_language" in hint:
        assert joined(events, DELTA).isupper()
        assert all(rot13(f["source_transcript"].upper()) == f["transcript"] for f in finals)


async def test_a_run_in_vllm_s_dialect_is_translated(translating, other):
    async with session(translating, strict=False, **KEY) as client:
        await client.send("session.update", model="whisper-1", language="en", to_language="de")
        for _ in range(2):
            await client.send("input_audio_buffer.commit")
            await client.append(unbroken(16_000))
            await client.send("input_audio_buffer.commit", final=True)
        for _ in range(2):
            *events, done = await client.until("transcription.done")
            assert done["text"] == joined(events, "transcription.delta") == done["text"].upper()
            assert support.error_rate(SAID, rot13(done["text"])) < 0.1


@pytest.mark.parametrize("growth", [0.8, 1.3, 3.0])
def test_the_voice_never_falls_ever_further_behind(growth):
    dubbing, played_to, speeds = Dubber(None), 0.0, []
    for end in range(5, 3600, 5):
        speeds.append(speed := dubbing.schedule(end, waited=1.0))
        if speed:
            played_to = max(played_to, end + 1.0)
            assert played_to - end <= MAX_BEHIND
            dubbing.played_to += 5 * growth / speed
            played_to += 5 * growth / speed
    assert (None in speeds) == (growth > 1.5) and (set(speeds) == {1}) == (growth < 1)


async def test_whisper_stands_in_for_a_server_that_fails(translating, other):
    other.script = lambda _: (400, {"error": "no"})
    events = await interpreted(translating, into("en", "de"), support.speak("Good morning.", RATE))
    assert other.requests and joined(events, TEXT) and not codes(events)


async def through_the_stage(script, *steps):
    """The wire's events for each (target, event). English is translated into itself."""

    async def emit(event):
        events.extend(script.hear(event))

    events, plan = [], TranslationPlan(SimpleNamespace(name="ears", translates=False))
    stage = TranslationStage(lambda: plan, None, asyncio.create_task, emit)
    for target, event in steps:
        if passed := stage.process(event, target, live=True, urgent=True):
            await emit(passed)
    await stage.wait()
    return events


async def test_a_failed_last_sentence_does_not_put_its_run_into_the_next():
    script = Script(hinted=False)
    script.send("session.update", model="m", to_language="en")
    recognized = (
        *(live.Committed(0, 0, 1, by_sentence=True), live.Final(0, words("One."), "en")),
        *(live.Committed(1, 1, 2), live.Failed(1, "broken")),
        *(live.Committed(2, 2, 3), live.Final(2, words("Two."), "en")),
    )
    events = await through_the_stage(script, *(("en", event) for event in recognized))
    assert [event["text"] for event in only(events, "transcription.done")] == ["One.", "Two."]


async def test_an_item_that_has_begun_in_one_language_ends_in_it():
    events = await through_the_stage(
        Script(given={"type": "transcription"}),
        (None, live.Partial(0, words("This"), ())),
        ("de", live.Committed(0, 0, 1)),
        ("de", live.Final(0, words("This is it."), "en")),
    )
    assert only(events, COMPLETED)[0]["transcript"] == "This is it."


async def test_captions_show_the_source_once_and_a_failed_item_names_it():
    script = Script(given={"type": "transcription", "include": ["antiphon.captions"]}, strict=False)
    said = [live.Final(0, words("Hello there."), "en"), live.Final(1, words("Hallo."), "de")]
    events = await through_the_stage(script, *(("en", final) for final in said))
    assert [len(caption["stable"]) for caption in only(events, "antiphon.caption")] == [2, 1]
    assert only(events, COMPLETED)[0]["source_transcript"] == "Hello there."
    assert events[-1]["type"].endswith(".failed") and events[-1]["source_transcript"] == "Hallo."
