"""Keeps Python's garbage collector away from what a command makes as it starts."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def lasting_objects() -> Iterator[None]:
    """Exempts all that exists at the end of the block from collection.

    Importing torch makes so many objects that each full collection takes a fifth of a second,
    which would lengthen the start, and later stall every caller.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
