import asyncio

from agents import function_tool
from agents.realtime import RealtimeAgent, RealtimeRunner

from tests.clients.fixtures import FORECAST, GREETING, STOPPED, eventually, speech


async def test_the_realtime_runner_holds_a_conversation(antiphon):
    cities, events = [], []

    @function_tool
    def get_weather(city: str) -> str:
        """The weather in a city."""
        cities.append(city)
        return "sunny"

    runner = RealtimeRunner(
        RealtimeAgent(name="Assistant", instructions="Be brief.", tools=[get_weather])
    )
    config = {"url": antiphon.socket_url, "api_key": "unused"}
    async with await runner.run(model_config=config) as session:

        async def collect():
            async for event in session:
                events.append(event)

        def seen(type):
            return [event for event in events if event.type == type]

        def said():
            raw = [event.data for event in seen("raw_model_event")]
            return "".join(event.delta for event in raw if event.type == "transcript_delta")

        async def exchange(question, answer):
            for frame in speech(question):
                await session.send_audio(frame)
            await eventually(lambda: answer in said() or seen("error"))

        collecting = asyncio.create_task(collect())
        await exchange("Tell me the weather in Paris.", FORECAST)
        await exchange("Please tell me a story.", "The end.")
        await exchange("That is enough for now.", STOPPED)
        await exchange("Good morning to you.", GREETING)
        collecting.cancel()

    assert not seen("error")
    assert not [e for e in seen("raw_model_event") if e.data.type in ("error", "exception")]
    assert cities == ["Paris"]
    assert seen("audio")
    assert seen("audio_interrupted")
    antiphon.check_interruption()
