"""What every request passes through, as plain ASGI middleware that leaves a hang-up visible."""

import contextlib
import logging
import time
import uuid
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antiphon.errors import RequestError
from antiphon.runtime import metrics
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.waiting import ModelScope
from antiphon.server import logs
from antiphon.server.access import CALLS, TWILIO
from antiphon.server.connections import MAX_HEADER_BYTES
from antiphon.server.http import CALLER_LEFT, ErrorResponse, path_of, runtime_of
from antiphon.server.routes.system.monitoring import load_report

logger = logging.getLogger(__name__)

_STARTS = ("http.response.start", "websocket.http.response.start", "websocket.accept")
_METHODS = ("GET", "HEAD", "POST", "DELETE", "OPTIONS")
_PROBES = ("/health", "/ping", "/load", "/metrics")


class AccessLog:
    """Gives each request an id, and counts and logs it: never its query, headers or body."""

    def __init__(self, app: ASGIApp, logs_access: bool) -> None:
        self._app = app
        self._logs_access = logs_access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        given = Headers(scope=scope).get("x-request-id", "")
        id = given if logs.REQUEST_ID.fullmatch(given) else uuid.uuid4().hex
        started, path, status = time.monotonic(), path_of(scope), CALLER_LEFT
        earlier = logs.request_id.set(id)

        async def send_with_id(message: Message) -> None:
            nonlocal id, status
            if message["type"] in _STARTS:
                message["headers"] = list(message.get("headers") or ())
                id = MutableHeaders(scope=message).setdefault("x-request-id", id)
                status = message.get("status", 101)
            await send(message)

        try:
            _check_headers(scope)
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            if not isinstance(error, RequestError):
                if status != CALLER_LEFT:  # too late to answer
                    raise
                logger.exception("A request failed")
            await ErrorResponse(error)(scope, receive, send_with_id)
        finally:
            logs.request_id.set(id)  # the route may have taken one from the body
            self._record(scope, path, status, time.monotonic() - started)
            logs.request_id.reset(earlier)

    def _record(self, scope: Scope, path: str, status: int, seconds: float) -> None:
        method = scope.get("method", "GET")
        if status == 101:
            metrics.SOCKET_SECONDS.observe(seconds)
        else:  # a caller must not be able to make up labels
            handler = getattr(scope.get("route"), "path_format", "none")
            labels = (method if method in _METHODS else "other", handler)
            metrics.HTTP_REQUESTS.labels(*labels, f"{status // 100}xx").inc()
            metrics.HTTP_SECONDS.labels(*labels).observe(seconds)
        if self._logs_access and path not in _PROBES:
            facts = {"method": method[:20], "path": path[:200], "status": status}
            facts |= {"seconds": round(seconds, 3), "client": (scope.get("client") or [None])[0]}
            logger.info("%s %r %d %.3f s from %s", *facts.values(), extra={"facts": facts})


def _check_headers(scope: Scope) -> None:
    size = sum(len(name) + len(value) for name, value in scope["headers"])
    if size + len(scope["path"]) + len(scope["query_string"]) > MAX_HEADER_BYTES:
        message = f"The request's address and headers are over {MAX_HEADER_BYTES} bytes."
        raise RequestError(message, status=431, code="headers_too_large")


class Admit:
    """Lets a POST in only if there is room for it. A session is admitted by its own route.

    The `exempt` paths always answer, so that a full or draining server can still be steered. The
    engine's queue is no reason to refuse the `engineless` ones.
    """

    def __init__(self, app: ASGIApp, exempt: Collection[str], engineless: Collection[str]) -> None:
        self._app = app
        self._exempt, self._engineless = exempt, engineless

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        runtime = runtime_of(HTTPConnection(scope))
        if format := Headers(scope=scope).get("endpoint-load-metrics-format"):
            send = _reporting_load(send, format, runtime)
        path = path_of(scope)
        # A call is admitted as a session, and must be declined and steered in its own way.
        steers = path.endswith("/cancel") or path.startswith((f"{CALLS}/", TWILIO))
        is_work = scope["method"] == "POST" and not (path in self._exempt or steers)
        async with contextlib.AsyncExitStack() as held:
            try:
                if is_work:
                    held.enter_context(
                        runtime.admission.request(
                            runtime.account, needs_engine=path not in self._engineless
                        )
                    )
            except RequestError as refusal:
                await ErrorResponse(refusal)(scope, receive, send)
                return
            patience = runtime.settings.loading.max_model_wait_seconds
            held.enter_context(ModelScope(patience).entered())
            scope["held"] = held  # what a route puts here is let go with the request
            await self._app(scope, receive, send)


def _reporting_load(send: Send, format: str, runtime: Runtime) -> Send:
    async def send_with_load(message: Message) -> None:
        if message["type"] in _STARTS and (report := load_report(format, runtime.engine.load)):
            MutableHeaders(scope=message)["endpoint-load-metrics"] = report
        await send(message)

    return send_with_load
