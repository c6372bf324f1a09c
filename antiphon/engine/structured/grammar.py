"""Gets the masks of constrained requests from their matchers, and never waits long for one."""

import time
from collections.abc import Iterable, Iterator
from multiprocessing.connection import wait

from antiphon.engine.scheduling.request import Request
from antiphon.engine.structured.matcher import Matcher
from antiphon.engine.structured.matcher_fork import MatcherState
from antiphon.isolation.fork_server import ForkServer

_WAIT_SECONDS = 0.01  # for a mask; after that, steps go on without its request


class Grammars:
    """Keeps matchers for as many requests as can run. One that loses its matcher gets a new one."""

    def __init__(self, server: ForkServer, max_matchers: int) -> None:
        self._server, self._max_matchers = server, max_matchers
        self._matchers: dict[Request, Matcher] = {}
        self._pending: set[Request] = set()  # their matchers have yet to answer
        server.start()

    def poll(
        self, requests: Iterable[Request], *, idle: bool
    ) -> Iterator[tuple[Request, MatcherState | Exception]]:
        """Asks for the masks that `requests`, by rank, lack. Yields the answers that have come."""
        first = [r for r in requests if r.sampling.grammar and not r.held][: self._max_matchers]
        for request in self._matchers.keys() - first:
            self.release(request)

        deadline, asked = time.monotonic() + _WAIT_SECONDS, set[Request]()
        for request in [r for r in first if r.awaits_mask and r not in self._pending]:
            if request not in self._matchers and asked and time.monotonic() > deadline:
                continue  # forks take a while to start, so a crowd gets them over several steps
            try:
                self._advance(request)
                asked.add(request)
            except Exception as error:
                yield request, error

        while self._pending:
            by_descriptor = {self._matchers[r].fileno(): r for r in self._pending}
            patient = idle or asked & self._pending
            ready = wait(by_descriptor, max(deadline - time.monotonic(), 0) if patient else 0)
            if not ready:
                return
            idle = False
            for request in [r for descriptor, r in by_descriptor.items() if descriptor in ready]:
                self._pending.remove(request)
                yield request, self._receive(request)

    def release(self, request: Request) -> None:
        self._pending.discard(request)
        if matcher := self._matchers.pop(request, None):
            matcher.close()

    def close(self) -> None:
        for request in list(self._matchers):
            self.release(request)
        self._server.close()

    def _advance(self, request: Request) -> None:
        if request not in self._matchers:
            self._matchers[request] = Matcher(self._server, str(request.sampling.grammar))
        matcher = self._matchers[request]
        matcher.advance(request.tokens[request.output_start + matcher.consumed :].tolist())
        self._pending.add(request)

    def _receive(self, request: Request) -> MatcherState | Exception:
        try:
            return self._matchers[request].receive()
        except Exception as error:
            return error
