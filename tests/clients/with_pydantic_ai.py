"""Agents on the default chat model itself, whose choices are not scripted."""

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.clients.fixtures import LOCAL


class Forecast(BaseModel):
    city: str
    degrees: int


def agent_on(antiphon, api, results, **options):
    """The agent, and the cities for which its tool is called. The last result repeats."""
    model = api(LOCAL, provider=OpenAIProvider(base_url=antiphon.base_url, api_key="unused"))
    agent, asked = Agent(model, model_settings={"temperature": 0}, **options), []

    @agent.tool_plain
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        asked.append(city)
        if isinstance(result := results[min(len(asked), len(results)) - 1], Exception):
            raise result
        return result

    return agent, asked


@pytest.mark.parametrize("api", [OpenAIChatModel, OpenAIResponsesModel])
async def test_an_agent_calls_its_tool_once_and_gives_its_typed_output(antiphon, api):
    agent, asked = agent_on(antiphon, api, ["sunny, 21 degrees"], output_type=Forecast)
    run = await agent.run("What is the weather in Paris?")
    assert asked == ["Paris"] and run.output == Forecast(city="Paris", degrees=21)


async def test_a_tool_that_asks_to_be_tried_again_is(antiphon):
    results = [ModelRetry("The line was busy."), "sunny, 21 degrees"]
    agent, asked = agent_on(antiphon, OpenAIChatModel, results)
    run = await agent.run("What is the weather in Paris?")
    assert asked == ["Paris", "Paris"] and "21" in run.output
