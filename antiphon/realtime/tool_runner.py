"""Carries out a session's tool commands, and keeps its record."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from antiphon.agents.mcp_servers import McpConnection, McpServer, ToolResult, timed_out
from antiphon.agents.records import RecordWriter
from antiphon.errors import explained
from antiphon.realtime import commands
from antiphon.realtime.link import Link
from antiphon.realtime.session import Session
from antiphon.runtime.runtime import Runtime

_LIST_SECONDS = 10.0  # for which a reply waits to learn a server's tools


class ToolRunner:
    """A call that has started runs to its end or its time limit, even if the caller has left.

    To stop it could leave a confirmed order half placed, with nobody to know.
    """

    def __init__(
        self,
        runtime: Runtime,
        link: Link,
        session: Session,
        dispatch: Callable[[], None],
        end: Callable[[str], None],
    ) -> None:
        self._runtime, self._link, self._session = runtime, link, session
        self._dispatch, self._end = dispatch, end
        self._own: dict[McpServer, McpConnection] = {}  # to the servers that the client has named
        self._waits: set[asyncio.Task[None]] = set()
        self._call: asyncio.Task[None] | None = None
        self._record: tuple[RecordWriter, Callable[[], commands.Event]] | None = None
        self._closed, self._outcome = False, ""

    def run(self, command: commands.ToolCommand) -> None:
        match command:
            case _ if self._closed:
                pass
            case commands.ListTools(id, server):
                self._wait(self._list(id, server))
            case commands.SetTimer(id, seconds):
                self._wait(self._sleep(id, seconds))
            case commands.CallTool(id, server, name, arguments, variables, seconds):
                work = self._connection(server).call(name, arguments, {"variables": variables})
                self._call = self._runtime.detach(self._finish(id, work, seconds))
            case commands.Transfer(id, uri, seconds):
                work = self._transfer(uri)
                self._call = self._runtime.detach(self._finish(id, work, seconds, ends=True))
            case commands.HangUp():
                self._outcome = "agent_hung_up"
                self._end("hang_up")
            case commands.KeepRecord(build) if store := self._runtime.store:
                caller = self._runtime.caller
                owner = caller.tenant if caller.minter is None else caller.minter
                self._record = RecordWriter(store, owner), build
            case commands.RecordSound(audio, format, played) if self._record:
                self._record[0].add_sound(audio, format, played)

    def close(self, outcome: str) -> None:
        """Free the session at once. What must outlast it goes on in the background."""
        self._closed = True
        for task in self._waits:
            task.cancel()
        if self._own or self._record:
            self._runtime.detach(self._wind_up(outcome))

    async def _wind_up(self, outcome: str) -> None:
        if self._call:
            await asyncio.wait([self._call])
        await asyncio.gather(*(connection.close() for connection in self._own.values()))
        if self._record:
            writer, build = self._record
            await writer.save(build() | {"outcome": self._outcome or outcome})

    def _wait(self, work: Coroutine[Any, Any, None]) -> None:
        self._waits.add(task := asyncio.create_task(work))
        task.add_done_callback(self._waits.discard)

    def _connection(self, server: McpServer) -> McpConnection:
        shared = self._runtime.mcp_connections.get(server)
        return shared or self._own.setdefault(server, McpConnection(server))

    async def _list(self, id: str, server: McpServer) -> None:
        try:
            tools = await asyncio.wait_for(self._connection(server).list_tools(), _LIST_SECONDS)
        except TimeoutError:
            tools = None
        self._report(id, commands.ToolsListed(server, tools))

    async def _sleep(self, id: str, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self._report(id, None)

    async def _transfer(self, uri: str) -> ToolResult:
        await self._link.transfer(uri)
        return ToolResult("The call was transferred.")

    async def _finish(
        self, id: str, work: Awaitable[ToolResult], seconds: float, *, ends: bool = False
    ) -> None:
        try:
            async with asyncio.timeout(seconds):
                result = await work
        except TimeoutError:
            result = timed_out(seconds)
        except Exception as error:
            result = ToolResult(str(explained(error, "A tool call failed")), failed=True)
        self._report(id, result)
        if ends and not result.failed:
            self._outcome = "transferred"
            self._end("transfer")

    def _report(self, id: str, progress: commands.ToolProgress) -> None:
        self._session.dialect.on_tool_progress(id, progress)
        if not self._closed:
            self._dispatch()
