"""The agents of --agent: their checks at the start, their MCP servers, and their list."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from antiphon.agents.file import BUILT_IN, AgentFile
from antiphon.agents.mcp_servers import McpConnection
from antiphon.agents.phrases import PHRASES, Phrases
from antiphon.config.settings import Settings
from antiphon.errors import RequestError
from antiphon.realtime.capabilities import Capabilities
from antiphon.realtime.dialects.openai.schema import SessionSettings
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.runtime.runtime import Runtime
from antiphon.server.access import REALTIME
from antiphon.server.endpoint import Endpoint, Nothing

_WIND_UP_SECONDS = 10.0


def read_agents(settings: Settings) -> dict[str, AgentFile]:
    """Read the files, and check all that takes no model."""
    agents: dict[str, AgentFile] = {}
    for path in settings.agents.agent:
        agent = AgentFile(Path(path))
        with agent.document.checking():
            SessionSettings.model_validate(agent.settings, extra="forbid")
        if agent.options.records and not settings.storage.data_dir:
            raise agent.document.mistake(["records"], "records need --data-dir")
        if (other := agents.setdefault(agent.id, agent)) is not agent:
            raise agent.document.mistake(["id"], f"{other.document.path} has the id {agent.id} too")
    return agents


def adopt_agents(runtime: Runtime, agents: dict[str, AgentFile]) -> None:
    """Serve these agents, once a session with each has been shown to open."""
    runtime.agents.update(agents)
    for agent in agents.values():
        prompt = {"id": agent.id, "variables": dict.fromkeys(agent.variables, "")}
        with agent.document.checking():
            language = Setup.initial(
                Capabilities(runtime), {"prompt": prompt}
            ).stream_config.language
            lacking = set(Phrases._fields) - {"courtesies", "again", *agent.options.phrases}
            if agent.servers and language and language not in PHRASES and lacking:
                message = f"in this language, tools need phrases for {', '.join(sorted(lacking))}"
                raise RequestError(message, param="language")


@contextlib.asynccontextmanager
async def serving_tools(runtime: Runtime) -> AsyncIterator[None]:
    """Keep one connection to each of the agents' servers, which all sessions share."""
    connections = runtime.mcp_connections
    for agent in runtime.agents.values():
        for server in agent.servers.values():
            if server is not BUILT_IN:
                connections[server] = McpConnection(server)
                connections[server].start()
    try:
        yield
    finally:
        await asyncio.gather(*(connection.close() for connection in connections.values()))
        if runtime.detached:
            await asyncio.wait(runtime.detached, timeout=_WIND_UP_SECONDS)


async def list_agents(runtime: Runtime, _: Nothing) -> dict[str, Any]:
    cards = [{"id": id, "variables": agent.variables} for id, agent in runtime.agents.items()]
    return {"object": "list", "data": cards}


routes = [
    Endpoint(
        f"GET {REALTIME}/agents", list_agents, reply={"data": [{"id": str, "variables": dict}]}
    )
]
