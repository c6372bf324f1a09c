"""What a caller asks of a session before it opens, by its address and by its key."""

import time
from typing import Any

from starlette.requests import HTTPConnection

from antiphon.errors import RequestError
from antiphon.runtime.runtime import Runtime
from antiphon.server import client_secrets
from antiphon.server.access import presented_key


def presented_secret(connection: HTTPConnection) -> str | None:
    key = presented_key(connection)
    is_secret = key.startswith(client_secrets.PREFIX) and not connection.scope.get("has_api_key")
    return key if is_secret else None


def given_session(connection: HTTPConnection, runtime: Runtime) -> dict[str, Any]:
    query, offers = connection.query_params, connection.scope.get("subprotocols", ())

    # The last two are refused there, by name.
    given: dict[str, Any] = {
        name: query[name] for name in ("model", "language", "to_language") if query.get(name)
    }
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
