"""Keeps a checkpoint's packed weights on disk, so that later loads need not pack them again."""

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
from antiphon.models.device.background import give_way
from antiphon.models.files import hub
from antiphon.models.files.checkpoint import Source
from antiphon.models.files.provenance import digest
from antiphon.models.layers import Weights

logger = logging.getLogger(__name__)

_FORMAT = 3  # raise it when `PackedWeight` packs other values into the same shapes
_MAX_BYTES = 16 * 2**30  # of the cache, which keeps the files that were used last
_MIN_BYTES = 2**24  # fewer are packed as quickly as they are read
_BLOCK_BYTES = 2**20


def load_packed(
    weights: Weights, source: Source, folder: Path, cache: str | None, *, mapped: bool = False
) -> None:
    """Loads the checkpoint in `folder`, with cached packed weights. A bad cache only costs time.

    `mapped` weights stay the file's pages. Others are copied to huge pages, which a decoder needs.
    """
    packed = [(list(w.parts), w.value) for w in weights.all if isinstance(w.value, PackedWeight)]
    names = [name for parts, _ in packed for name in parts]
    tensors = [tensor for _, value in packed for tensor in (value.values, value.scales)]
    if sum(tensor.nbytes for tensor in tensors) < _MIN_BYTES:
        weights.load(source)
        return
    files = [(str(path.resolve()), path.stat()) for path in hub.weight_files(folder)]
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in files]
    key = digest([_FORMAT, stamps, names, [tensor.shape for tensor in tensors]])
    root = Path(cache or huggingface_hub.constants.HF_ASSETS_CACHE).expanduser()
    path = root / "antiphon-packed" / f"{key}.pt"
    if stored := _read(path):
        for tensor, value in zip(tensors, stored, strict=True):
            give_way()
            if mapped:
                tensor.set_(value)  # type: ignore[call-overload]
            else:
                tensor.copy_(value)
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


def _read(path: Path) -> list[Tensor]:
    """Maps the file privately, so that writes stay in memory. An absent or damaged one is empty."""
    try:
        with zipfile.ZipFile(path) as archive:  # it checks the CRCs, which torch does not
            for member in archive.infolist():
                with archive.open(member) as file:
                    while file.read(_BLOCK_BYTES):
                        give_way()
        stored: list[Tensor] = torch.load(path, mmap=True, weights_only=True)
    except Exception:
        return []
    with contextlib.suppress(OSError):
        path.touch()
    return stored


def _save(path: Path, tensors: list[Tensor]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # A draft that a killed process has left counts as a file, and so goes in its turn.
    room = _MAX_BYTES - sum(tensor.nbytes for tensor in tensors)
    for old in sorted(path.parent.iterdir(), key=os.path.getmtime, reverse=True):
        if (room := room - old.stat().st_size) < 0:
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
