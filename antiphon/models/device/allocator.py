"""Tunes when glibc gives freed memory back to the system."""

import ctypes
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h
_KEPT_BYTES = 64 * 2**20  # at the end of each heap
_LARGE_BYTES = 2**16  # glibc looks at a heap's end whenever this much is freed

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Makes malloc keep freed memory, or each large activation is mapped and faulted in afresh."""
    if _glibc:
        _glibc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        _glibc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        _glibc.mallopt(_M_ARENA_MAX, 2)  # or each thread may keep that much for itself


def trim() -> None:
    """Give back what has been kept. Call it on the thread that had the memory."""
    torch.cuda.empty_cache()
    if _glibc:
        # malloc_trim passes over the end of a thread's heap, which only a free can shorten.
        _glibc.mallopt(_M_TRIM_THRESHOLD, 0)
        ctypes.create_string_buffer(_LARGE_BYTES)  # and freed at once
        _glibc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        _glibc.malloc_trim(0)
