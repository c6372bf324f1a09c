"""Finds how much of the machine the process may use, which in a container is less than it sees."""

import os
from pathlib import Path

import psutil
import torch

CGROUPS = Path("/sys/fs/cgroup")


def usable_cores(cgroups: Path = CGROUPS) -> int:
    """Returns torch's thread count (OMP_NUM_THREADS), within the affinity and the CPU quota."""
    limits = [torch.get_num_threads()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    quotas = [_numbers(group / "cpu.max") for group in _own_groups(cgroups)]
    quotas.append(_numbers(cgroups / "cpu/cpu.cfs_quota_us", cgroups / "cpu/cpu.cfs_period_us"))
    limits += [max(1, quota // period) for quota, period in filter(None, quotas) if quota > 0]
    return min(limits)


def usable_memory(cgroups: Path = CGROUPS) -> int:
    """Returns the bytes of the machine's memory, within the limit of each cgroup that holds us."""
    files = [group / "memory.max" for group in _own_groups(cgroups)]
    files.append(cgroups / "memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(limit for f in files for limit in _numbers(f))])


def _own_groups(cgroups: Path) -> list[Path]:
    own = Path("/proc/self/cgroup")
    group = Path(own.read_text().rpartition("::/")[2].strip() if own.exists() else "")
    return [cgroups / folder for folder in (group, *group.parents)]


def _numbers(*files: Path) -> list[int]:
    try:
        return [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):  # no such group, or its limit is "max"
        return []
