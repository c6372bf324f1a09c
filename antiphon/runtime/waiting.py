"""How one caller waits for models, and which of them it keeps loaded until it is done."""

import contextlib
import contextvars
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class ModelStatus(NamedTuple):
    model: str
    state: str
    progress: float | None  # of a download, from 0 to 1
    message: str


class ModelScope:
    """The span of a request or a session. Tasks that it starts belong to it too."""

    def __init__(
        self, timeout: float = math.inf, on_wait: Callable[[ModelStatus], None] = lambda _: None
    ) -> None:
        """A caller with a `timeout` is refused after so much waiting in all, or at a failure."""
        self.timeout, self._on_wait = timeout, on_wait
        self._held: dict[Any, Callable[[], None]] | None = None  # each with what releases it
        self._waiters, self._waited, self._since = 0, 0.0, 0.0
        self._told: dict[str, ModelStatus] = {}

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        token = current_scope.set(self)
        held: dict[Any, Callable[[], None]] = {}
        self._held = held
        try:
            yield
        finally:
            self._held = None  # a task that outlives the scope holds nothing through it
            self._on_wait = lambda _: None  # or a cancelled timer's context would keep a session
            current_scope.reset(token)
            for release in held.values():
                release()

    @contextlib.contextmanager
    def waiting(self) -> Iterator[float]:
        """Yields the time at which to give up. Waits that overlap count once."""
        if not self._waiters:
            self._since = time.monotonic()
        self._waiters += 1
        try:
            yield self._since + self.timeout - self._waited
        finally:
            self._waiters -= 1
            if not self._waiters:
                self._waited += time.monotonic() - self._since

    def hold(self, model: Any, acquire: Callable[[], None], release: Callable[[], None]) -> None:
        if self._held is not None and model not in self._held:
            acquire()
            self._held[model] = release

    def tell(self, status: ModelStatus) -> None:
        """Passes on a change. Several of the caller's tasks may wait for the same model."""
        if self._held is not None and self._told.get(status.model) != status:
            self._told[status.model] = status
            self._on_wait(status)


# Outside any scope, as in the Python API, a caller waits for as long as a model takes.
current_scope = contextvars.ContextVar("model_scope", default=ModelScope())  # noqa: B039
