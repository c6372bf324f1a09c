"""GET /openapi.json: the routes that a server has, with the schemas that validate their bodies."""

import asyncio
from collections.abc import Sequence
from typing import Any

from pydantic.json_schema import models_json_schema
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from antiphon.config.version import __version__
from antiphon.server.access import OPEN_PATHS
from antiphon.server.endpoint import Endpoint
from antiphon.server.http import ASSEMBLYAI, JsonResponse, read_query
from antiphon.server.routes.audio.transcriptions import read_upload

Json = dict[str, Any]

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_TYPES |= {dict: "object", list: "array"}
_REFUSAL = {"error": {"message": str, "type": str, "param?": str, "code?": str}}
_FILE = {"properties": {"file": {"type": "string", "format": "binary"}}, "required": ["file"]}


def schema_of(sketch: Any) -> Json:
    """Return a sketch's schema: a list is an array, a tuple a choice, and `name?` is optional."""
    if isinstance(sketch, dict):
        fields = {n.rstrip("?"): schema_of((s, None) if "?" in n else s) for n, s in sketch.items()}
        required = [name for name in sketch if "?" not in name]
        return {"type": "object", "properties": fields, "required": required}
    if isinstance(sketch, list):
        return {"type": "array", "items": schema_of(sketch[0])}
    if isinstance(sketch, tuple):
        return {"anyOf": list(map(schema_of, sketch))}
    return {"type": _TYPES[sketch] if sketch else "null"}


def document(all_routes: Sequence[BaseRoute]) -> Json:
    endpoints = [route for route in all_routes if isinstance(route, Endpoint)]
    references, definitions = models_json_schema(
        [(body, "validation") for body in dict.fromkeys(route.body for route in endpoints)],
        ref_template="#/components/schemas/{model}",
    )
    paths: dict[str, Json] = {}
    for route in endpoints:
        for method in sorted((route.methods or set()) - {"HEAD"}):
            operation = _operation(route, method, references[route.body, "validation"])
            paths.setdefault(route.path_format, {})[method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Antiphon",
            "version": __version__,
            "description": "The HTTP routes, but for /invocations and the sockets.",
        },
        "paths": paths,
        "security": [{"key": []}],
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Endpoint, method: str, body: Json) -> Json:
    operation: Json = {"security": []} if route.path in OPEN_PATHS else {}
    refusal = {"error": str, "code?": str} if route.path.startswith(ASSEMBLYAI) else _REFUSAL
    operation["responses"] = {
        "200": {"description": "The reply in its default form", "content": _content(route.reply)},
        "default": {"description": "A refusal that names its cause", "content": _content(refusal)},
    }
    if method != "POST" or route.read is read_query or route.takes:
        places = {name: {"in": "path", "required": True} for name in route.param_convertors}
        operation["parameters"] = [
            {"name": name, "schema": schema, "in": "query"} | places.get(name, {})
            for name, schema in route.body.model_json_schema()["properties"].items()
        ]
        if route.takes:
            operation["requestBody"] = {"content": {type: {} for type in route.takes}}
    elif route.read is read_upload:
        form = {"schema": {"allOf": [_FILE, body]}}
        operation["requestBody"] = {"content": {"multipart/form-data": form}}
    else:
        operation["requestBody"] = {"content": {"application/json": {"schema": body}}}
        if named := route.param_convertors:
            place = {"in": "path", "required": True, "schema": schema_of(str)}
            operation["parameters"] = [{"name": name, **place} for name in named]
    return operation


def _content(sketch: Any) -> Json:
    if sketch in (None, str, bytes):
        return {"text/plain" if sketch is str else "audio/*": {}} if sketch else {}
    return {"application/json": {"schema": schema_of(sketch)}}


async def describe(request: Request) -> Response:
    state = request.app.state
    if not hasattr(state, "openapi"):
        state.openapi = await asyncio.to_thread(document, request.app.routes)
    return JsonResponse(state.openapi)


routes = [Route("/openapi.json", describe)]
