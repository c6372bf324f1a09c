"""Where and how models compute: the device, the number types and the kernels."""

import functools
import logging
import math
import os
from dataclasses import dataclass
from pathlib import Path

import torch

from antiphon.errors import StartupError
from antiphon.kernels import cpu
from antiphon.kernels.check import check
from antiphon.kernels.reference import Kernels
from antiphon.models.allocator import keep_freed_memory

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Platform:
    kernels: Kernels
    device: torch.device
    dtype: torch.dtype
    cache_dtype: torch.dtype
    int8: bool
    graphs: bool = False  # whether steps replay CUDA graphs

    def describe(self) -> dict[str, str]:
        quantization = "int8" if self.int8 else "none"
        return {
            "device": str(self.device),
            "kernels": self.kernels.name,
            "quantization": quantization,
        }


def choose_platform(
    device: str = "auto",
    dtype: str = "auto",
    cache_dtype: str = "auto",
    quantization: str = "auto",
    *,
    eager: bool = False,
) -> Platform:
    place = _device(device)
    numbers = _natural_dtype(place) if dtype == "auto" else getattr(torch, dtype)
    fits_c = place.type == "cpu" and numbers is torch.float32
    if quantization == "int8" and not fits_c:
        raise StartupError("int8 quantization needs the device cpu and the dtype float32")
    kernels = _cpu_kernels() if fits_c else Kernels()
    int8 = quantization == "int8" or (quantization == "auto" and type(kernels) is cpu.CpuKernels)
    cached = torch.bfloat16 if int8 else numbers
    if cache_dtype != "auto":
        cached = getattr(torch, cache_dtype)
    if place.type != "cuda":
        return Platform(kernels, place, numbers, cached, int8)

    if place.index is not None:
        torch.cuda.set_device(place)  # Triton and graphs use the thread's current device
    if _wanted_kernels(["triton"]) == "triton":
        kernels = _triton_kernels(place, numbers, cached)
    # The reference reads lengths on the host, which a graph cannot do.
    graphs = not eager and type(kernels) is not Kernels
    return Platform(kernels, place, numbers, cached, int8, graphs)


def claim_machine() -> None:
    """Set up the calling thread, and the allocator, for running models."""
    torch.set_num_threads(usable_cores())
    keep_freed_memory()


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """torch's thread count, which heeds OMP_NUM_THREADS, within the affinity and the CPU quota."""
    limits = [torch.get_num_threads()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    own = Path("/proc/self/cgroup")
    group = Path(own.read_text().rpartition("::/")[2].strip() if own.exists() else "")
    quotas = [[cgroups / folder / "cpu.max"] for folder in (group, *group.parents)]
    quotas.append([cgroups / "cpu/cpu.cfs_quota_us", cgroups / "cpu/cpu.cfs_period_us"])
    for files in quotas:
        try:
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
        except (OSError, ValueError):  # no such group, or its quota is "max"
            continue
        if quota > 0:
            limits.append(max(1, math.floor(quota / period)))
    return min(limits)


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    present = ["cpu", *(["mps"] if torch.backends.mps.is_available() else [])]
    if count := torch.cuda.device_count():
        present += ["cuda", *(f"cuda:{index}" for index in range(count))]
    if name not in present:
        raise StartupError(
            f"device cannot be {name!r} here; choose from auto, {', '.join(present)}"
        )
    return torch.device(name)


def _natural_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cpu":
        return torch.float32
    has_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.bfloat16 if has_bfloat16 else torch.float16


def _wanted_kernels(offered: list[str]) -> str | None:
    """The back end that ANTIPHON_KERNELS names, or else the first that is offered."""
    wanted = os.environ.get("ANTIPHON_KERNELS") or next(iter(offered), None)
    if wanted not in (*offered, Kernels.name, None):
        choices = ", ".join([*offered, Kernels.name])
        raise StartupError(f"ANTIPHON_KERNELS cannot be {wanted!r} here; choose from {choices}")
    return wanted


def _cpu_kernels() -> Kernels:
    wanted = _wanted_kernels(cpu.available())
    if wanted is None:
        logger.warning(
            "The C kernels are not built, so the much slower torch reference runs instead. "
            "Install a C compiler and then Antiphon again."
        )
    return Kernels() if wanted in (None, Kernels.name) else cpu.CpuKernels(str(wanted))


@functools.cache
def _triton_kernels(device: torch.device, dtype: torch.dtype, cached: torch.dtype) -> Kernels:
    """Triton's kernels if they compile and are right on this GPU, or else the reference."""
    try:
        from antiphon.kernels.triton.backend import TritonKernels

        kernels = TritonKernels(torch.cuda.get_device_properties(device).multi_processor_count)
        check(kernels, device, dtype, cached)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError):
            cause += "; install antiphon[gpu]"
        logger.warning(
            "The Triton kernels failed, so the much slower torch reference runs instead. %s",
            cause,
        )
        return Kernels()
    return kernels
