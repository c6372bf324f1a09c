"""Advice to the system about memory that kernels stream through."""

import ctypes
import mmap

from torch import Tensor


def prefer_huge_pages(tensor: Tensor) -> Tensor:
    """Call before the first write. Small pages cost a decoding step a sixth of its bandwidth."""
    if hasattr(mmap, "MADV_HUGEPAGE") and tensor.is_cpu:
        skew = tensor.data_ptr() % mmap.PAGESIZE
        start = ctypes.c_void_p(tensor.data_ptr() - skew)
        size = ctypes.c_size_t(tensor.nbytes + skew)
        ctypes.CDLL(None).madvise(start, size, mmap.MADV_HUGEPAGE)  # a refusal only costs speed
    return tensor
