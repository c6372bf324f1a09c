"""Copies between the host and the device. On a CPU they copy nothing."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Queue a copy. From pinned memory it need not wait for the work that is queued before it."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def download(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Returns each tensor as lists, with one copy and one wait. Integers must be below 2**24."""
    if all(tensor.is_cpu for tensor in tensors.values()):
        return {name: tensor.tolist() for name, tensor in tensors.items()}
    joined = torch.cat([tensor.flatten().float() for tensor in tensors.values()]).cpu()
    parts = joined.split([tensor.numel() for tensor in tensors.values()])
    return {
        name: part.view(tensor.shape).to(tensor.dtype).tolist()
        for (name, tensor), part in zip(tensors.items(), parts, strict=True)
    }
