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
from antiphon.realtime.link import SocketLink
from antiphon.runtime import metrics
from antiphon.runtime.runtime import Runtime
from antiphon.server import client_secrets
from antiphon.server.connections import CONNECTION_LOST
from antiphon.server.endpoint import Endpoint
from antiphon.server.http import ErrorResponse, JsonResponse, runtime_of
from antiphon.server.routes.realtime import calls
from antiphon.server.routes.realtime.handshake import given_session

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
    value = client_secrets.mint(
        runtime.signers, setup.chosen, expires_at, runtime.tenant, runtime.account.name
    )
    secret = {"value": value, "expires_at": expires_at, "session": setup.describe(new_id("sess"))}
    return JsonResponse(secret, headers={"cache-control": "no-store"})


async def realtime(socket: WebSocket) -> None:
    runtime, query = runtime_of(socket), socket.query_params
    protocol = SUBPROTOCOL if SUBPROTOCOL in socket.scope["subprotocols"] else None
    if "call_id" in query:
        await calls.sideband(socket, protocol)
        return
    with contextlib.ExitStack() as place:
        try:
            given = given_session(socket, runtime)
            session = open_session(
                Setup.initial(Capabilities(runtime), given),
                runtime.settings.sessions,
                created=int(time.time()),
                hinted=bool(given or "intent" in query or protocol),
            )
            place.enter_context(runtime.admission.session(runtime.account))
        except RequestError as error:
            await socket.send_denial_response(ErrorResponse(error))
            return
        metrics.SOCKETS.inc()
        await socket.accept(protocol)
        lost = socket.scope.get("extensions", {}).get(CONNECTION_LOST)
        await Driver(SocketLink(socket), session, runtime).run(lost)


routes: list[Route | WebSocketRoute] = [
    WebSocketRoute("/v1/realtime", realtime),
    Endpoint("POST /v1/realtime/client_secrets", create_client_secret, SecretRequest, _SECRET),
]
