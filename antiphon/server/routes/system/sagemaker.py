"""POST /invocations, SageMaker's one route: the body's shape says which of ours is meant."""

import asyncio
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from antiphon.config.models import CLASSIFY, EMBEDDING
from antiphon.errors import RequestError
from antiphon.runtime.catalog import Catalog
from antiphon.server.http import read_body, runtime_of

# The first field that a body has decides.
_BY_FIELD = {
    "messages": "/v1/chat/completions",
    "token_ids": "/inference/v1/generate",
    "query": "/rerank",
    "queries": "/score",
    "text_1": "/score",
    "data_1": "/score",
    "texts": "/v2/embed",
    "task": "/pooling",
    "instructions": "/v1/responses",
    "prompt": "/v1/completions",
}
# Several routes take a bare `input`, so there the model decides.
_BY_KIND = {EMBEDDING: "/v1/embeddings", CLASSIFY: "/classify", "chat": "/v1/responses"}


def path_for(body: Any, catalog: Catalog) -> str:
    fields = {k: v for k, v in body.items() if v is not None} if isinstance(body, Mapping) else {}
    if path := next((path for name, path in _BY_FIELD.items() if name in fields), None):
        return path
    if "input" not in fields:
        raise RequestError(f"The body must be an object with one of {', '.join(_BY_FIELD)}, input.")
    model = catalog.find(_BY_KIND, str(fields.get("model", ""))) or catalog.find(_BY_KIND)
    return _BY_KIND[model.kind if model else EMBEDDING]


class Invocations:
    """An ASGI application, which hands the request back to the router under its true path."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        body = await read_body(request)
        try:
            fields = await asyncio.to_thread(from_json, body)
        except ValueError as error:
            raise RequestError(f"The body is not JSON: {error}") from None
        path = scope.get("root_path", "") + path_for(fields, runtime_of(request).catalog)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await request.app.router({**scope, "path": path}, receive_again, send)


routes = [Route("/invocations", Invocations(), methods=["POST"])]
