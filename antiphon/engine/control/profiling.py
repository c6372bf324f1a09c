"""Records the engine's steps with torch's profiler."""

import time
from pathlib import Path

import torch

from antiphon.errors import RequestError

MAX_STEPS = 200  # a trace grows in memory, so one that is left on ends by itself


class Profile:
    def __init__(self, folder: str | None) -> None:
        if folder is None:
            raise RequestError("Profiling needs a place for its traces: start with --profile-dir.")
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RequestError(f"Cannot make {folder}: {error.strerror}.", status=500) from None
        self._path = Path(folder, f"antiphon-{time.time_ns()}.pt.trace.json")
        self._steps_left = MAX_STEPS
        self._profiler = torch.profiler.profile()
        self._profiler.start()

    def step(self) -> None:
        self._steps_left -= 1
        if self._steps_left == 0:
            self._profiler.stop()

    def save(self) -> str:
        if self._steps_left > 0:
            self._profiler.stop()
        self._profiler.export_chrome_trace(str(self._path))
        if not self._path.exists():  # the profiler only logs this
            raise RequestError(f"Cannot write {self._path}.", status=500)
        return str(self._path)
