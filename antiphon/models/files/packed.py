"""Keeps a checkpoint's int8 weights on disk, so that later starts map them instead of packing."""

import contextlib
import logging
import os
import tempfile
import zipfile
from pathlib import Path

import huggingface_hub
import torch
from torch import Tensor

from antiphon.kernels.quantization import PackedWeight
from antiphon.models.files import hub
from antiphon.models.files.checkpoint import Source
from antiphon.models.files.provenance import digest
from antiphon.models.layers import Weights

logger = logging.getLogger(__name__)

_FORMAT = 2  # raise it when `PackedWeight` packs other values into the same shapes
_MAX_FILES = 4  # the cache keeps the files that were used last


def load_packed(weights: Weights, source: Source, folder: Path, cache: str | None) -> None:
    """Loads the checkpoint in `folder`, with cached packed weights. A bad cache only costs time."""
    packed = [(list(w.parts), w.value) for w in weights.all if isinstance(w.value, PackedWeight)]
    names = [name for parts, _ in packed for name in parts]
    tensors = [tensor for _, value in packed for tensor in (value.values, value.scales)]
    if not packed:
        weights.load(source)
        return
    files = [(str(path.resolve()), path.stat()) for path in hub.weight_files(folder)]
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in files]
    key = digest([_FORMAT, stamps, names, [tensor.shape for tensor in tensors]])
    root = Path(cache or huggingface_hub.constants.HF_ASSETS_CACHE).expanduser()
    path = root / "antiphon-packed" / f"{key}.pt"
    if _map(path, tensors):
        weights.load(source, weights.layout.keys() - set(names))
        return
    weights.load(source)
    try:
        _save(path, tensors)
    except (OSError, RuntimeError) as error:
        logger.warning(
            "The packed weights cannot be kept in %s, so each start packs them: %s",
            path.parent,
            error,
        )


def _map(path: Path, tensors: list[Tensor]) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch does not check what it maps
                return False
        stored = torch.load(path, mmap=True, weights_only=True)  # privately: writes stay in memory
    except Exception:  # absent or damaged, and so made again
        return False
    for tensor, mapped in zip(tensors, stored, strict=True):
        tensor.set_(mapped)
    with contextlib.suppress(OSError):
        path.touch()
    return True


def _save(path: Path, tensors: list[Tensor]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # A draft that a killed process has left counts as a file, and so goes in its turn.
    for old in sorted(path.parent.iterdir(), key=os.path.getmtime, reverse=True)[_MAX_FILES - 1 :]:
        old.unlink(missing_ok=True)
    handle, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            torch.save(tensors, file)
            file.flush()
            os.fsync(handle)
        Path(draft).chmod(0o644)  # like the checkpoint beside it
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
