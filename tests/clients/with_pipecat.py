import asyncio
import contextlib

from pipecat.adapters.llm.schemas.function_schema import FunctionSchema
from pipecat.adapters.llm.schemas.tools_schema import ToolsSchema
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.openai.realtime import events
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.services.openai.stt import OpenAIRealtimeSTTService, OpenAISTTService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.turns.user_stop import SpeechTimeoutUserTurnStopStrategy
from pipecat.turns.user_turn_strategies import UserTurnStrategies
from pipecat.workers.runner import WorkerRunner

from tests.clients.fixtures import FORECAST, GREETING, RATE, STOPPED, eventually, speech


class Tap(FrameProcessor):
    def __init__(self):
        super().__init__()
        self.frames = []

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        self.frames.append(frame)
        await self.push_frame(frame, direction)

    def seen(self, kind):
        return [frame for frame in self.frames if isinstance(frame, kind)]

    def text(self, kind):
        return "".join(frame.text for frame in self.seen(kind))


@contextlib.asynccontextmanager
async def running(*processors):
    """A started pipeline, in which no processor may report an error."""
    head = Tap()
    params = PipelineParams(audio_in_sample_rate=RATE, audio_out_sample_rate=RATE)
    worker = PipelineWorker(Pipeline([head, *processors]), params=params, enable_rtvi=False)
    started = asyncio.Event()
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    run = asyncio.create_task(runner.run())
    try:
        await started.wait()
        yield worker
    finally:
        await worker.cancel()
        await run
        assert not head.seen(frames.ErrorFrame)


def audio(text):
    return [frames.InputAudioRawFrame(frame, RATE, 1) for frame in speech(text)]


def with_local_vad(sound):
    return [
        frames.VADUserStartedSpeakingFrame(),
        *sound[:-45],
        frames.VADUserStoppedSpeakingFrame(),
    ]


async def test_the_realtime_llm_service_holds_a_conversation(antiphon):
    cities = []

    async def get_weather(params):
        cities.append(params.arguments["city"])
        await params.result_callback("sunny")

    heard = events.AudioInput(transcription=events.InputAudioTranscription())
    properties = events.SessionProperties(audio=events.AudioConfiguration(input=heard))
    settings = OpenAIRealtimeLLMService.Settings(session_properties=properties)
    llm = OpenAIRealtimeLLMService(
        api_key="unused", base_url=antiphon.socket_url, settings=settings
    )
    llm.register_function("get_weather", get_weather)
    tools = ToolsSchema(
        [FunctionSchema("get_weather", "The weather", {"city": {"type": "string"}}, ["city"])]
    )
    context = LLMContext([{"role": "user", "content": "Say just enough."}], tools)
    turns, tap = LLMContextAggregatorPair(context), Tap()

    async with running(turns.user(), llm, tap, turns.assistant()) as worker:
        await worker.queue_frame(frames.LLMRunFrame())
        await eventually(lambda: STOPPED in tap.text(frames.TTSTextFrame))
        for question, answer in [
            ("Tell me the weather in Paris.", FORECAST),
            ("Please tell me a story.", "The end."),
            ("That is enough for now.", STOPPED),
            ("Good morning to you.", GREETING),
        ]:
            tap.frames.clear()
            await worker.queue_frames(audio(question))
            await eventually(lambda answer=answer: answer in tap.text(frames.TTSTextFrame))

    assert cities == ["Paris"]
    assert tap.seen(frames.TTSAudioRawFrame)
    antiphon.check_interruption()


async def test_the_realtime_stt_service_gives_a_transcript(antiphon):
    tap = Tap()
    stt = OpenAIRealtimeSTTService(api_key="unused", base_url=antiphon.socket_url)
    async with running(stt, tap) as worker:
        await worker.queue_frames(with_local_vad(audio("Tell me the weather in Paris.")))
        await eventually(lambda: tap.seen(frames.TranscriptionFrame))
    assert "weather" in tap.text(frames.TranscriptionFrame)


async def test_a_cascade_of_the_http_routes_answers_aloud(antiphon):
    where = {"api_key": "unused", "base_url": antiphon.base_url}
    llm = OpenAILLMService(**where, settings=OpenAILLMService.Settings(max_completion_tokens=16))
    strategies = UserTurnStrategies(stop=[SpeechTimeoutUserTurnStopStrategy()])
    params = LLMUserAggregatorParams(user_turn_strategies=strategies)
    context, tap = LLMContext(), Tap()
    turns = LLMContextAggregatorPair(context, user_params=params)
    cascade = OpenAISTTService(**where), turns.user(), llm, OpenAITTSService(**where), tap
    async with running(*cascade) as worker:
        await worker.queue_frames(with_local_vad(audio("What is the capital of France?")))
        await eventually(
            lambda: tap.seen(frames.TTSAudioRawFrame) and tap.seen(frames.TTSTextFrame)
        )
    assert "capital" in context.get_messages()[0]["content"]
