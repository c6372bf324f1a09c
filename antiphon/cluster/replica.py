"""One replica: the whole server, behind Serve's proxy instead of uvicorn."""

import asyncio
import logging
import math
import time

import ray
from ray import serve
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antiphon.cluster.runtime import ReplicaRuntime
from antiphon.config.settings import Settings
from antiphon.errors import EngineError
from antiphon.server import logs
from antiphon.server.app import assemble

_WATCH_SECONDS = 0.5


@serve.ingress()
class Replica:
    async def __init__(self, settings: Settings) -> None:  # type: ignore[misc]
        logging.basicConfig()
        logs.configure(settings.serving)
        self._runtime = await asyncio.to_thread(ReplicaRuntime, settings)
        await self._runtime.join()
        self._watch = asyncio.create_task(self._close_sessions_in_time())

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return _without_request_id(assemble(self._runtime.settings, self._runtime))

    async def check_health(self) -> None:
        if not self._runtime.engine.alive:
            raise EngineError("The engine has failed.")

    async def _close_sessions_in_time(self) -> None:
        """With the engine, or once a drain is over: Serve itself would cut them off."""
        admission, deadline = self._runtime.admission, math.inf
        while self._runtime.engine.alive and time.monotonic() < deadline:
            if _is_draining():
                deadline = min(deadline, time.monotonic() + admission.args.drain_seconds)
            await asyncio.sleep(_WATCH_SECONDS)
        admission.closing.set()


def _is_draining() -> bool:
    """Serve tells a deployment only after its requests have ended, so its own flag is read."""
    actors = ray._private.worker.global_worker.actors.values()
    return any(getattr(getattr(a, "_replica_impl", None), "_shutting_down", False) for a in actors)


def _without_request_id(app: ASGIApp) -> ASGIApp:
    """Serve's proxy adds that header to every reply, and a client would join the two."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_without(message: Message) -> None:
            if headers := message.get("headers"):
                message["headers"] = [each for each in headers if each[0] != b"x-request-id"]
            await send(message)

        await app(scope, receive, send_without)

    return call
