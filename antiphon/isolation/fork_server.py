"""Runs each call in a process of its own, forked from one that has its library loaded.

multiprocessing's fork server is not used, as it is one for all libraries, imports the program's
main module again, and needs a temporary folder.
"""

import atexit
import contextlib
import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from antiphon.errors import EngineError

logger = logging.getLogger(__name__)

T = TypeVar("T")
Callback = Callable[..., Any]

_START_SECONDS = 60.0


class ForkDied(Exception):
    """The call crashed, or went over its limit on time or memory."""


class ForkServer:
    """Starts when it is first needed, and again if it has died. Any thread may use it."""

    def __init__(self, name: str, preload: str, cpu_seconds: float) -> None:
        """`preload` is code that starts no thread. `cpu_seconds` bounds each step of a call."""
        self._name, self._preload, self._cpu_seconds = name, preload, cpu_seconds
        self._lock = threading.RLock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        atexit.register(self.close)

    def iterate(
        self,
        function: Callable[[Callback], Iterable[T]],
        memory_bytes: int,
        callback: Callback = lambda: None,
    ) -> Generator[T, None, None]:
        """Yields what `function` yields in a fork, where it is given a proxy of `callback`."""
        with self._connect() as fork:
            self._guarded(fork.send, (function, self._cpu_seconds, memory_bytes))
            while True:
                match self._guarded(fork.recv):
                    case "yield", value:
                        yield value
                    case "call", arguments:
                        self._guarded(fork.send, callback(*arguments))
                    case "raise", error:
                        raise error
                    case _:
                        return

    def close(self) -> None:
        """Calls that have begun go on to their end."""
        with self._lock:
            if self._running:
                (process, control), self._running = self._running, None
                process.kill()
                process.wait()
                control.close()

    def _guarded(self, transfer: Callback, *message: Any) -> Any:
        try:
            return transfer(*message)
        except (EOFError, OSError):
            logger.warning("%s crashed, hung or ran out of memory on one input", self._name)
            raise ForkDied from None

    def _connect(self) -> Connection:
        with self._lock:
            for _ in range(2):
                _, control = self._running = self._running or self._start()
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

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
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
        return process, control
