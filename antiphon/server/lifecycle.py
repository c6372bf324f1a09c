"""uvicorn's server, made to drain on SIGTERM and to end when the engine does."""

import asyncio
import logging
import signal
import socket
import time
from collections.abc import Callable
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from antiphon.config.internals import require_internals
from antiphon.runtime.admission import FINALS_SECONDS
from antiphon.runtime.runtime import Runtime
from antiphon.server.connections import uvicorn_options
from antiphon.server.tls import Certificate

logger = logging.getLogger(__name__)

_LINGER_SECONDS = 2.0  # for which /health tells of a dead engine, before the process ends
_TICKS_PER_SECOND = 10  # uvicorn's


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, runtime: Runtime, certificate: Certificate | None) -> None:
        admission, frame_bytes = runtime.admission, runtime.settings.sessions.max_frame_bytes
        config = uvicorn.Config(
            app,
            log_config=None,
            log_level="warning",
            access_log=False,
            loop="asyncio",  # not uvloop, if installed: the protocols are written for this one
            **uvicorn_options(admission.args.max_stall_seconds, frame_bytes),
            ssl_context_factory=(lambda *_: certificate.context) if certificate else None,
            timeout_graceful_shutdown=3,
        )
        super().__init__(config)
        require_internals("uvicorn", uvicorn.Server, "handle_exit", "on_tick", "shutdown")
        require_internals("uvicorn", self, "should_exit")
        self.signals: list[int] = []
        self.failed = False
        self._runtime, self._engine = runtime, runtime.engine
        self._admission = admission
        self._renewable = certificate if admission.args.enable_ssl_refresh else None

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.signals.append(sig)
        self.should_exit = self._admission.draining = True

    async def on_tick(self, counter: int) -> bool:
        if self._renewable and not counter % _TICKS_PER_SECOND:
            self._renewable.refresh()
        return await super().on_tick(counter) or not self._engine.alive

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Drain and stop. The port stays open meanwhile, so that newcomers and probes get a 503."""
        admission, engine, signals = self._admission, self._engine, self.signals

        def skips_drain() -> bool:
            return signals != [signal.SIGTERM] or not engine.alive

        if not skips_drain():
            seconds = admission.args.drain_seconds
            left = admission.sessions, admission.requests + len(admission.background)
            logger.info("Draining %d sessions and %d requests for up to %g s", *left, seconds)
            await _until(lambda: skips_drain() or admission.idle, seconds)

        admission.closing.set()
        so_far = len(signals)
        await _until(lambda: not admission.sessions or len(signals) > so_far, FINALS_SECONDS + 1)

        self.failed = not engine.alive
        self._runtime.end_requests()
        if self.failed:
            await asyncio.sleep(_LINGER_SECONDS)
        await super().shutdown(sockets)


async def _until(done: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not done() and time.monotonic() < deadline:  # noqa: ASYNC110 - a signal sets no event
        await asyncio.sleep(0.05)
