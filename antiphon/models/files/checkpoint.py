"""A checkpoint's files, read as plain tensors and settings."""

import json
import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

from antiphon.errors import StartupError
from antiphon.models.device.background import give_way
from antiphon.models.files import hub

Shape = tuple[int, ...]
Source = Callable[[str, Shape], Tensor]  # gives the tensor of this name, which has this shape


def read_settings(folder: Path, name: str) -> dict[str, Any]:
    """Returns one of a model's JSON files; empty if it has none."""
    path = folder / name
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise StartupError(f"cannot read {path}: {error}") from None


def checkpoint_source(folder: Path) -> Source:
    weight_map = {name: path for path in hub.weight_files(folder) for name in _open(path).keys()}  # noqa: SIM118

    def read(name: str, shape: Shape) -> Tensor:
        give_way()
        # A checkpoint saved without its task head lacks the prefix.
        stored = name if name in weight_map else name.removeprefix("model.")
        if stored not in weight_map:
            raise StartupError(f"the checkpoint in {folder} lacks {name}")
        # Opened for each tensor, so that the pages of the file do not stay resident.
        tensor: Tensor = _open(weight_map[stored]).get_tensor(stored)
        if tensor.shape != shape or not tensor.is_floating_point():
            raise StartupError(
                f"{name} in {folder} is {tensor.dtype} {list(tensor.shape)}, "
                f"but the model's settings call for floats {list(shape)}"
            )
        return tensor

    return read


def count_weights(folder: Path) -> int:
    """Returns the number of weights in those of a checkpoint's files that are there."""
    files = [_open(path) for path in hub.weight_files(folder) if path.exists()]
    return sum(math.prod(f.get_slice(name).get_shape()) for f in files for name in f.keys())  # noqa: SIM118


def random_source(seed: int | None) -> Source:
    """Returns weights for measuring speed without a checkpoint. They repeat for one seed."""

    def read(name: str, shape: Shape) -> Tensor:
        if "norm" in name and name.endswith(("weight", "running_var")):
            return torch.ones(shape)
        generator = torch.Generator().manual_seed(zlib.crc32(f"{seed or 0} {name}".encode()))
        return torch.empty(shape).uniform_(-0.03, 0.03, generator=generator)

    return read


def _open(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, "pt")
    except (safetensors.SafetensorError, OSError) as error:
        raise StartupError(f"cannot read {path}: {error}") from None
