"""The routes: the realtime socket, and client secrets for it."""

import contextlib
import time
from typing import Any, Literal

from pydantic import Field
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from antiphon.errors import RequestError
from antiphon.realtime.capabilities import Capabilities
from antiphon.realtime.commands import new_id
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.dialects.registry import open_session
from antiphon.realtime.dialects.shapes import Shape
from antiphon.realtime.driver import Driver
from antiphon.realtime.frames import FrameSpool
from antiphon.realtime.session import Session
from antiphon.runtime import metrics
from antiphon.runtime.runtime import Runtime
from antiphon.server.access import presented_key
from antiphon.server.connections import CONNECTION_LOST
from antiphon.server.endpoint import Endpoint
from antiphon.server.http import JsonResponse, error_response, runtime_of
from antiphon.server.routes.realtime import client_secrets

SUBPROTOCOL = "realtime"
_SECRET = {"value": str, "expires_at": int, "session": dict}


class Expiry(Shape):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(default=600, ge=10, le=7200)


class SecretRequest(Shape):
    expires_after: Expiry = Expiry()
    session: dict[str, Any] = Field(default_factory=dict)


async def create_client_secret(runtime: Runtime, body: SecretRequest) -> Response:
    setup = Setup.initial(Capabilities(runtime), body.session)
    expires_at = int(time.time()) + body.expires_after.seconds
    value = client_secrets.mint(runtime.signers, setup.chosen, expires_at)
    secret = {"value": value, "expires_at": expires_at, "session": setup.describe(new_id("sess"))}
    return JsonResponse(secret, headers={"cache-control": "no-store"})


async def realtime(socket: WebSocket) -> None:
    runtime = runtime_of(socket)
    with contextlib.ExitStack() as place:
        try:
            session = _session_for(socket, runtime)
            place.enter_context(runtime.admission.session())
        except RequestError as error:
            await socket.send_denial_response(error_response(error))
            return
        metrics.SOCKETS.inc()
        await socket.accept(SUBPROTOCOL if SUBPROTOCOL in socket.scope["subprotocols"] else None)
        lost = socket.scope.get("extensions", {}).get(CONNECTION_LOST)
        await Driver(socket, session, runtime, runtime.shared(_spool)).run(lost)


def _spool(runtime: Runtime) -> FrameSpool:
    return FrameSpool(runtime.settings.sessions.max_spooled_bytes)


def _session_for(socket: WebSocket, runtime: Runtime) -> Session:
    settings, now = runtime.settings, time.time()
    query, offers = socket.query_params, socket.scope["subprotocols"]

    # The last two are refused there, by name.
    given: dict[str, Any] = {
        name: query[name] for name in ("model", "language", "to_language") if query.get(name)
    }
    if query.get("intent") == "transcription":
        given["type"] = "transcription"
    key = presented_key(socket)
    if key.startswith(client_secrets.PREFIX) and not socket.scope.get("has_api_key"):
        given |= client_secrets.redeem(runtime.signers, key, now)

    if (
        "realtime=v1" in socket.headers.get("openai-beta", "")
        or "openai-beta.realtime-v1" in offers
    ):
        raise RequestError(
            "The beta Realtime protocol is retired. Use the GA protocol: drop the OpenAI-Beta "
            "header or subprotocol, and in the SDK use client.realtime, not client.beta.realtime.",
            code="beta_api_shape_disabled",
        )

    hinted = bool(given) or "intent" in query or SUBPROTOCOL in offers
    setup = Setup.initial(Capabilities(runtime), given)
    return open_session(setup, settings.sessions, created=int(now), hinted=hinted)


routes: list[Route | WebSocketRoute] = [
    WebSocketRoute("/v1/realtime", realtime),
    Endpoint("POST /v1/realtime/client_secrets", create_client_secret, SecretRequest, _SECRET),
]
