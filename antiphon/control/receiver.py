"""Receives a trainer's broadcasts in a process of its own, and writes each tensor to a file.

gloo and NCCL abort their process when a peer misbehaves, and a collective cannot be cancelled.
A child can die or be killed without harm to the server. Orders and answers are lines of JSON.
"""

import contextlib
import datetime
import json
import os
import select
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import pydantic
import safetensors.torch
import torch
from torch import distributed

from antiphon.errors import RequestError
from antiphon.models.weights.staging import staging_failure

_START_SECONDS = 120  # for the child to import torch
_WRITE_FAILED = "unwritten: "  # opens an answer whose fault is the disk's, not the trainer's


class TrainerGroup(pydantic.BaseModel):
    """Where the trainer, which is rank 0, waits, under vLLM's names."""

    master_address: str
    master_port: int = pydantic.Field(ge=1, le=65535)
    rank_offset: int = pydantic.Field(1, ge=1)
    world_size: int = pydantic.Field(2, ge=2)
    backend: Literal["gloo", "nccl"] | None = None

    @pydantic.model_validator(mode="after")
    def _holds_its_rank(self) -> Self:
        if self.rank_offset >= self.world_size:
            raise ValueError("rank_offset must be below world_size, which counts the trainer too")
        return self


class Receiver:
    """Receives broadcasts, and blocks. A failure closes it, so the trainer's next call fails too.

    It has a child for each rank that it takes. All get the same tensors, so only the first writes.
    """

    def __init__(self, ranks: int) -> None:
        self._children = [
            subprocess.Popen(
                [sys.executable, "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is for the server, which then closes this
            )
            for _ in range(ranks)
        ]

    @property
    def closed(self) -> bool:
        return any(child.poll() is not None for child in self._children)

    def join(self, group: TrainerGroup, devices: Sequence[str], seconds: float) -> None:
        self._call([{} for _ in devices], _START_SECONDS, "The receiver did not start")
        backend = "gloo" if devices[0] == "cpu" else "nccl"
        common = group.model_dump() | {"backend": backend, "seconds": seconds}
        ranks = enumerate(devices, group.rank_offset)
        commands = [common | {"rank": rank, "device": device} for rank, device in ranks]
        self._call(commands, seconds, "Cannot join the trainer's group")

    def receive(
        self, name: str, shape: Sequence[int], dtype: str, path: Path | None, seconds: float
    ) -> None:
        """Take the next broadcast. Without a `path` it is thrown away."""
        command: dict[str, Any] = {"name": name, "shape": shape, "dtype": dtype, "path": None}
        commands = [command | {"path": path and str(path)}, *[command] * (len(self._children) - 1)]
        self._call(commands, seconds, f"{name} did not arrive, and the trainer's group is closed")

    def close(self) -> None:
        for child in self._children:
            child.kill()
            child.wait()

    def __del__(self) -> None:
        for child in self._children:
            with child:  # closes its pipes
                child.kill()

    def _call(self, commands: Sequence[Mapping[str, Any]], seconds: float, failure: str) -> None:
        for child, command in zip(self._children, commands, strict=True):
            assert child.stdin is not None
            with contextlib.suppress(BrokenPipeError):
                child.stdin.write(json.dumps(command).encode() + b"\n")
        for child in self._children:
            assert child.stdout is not None
            if select.select([child.stdout], [], [], seconds)[0]:
                answer = child.stdout.readline() or '"the transfer broke off"'
                cause, status = json.loads(answer), 502
            else:
                cause, status = f"nothing came for {seconds:g} s", 504
            if cause is not None:
                self.close()
                if cause.startswith(_WRITE_FAILED):
                    raise staging_failure(cause.removeprefix(_WRITE_FAILED))
                raise RequestError(f"{failure}: {cause}.", status=status)


def _join(command: dict[str, Any]) -> None:
    host = command["master_address"]
    if host in ("127.0.0.1", "localhost", "::1"):  # or gloo listens on the machine's own name
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.set_default_device(command["device"])
    distributed.init_process_group(
        command["backend"],
        f"tcp://{f'[{host}]' if ':' in host else host}:{command['master_port']}",
        timeout=datetime.timedelta(seconds=2 * command["seconds"]),  # the parent gives up first
        world_size=command["world_size"],
        rank=command["rank"],
    )


def _receive(command: dict[str, Any]) -> None:
    tensor = torch.empty(command["shape"], dtype=getattr(torch, command["dtype"]))
    if command["path"]:
        tensor.fill_(torch.nan)  # gloo lets a short message pass, but staging refuses a NaN
    distributed.broadcast(tensor, 0)
    if command["path"]:
        try:
            tensors = {command["name"]: tensor.cpu()}
            safetensors.torch.save_file(tensors, command["path"], {"format": "pt"})
        except (OSError, safetensors.SafetensorError) as error:
            raise OSError(f"{_WRITE_FAILED}{error}") from None


def _main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # gloo prints
    torch.set_num_threads(1)
    for command in map(json.loads, sys.stdin):
        try:
            if command:
                (_receive if "shape" in command else _join)(command)
            print("null", file=answers)
        except Exception as error:
            print(json.dumps(str(error).partition("\n")[0][:300]), file=answers)


if __name__ == "__main__":
    _main()
