"""Finds out with short requests which fields the server at --chat-url takes, and how it thinks.

Servers word their refusals in every way, so none is read. No caller's text is in a probe, so no
caller can change what is learned.
"""

import asyncio
import contextlib
import json
import logging

from antiphon.chat.parser import END_THINK
from antiphon.chat.remote.chunks import ChunkReader, Json
from antiphon.chat.remote.upstream import Upstream, UpstreamError

logger = logging.getLogger(__name__)

_MESSAGES = [{"role": "user", "content": "Reply with the word OK and nothing else."}]
_MAX_TOKENS = 512  # enough for a thought about so little
_EFFORTS = (None, "none", "minimal", "low", "medium", "high")
_TEMPLATE_SWITCH = {"chat_template_kwargs": {"enable_thinking": False}}
# The ways to ask for as little thought as possible, best first.
_MINIMAL_REASONING: tuple[Json, ...] = (
    {"reasoning_effort": "none", **_TEMPLATE_SWITCH},
    {"reasoning_effort": "none"},
    _TEMPLATE_SWITCH,
    {"reasoning_effort": "minimal"},
    {"reasoning_effort": "low"},
)


class Probes:
    """Each probe runs once, for all callers. One that fails runs again when it is next needed."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._tasks: dict[str, asyncio.Task[bool | None]] = {}  # by their few possible fields

    def forget(self) -> None:
        self._tasks = {key: task for key, task in self._tasks.items() if not task.done()}

    async def wait(self) -> None:
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def minimal_reasoning(self) -> Json:
        """Returns the fields that make this server think least."""
        for fields in _MINIMAL_REASONING:
            if await self._result(fields) is not None:
                return fields
        return {}

    async def takes_salt(self) -> bool:
        return await self._result({"cache_salt": "probe", "max_completion_tokens": 16}) is not None

    async def starts_in_reasoning(self, body: Json) -> bool:
        """Returns whether a reply to `body` begins with reasoning that has no opening tag.

        That cannot be seen in the reply itself until the thought has been passed on.
        """
        effort = body.get("reasoning_effort")
        fields: Json = {}
        if effort:
            fields["reasoning_effort"] = effort if effort in _EFFORTS else "high"
        if (switch := body.get("chat_template_kwargs", {}).get("enable_thinking")) is not None:
            fields["chat_template_kwargs"] = {"enable_thinking": bool(switch)}
        return bool(await self._result(fields))

    async def _result(self, fields: Json) -> bool | None:
        key = json.dumps(fields, sort_keys=True)

        def drop_if_failed(task: asyncio.Task[bool | None]) -> None:
            if task.cancelled() or task.exception():
                self._tasks.pop(key, None)

        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._probe(fields))
            self._tasks[key].add_done_callback(drop_if_failed)
        return await asyncio.shield(self._tasks[key])

    async def _probe(self, fields: Json) -> bool | None:
        """Returns what `_ask` does, or None if the server refuses only these fields."""
        for _ in range(2):
            try:
                return await self._ask(fields)
            except UpstreamError as error:
                if not (fields and error.may_blame_request):
                    raise
                if error.upstream_status != 500:
                    await self._result({})
                    break
                await self._ask({})  # a 500 may be chance, so it counts only if it comes again
        level = logging.WARNING if "cache_salt" in fields else logging.INFO
        logger.log(level, "The server at --chat-url refuses a request with %s", json.dumps(fields))
        return None

    async def _ask(self, fields: Json) -> bool:
        """Returns whether the reply's text closes a thought that it has not opened."""
        reader = ChunkReader(fields.get("max_completion_tokens", _MAX_TOKENS))
        stream, text = await self._upstream.stream({"messages": _MESSAGES, **fields}, reader), ""
        async with contextlib.aclosing(stream) as chunks:
            async for chunk in chunks:
                delta = chunk["choices"][0]["delta"]
                text += delta.get("content", "")
                if "reasoning" in delta or END_THINK in text:
                    break
        return END_THINK in text
