"""One replica: the whole server, behind Serve's proxy instead of uvicorn."""

import asyncio
import logging
import math
import time

import ray
from ray import serve
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antiphon.cluster import elastic, ray_internals
from antiphon.cluster.flow_control import flow_controlled
from antiphon.cluster.messages import CLOSING_SECONDS, ELASTIC_DRAIN_SECONDS
from antiphon.cluster.runtime import ReplicaRuntime
from antiphon.config.settings import Settings
from antiphon.errors import EngineError
from antiphon.runtime.admission import FINALS_SECONDS
from antiphon.server import logs
from antiphon.server.app import assemble

_WATCH_SECONDS = 0.5


@serve.ingress()
class Replica:
    async def __init__(self, settings: Settings) -> None:  # type: ignore[misc]
        logging.basicConfig()
        logs.configure(settings.serving)
        self._is_draining = ray_internals.drain_flag()
        if settings.cluster.enable_elastic_ep:
            ray_internals.serve_controller()  # to fail now, and not in the middle of a drain
        self._runtime = await asyncio.to_thread(ReplicaRuntime, settings)
        await self._runtime.join()
        self._watch = asyncio.create_task(self._close_after_drain())

    def __serve_build_asgi_app__(self) -> ASGIApp:
        settings = self._runtime.settings
        more = elastic.routes if settings.cluster.enable_elastic_ep else []
        app = assemble(settings, self._runtime, controls=more)
        return flow_controlled(_without_request_id(app))

    async def check_health(self) -> None:
        if not self._runtime.engine.alive:
            raise EngineError("The engine has failed.")

    async def _close_after_drain(self) -> None:
        """Ends sessions cleanly when the engine fails or a drain ends, before Serve cuts them."""
        admission, deadline = self._runtime.admission, math.inf
        is_elastic = self._runtime.settings.cluster.enable_elastic_ep
        while self._runtime.engine.alive and time.monotonic() < deadline:
            if self._is_draining():
                stays = is_elastic and not await elastic.is_deleting()
                seconds = ELASTIC_DRAIN_SECONDS if stays else admission.args.drain_seconds
                deadline = min(deadline, time.monotonic() + seconds)
            await asyncio.sleep(_WATCH_SECONDS)
        admission.closing.set()
        closed_at = time.monotonic()
        while admission.sessions and time.monotonic() < closed_at + FINALS_SECONDS:  # noqa: ASYNC110
            await asyncio.sleep(_WATCH_SECONDS)
        self._runtime.end_requests()
        if is_elastic:  # Serve would wait for a whole day
            await asyncio.sleep(closed_at + CLOSING_SECONDS - time.monotonic())
            ray.kill(ray.get_runtime_context().current_actor)


def _without_request_id(app: ASGIApp) -> ASGIApp:
    """Drops our x-request-id, since Serve's proxy adds one and a client would join the two."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_without(message: Message) -> None:
            if headers := message.get("headers"):
                message["headers"] = [each for each in headers if each[0] != b"x-request-id"]
            await send(message)

        await app(scope, receive, send_without)

    return call
