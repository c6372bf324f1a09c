"""Finds the servers that a session's `mcp` tools name, and shows their tools as functions."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from antiphon.agents.file import BUILT_IN, TRANSFER, AgentFile
from antiphon.agents.mcp_servers import ListedTool, McpServer
from antiphon.errors import RequestError
from antiphon.realtime.capabilities import Capabilities
from antiphon.realtime.dialects.openai.tools.schema import McpTool, SessionTool

MAX_SERVERS = 16  # in the life of one session
_MAX_NAME = 64  # characters that chat servers allow a function


class Listings:
    """What a session knows of its servers' tools."""

    def __init__(self) -> None:
        self.servers: list[McpServer] = []  # all that it has asked, each of which has a connection
        self.tools: dict[McpServer, list[ListedTool] | None] = {}  # None if the request failed

    def forget_failures(self) -> None:
        self.tools = {server: tools for server, tools in self.tools.items() if tools is not None}


class ServerTool(NamedTuple):
    """A tool that the server runs."""

    server: McpServer
    listed: ListedTool
    approver: Literal["caller", "client"] | None
    read_back: str | None  # the file's words for it


class Toolset:
    """A client can narrow what an agent's file allows and add approvals, but never the reverse."""

    def __init__(
        self,
        tools: list[SessionTool | McpTool],
        agent: AgentFile | None,
        capabilities: Capabilities,
        listings: Listings,
    ) -> None:
        self._agent, self._capabilities, self._listings = agent, capabilities, listings
        self._own = [tool for tool in tools if isinstance(tool, SessionTool)]
        self.servers: dict[McpServer, McpTool] = {}
        for tool in (each for each in tools if isinstance(each, McpTool)):
            if any(server.label == tool.server_label for server in self.servers):
                raise _refusal(f"Two mcp tools have the label {tool.server_label!r}.")
            self.servers[self._server_of(tool)] = tool
        if len({*self.servers, *listings.servers}) > MAX_SERVERS:
            raise _refusal(f"A session can use at most {MAX_SERVERS} MCP servers.")

    @property
    def unlisted(self) -> list[McpServer]:
        return [each for each in self.servers if each not in (*self._listings.tools, BUILT_IN)]

    @property
    def functions(self) -> list[SessionTool]:
        functions = list(self._own)
        for name, (server, listed, *_) in self.by_name.items():
            texts = self.servers[server].server_description, listed.description
            about = " ".join(filter(None, texts)) or None
            functions.append(
                SessionTool(name=name, description=about, parameters=listed.input_schema)
            )
        return functions

    @property
    def by_name(self) -> dict[str, ServerTool]:
        """The servers' tools by the names that the model sees. One that is taken gets its label."""
        named: dict[str, ServerTool] = {}
        taken = {tool.name for tool in self._own}
        for server in self.servers:
            for tool in self.tools_of(server):
                names = tool.listed.name, f"{server.label}_{tool.listed.name}"
                usable = (re.sub(r"[^\w-]", "_", each, flags=re.A)[:_MAX_NAME] for each in names)
                name = next((each for each in usable if each not in taken), f"tool_{len(taken)}")
                named[name] = tool
                taken.add(name)
        return named

    def tools_of(self, server: McpServer) -> Iterator[ServerTool]:
        chosen = self.servers.get(server) or McpTool(type="mcp", server_label=server.label)
        filed, read_backs = None, {}
        if self._agent and self._agent.servers.get(server.label) == server:
            filed = McpTool.model_validate(self._agent.rules[server.label])
            read_backs = self._agent.read_backs.get(server.label, {})
        tools = self._listings.tools.get(server) or []
        if self._agent and server is BUILT_IN:
            transfers = self._capabilities.transfers
            tools = [tool for tool in self._agent.built_ins if transfers or tool.name != TRANSFER]
        for listed in tools:
            approver: Literal["caller", "client"] | None = None
            if filed and (filed.needs_approval(listed) or listed.name in read_backs):
                approver = "caller"
            elif chosen.needs_approval(listed, by_default=not filed):
                approver = "client"
            if chosen.allows(listed) and (not filed or filed.allows(listed)):
                yield ServerTool(server, listed, approver, read_backs.get(listed.name))

    def _server_of(self, tool: McpTool) -> McpServer:
        label, headers = tool.server_label, dict(tool.headers or {})
        if tool.authorization:
            headers["Authorization"] = f"Bearer {tool.authorization}"
        if not tool.server_url:
            # As at OpenAI, a label alone stands for a server that the session has had before.
            earlier = [server for server in self._listings.servers if server.label == label]
            known = (self._agent and self._agent.servers.get(label)) or next(
                (server for server in reversed(earlier) if server.url and not server.source), None
            )
            if known and not headers:
                return known
            raise _refusal(
                f"The mcp tool {label!r} needs a server_url, or must be the agent's own."
            )
        if tool.server_url not in self._capabilities.mcp_urls:
            raise _refusal(f"The server_url of {label!r} is not among --allowed-mcp-urls.")
        if label == BUILT_IN.label or "host" in map(str.lower, headers):
            raise _refusal(
                f"The label {BUILT_IN.label!r} and the header Host are the server's own."
            )
        return McpServer(label=label, url=tool.server_url, headers=tuple(headers.items()))


def _refusal(message: str) -> RequestError:
    return RequestError(message, code="invalid_value", param="tools")
