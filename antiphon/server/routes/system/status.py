"""Routes about the server itself."""

import dataclasses
import time
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from antiphon import __version__
from antiphon.runtime.catalog import KINDS, ServedModel
from antiphon.runtime.runtime import Runtime
from antiphon.server.http import JsonResponse, runtime_of


async def health(request: Request) -> Response:
    return Response(status_code=200 if runtime_of(request).admission.healthy else 503)


async def version(_: Request) -> Response:
    return JsonResponse({"version": __version__})


async def list_models(request: Request) -> Response:
    runtime = runtime_of(request)
    cards = [_card(runtime, model) for model in runtime.catalog.models]
    cards += [_adapter_card(runtime, name) for name in runtime.controls.loras]
    return JsonResponse({"object": "list", "data": cards})


async def retrieve_model(request: Request) -> Response:
    runtime, name = runtime_of(request), request.path_params["name"]
    if name in runtime.controls.loras:
        return JsonResponse(_adapter_card(runtime, name))
    return JsonResponse(_card(runtime, runtime.catalog.resolve([*KINDS], name)))


async def load(request: Request) -> Response:
    runtime = runtime_of(request)
    engine, admission = runtime.engine.load, runtime.admission
    running = sum(model.running for model in engine.models.values())
    return JsonResponse(
        {
            "server_load": running + engine.waiting,
            "sessions": admission.sessions,
            "streams": admission.streams.count(time.monotonic()),
            "stream_capacity": admission.stream_capacity,
            "requests": admission.requests,
            "running": running,
            "waiting": engine.waiting,
            "idle": engine.idle,
            "models": {kind: dataclasses.asdict(model) for kind, model in engine.models.items()},
        }
    )


def _card(runtime: Runtime, model: ServedModel) -> dict[str, Any]:
    facts = runtime.engine.models[model.key]
    shown = ["device", "kernels", "quantization", "max_model_len"]
    shown += ["languages", "default_language", "voices"]
    return {
        "id": model.id,
        "object": "model",
        "created": runtime.started,
        "owned_by": "antiphon",
        "kind": model.kind,
        **{name: facts[name] for name in shown if name in facts},
    }


def _adapter_card(runtime: Runtime, name: str) -> dict[str, Any]:
    base = _card(runtime, runtime.catalog.resolve(["chat"]))
    return base | {"id": name, "parent": base["id"]}


routes = [
    Route("/health", health),
    Route("/ping", health, methods=["GET", "POST"]),
    Route("/version", version),
    Route("/load", load),
    Route("/v1/models", list_models),
    Route("/v1/models/{name:path}", retrieve_model),
]
