"""GET /openapi.json: the routes that a server has, with the schemas that validate their bodies."""

import asyncio
import inspect
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from antiphon import __version__
from antiphon.server.access import OPEN_PATHS
from antiphon.server.http import JsonResponse
from antiphon.server.routes.audio.speech import SpeechRequest
from antiphon.server.routes.audio.transcription_request import TranscriptionRequest
from antiphon.server.routes.chat.tokenize import DetokenizeRequest, TokenizeRequest
from antiphon.server.routes.realtime.sessions import SecretRequest
from antiphon.server.routes.responses.request import ResponseRequest
from antiphon.server.routes.system import console

Json = dict[str, Any]

_UPLOADS = ("/v1/audio/transcriptions", "/v1/audio/translations")
# Any other route is made from its schema, and is asked for it.
_BODIES: dict[str, type[BaseModel]] = {
    **dict.fromkeys(_UPLOADS, TranscriptionRequest),
    "/v1/audio/speech": SpeechRequest,
    "/v1/realtime/client_secrets": SecretRequest,
    "/v1/responses": ResponseRequest,
    "/v1/responses/input_tokens": ResponseRequest,
    "/tokenize": TokenizeRequest,
    "/detokenize": DetokenizeRequest,
}
_FILE = {
    "type": "object",
    "properties": {"file": {"type": "string", "format": "binary"}},
    "required": ["file"],
}


class Problem(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class Refusal(BaseModel):
    error: Problem


def document(all_routes: Sequence[BaseRoute]) -> Json:
    listed = [
        route for route in all_routes if isinstance(route, Route) and route not in console.routes
    ]
    bodies = {route.path: body for route in listed if (body := _body_of(route))}
    models: list[type[BaseModel]] = [*bodies.values(), Refusal]
    references, definitions = models_json_schema(
        [(model, "validation") for model in dict.fromkeys(models)],
        ref_template="#/components/schemas/{model}",
    )
    refusal = {"application/json": {"schema": references[Refusal, "validation"]}}
    responses = {
        "200": {"description": "The reply, in the shape that OpenAI or vLLM gives it"},
        "default": {"description": "A refusal that names its cause", "content": refusal},
    }
    paths: dict[str, Json] = {}
    for route in listed:
        for method in sorted((route.methods or set()) - {"HEAD"}):
            operation = {"responses": responses, "parameters": _parameters(route)}
            if method == "POST" and route.path in bodies:
                schema = references[bodies[route.path], "validation"]
                operation["requestBody"] = {"content": _content(route, schema)}
            if route.path in OPEN_PATHS:
                operation["security"] = []
            paths.setdefault(route.path_format, {})[method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Antiphon",
            "version": __version__,
            "description": "The HTTP routes. There is also a WebSocket at /v1/realtime.",
        },
        "paths": paths,
        "security": [{"key": []}],
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _body_of(route: Route) -> type[BaseModel] | None:
    if route.path in _BODIES or not inspect.isfunction(route.endpoint):
        return _BODIES.get(route.path)
    return inspect.getclosurevars(route.endpoint).nonlocals.get("schema")


def _parameters(route: Route) -> list[Json]:
    return [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in route.param_convertors
    ]


def _content(route: Route, schema: Json) -> Json:
    if route.path in _UPLOADS:
        return {"multipart/form-data": {"schema": {"allOf": [_FILE, schema]}}}
    return {"application/json": {"schema": schema}}


async def describe(request: Request) -> Response:
    state = request.app.state
    if not hasattr(state, "openapi"):
        state.openapi = await asyncio.to_thread(document, request.app.routes)
    return JsonResponse(state.openapi)


routes = [Route("/openapi.json", describe)]
