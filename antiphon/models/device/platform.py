"""Where and how models compute: the device, the number types and the kernels."""

import functools
import itertools
import logging
import os
from dataclasses import dataclass

import torch

from antiphon.errors import StartupError
from antiphon.kernels import cpu
from antiphon.kernels.check import MismatchError, check, check_packed
from antiphon.kernels.reference import Kernels
from antiphon.models.device.allocator import keep_freed_memory
from antiphon.models.device.machine import usable_cores

logger = logging.getLogger(__name__)

BITS = {"int8": 8, "int4": 4}  # by quantization


@dataclass(frozen=True)
class Platform:
    kernels: Kernels
    device: torch.device
    dtype: torch.dtype
    cache_dtype: torch.dtype
    bits: int  # of a quantised weight, or 0
    graphs: bool = False  # whether steps replay CUDA graphs

    def describe(self) -> dict[str, str]:
        return {
            "device": str(self.device),
            "kernels": self.kernels.name,
            "quantization": f"int{self.bits}" if self.bits else "none",
        }


def choose_platform(
    device: str = "auto",
    dtype: str = "auto",
    cache_dtype: str = "auto",
    quantization: str = "auto",
    *,
    eager: bool = False,
) -> Platform:
    target = _device(device)
    compute_dtype = _default_dtype(target) if dtype == "auto" else getattr(torch, dtype)
    fits_c = target.type == "cpu" and compute_dtype is torch.float32
    if quantization in BITS and not fits_c:
        raise StartupError(
            f"{quantization} quantization needs the device cpu and the dtype float32"
        )
    kernels = _cpu_kernels() if fits_c else Kernels()
    if not fits_c and target.type != "cuda":
        cpu.warn_once(
            f"There are no kernels for {compute_dtype} on {target.type}, so the much slower torch "
            "reference runs instead. Leave --device and --dtype at auto for the fast ones."
        )
    if quantization == "auto" and type(kernels) is cpu.CpuKernels:
        quantization = "int8"
    bits = BITS.get(quantization, 0)
    cached = torch.bfloat16 if bits else compute_dtype
    if cache_dtype != "auto":
        cached = getattr(torch, cache_dtype)
    if target.type != "cuda":
        return Platform(kernels, target, compute_dtype, cached, bits)

    if target.index is not None:
        torch.cuda.set_device(target)  # Triton and graphs use the thread's current device
    if _wanted_kernels(["triton"]) == "triton":
        kernels = _triton_kernels(target, compute_dtype, cached)
    # The reference reads lengths on the host, which a graph cannot do.
    graphs = not eager and type(kernels) is not Kernels
    return Platform(kernels, target, compute_dtype, cached, bits, graphs)


def configure_process() -> None:
    """Set up the calling thread, and the allocator, for running models."""
    torch.set_num_threads(usable_cores())
    keep_freed_memory()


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


def _default_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cpu":
        return torch.float32
    has_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.bfloat16 if has_bfloat16 else torch.float16


def _wanted_kernels(offered: list[str]) -> str | None:
    """Returns the back end that ANTIPHON_KERNELS names, or else the first that is offered."""
    wanted = os.environ.get("ANTIPHON_KERNELS") or next(iter(offered), None)
    if wanted not in (*offered, Kernels.name, None):
        choices = ", ".join([*offered, Kernels.name])
        raise StartupError(f"ANTIPHON_KERNELS cannot be {wanted!r} here; choose from {choices}")
    return wanted


def _cpu_kernels() -> Kernels:
    wanted = _wanted_kernels(cpu.available())
    if wanted is None:
        cpu.warn_once(
            "The C kernels are not built, so the much slower torch reference runs instead. "
            "Install a C compiler and then Antiphon again."
        )
    elif (fastest := cpu.supported()[0]) not in cpu.available():
        cpu.warn_once(
            f"The {fastest} kernels failed to build, so the slower {wanted} ones run instead. "
            "Installing Antiphon again with `pip install --verbose` shows the compiler's error."
        )
    elif wanted != fastest:
        cpu.warn_once(f"ANTIPHON_KERNELS chooses {wanted}, though {fastest} is faster here.")
    elif wanted == "portable":
        cpu.warn_once("This processor lacks AVX2 and Arm's dot product, so slow kernels run.")
    candidates = itertools.dropwhile(lambda name: name != wanted, cpu.available())
    name = next(filter(_passes_check, candidates), None)
    return cpu.CpuKernels(name) if name else Kernels()


@functools.cache
def _passes_check(instruction_set: str) -> bool:
    """Returns whether these kernels are right here, as each install has its own compiler."""
    kernels = cpu.CpuKernels(instruction_set)
    try:
        with kernels.own_thread_pool():
            check_packed(kernels)
    except MismatchError as error:
        logger.warning(
            "The %s kernels are wrong on this machine, so slower ones run instead: %s. "
            "Please report this, with the processor and the C compiler.",
            instruction_set,
            error,
        )
        return False
    return True


@functools.cache
def _triton_kernels(device: torch.device, dtype: torch.dtype, cached: torch.dtype) -> Kernels:
    """Returns triton's kernels if they compile and are right on this GPU, or else the reference."""
    try:
        from antiphon.kernels.triton.backend import TritonKernels

        kernels = TritonKernels(torch.cuda.get_device_properties(device).multi_processor_count)
        check(kernels, device, dtype, cached)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError):
            cause += "; install antiphon[gpu]"
        else:
            cause += ". Triton needs a C compiler and Python's headers while it runs."
        logger.warning(
            "The Triton kernels failed, so the much slower torch reference runs instead. %s",
            cause,
        )
        return Kernels()
    return kernels
