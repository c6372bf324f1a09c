"""Ray, which is optional, imported and connected."""

import os
from types import ModuleType

from antiphon.errors import StartupError


def import_ray() -> ModuleType:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")  # or it merges the lines of similar requests
    try:
        import ray
    except ImportError:
        raise StartupError('Ray is not installed; add the extra: pip install ".[ray]"') from None
    return ray


def connect(address: str | None, cpus: int | None = None) -> ModuleType:
    """Unless already in a cluster, join the one at `address`, or start one with `cpus` here."""
    ray = import_ray()
    if ray.is_initialized():
        return ray
    local = {"num_cpus": cpus, "include_dashboard": False}
    try:
        ray.init(address or "local", logging_level="warning", **({} if address else local))
    except (ConnectionError, ValueError) as error:
        raise StartupError(f"cannot join a Ray cluster at {address}: {error}") from None
    return ray
