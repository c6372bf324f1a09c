"""Admission control. What cannot be served in time is refused at once, and nothing is evicted."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Hashable, Iterator

from antiphon.config.server import ServingArgs
from antiphon.engine.client import Engine
from antiphon.errors import RequestError
from antiphon.runtime import metrics
from antiphon.runtime.accounts import Account
from antiphon.runtime.streams import LiveStreams

FINALS_SECONDS = 10.0  # that sessions get for their last transcripts, once the server is closing
BODIES_AT_ONCE = 8  # of the largest size: the memory that all large JSON bodies share


class Admission:
    """Counts open work. Each refusal names its limit, with 503, or 429 if it is a key's."""

    def __init__(
        self,
        args: ServingArgs,
        engine: Engine,
        streams: LiveStreams,
        *,
        max_sessions: int,
        rows: int,
    ) -> None:
        self.args, self.streams = args, streams
        self.sessions = self.requests = self._sequences = self._body_bytes = 0
        self.background: set[str] = set()  # responses that run, or that may yet be fetched
        self.draining = False  # nobody new is let in
        self.closing = asyncio.Event()  # sessions must send what they have, and end
        self._max_sessions, self._rows = max_sessions, rows
        self._engine = engine

    @property
    def healthy(self) -> bool:
        return self._engine.alive and not self.draining

    @property
    def idle(self) -> bool:
        return not (self.sessions or self.requests or self.background)

    @property
    def stream_capacity(self) -> int:
        return self.streams.capacity(time.monotonic(), self._engine.load)

    @contextlib.contextmanager
    def request(self, account: Account, *, needs_engine: bool) -> Iterator[None]:
        self._check_open()
        if self.requests >= self.args.max_requests:
            message = f"The server already has its {self.requests} requests (--max-requests)."
            raise _busy(message, "too_many_requests")
        if needs_engine and (waiting := self._engine.load.waiting) >= self.args.max_queued_requests:
            message = f"{waiting} requests are waiting already (--max-queued-requests)."
            raise _busy(message, "queue_full")
        self.requests += 1
        try:
            with account.opening("requests"):
                yield
        finally:
            self.requests -= 1

    @contextlib.contextmanager
    def sequences(self, count: int) -> Iterator[None]:
        """Reserve a request's sequences, since a burst arrives before the engine has seen any."""
        if self._sequences and self._sequences + count > self._rows + self.args.max_queued_requests:
            message = (
                f"Open requests have {self._sequences} sequences, "
                f"and {count} more cannot wait (--max-queued-requests)."
            )
            raise _busy(message, "queue_full")
        self._sequences += count
        try:
            yield
        finally:
            self._sequences -= count

    @contextlib.contextmanager
    def session(self, account: Account) -> Iterator[None]:
        self._check_open()
        if self.sessions >= self._max_sessions:
            message = f"The server already has its {self.sessions} sessions (--max-sessions)."
            raise _busy(message, "too_many_sessions")
        self._check_streams()
        self.sessions += 1
        try:
            with account.opening("sessions"):
                yield
        finally:
            self.sessions -= 1

    def admit_stream(self, stream: Hashable) -> None:
        """Admit a session's first audio. Others may have filled the server since it connected."""
        self._check_streams()
        self.streams.join(stream, time.monotonic(), self._engine.load)

    @contextlib.contextmanager
    def body_budget(self) -> Iterator[Callable[[int], None]]:
        """Yield a function that reserves more bytes for a body, until the block ends."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            if self._body_bytes + size > BODIES_AT_ONCE * self.args.max_body_bytes:
                message = f"Large bodies fill their room, {BODIES_AT_ONCE} times --max-body-bytes."
                raise _busy(message, "server_busy")
            self._body_bytes += size
            held += size

        try:
            yield hold
        finally:
            self._body_bytes -= held

    def _check_open(self) -> None:
        if not self.healthy:
            raise _busy("The server is shutting down.", "server_shutting_down")

    def _check_streams(self) -> None:
        if (count := self.streams.count(time.monotonic())) >= self.stream_capacity:
            message = f"The server is hearing {count} streams, all it can (--max-live-streams)."
            raise _busy(message, "too_many_streams")


def _busy(cause: str, code: str) -> RequestError:
    metrics.REFUSALS.labels(code).inc()
    return RequestError(f"{cause} Try again shortly.", status=503, code=code)
