"""Who may use the server: API keys, client secrets, and pages on other origins."""

import base64
import contextlib
import hashlib
import hmac
import ipaddress
import logging
import re
from urllib.parse import urlsplit

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from antiphon.config.settings import Settings, is_loopback
from antiphon.errors import RequestError
from antiphon.runtime.accounts import ANONYMOUS
from antiphon.server import client_secrets
from antiphon.server.http import ASSEMBLYAI, ErrorResponse, path_of

logger = logging.getLogger(__name__)

KEY_SUBPROTOCOL = "openai-insecure-api-key."
OPEN_PATHS = ("/", "/health", "/ping")
_CONSOLE_FILES = "/web/"
REALTIME, TRANSLATIONS, CALLS = "/v1/realtime", "/v1/realtime/translations", "/v1/realtime/calls"
TWILIO = "/v1/telephony/twilio"
_OF_A_CALL = re.compile(rf"{CALLS}(/[^/]+/hangup)?")
KEY_SCHEMES = ("bearer", "token")  # the second is Deepgram's
ASR, DETECT_LANGUAGE = "/asr", "/detect-language"


def is_admin(connection: HTTPConnection, settings: Settings) -> bool:
    key = presented_key(connection).encode()
    return any(hmac.compare_digest(key, known.encode()) for known in settings.controls.admin_key)


def tenant_of(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


def presented_key(connection: HTTPConnection) -> str:
    """Return the bearer token or, from a browser's socket, the key among the subprotocols."""
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() in KEY_SCHEMES:
        return token.strip()
    if scheme and path_of(connection.scope).startswith(ASSEMBLYAI):  # whose clients send it bare
        return f"{scheme} {token}".strip()
    if scheme.lower() == "basic" and path_of(connection.scope) in (ASR, DETECT_LANGUAGE):
        with contextlib.suppress(ValueError):  # their clients can only put a password in the URL
            return base64.b64decode(token).decode().partition(":")[2]
    offers = connection.scope.get("subprotocols", ())
    if len(offers) == 2 and offers[0] in KEY_SCHEMES:
        return offers[1]
    for offer in offers:
        if offer.startswith(KEY_SUBPROTOCOL):
            return offer.removeprefix(KEY_SUBPROTOCOL)
    return ""


class Access:
    """Checks origins and keys. As plain ASGI middleware, it leaves a hang-up visible."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._keys = {key.encode(): name for key, name in settings.key_names.items()}
        self._settings = settings
        self._origins = [origin.rstrip("/").lower() for origin in settings.allowed_origins]
        self._with_cors = CORSMiddleware(
            self._check_key,
            allow_origins=self._origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["x-request-id", "retry-after", "location"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif origin := self._foreign_origin(HTTPConnection(scope)):
            message = (
                f"A page at {origin[:200]!r} may not use this server. "
                f"To let it in, start with --allowed-origins {origin[:200]!r}."
            )
            logger.warning(message)
            refusal = RequestError(message, status=403, code="origin_not_allowed")
            await ErrorResponse(refusal)(scope, receive, send)
        else:
            await self._with_cors(scope, receive, send)

    def _foreign_origin(self, connection: HTTPConnection) -> str | None:
        if path_of(connection.scope).startswith(_CONSOLE_FILES):  # module scripts bring an origin
            return None
        origin = connection.headers.get("origin", "").lower()
        if "*" in self._origins or origin in self._origins:
            return None
        if not origin:
            return self._rebound_host(connection)
        if origin.partition("://")[2] != connection.headers.get("host", "").lower():
            return origin
        # A page can point its own name at this machine (DNS rebinding), but cannot bring a key.
        return None if self._keys or _cannot_be_rebound(origin) else origin

    def _rebound_host(self, connection: HTTPConnection) -> str | None:
        """Return the Host of a GET that may come by DNS rebinding, as such a GET has no Origin."""
        scope, host = connection.scope, connection.headers.get("host", "").lower()
        reads = scope.get("method") in ("GET", "HEAD")
        is_local = is_loopback((scope.get("server") or [""])[0])
        # With the list of models, a console that is reached by name can say what is wrong.
        is_private = path_of(scope) not in (*OPEN_PATHS, "/v1/models")
        is_named = any(origin.partition("://")[2] == host for origin in self._origins)
        origin = f"{scope['scheme']}://{host}"
        at_risk = host and reads and is_local and is_private and not (self._keys or is_named)
        return origin if at_risk and not _cannot_be_rebound(origin) else None

    def _minter(self, secret: bytes) -> str:
        """Return the name of the key that minted a client secret, to which its use is counted."""
        keys, names = self._settings.api_keys, self._keys.values()
        return (keys and client_secrets.minter_name(keys, secret.decode(), names)) or ANONYMOUS

    def _minting_tenant(self, secret: bytes) -> str:
        keys, tenants = self._settings.api_keys, map(tenant_of, self._keys)
        return (keys and client_secrets.minter_tenant(keys, secret.decode(), tenants)) or ""

    async def _check_key(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = path_of(scope)
        key = presented_key(HTTPConnection(scope)).encode()
        names = [name for known, name in self._keys.items() if hmac.compare_digest(key, known)]
        is_open = path in OPEN_PATHS or path.startswith(_CONSOLE_FILES)
        # These routes check a client secret themselves, or find only its own calls.
        is_socket = path in (REALTIME, TRANSLATIONS) and scope["type"] == "websocket"
        is_call = scope.get("method") == "POST" and _OF_A_CALL.fullmatch(path)
        brings_secret = bool(is_socket or is_call) and key.startswith(
            client_secrets.PREFIX.encode()
        )
        is_signed = f"{path}/".startswith(f"{TWILIO}/")  # by Twilio, as those routes check
        scope["has_api_key"] = bool(names)
        is_own_tenant = not self._settings.single_tenant if names else brings_secret
        scope["tenant"] = tenant_of(key) if is_own_tenant else ""
        scope["key_name"] = names[0] if names else self._minter(key) if brings_secret else ANONYMOUS
        scope["minter"] = self._minting_tenant(key) if brings_secret and not names else None
        unguarded = not (self._keys or self._settings.allow_anonymous or is_open)
        if unguarded and is_network_address((scope.get("server") or [""])[0]):
            # Under another ASGI server, only a request shows where that listens.
            message = "Beyond loopback, this server needs api_key or allow_anonymous to be set."
            await ErrorResponse(RequestError(message, status=403))(scope, receive, send)
        elif not self._keys or names or is_open or brings_secret or is_signed:
            await self._app(scope, receive, send)
        else:
            message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
            refusal = RequestError(message, status=401, code="invalid_api_key")
            await ErrorResponse(refusal)(scope, receive, send)


def is_network_address(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:  # a name, or a Unix socket's path
        return False


def _cannot_be_rebound(origin: str) -> bool:
    try:
        host = urlsplit(origin).hostname or ""
        return is_loopback(host) or bool(ipaddress.ip_address(host))
    except ValueError:
        return False
