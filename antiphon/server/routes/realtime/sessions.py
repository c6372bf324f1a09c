"""The sockets for realtime sessions and for translation, and the routes of client secrets."""

import time
from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from antiphon.errors import RequestError
from antiphon.realtime.capabilities import Capabilities
from antiphon.realtime.commands import Event, Outputs, new_id
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.dialects.openai.translation import TranslationDialect, TranslationSetup
from antiphon.realtime.dialects.registry import open_session
from antiphon.realtime.dialects.shapes import Shape
from antiphon.realtime.link import SocketLink
from antiphon.realtime.session import Session
from antiphon.runtime.models import Models
from antiphon.runtime.runtime import Runtime
from antiphon.server import client_secrets
from antiphon.server.access import REALTIME, TRANSLATIONS
from antiphon.server.endpoint import Endpoint
from antiphon.server.http import JsonResponse
from antiphon.server.routes.realtime import calls
from antiphon.server.routes.realtime.handshake import (
    Opening,
    given_session,
    presented_secret,
    serve_socket,
)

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
    if any(tool.headers or tool.authorization for tool in setup.toolset.servers.values()):
        message = "A client secret is not encrypted, so it holds no headers for an MCP server."
        raise RequestError(f"{message} Put the server in an agent's file.", param="session.tools")
    return _secret(runtime, body, setup.without_agent, setup.describe(new_id("sess")))


async def create_translation_secret(runtime: Runtime, body: SecretRequest) -> Response:
    setup = TranslationSetup(Capabilities(runtime), body.session)
    return _secret(runtime, body, setup.chosen, setup.describe(new_id("sess"), _expiry(runtime)))


def _secret(runtime: Runtime, body: SecretRequest, chosen: Event, shown: Event) -> Response:
    expires_at = int(time.time()) + body.expires_after.seconds
    value = client_secrets.mint(
        runtime.signers, chosen, expires_at, runtime.caller.tenant, runtime.account.name
    )
    secret = {"value": value, "expires_at": expires_at, "session": shown}
    return JsonResponse(secret, headers={"cache-control": "no-store"})


def _expiry(models: Models) -> int:
    """Return the earliest time at which a session could end, since only idleness ends one."""
    return int(time.time() + min(models.settings.sessions.max_idle_seconds, 2**31))


async def realtime(socket: WebSocket) -> None:
    def begin(runtime: Runtime, given: Event) -> Session:
        if given.get("type") == "translation":
            message = f"This client secret opens only {TRANSLATIONS}."
            raise RequestError(message, status=401, code="invalid_api_key")
        return open_session(
            Setup.initial(Capabilities(runtime), given),
            runtime.settings.sessions,
            created=int(time.time()),
            hinted=bool(given or "intent" in socket.query_params or _protocol(socket)),
        )

    if "call_id" in socket.query_params:
        await calls.sideband(socket, _protocol(socket))
    else:
        await _serve(socket, begin)


async def translation(socket: WebSocket) -> None:
    def begin(runtime: Runtime, given: Event) -> Session:
        if presented_secret(socket) and given.get("type") != "translation":
            message = f"This socket takes client secrets from {TRANSLATIONS}/client_secrets."
            raise RequestError(message, status=401, code="invalid_api_key")
        out, setup = Outputs(), TranslationSetup(Capabilities(runtime), given)
        return Session(out, [], TranslationDialect(out, setup, _expiry(runtime)))

    await _serve(socket, begin)


async def _serve(socket: WebSocket, begin: Callable[[Runtime, Event], Session]) -> None:
    def opening(runtime: Runtime) -> Opening:
        return SocketLink(socket), begin(runtime, given_session(socket, runtime)), []

    await serve_socket(socket, opening, _protocol(socket))


def _protocol(socket: WebSocket) -> str | None:
    return SUBPROTOCOL if SUBPROTOCOL in socket.scope["subprotocols"] else None


routes: list[Route | WebSocketRoute] = [
    WebSocketRoute(REALTIME, realtime),
    WebSocketRoute(TRANSLATIONS, translation),
    Endpoint(f"POST {REALTIME}/client_secrets", create_client_secret, SecretRequest, _SECRET),
    Endpoint(
        f"POST {TRANSLATIONS}/client_secrets", create_translation_secret, SecretRequest, _SECRET
    ),
]
