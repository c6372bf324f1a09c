"""Middleware for Serve's proxy, so that it holds clients to the bounds of a single server."""

import functools
from typing import Any

import uvicorn
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Receive, Scope, Send

from antiphon.cluster.application import DEPLOYMENT
from antiphon.cluster.flow_control import through_proxy
from antiphon.config import flags
from antiphon.config.server import ServingArgs, SessionArgs
from antiphon.config.settings import Settings
from antiphon.server.connections import CONNECTION_LOST, uvicorn_options


def controller_options(settings: Settings) -> dict[str, Any]:
    """Returns the options for `serve.start` under which proxies call `build_ray_middleware`."""
    variables = {
        "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "antiphon:build_ray_middleware",
        "RAY_USE_UVLOOP": "0",  # the protocols are written for asyncio's own loop
        "ANTIPHON_MAX_STALL_SECONDS": str(settings.serving.max_stall_seconds),
        "ANTIPHON_MAX_FRAME_BYTES": str(settings.sessions.max_frame_bytes),
    }
    return {"runtime_env": {"env_vars": variables}}


def build_ray_middleware() -> list[Middleware]:
    """Ray Serve's proxy calls this as it starts. It bounds what the proxy holds for a client."""
    serving = flags.build(ServingArgs, flags.with_variables(ServingArgs, {}))
    sessions = flags.build(SessionArgs, flags.with_variables(SessionArgs, {}))
    options = uvicorn_options(serving.max_stall_seconds, sessions.max_frame_bytes)
    # Serve has no setting for any of these, and makes its server just after this call.
    uvicorn.Config = functools.partial(uvicorn.Config, **options)  # type: ignore[misc,assignment]
    return [Middleware(_FlowControl)]


class _FlowControl:
    def __init__(self, app: ASGIApp) -> None:
        from antiphon.cluster.ray_internals import deployment_finder  # Ray is optional

        self._app, self._deployment_at = app, deployment_finder(app)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        lost = scope.get("extensions", {}).pop(CONNECTION_LOST, None)  # Serve pickles the scope
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if self._deployment_at(path) == DEPLOYMENT:
            await through_proxy(self._app, scope, receive, send, lost)
        else:  # another application would acknowledge nothing
            await self._app(scope, receive, send)
