"""The text Runner, which speaks the Responses API. Its replies are the real small model's."""

from typing import Literal

import openai
import pydantic
import pytest
from agents import Agent, ModelSettings, OpenAIProvider, RunConfig, Runner, function_tool

from tests.clients.fixtures import LOCAL

GREEDY = ModelSettings(
    temperature=0, max_tokens=500
)  # the Runner takes a cut-off reply for a failure


@pytest.fixture
async def config(antiphon):
    async with openai.AsyncOpenAI(base_url=antiphon.base_url, api_key="unused") as sdk:
        yield RunConfig(
            model=LOCAL, model_provider=OpenAIProvider(openai_client=sdk, use_responses=True)
        )


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_runner_calls_a_tool_and_answers(config, streamed):
    cities = []

    @function_tool
    def get_weather(city: Literal["Paris"]) -> str:
        """The weather in a city."""
        cities.append(city)
        return "sunny"

    settings = ModelSettings(
        temperature=0, max_tokens=200, tool_choice="required", parallel_tool_calls=False
    )
    agent = Agent(
        name="Assistant", instructions="Be brief.", tools=[get_weather], model_settings=settings
    )
    question = "What is the weather in Paris?"
    if streamed:
        result = Runner.run_streamed(agent, question, run_config=config)
        events = [e.data async for e in result.stream_events() if e.type == "raw_response_event"]
        said = "".join(e.delta for e in events if e.type == "response.output_text.delta")
        assert said == result.final_output
    else:
        result = await Runner.run(agent, question, run_config=config)
    assert cities == ["Paris"]
    assert "sunny" in result.final_output.lower()


async def test_the_runner_goes_on_from_a_response_to_typed_output(config):
    class Capital(pydantic.BaseModel):
        city: Literal["Paris", "Rome"]

    agent = Agent(name="Assistant", instructions="Be brief.", model_settings=GREEDY)
    first = await Runner.run(agent, "What is the capital of France?", run_config=config)
    second = await Runner.run(
        agent.clone(output_type=Capital),
        "Say that again as JSON.",
        previous_response_id=first.last_response_id,
        run_config=config,
    )
    assert "Paris" in first.final_output
    assert second.final_output == Capital(city="Paris")
    assert second.context_wrapper.usage.input_tokens > first.context_wrapper.usage.total_tokens
