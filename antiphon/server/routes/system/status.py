"""Routes about the server itself."""

import dataclasses
import time
from typing import Any

from pydantic import BaseModel
from starlette.responses import Response

from antiphon.chat.remote.client import RemoteChat
from antiphon.config.version import __version__
from antiphon.runtime.catalog import KINDS, ServedModel
from antiphon.runtime.runtime import Runtime
from antiphon.server.endpoint import Endpoint, Nothing


class ModelName(BaseModel):
    name: str


async def health(runtime: Runtime, _: Nothing) -> Response:
    return Response(status_code=200 if runtime.admission.healthy else 503)


async def version(_: Runtime, __: Nothing) -> dict[str, Any]:
    return {"version": __version__}


async def list_models(runtime: Runtime, _: Nothing) -> dict[str, Any]:
    cards = [_remote_card(runtime, remote)] if (remote := runtime.remote()) else []
    cards += [_card(runtime, model) for model in runtime.catalog.models]
    cards += [_adapter_card(runtime, name) for name in runtime.controls.loras]
    return {"object": "list", "data": cards}


async def retrieve_model(runtime: Runtime, body: ModelName) -> dict[str, Any]:
    if remote := runtime.remote(body.name):
        return _remote_card(runtime, remote)
    if body.name in runtime.controls.loras:
        return _adapter_card(runtime, body.name)
    return _card(runtime, runtime.catalog.resolve([*KINDS], body.name))


async def load(runtime: Runtime, _: Nothing) -> dict[str, Any]:
    engine, admission = runtime.engine.load, runtime.admission
    running = sum(model.running for model in engine.models.values())
    return {
        "server_load": running + engine.waiting,
        "sessions": admission.sessions,
        "streams": admission.streams.count(time.monotonic()),
        "stream_capacity": admission.stream_capacity,
        "requests": admission.requests,
        "running": running,
        "waiting": engine.waiting,
        "idle": engine.idle,
        "models": {key: dataclasses.asdict(model) for key, model in engine.models.items()},
    }


def _card(runtime: Runtime, model: ServedModel) -> dict[str, Any]:
    facts, status = (
        runtime.engine.models.get(model.key, {}),
        runtime.manager.slots[model.key].status,
    )
    shown = ["device", "kernels", "quantization", "max_model_len"]
    shown += ["languages", "default_language", "voices"]
    card = _base_card(runtime, model.id, model.kind) | {n: facts[n] for n in shown if n in facts}
    card["status"] = {"state": status.state, "progress": status.progress, "message": status.message}
    if model.kind == "speech":
        card["to_languages"] = runtime.translation_plan(model.id).targets
        if runtime.store:  # which tells a client that there are transcript jobs
            card["retention_hours"] = runtime.store.args.retention_hours
    return card


def _remote_card(runtime: Runtime, remote: RemoteChat) -> dict[str, Any]:
    context = runtime.settings.remote_chat.chat_url_context
    return _base_card(runtime, remote.name, "chat") | {"remote": True, "max_model_len": context}


def _base_card(runtime: Runtime, id: str, kind: str) -> dict[str, Any]:
    made = {"created": runtime.started, "owned_by": "antiphon"}
    return {"id": id, "object": "model", **made, "kind": kind}


def _adapter_card(runtime: Runtime, name: str) -> dict[str, Any]:
    base = _card(runtime, runtime.catalog.resolve(["chat"]))
    return base | {"id": name, "parent": base["id"]}


_CARD = {"id": str, "object": str, "created": int, "owned_by": str, "kind": str}
routes = [
    Endpoint("GET /health", health),
    Endpoint("GET POST /ping", health),
    Endpoint("GET /version", version, reply={"version": str}),
    Endpoint("GET /load", load, reply={"server_load": int, "idle": bool, "models": dict}),
    Endpoint("GET /v1/models", list_models, reply={"data": [_CARD]}),
    Endpoint("GET /v1/models/{name:path}", retrieve_model, ModelName, _CARD),
]
