"""Deepgram's SDK, and the plugins of LiveKit and pipecat."""

import aiohttp
import pytest
from deepgram import AsyncDeepgramClient, DeepgramClientEnvironment
from deepgram.core.api_error import ApiError
from deepgram.listen.v1 import types
from livekit.agents import stt
from livekit.plugins import deepgram
from pipecat.frames import frames
from pipecat.services.deepgram.stt import DeepgramSTTService

from tests.clients import with_livekit, with_pipecat
from tests.clients.fixtures import RATE, eventually, running, speech

KEY, DOOR = "secret", "Please close the door."


@pytest.fixture(scope="module")
def url():
    with running("--api-key", KEY, "--voice", "none", "--chat-model", "none") as antiphon:
        yield antiphon.base_url.removesuffix("/v1")


def sdk(url, key=KEY):
    socket = url.replace("http", "ws")
    where = DeepgramClientEnvironment(base=url, production=socket, agent=socket, agent_rest=url)
    return AsyncDeepgramClient(api_key=key, environment=where)


async def test_the_sdk_streams(url):
    wanted = {"punctuate": "true", "vad_events": "true", "interim_results": "true"}
    async with sdk(url).listen.v1.connect(
        model="nova-3", encoding="linear16", sample_rate=RATE, utterance_end_ms=1000, **wanted
    ) as socket:
        for frame in speech(DOOR):
            await socket.send_media(frame)
        await socket.send_keep_alive()
        await socket.send_close_stream()
        events = [event async for event in socket]
    for event in events:  # the SDK itself checks nothing
        getattr(types, f"ListenV1{event.type}").model_validate(event.dict())
    started, final, ended, metadata = (e for e in events if getattr(e, "is_final", True))
    assert (started.type, ended.type, metadata.type) == (
        "SpeechStarted",
        "UtteranceEnd",
        "Metadata",
    )
    assert final.speech_final and final.channel.alternatives[0].transcript == DOOR


async def test_the_sdk_uploads_and_is_refused_without_the_key(url):
    raw = {"additional_query_parameters": {"sample_rate": RATE}}
    request = {"request": b"".join(speech(DOOR)), "encoding": "linear16", "request_options": raw}
    reply = await sdk(url).listen.v1.media.transcribe_file(**request, smart_format=True)
    [said] = reply.results.channels[0].alternatives
    assert said.paragraphs.paragraphs[0].sentences[0].text == said.transcript == DOOR
    assert reply.metadata.created.year > 2000
    with pytest.raises(ApiError) as refusal:
        await sdk(url, "wrong").listen.v1.media.transcribe_file(**request)
    assert refusal.value.status_code == 401 and "key" in refusal.value.body["err_msg"]


async def test_livekit_s_plugin_streams_and_uploads(url):
    async with aiohttp.ClientSession() as http:
        ear = deepgram.STT(api_key=KEY, base_url=f"{url}/v1/listen", http_session=http)
        assert (await ear.recognize(with_livekit.audio(DOOR))).alternatives[0].text == DOOR
        async with ear.stream() as stream:
            for frame in with_livekit.audio(DOOR):
                stream.push_frame(frame)
            stream.end_input()
            events = [event async for event in stream]
    kinds = stt.SpeechEventType
    told = [e for e in events if e.type not in (kinds.INTERIM_TRANSCRIPT, kinds.RECOGNITION_USAGE)]
    assert [e.type for e in told] == [
        kinds.START_OF_SPEECH,
        kinds.FINAL_TRANSCRIPT,
        kinds.END_OF_SPEECH,
    ]
    assert told[1].alternatives[0].text == DOOR and len(told[1].alternatives[0].words) == 4


async def test_pipecat_s_service_hears_at_a_pause_and_when_it_finalizes(url):
    tap = with_pipecat.Tap()
    async with with_pipecat.running(DeepgramSTTService(api_key=KEY, base_url=url), tap) as worker:
        sound = with_pipecat.audio(DOOR)
        for sent in (sound, [*sound[:-49], frames.VADUserStoppedSpeakingFrame()]):
            tap.frames.clear()
            await worker.queue_frames(sent)
            await eventually(lambda: tap.text(frames.TranscriptionFrame) == DOOR)
        assert tap.seen(frames.TranscriptionFrame)[0].result.from_finalize


async def test_pipecat_s_service_gets_its_profanity_filter(url):
    """Releases up to 1.8.1 ask for it by default."""
    tap, settings = with_pipecat.Tap(), DeepgramSTTService.Settings(profanity_filter=True)
    service = DeepgramSTTService(api_key=KEY, base_url=url, settings=settings)
    async with with_pipecat.running(service, tap) as worker:
        await worker.queue_frames(with_pipecat.audio("Please close the fucking door."))
        await eventually(lambda: tap.seen(frames.TranscriptionFrame))
    assert tap.text(frames.TranscriptionFrame) == "Please close the ******* door."
