"""The program behind a `ForkServer`. It forks once for each call, and ends with its parent.

Its standard input is a socket, over which the parent sends its setup, and then a new socket for
each call.
"""

import contextlib
import os
import pickle
import resource
import signal
import socket
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from antiphon.errors import AntiphonError

_WALL_TIME_FACTOR = 20  # a fork that is blocked for this many times its CPU limit is ended too


def serve() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system then reaps the forks
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a server that drains still needs them
    parent = socket.socket(fileno=0)
    with contextlib.suppress(ConnectionError, EOFError):
        with parent.makefile("rb") as stream:
            if setup := pickle.load(stream):
                setup()
        parent.send(b".")
        while descriptors := socket.recv_fds(parent, 1, 1)[1]:
            with Connection(descriptors[0]) as caller:
                parent.send(b".")  # the parent now knows that its socket has arrived
                if not os.fork():
                    try:
                        parent.close()
                        _run(caller)
                    finally:
                        os._exit(0)
    os.killpg(os.getpid(), signal.SIGKILL)


def _run(caller: Connection) -> None:
    os.dup2(1, 2)  # what a library prints must not reach the server's log
    if callable(call := caller.recv()):  # a warm-up, after which the fork shows that it is alive
        call()
        caller.send(caller.recv())
        call = caller.recv()
    function, cpu_seconds, memory_bytes = call

    def set_timers(seconds: float) -> None:
        signal.setitimer(signal.ITIMER_PROF, seconds)  # counts work, so a busy machine is no matter
        signal.setitimer(signal.ITIMER_REAL, _WALL_TIME_FACTOR * seconds)

    def send(kind: str, value: Any = None) -> Any:
        set_timers(0)  # the caller may take its time
        caller.send((kind, value))
        answer = caller.recv() if kind == "call" else None
        set_timers(cpu_seconds)
        return answer

    _limit_memory(memory_bytes)
    set_timers(cpu_seconds)
    try:
        for value in function(lambda *arguments: send("call", arguments)):
            send("yield", value)
        send("return")
    except MemoryError:  # counts as a crash
        pass
    except AntiphonError as error:
        send("raise", error)
    except Exception:
        send("raise", RuntimeError(traceback.format_exc()))


def _limit_memory(more_bytes: int) -> None:
    """Limits the fork's memory, on Linux only, and makes it the OOM killer's first choice."""
    with contextlib.suppress(OSError, ValueError):
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        limit = pages * resource.getpagesize() + more_bytes
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        Path("/proc/self/oom_score_adj").write_text("1000")
