"""Lets a model load on a busy server without slowing its callers."""

import contextlib
import contextvars
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

LOADING_THREAD = "loading"  # how the name of each such thread begins
_NICENESS = 10  # such a thread gets a tenth of a core that another wants too

# Set by a thread that loads beside a running engine. It returns once the load may go on.
checkpoint = contextvars.ContextVar[Callable[[], None] | None]("checkpoint", default=None)


def give_way() -> None:
    """Waits for more urgent work, in a background load. It raises if that load is called off."""
    if wait := checkpoint.get():
        wait()


def at_low_priority(work: Callable[[], T]) -> T:
    """Runs the heavy part of a background load on a thread of its own.

    The loading thread keeps its priority, since the threads and processes that a model starts for
    later use would inherit it.
    """
    if not checkpoint.get():
        return work()
    import torch

    with ThreadPoolExecutor(1, LOADING_THREAD, initializer=lower_priority) as pool:
        return pool.submit(contextvars.copy_context().run, torch.inference_mode()(work)).result()


def lower_priority() -> None:
    if sys.platform == "linux":  # elsewhere a priority is the whole process's
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), os.nice(0) + _NICENESS)
