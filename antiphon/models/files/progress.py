"""Counts the bytes of a download, through the progress bars that the hub's client updates."""

import contextvars
from collections.abc import Callable
from typing import Any

from huggingface_hub.utils.tqdm import tqdm


class DownloadProgress:
    """The progress of one model's files. Any thread may read it."""

    def __init__(self, on_bytes: Callable[[], None] = lambda: None) -> None:
        """`on_bytes` is called on the downloading thread, and ends the download by raising."""
        self._on_bytes = on_bytes
        self._bars: list[Any] = []
        self.done = 0  # bytes

    @property
    def total(self) -> int:
        """The bytes of the files that have been begun."""
        return max(self.done, sum(int(bar.total or 0) for bar in self._bars))

    def bar_class(self) -> type[tqdm]:
        progress = self

        class Bar(tqdm):
            def __init__(self, *args: Any, **options: Any) -> None:
                # A snapshot has two bars of bytes: those received, and those written.
                is_written = not str(options.get("name")).endswith(".transfer")
                self._counts = options.get("unit") == "B" and is_written
                super().__init__(*args, **options)
                if self._counts:
                    progress._bars.append(self)

            def update(self, n: float | None = 1) -> Any:
                if self._counts:
                    progress.done += int(n or 0)
                    progress._on_bytes()
                return super().update(n)

        return Bar


current_download = contextvars.ContextVar[DownloadProgress | None]("download", default=None)
