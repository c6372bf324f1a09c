"""The opening of a session: what its address and its key ask for, and its admission."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

from starlette.requests import HTTPConnection
from starlette.websockets import WebSocket

from antiphon.errors import RequestError
from antiphon.realtime.driver import Driver
from antiphon.realtime.link import Link
from antiphon.realtime.session import Session
from antiphon.runtime import metrics
from antiphon.runtime.runtime import Runtime
from antiphon.server import client_secrets
from antiphon.server.access import presented_key
from antiphon.server.connections import CONNECTION_LOST
from antiphon.server.http import ErrorResponse, runtime_of

Opening = tuple[Link, Session, list[tuple[bytes, bytes]]]  # with headers for the handshake


async def serve_socket(
    socket: WebSocket, begin: Callable[[Runtime], Opening], subprotocol: str | None
) -> None:
    """Run the session that `begin` opens, or deny the handshake if it or admission refuses."""
    runtime = runtime_of(socket)
    with contextlib.ExitStack() as held:
        try:
            link, session, headers = begin(runtime)
            held.enter_context(runtime.admission.session(runtime.account))
        except RequestError as error:
            await socket.send_denial_response(ErrorResponse(error))
            return
        metrics.SOCKETS.inc()
        await socket.accept(subprotocol, headers)
        lost = socket.scope.get("extensions", {}).get(CONNECTION_LOST)
        await Driver(link, session, runtime).run(lost)


def presented_secret(connection: HTTPConnection) -> str | None:
    key = presented_key(connection)
    is_secret = key.startswith(client_secrets.PREFIX) and not connection.scope.get("has_api_key")
    return key if is_secret else None


def given_session(connection: HTTPConnection, runtime: Runtime) -> dict[str, Any]:
    query, offers = connection.query_params, connection.scope.get("subprotocols", ())

    # The session's setup refuses all but the model by name.
    names = "model", "language", "to_language", "redact", "redact_pii"
    given: dict[str, Any] = {name: query[name] for name in names if query.get(name)}
    if query.get("intent") == "transcription":
        given["type"] = "transcription"
    if secret := presented_secret(connection):
        given |= client_secrets.redeem(runtime.signers, secret, time.time())

    if (
        "realtime=v1" in connection.headers.get("openai-beta", "")
        or "openai-beta.realtime-v1" in offers
    ):
        raise RequestError(
            "The beta Realtime protocol is retired. Use the GA protocol: drop the OpenAI-Beta "
            "header or subprotocol, and in the SDK use client.realtime, not client.beta.realtime.",
            code="beta_api_shape_disabled",
        )
    return given
