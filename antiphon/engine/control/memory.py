"""What one rank holds of a model, and all that controls may do to it."""

from collections.abc import Sequence
from pathlib import Path

from antiphon.engine.execution.adapters import Adapters
from antiphon.errors import RequestError
from antiphon.kernels.operands import Pages
from antiphon.models.device.allocator import trim
from antiphon.models.device.memory import Released
from antiphon.models.files.checkpoint import Shape, checkpoint_source
from antiphon.models.layers import Weights
from antiphon.models.weights.checksums import model_checksums


class ModelMemory:
    """Acts on one rank's memory. Arguments and results are JSON, so every rank can take a call."""

    def __init__(self, weights: Weights, cache: Sequence[Pages], adapters: Adapters | None) -> None:
        self.weights = weights
        self._original = weights.source
        self._cache = cache
        self._adapters = adapters
        self._released: dict[str, Released] = {}  # by tag

    def load(self, folder: str | None, names: Sequence[str] | None) -> None:
        """Loads `names` from a folder, or else the original checkpoint. Asleep, it defers that."""
        source = checkpoint_source(Path(folder)) if folder else self._original
        if released := self._released.get("weights"):
            self.weights.source = source
            released.discard()
        else:
            self.weights.load(source, names)

    def layout(self) -> dict[str, Shape]:
        return self.weights.layout

    def zero(self) -> None:
        self.weights.zero()

    def checksums(self) -> dict[str, str]:
        return model_checksums(self.weights)

    def load_adapter(self, folder: str) -> str:
        """Returns the digest of its files."""
        if self._adapters is None:
            raise RequestError("LoRA adapters are off: start with --enable-lora.")
        return self._adapters.load(folder).digest

    def release(self, tag: str, offload: bool) -> None:
        if tag == "weights":
            self._released[tag] = Released(self.weights.tensors, offload=offload)
        else:
            self._released[tag] = Released([tensor for pages in self._cache for tensor in pages])
        trim()

    def discard(self) -> None:
        """Gives all memory back for good."""
        for tag in ("weights", "kv_cache"):
            self.release(tag, offload=False)

    def restore(self, tag: str) -> None:
        if tag not in self._released:
            return
        if not self._released[tag].restore() and tag == "weights":
            self.weights.zero()  # a part of a stacked bias may have no name to be loaded by
            self.weights.load(self.weights.source)
        del self._released[tag]
