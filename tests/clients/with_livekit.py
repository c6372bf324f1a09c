import asyncio
import time

import aiohttp
from livekit import rtc
from livekit.agents import Agent, AgentSession, function_tool, stt
from livekit.agents.utils import http_context
from livekit.agents.voice import io
from livekit.plugins import openai

from tests.clients.fixtures import FORECAST, GREETING, RATE, STOPPED, eventually, speech


def audio(text):
    return [rtc.AudioFrame(frame, RATE, 1, len(frame) // 2) for frame in speech(text)]


class Microphone(io.AudioInput):
    """Keeps to the clock: LiveKit's cancel names no response, so it must come within the turn."""

    def __init__(self):
        super().__init__(label="microphone")
        self.frames = []

    async def __anext__(self):
        await asyncio.sleep(0.1)
        return self.frames.pop(0) if self.frames else rtc.AudioFrame.create(RATE, 1, RATE // 10)


class Loudspeaker(io.AudioOutput):
    """Plays a finished reply in no time, and half a second of one that is cut short."""

    def __init__(self):
        super().__init__(label="loudspeaker", capabilities=io.AudioOutputCapabilities(pause=False))
        self.seconds = 0.0

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self.seconds:
            self.on_playback_started(created_at=time.time())
        self.seconds += frame.duration

    def flush(self):
        super().flush()
        asyncio.get_running_loop().call_later(0.2, self._finish, self.seconds, False)

    def clear_buffer(self):
        self._finish(0.5, True)

    def _finish(self, position, interrupted):
        if self.seconds:
            self.seconds = 0.0
            self.on_playback_finished(playback_position=position, interrupted=interrupted)


async def test_the_realtime_model_holds_a_conversation(antiphon):
    cities, errors = [], []

    @function_tool
    async def get_weather(city: str) -> str:
        """The weather in a city."""
        cities.append(city)
        return "sunny"

    async with aiohttp.ClientSession() as http:
        model = openai.realtime.RealtimeModel(
            base_url=antiphon.base_url, api_key="unused", http_session=http
        )
        turns = {"turn_detection": "realtime_llm"}
        session = AgentSession(llm=model, vad=None, turn_handling=turns, aec_warmup_duration=None)
        session.input.audio, session.output.audio = microphone, loudspeaker = (
            Microphone(),
            Loudspeaker(),
        )
        session.on("error", errors.append)
        await session.start(Agent(instructions="Be brief.", tools=[get_weather]), record=False)

        def said(text):
            return any(getattr(item, "text_content", "") == text for item in session.history.items)

        async def exchange(question, answered):
            microphone.frames = audio(question)
            await eventually(lambda: answered() or errors)

        try:
            await exchange("Tell me the weather in Paris.", lambda: said(FORECAST))
            await exchange("Please tell me a story.", lambda: loudspeaker.seconds > 3)
            await exchange("That is enough for now.", lambda: said(STOPPED))
            await exchange("Good morning to you.", lambda: said(GREETING))
        finally:
            await session.aclose()

    assert not errors
    assert cities == ["Paris"]
    assert any(getattr(item, "interrupted", False) for item in session.history.items)
    antiphon.check_interruption()


async def test_the_stt_gives_a_transcript(antiphon):
    async with http_context.open():
        ears = openai.STT(base_url=antiphon.base_url, api_key="unused", use_realtime=True)
        async with ears, ears.stream() as stream:
            for frame in audio("Tell me the weather in Paris."):
                stream.push_frame(frame)
            async for event in stream:
                if event.type == stt.SpeechEventType.FINAL_TRANSCRIPT:
                    break
    assert "weather" in event.alternatives[0].text
