"""What a front end needs to know about a model that may not be in memory."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any


class Residency:
    """Keeps a model loaded while it is used. This base is for a model that always is."""

    worker: Any = None  # what `use` yields, while the model is loaded

    @property
    def is_loaded(self) -> bool:
        return True

    @property
    def is_available(self) -> bool:
        """False once it is known that neither the cache nor the hub has the model."""
        return True

    @contextlib.asynccontextmanager
    async def use(self) -> AsyncIterator[Any]:
        """Waits for the model, or raises `ModelNotReady`. It stays loaded inside the block."""
        yield None
