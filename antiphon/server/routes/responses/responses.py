"""The Responses API: a streamed chat completion, retold as items and events."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Annotated, Literal, TypeVar

import pydantic
from pydantic import Field
from pydantic_core import from_json, to_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from antiphon.engine.messages import Urgency
from antiphon.errors import AntiphonError, RequestError
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.wire import describe, dumps, refusal
from antiphon.server.http import JsonResponse, Stream, read_json, runtime_of, while_connected
from antiphon.server.routes.chat import chat
from antiphon.server.routes.chat.generation import Answer, Json, identify
from antiphon.server.routes.responses.request import ResponseRequest, without_oldest
from antiphon.server.routes.responses.store import (
    NOT_STORED,
    NoStore,
    ResponseStore,
    StoredResponse,
)
from antiphon.server.routes.responses.writer import ResponseWriter, item_id

logger = logging.getLogger(__name__)

_POLL_SECONDS = 5.0

T = TypeVar("T")
Events = AsyncGenerator[Json, None]


class Query(pydantic.BaseModel):
    stream: bool = False
    starting_after: Annotated[int, Field(ge=-1)] = -1
    after: str | None = None
    limit: Annotated[int, Field(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"


async def answer(
    store: ResponseStore, runtime: Runtime, body: ResponseRequest, urgency: Urgency = Urgency.CHAT
) -> Answer:
    model = runtime.chat(body.model)
    if runtime.replicated:
        if body.background or (body.store and "store" in body.model_fields_set):
            raise RequestError(NOT_STORED, param="background" if body.background else "store")
        body.store = False
    tokenizer = model.frontend.tokenizer
    writer = ResponseWriter(body.echo(), model.name, lambda text: len(tokenizer.encode(text)))
    items, chunks = await _fitted(
        body,
        _conversation(store, runtime.tenant, body),
        lambda request: chat.answer(runtime, request, urgency, [writer.response["id"]]),
    )
    assert not isinstance(chunks, dict)
    for index, item in enumerate(items):
        item.setdefault("id", item_id("in", writer.response["id"], index))
    record = StoredResponse(writer.response, to_json(items), runtime.tenant)

    if body.background:
        queued = {**writer.response, "output": []}
        await store.run(record, _events(writer, chunks, detached=True))
        _await_in_a_drain(runtime, record)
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


def _await_in_a_drain(runtime: Runtime, record: StoredResponse) -> None:
    """Until it has ended, and one who polls for it has had the time to fetch it."""
    awaited, id, loop = (
        runtime.admission.background,
        record.response["id"],
        asyncio.get_running_loop(),
    )
    if record.task:
        awaited.add(id)
        record.task.add_done_callback(lambda _: loop.call_later(_POLL_SECONDS, awaited.discard, id))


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


async def _fitted(
    body: ResponseRequest,
    items: list[Json],
    use: Callable[[chat.ChatRequest], Awaitable[T]],
) -> tuple[list[Json], T]:
    """The items that fit in the context, and what `use` makes of their chat."""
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
    """A failure ends the response unless `raising`; being cancelled does if it is `detached`."""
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


async def create(request: Request) -> Response:
    body = await read_json(request, ResponseRequest)
    body.request_id = identify(request, body.request_id)
    headers = {"x-request-id": body.request_id}
    work = answer(_store_of(request), runtime_of(request), body)
    reply = await while_connected(request.receive, work)
    if isinstance(reply, dict):
        return JsonResponse(reply, headers=headers)
    return Stream(_frames(reply), "text/event-stream", headers)


async def count_input_tokens(request: Request) -> Response:
    runtime, body = runtime_of(request), await read_json(request, ResponseRequest)
    frontend = runtime.chat(body.model).frontend

    async def count(conversation: chat.ChatRequest) -> int:
        await chat.transcribe_parts(runtime, conversation)
        tokens = len(await asyncio.to_thread(frontend.tokens_of, conversation))
        if body.truncation == "auto" and tokens >= frontend.max_model_len:
            message = f"The input has {tokens} tokens, and none of them can be dropped."
            raise RequestError(message, code="context_length_exceeded")
        return tokens

    counting = _fitted(body, _conversation(_store_of(request), runtime.tenant, body), count)
    _, tokens = await while_connected(request.receive, counting)
    return JsonResponse({"object": "response.input_tokens", "input_tokens": tokens})


async def retrieve(request: Request) -> Response:
    query, record = _query(request), _store_of(request).get(*_named(request))
    if not query.stream:
        return JsonResponse(record.response)
    if not record.response["background"]:
        raise RequestError("Only a background response can be streamed again.", param="stream")
    return Stream(_frames(record.follow(query.starting_after)), "text/event-stream")


async def cancel(request: Request) -> Response:
    record = await _store_of(request).cancel(*_named(request))
    if not record.response["background"]:
        raise RequestError("Only a background response can be cancelled; hang up on any other.")
    return JsonResponse(record.response)


async def delete(request: Request) -> Response:
    tenant, id = _named(request)
    await _store_of(request).delete(tenant, id)
    return JsonResponse({"id": id, "object": "response", "deleted": True})


async def list_input_items(request: Request) -> Response:
    query, record = _query(request), _store_of(request).get(*_named(request))
    items = from_json(record.inputs)[:: 1 if query.order == "asc" else -1]
    ids = [None, *(item["id"] for item in items)]
    if query.after not in ids:
        raise RequestError("after names no input item of this response.", param="after")
    rest = items[len(items) - ids[::-1].index(query.after) :]
    page = rest[: query.limit]
    return JsonResponse(
        {
            "object": "list",
            "data": page,
            "first_id": page[0]["id"] if page else None,
            "last_id": page[-1]["id"] if page else None,
            "has_more": len(rest) > len(page),
        }
    )


async def _frames(events: Events) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(events):
        async for event in events:
            yield f"event: {event['type']}\ndata: {dumps(event)}\n\n".encode()


def _named(request: Request) -> tuple[str, str]:
    """The caller's tenant, and the id in the path."""
    return runtime_of(request).tenant, request.path_params["id"]


def _query(request: Request) -> Query:
    try:
        return Query.model_validate(dict(request.query_params))
    except pydantic.ValidationError as error:
        raise refusal(error) from None


def _store_of(request: Request) -> ResponseStore:
    state = request.app.state
    if not hasattr(state, "responses"):
        state.responses = NoStore() if runtime_of(request).replicated else ResponseStore()
    return state.responses


routes = [
    Route("/v1/responses", create, methods=["POST"]),
    Route("/v1/responses/input_tokens", count_input_tokens, methods=["POST"]),
    Route("/v1/responses/{id}", retrieve),
    Route("/v1/responses/{id}", delete, methods=["DELETE"]),
    Route("/v1/responses/{id}/cancel", cancel, methods=["POST"]),
    Route("/v1/responses/{id}/input_items", list_input_items),
]
