"""Tells a server that crashed from one that was killed, so that only a crash is blamed on a job."""

import contextlib
import faulthandler
import logging
import os
import re
import sys
from pathlib import Path

logger = logging.getLogger(__name__)


class CrashLog:
    """A file to which a fatal signal, such as a segmentation fault, writes its stack traces."""

    def __init__(self, folder: Path) -> None:
        self._file = os.open(folder / "crash.log", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        self._was_enabled = faulthandler.is_enabled()
        self.last_run = os.read(self._file, 2**16).decode(errors="replace")
        if self.last_run:
            logger.error("The server's last run crashed:\n%s", self.last_run)
        faulthandler.enable(self._file)

    def clear(self) -> None:
        os.ftruncate(self._file, 0)

    def note(self, cause: str) -> None:
        """Record a failure that ends the server without a signal."""
        with contextlib.suppress(OSError):
            self.clear()
            os.write(self._file, f"{cause}\n".encode())

    def close(self) -> None:
        faulthandler.disable()
        if self._was_enabled and sys.__stderr__:
            faulthandler.enable(sys.__stderr__)
        os.close(self._file)


def oom_kills() -> int:
    """Return how many processes Linux has killed for want of memory since it booted."""
    with contextlib.suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.M):
            return int(found[1])
    return 0
