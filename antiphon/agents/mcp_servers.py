"""Connections to MCP servers. The SDK takes long to import, so it waits for the first of them."""

import asyncio
import contextlib
import importlib
import json
import logging
import os
import re
import sys
import threading
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from antiphon.chat.conversation import LEFT_OUT
from antiphon.errors import AntiphonError

logger = logging.getLogger(__name__)

MAX_RESULT_CHARS = 8000
_MAX_TOOLS = 128
_MIN_SECRET = 6  # characters; a shorter value, such as a port, would be found in any text
_CREDENTIAL = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)  # in a header's name
_START_SECONDS = 120.0  # a command such as npx may have to download its program
_ANSWER_SECONDS = 60.0  # for a list of tools
_REFRESH_SECONDS = 60.0  # between lists, which also show that the server still answers
_RESTART_SECONDS = 1.0
_UNKNOWN = "so it is not known whether this was done. Do not retry."
_TIMED_OUT, _CLOSED = -32001, -32000  # the codes that the SDK gives these failures
# Runs a command that Linux kills when this process dies, even by SIGKILL.
_WITH_PARENT = (
    "import ctypes,os,sys; ctypes.CDLL(None).prctl(1,9); os.execv(sys.argv[1],sys.argv[1:])"
)


@dataclass(frozen=True, kw_only=True, repr=False)
class McpServer:
    """How to reach a server. All but its label is kept from clients, logs and records."""

    label: str
    url: str = ""
    headers: tuple[tuple[str, str], ...] = ()
    command: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    folder: str | None = None
    source: str = ""  # the file and the line that name it
    named_tools: frozenset[str] = frozenset()  # which it must have
    secrets: tuple[str, ...] = field(default=(), compare=False)

    def without_secrets(self, text: str) -> str:
        keys = (text.rpartition(" ")[2] for name, text in self.headers if _CREDENTIAL.search(name))
        secrets = {self.url, *self.secrets, *keys}
        for secret in sorted(secrets, key=len, reverse=True):
            for spelling in (secret, json.dumps(secret)[1:-1]) * (len(secret) >= _MIN_SECRET):
                text = text.replace(spelling, "[SECRET]")
        return text


class ListedTool(NamedTuple):
    name: str
    description: str | None
    input_schema: dict[str, Any]
    annotations: dict[str, Any] | None = None

    @property
    def read_only(self) -> bool:
        return bool((self.annotations or {}).get("readOnlyHint"))


class ToolResult(NamedTuple):
    text: str
    failed: bool = False
    code: int | None = None  # JSON-RPC's, if the failure is not the tool's own


def timed_out(seconds: float) -> ToolResult:
    return ToolResult(f"No answer came within {seconds:g} s, {_UNKNOWN}", True, _TIMED_OUT)


class McpConnection:
    """Holds at most one process or HTTP session, and makes another when that has ended."""

    def __init__(self, server: McpServer) -> None:
        self._server = server
        self._tools: list[ListedTool] | None = None  # as they were last listed
        self._client: Any = None
        self._task: asyncio.Task[None] | None = None
        self._settled, self._lost = asyncio.Event(), asyncio.Event()  # of the task's connection
        self._scope: Any = None  # cancels that connection
        self._closed = False

    def start(self) -> None:
        if not self._closed and (not self._task or self._task.done()):
            self._settled.clear()
            self._task = asyncio.create_task(self._keep())

    async def close(self) -> None:
        self._closed = True
        if self._scope:
            self._scope.cancel()  # the task's own `cancel` would cut the SDK's clean-up short
        if self._task:
            await asyncio.wait([self._task])

    async def list_tools(self) -> list[ListedTool] | None:
        if self._tools is None:
            await self._connected()
        return self._tools

    async def call(self, name: str, arguments: dict[str, Any], meta: dict[str, Any]) -> ToolResult:
        """Run a tool. It is sent again only if the server says that it has lost the session."""
        for _ in range(2):
            if not (client := await self._connected()):
                break
            from mcp.shared.exceptions import MCPError, SessionNotFoundError

            try:
                result = await client.call_tool(name, arguments, meta=meta)
                return ToolResult(self._shown(_text_of(result)), result.is_error)
            except SessionNotFoundError:
                if client is self._client:
                    self._on_lost()
            except Exception as error:
                self._log(logging.WARNING, f"{name} failed: {type(error).__name__}")
                code = error.code if isinstance(error, MCPError) else _CLOSED
                lost = f"The tool's server did not answer, {_UNKNOWN}"
                return ToolResult(lost if code == _CLOSED else self._shown(str(error)), True, code)
        return ToolResult(
            "The tool's server cannot be reached, so nothing was done.", True, _CLOSED
        )

    async def _connected(self) -> Any:
        self.start()
        await self._settled.wait()
        return self._client

    async def _keep(self) -> None:
        """Connect again after each connection that worked. After a failure, the next call tries."""
        try:
            await asyncio.to_thread(importlib.import_module, "mcp")
            while not self._closed and await self._serve() and not self._closed:
                self._log(logging.WARNING, "the connection has ended, and is made anew")
                await asyncio.sleep(_RESTART_SECONDS)
        finally:
            self._settled.set()

    async def _serve(self) -> bool:
        """Hold one connection until it ends, and return whether it ever worked."""
        import anyio
        from mcp import Client

        worked, self._lost = False, asyncio.Event()
        try:
            with anyio.fail_after(_START_SECONDS) as self._scope:
                async with Client(self._transport(), cache=None) as client:
                    while not self._lost.is_set():
                        self._tools = await self._list(client)
                        worked, self._client = True, client
                        self._settled.set()
                        self._scope.deadline = anyio.current_time() + _REFRESH_SECONDS
                        self._scope.deadline += _ANSWER_SECONDS
                        with anyio.move_on_after(_REFRESH_SECONDS):
                            await self._lost.wait()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            cause = "it does not answer" if isinstance(error, TimeoutError) else str(error)
            self._log(logging.ERROR, f"it cannot be used: {cause or type(error).__name__}")
        self._on_lost()
        return worked

    def _on_lost(self) -> None:
        self._client = None
        self._lost.set()
        self._settled.clear()

    async def _list(self, client: Any) -> list[ListedTool]:
        tools, cursor = [], None
        for _ in range(_MAX_TOOLS):
            page = await client.list_tools(cursor=cursor)
            for tool in page.tools:
                hints = tool.annotations and tool.annotations.model_dump(by_alias=True)
                listed = json.dumps([tool.name, tool.description, tool.input_schema, hints])
                tools.append(ListedTool(*json.loads(self._server.without_secrets(listed))))
            if not (cursor := page.next_cursor) or len(tools) > _MAX_TOOLS:
                break
        if len(tools) > _MAX_TOOLS:
            raise AntiphonError(f"it has more than {_MAX_TOOLS} tools")
        # With a slip in its name, a tool that is to be confirmed would run unasked.
        if unknown := self._server.named_tools - {tool.name for tool in tools}:
            known = ", ".join(tool.name for tool in tools)
            raise AntiphonError(f"it has no tool {', '.join(sorted(unknown))}, only {known}")
        return tools

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.stdio import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        for name in ("mcp", "httpx2"):  # they would log URLs and messages as they are
            logging.getLogger(name).setLevel(logging.CRITICAL)
        server = self._server
        async with contextlib.AsyncExitStack() as stack:
            if server.url:
                http = httpx2.AsyncClient(headers=dict(server.headers), timeout=None)
                await stack.enter_async_context(http)
                transport = streamable_http_client(
                    server.url, http_client=http, keep_open_on_network_error=True
                )
            else:
                launcher = [sys.executable, "-ISc", _WITH_PARENT] * (sys.platform == "linux")
                program, *args = *launcher, *server.command
                process = StdioServerParameters(
                    command=program, args=args, env=dict(server.env), cwd=server.folder
                )
                source, sink = os.pipe()
                threading.Thread(target=self._log_output, args=[source], daemon=True).start()
                transport = stdio_client(process, stack.enter_context(os.fdopen(sink, "w")))
            incoming, outgoing = await stack.enter_async_context(transport)
            yield _WatchedStream(incoming, self._on_lost), outgoing

    def _log_output(self, descriptor: int) -> None:
        with os.fdopen(descriptor, errors="replace") as lines:
            while line := lines.readline(2**16):
                self._log(logging.INFO, line.rstrip())

    def _log(self, level: int, text: str) -> None:
        server = self._server
        about = f"MCP server {server.label!r}" + f" ({server.source})" * (level > logging.INFO)
        logger.log(level, "%s: %s", about, server.without_secrets(text))

    def _shown(self, text: str) -> str:
        text = self._server.without_secrets(text)
        return text[:MAX_RESULT_CHARS] + LEFT_OUT * (len(text) > MAX_RESULT_CHARS)


@dataclass
class _WatchedStream:
    """The messages from a server. The SDK tells of their end only when the next call fails."""

    stream: Any
    on_end: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def __aiter__(self) -> Any:
        return self.stream.__aiter__()

    async def __aenter__(self) -> Any:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.on_end()
        await self.stream.aclose()


def _text_of(result: Any) -> str:
    """Return a result as the text that a chat model can read."""
    parts = [getattr(part, "resource", part) for part in result.content]
    texts = [getattr(part, "text", "(Something that is not text is left out.)") for part in parts]
    data = result.structured_content
    return "\n".join(texts) or ("Done." if data is None else json.dumps(data, ensure_ascii=False))
