"""Responses that can be asked for again. They are kept in memory alone, within a bound."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from antiphon.chat.store import TenantStore
from antiphon.errors import RequestError

Json = dict[str, Any]

MAX_STORED_BYTES = 64 * 2**20  # of JSON
MAX_BACKGROUND = 64  # responses that run at once with nobody waiting
NOT_STORED = (
    "A server with replicas stores no responses, as the next request may go to another. "
    "Send the whole conversation as input."
)


@dataclass(eq=False)
class StoredResponse:
    """A response with all that came before it, so that it outlives those that it continues."""

    response: Json
    inputs: bytes  # a JSON list of items
    tenant: str = ""
    events: list[bytes] = field(default_factory=list)  # of a background response, in JSON
    task: asyncio.Task[None] | None = None  # while it runs in the background
    _changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def items(self) -> list[Json]:
        return from_json(self.inputs) + self.response["output"]

    async def follow(self, after: int = -1) -> AsyncGenerator[Json, None]:
        """Yield the events with a later sequence number, up to the last."""
        position = after + 1
        while position < len(self.events) or self.task:
            if position < len(self.events):
                yield from_json(self.events[position])
                position += 1
            else:
                await self._changed.wait()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


class ResponseStore:
    def __init__(self, max_bytes: int = MAX_STORED_BYTES) -> None:
        self._records = TenantStore[StoredResponse](max_bytes)
        self._running = 0

    def get(self, tenant: str, id: str, param: str | None = None) -> StoredResponse:
        if (record := self._records.get(tenant, id)) is None:
            raise RequestError(
                f"There is no response {id[:100]!r}. Responses are kept in memory until the server "
                "stops or newer ones need the room, and not at all if store is false.",
                status=404,
                code="previous_response_not_found" if param == "previous_response_id" else None,
                param=param,
            )
        return record

    def item(self, tenant: str, id: str) -> Json:
        """Return a stored item. Its id begins with that of the response that it came with."""
        record = self.get(tenant, "resp_" + id.partition("_")[2].partition("_")[0], "input")
        for item in record.items if id.startswith("in_") else record.response["output"]:
            if item["id"] == id:
                return item
        raise RequestError(f"There is no item {id[:100]!r}.", status=404, param="input")

    def keep(self, record: StoredResponse) -> None:
        """Store a response that has ended."""
        size = sum(map(len, [to_json(record.response), record.inputs, *record.events]))
        self._records.put(record.tenant, record.response["id"], record, size)

    async def run(self, record: StoredResponse, events: AsyncIterator[Json]) -> None:
        """Keep a response while its events come in, whether or not anyone listens."""
        if self._running >= MAX_BACKGROUND:
            raise RequestError(
                f"{MAX_BACKGROUND} responses are running in the background; try again soon.",
                status=429,
                code="rate_limit_exceeded",
            )

        async def collect() -> None:
            try:
                async for event in events:
                    record.events.append(to_json(event))
                    record.notify()
            finally:
                self._running -= 1
                record.task = None
                record.notify()
                self.keep(record)

        self._running += 1
        self._records.put(record.tenant, record.response["id"], record, size=0)
        record.task = asyncio.create_task(collect())
        await asyncio.sleep(0)  # a task that is cancelled before it starts cannot clean up

    async def cancel(self, tenant: str, id: str) -> StoredResponse:
        record = self.get(tenant, id)
        if task := record.task:
            if not task.cancelling():
                task.cancel()
            await asyncio.wait([task])
        return record

    async def delete(self, tenant: str, id: str) -> None:
        await self.cancel(tenant, id)
        self._records.delete(id)


class NoStore(ResponseStore):
    def get(self, tenant: str, id: str, param: str | None = None) -> StoredResponse:
        raise RequestError(NOT_STORED, param=param)
