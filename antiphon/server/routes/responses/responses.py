"""The Responses API: a streamed chat completion, retold as items and events."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Annotated, Literal, TypeVar

import pydantic
from pydantic import Field
from pydantic_core import from_json, to_json

from antiphon.chat.remote.client import RemoteChat
from antiphon.engine.messages import Urgency
from antiphon.errors import AntiphonError, RequestError
from antiphon.runtime.responses import (
    NOT_STORED,
    ResponseStore,
    StoredResponse,
)
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.wire import describe, dumps
from antiphon.server.endpoint import Endpoint
from antiphon.server.http import StreamedResponse, read_query
from antiphon.server.routes.chat import chat
from antiphon.server.routes.chat.generation import Answer, Json, read_generation
from antiphon.server.routes.chat.input_audio import transcribe_input_audio
from antiphon.server.routes.chat.request import ChatRequest
from antiphon.server.routes.responses.request import ResponseRequest, without_oldest
from antiphon.server.routes.responses.writer import ResponseWriter, item_id

logger = logging.getLogger(__name__)

_POLL_SECONDS = 5.0

T = TypeVar("T")
Events = AsyncGenerator[Json, None]


class Named(pydantic.BaseModel):
    id: str


class Query(Named):
    stream: bool = False
    starting_after: Annotated[int, Field(ge=-1)] = -1
    after: str | None = None
    limit: Annotated[int, Field(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"


async def answer(
    store: ResponseStore, runtime: Runtime, body: ResponseRequest, urgency: Urgency = Urgency.CHAT
) -> Answer:
    model = runtime.remote(body.model) or await runtime.chat(body.model)
    if runtime.replicated:
        if body.background or (body.store and "store" in body.model_fields_set):
            raise RequestError(NOT_STORED, param="background" if body.background else "store")
        body.store = False
    encode = None if isinstance(model, RemoteChat) else model.frontend.tokenizer.encode
    writer = ResponseWriter(body.echo(), model.name, lambda t: len(encode(t)) if encode else 0)
    items, chunks = await _truncated(
        body,
        _conversation(store, runtime.caller.tenant, body),
        lambda request: chat.answer(runtime, request, urgency, [writer.response["id"]]),
    )
    assert not isinstance(chunks, dict)
    for index, item in enumerate(items):
        item.setdefault("id", item_id("in", writer.response["id"], index))
    record = StoredResponse(writer.response, to_json(items), runtime.caller.tenant)

    if body.background:
        queued = {**writer.response, "output": []}
        await store.run(record, _events(writer, chunks, detached=True))
        _count_as_open(runtime, record)
        return record.follow() if body.stream else queued

    async def events() -> Events:
        async with contextlib.aclosing(_events(writer, chunks, raising=not body.stream)) as all:
            async for event in all:
                if body.store and "response" in event and record.response["usage"]:
                    store.keep(record)  # before the caller hears of the end, and goes on from it
                yield event

    if body.stream:
        return events()
    async for _ in events():
        pass
    return writer.response


def _count_as_open(runtime: Runtime, record: StoredResponse) -> None:
    """Counts a background response against its key, and makes a drain wait for it to be polled."""
    awaited, id, loop = (
        runtime.admission.background,
        record.response["id"],
        asyncio.get_running_loop(),
    )
    if record.task:
        awaited.add(id)
        record.task.add_done_callback(lambda _: loop.call_later(_POLL_SECONDS, awaited.discard, id))
        place = contextlib.ExitStack()
        place.enter_context(runtime.account.opening("requests", admitted=True))
        record.task.add_done_callback(lambda _: place.close())


def _conversation(store: ResponseStore, tenant: str, body: ResponseRequest) -> list[Json]:
    items = []
    if body.previous_response_id:
        previous = store.get(tenant, body.previous_response_id, "previous_response_id")
        if previous.task:
            raise RequestError(
                "The previous response is still running.", param="previous_response_id"
            )
        items = previous.items
    return items + [
        store.item(tenant, str(item.id)) if item.type == "item_reference" else item.stored()
        for item in body.input
    ]


async def _truncated(
    body: ResponseRequest,
    items: list[Json],
    use: Callable[[ChatRequest], Awaitable[T]],
) -> tuple[list[Json], T]:
    """Returns the items that fit in the context, and what `use` makes of their chat."""
    while True:
        try:
            return items, await use(await asyncio.to_thread(body.as_chat, items))
        except RequestError as error:
            may_cut = body.truncation == "auto" and error.code == "context_length_exceeded"
            if not may_cut or (fewer := without_oldest(items)) is None:
                raise
            items = fewer


async def _events(
    writer: ResponseWriter, chunks: Events, *, raising: bool = False, detached: bool = False
) -> Events:
    """Yields events. A failure ends the response unless `raising`; a cancel does if `detached`."""
    failure = None
    try:
        async with contextlib.aclosing(chunks):
            for event in writer.begin():
                yield event
            async for chunk in chunks:
                for event in writer.read(chunk):
                    yield event
    except asyncio.CancelledError:
        if not detached:
            raise
    except Exception as error:
        if raising:
            raise
        if not isinstance(error, AntiphonError):
            logger.exception("A response failed")
        failure = describe(error)[1]
    for event in writer.end(failure):
        yield event


async def create(runtime: Runtime, body: ResponseRequest) -> Json | StreamedResponse:
    reply = await answer(runtime.responses, runtime, body)
    return (
        reply if isinstance(reply, dict) else StreamedResponse(_frames(reply), "text/event-stream")
    )


async def count_tokens(runtime: Runtime, body: ResponseRequest) -> Json:
    if runtime.remote(body.model):
        message = "The tokens of the model at --chat-url cannot be counted here."
        raise RequestError(message, code="unsupported_value", param="model")
    frontend = (await runtime.chat(body.model)).frontend

    async def count(conversation: ChatRequest) -> int:
        await transcribe_input_audio(runtime, conversation)
        tokens = len(await asyncio.to_thread(frontend.tokens_of, conversation))
        if body.truncation == "auto" and tokens >= frontend.max_model_len:
            message = f"The input has {tokens} tokens, and none of them can be dropped."
            raise RequestError(message, code="context_length_exceeded")
        return tokens

    items = _conversation(runtime.responses, runtime.caller.tenant, body)
    _, tokens = await _truncated(body, items, count)
    return {"object": "response.input_tokens", "input_tokens": tokens}


async def retrieve(runtime: Runtime, query: Query) -> Json | StreamedResponse:
    record = runtime.responses.get(runtime.caller.tenant, query.id)
    if not query.stream:
        return record.response
    if not record.response["background"]:
        raise RequestError("Only a background response can be streamed again.", param="stream")
    return StreamedResponse(_frames(record.follow(query.starting_after)), "text/event-stream")


async def cancel(runtime: Runtime, query: Named) -> Json:
    record = await runtime.responses.cancel(runtime.caller.tenant, query.id)
    if not record.response["background"]:
        raise RequestError("Only a background response can be cancelled; hang up on any other.")
    return record.response


async def delete(runtime: Runtime, query: Named) -> Json:
    await runtime.responses.delete(runtime.caller.tenant, query.id)
    return {"id": query.id, "object": "response", "deleted": True}


async def list_input_items(runtime: Runtime, query: Query) -> Json:
    record = runtime.responses.get(runtime.caller.tenant, query.id)
    items = from_json(record.inputs)[:: 1 if query.order == "asc" else -1]
    ids = [None, *(item["id"] for item in items)]
    if query.after not in ids:
        raise RequestError("after names no input item of this response.", param="after")
    rest = items[len(items) - ids[::-1].index(query.after) :]
    page = rest[: query.limit]
    return {
        "object": "list",
        "data": page,
        "first_id": page[0]["id"] if page else None,
        "last_id": page[-1]["id"] if page else None,
        "has_more": len(rest) > len(page),
    }


async def _frames(events: Events) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(events):
        async for event in events:
            yield f"event: {event['type']}\ndata: {dumps(event)}\n\n".encode()


_RESPONSE = {"id": str, "status": str, "model": str, "output": [{"type": str}], "usage?": dict}
_PAGE, _COUNT = {"data": [{"id": str}], "has_more": bool}, {"input_tokens": int}
routes = [
    Endpoint("POST /v1/responses", create, ResponseRequest, _RESPONSE, read_generation),
    Endpoint("POST /v1/responses/input_tokens", count_tokens, ResponseRequest, _COUNT),
    Endpoint("GET /v1/responses/{id}", retrieve, Query, _RESPONSE),
    Endpoint("DELETE /v1/responses/{id}", delete, Named, {"id": str, "deleted": bool}),
    Endpoint("POST /v1/responses/{id}/cancel", cancel, Named, _RESPONSE, read_query),
    Endpoint("GET /v1/responses/{id}/input_items", list_input_items, Query, _PAGE),
]
