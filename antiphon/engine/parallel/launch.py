"""Starts followers, as child processes or as Ray's tasks, and tells when one has ended."""

import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from antiphon.config.engine import EngineArgs
from antiphon.engine.parallel import follower
from antiphon.engine.parallel.group import Seat
from antiphon.engine.parallel.ray_runtime import connect, import_ray


class Launched(NamedTuple):
    wait: Callable[[], str]  # blocks until it has ended, and says how
    stop: Callable[[], None]


def has_cluster(args: EngineArgs) -> bool:
    """Whether followers go to a cluster that is there already, rather than share this machine."""
    return args.worker_use_ray and bool(args.ray_address or import_ray().is_initialized())


def own_host(args: EngineArgs) -> str:
    """The address at which followers reach this process."""
    if args.worker_use_ray:
        cpus = args.world_size * torch.get_num_threads()
        return connect(args.ray_address, cpus).util.get_node_ip_address()
    return "127.0.0.1"


def launch(args: EngineArgs, seat: Seat, device: torch.device) -> Launched:
    options = {field.name: getattr(args, field.name) for field in dataclasses.fields(EngineArgs)}
    if args.worker_use_ray:
        return _on_ray(options | {"device": device.type}, seat, connect(args.ray_address))
    if device.type == "cuda":
        options["device"] = f"cuda:{(device.index or 0) + seat.rank}"
    return _as_child(options, seat)


def _as_child(options: dict[str, Any], seat: Seat) -> Launched:
    child = subprocess.Popen(
        [sys.executable, "-m", follower.__name__],
        stdin=subprocess.PIPE,  # it ends when this closes, so also if we are killed
        env=os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())},
        bufsize=0,
        start_new_session=True,  # Ctrl-C is for rank 0
    )
    assert child.stdin is not None
    child.stdin.write(json.dumps([options, seat], default=str).encode() + b"\n")

    def stop() -> None:
        with child:
            child.kill()

    return Launched(lambda: f"its process ended with status {child.wait()}", stop)


def _on_ray(options: dict[str, Any], seat: Seat, ray: Any) -> Launched:
    def follow() -> None:
        import ray

        follower.follow(options, seat, ray.util.get_node_ip_address())

    on_gpu = options["device"] == "cuda"
    needs = {"num_gpus": 1} if on_gpu else {"num_cpus": torch.get_num_threads()}
    task = ray.remote(max_retries=0, max_calls=1, **needs)(follow).remote()

    def wait() -> str:
        try:
            ray.get(task)
        except Exception as error:
            return f"its Ray task failed with {getattr(error, 'cause', error)!r:.300}"
        return "its Ray task ended"

    def stop() -> None:
        if ray.is_initialized():
            ray.cancel(task, force=True)

    return Launched(wait, stop)
