"""What the routes that change a running server share: who may call them, and their frame."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import pydantic
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from antiphon.errors import RequestError
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.wire import refusal
from antiphon.server.access import is_network_address, presented_key
from antiphon.server.http import JsonResponse, read_body, runtime_of

Schema = TypeVar("Schema", bound=pydantic.BaseModel)

_OBJECT = pydantic.TypeAdapter(dict[str, Any])


def admin_route(
    path: str,
    schema: type[Schema],
    handle: Callable[[Runtime, Schema], Awaitable[Any]],
    method: str = "POST",
) -> Route:
    """Fields may come in the query or in a JSON body. A reply is an object, text or nothing."""

    async def respond(request: Request) -> Response:
        _authorise(request)
        query = request.query_params
        fields: dict[str, Any] = {**query, "tags": query.getlist("tags")}
        try:
            fields |= _OBJECT.validate_json((await read_body(request)).strip() or b"{}")
            given = schema.model_validate({k: v for k, v in fields.items() if v is not None})
        except pydantic.ValidationError as error:
            raise refusal(error) from None
        reply = await handle(runtime_of(request), given)
        return JsonResponse(reply) if isinstance(reply, dict) else PlainTextResponse(reply)

    return Route(path, respond, methods=[method], name=path)


def _authorise(request: Request) -> None:
    """`Access` has checked the API key, if there is one."""
    settings = runtime_of(request).settings
    if keys := settings.controls.admin_key:
        key = presented_key(request).encode()
        if not any(hmac.compare_digest(key, known.encode()) for known in keys):
            message = "This route needs the admin key. Send it as `Authorization: Bearer KEY`."
            raise RequestError(message, status=401, code="invalid_api_key")
    elif not settings.api_key and request.client and is_network_address(request.client.host):
        # Behind a proxy, or under another ASGI server, --host does not say who can call.
        message = "Without --admin-key or --api-key, this route answers on loopback only."
        raise RequestError(message, status=403)
