"""Runs each call in a process of its own, forked from one that has its library loaded.

multiprocessing's fork server is not used, as it is one for all libraries, imports the program's
main module again, and needs a temporary folder.
"""

import contextlib
import logging
import os
import pickle
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Generator, Iterable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from antiphon.errors import EngineError

logger = logging.getLogger(__name__)

T = TypeVar("T")
Callback = Callable[..., Any]

_START_SECONDS = 60.0
_SPARE_SECONDS = 1.0  # for which a call waits for a fork that is still warming up


class ForkDied(Exception):
    """The call crashed, or went over its limit on time or memory."""


class Fork:
    """One call in progress. Closing it ends the fork once its present step is over."""

    def __init__(self, name: str, connection: Connection) -> None:
        self._name, self._connection = name, connection

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # `receive` then finds that the fork has died
            self._connection.send(message)

    def receive(self) -> tuple[str, Any]:
        """Returns a "yield" with its value, a "call" that awaits its answer, or the "return"."""
        try:
            kind, value = self._connection.recv()
        except (EOFError, OSError):
            logger.warning("%s crashed, hung or ran out of memory on one input", self._name)
            raise ForkDied from None
        if kind == "raise":
            raise value
        return kind, value

    def fileno(self) -> int:
        return self._connection.fileno()

    def close(self) -> None:
        self._connection.close()


class ForkServer:
    """Starts when it is first needed, and again if it has died. Any thread may use it."""

    def __init__(
        self,
        name: str,
        preload: str,
        cpu_seconds: float,
        setup: Callable[[], None] | None = None,
        *,
        warm_up: Callable[[], None] | None = None,
    ) -> None:
        """`cpu_seconds` bounds each step of a call.

        The server runs the code `preload`, and then `setup`, which is pickled and so can carry
        data. Neither may start a thread. With `warm_up`, each call's fork is made ahead of time
        and runs that meanwhile, since forking and its page faults can outlast a short call.
        """
        self._name, self._preload, self._setup = name, preload, setup
        self._cpu_seconds = cpu_seconds
        self._warm_up = warm_up
        self._spare: tuple[Connection, int] | None = None  # and the process that it belongs to
        self._lock = threading.RLock()
        self._running: tuple[socket.socket, Callable[[], None]] | None = None  # and what stops it

    def start(self) -> None:
        """Returns once the library is loaded, so that the first call need not wait for that."""
        self._connect().close()

    def fork(self, function: Callable[[Callback], Iterable[Any]], memory_bytes: int) -> Fork:
        """Begins a call as `iterate` does, for a caller that cannot wait for its steps."""
        fork = Fork(self._name, self._take_spare() or self._connect())
        fork.send((function, self._cpu_seconds, memory_bytes))
        with self._lock, contextlib.suppress(OSError, EngineError):  # the next call can do without
            if self._warm_up and not self._spare:
                self._spare = self._connect(), os.getpid()
                self._spare[0].send(self._warm_up)
        return fork

    def iterate(
        self,
        function: Callable[[Callback], Iterable[T]],
        memory_bytes: int,
        callback: Callback = lambda: None,
    ) -> Generator[T, None, None]:
        """Yields what `function` yields in a fork, where it is given a proxy of `callback`."""
        with contextlib.closing(self.fork(function, memory_bytes)) as fork:
            while True:
                match fork.receive():
                    case "yield", value:
                        yield value
                    case "call", arguments:
                        fork.send(callback(*arguments))
                    case _:
                        return

    def close(self) -> None:
        """Stops the server. Calls that have begun go on to their end."""
        with self._lock:
            if self._spare:
                self._spare[0].close()
                self._spare = None
            if self._running:
                (_, stop), self._running = self._running, None
                stop()

    def _take_spare(self) -> Connection | None:
        """Returns the fork that was made ahead of time, if it answers."""
        with self._lock:
            taken, self._spare = self._spare, None
        if not taken:
            return None
        spare, owner = taken
        with contextlib.suppress(OSError, EOFError):
            if owner == os.getpid():
                spare.send(None)
                if spare.poll(_SPARE_SECONDS) and spare.recv() is None:
                    return spare
        spare.close()
        return None

    def _connect(self) -> Connection:
        with self._lock:
            for _attempt in range(2):
                control, _ = self._running = self._running or self._start()
                ours, theirs = socket.socketpair()
                with ours, theirs, contextlib.suppress(OSError):
                    for end in (ours, theirs):  # whatever the program's default time-out is
                        end.setblocking(True)
                    socket.send_fds(control, [b"."], [theirs.fileno()])
                    if control.recv(1):
                        return Connection(ours.detach())
                logger.warning("The process that runs %s has ended or is stuck", self._name)
                self.close()
        raise EngineError(f"{self._name} cannot be started; the server's log says why.")

    def _start(self) -> tuple[socket.socket, Callable[[], None]]:
        control, theirs = socket.socketpair()
        control.settimeout(_START_SECONDS)
        theirs.setblocking(True)
        program = f"import sys; sys.path[:] = sys.argv[1:]; {self._preload}; "
        program += "from antiphon.isolation.forks import serve; serve()"
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", program, *map(str, sys.path)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # or numpy would start threads
                start_new_session=True,  # out of the reach of Ctrl-C
            )
        stop = weakref.finalize(self, _stop, process, control)  # also at the program's exit
        with contextlib.suppress(OSError):  # `_connect` then finds that it has not started
            control.sendall(pickle.dumps(self._setup))
            control.recv(1)
        return control, stop


def _stop(process: subprocess.Popen[bytes], control: socket.socket) -> None:
    process.kill()
    process.wait()
    control.close()
