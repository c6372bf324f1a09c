"""Handles Ctrl-C while models load."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

INTERRUPTED = 128 + signal.SIGINT  # the exit status


@contextlib.contextmanager
def exit_at_once() -> Iterator[None]:
    """Within the block, Ctrl-C ends the process without unwinding.

    A KeyboardInterrupt there can be swallowed by a lazy import, and the interpreter aborts if it
    shuts down while the engine's thread is in native code.
    """
    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not usual or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
