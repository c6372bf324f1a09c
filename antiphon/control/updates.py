"""A trainer's weight updates, from the first call to the one control that applies them.

All of this runs outside the engine's loop, and blocks its caller.
"""

import contextlib
import itertools
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import pydantic
import safetensors
import torch

from antiphon.config.engine import EngineArgs
from antiphon.control.client import ControlClient
from antiphon.control.receiver import Receiver, TrainerGroup
from antiphon.engine import loading
from antiphon.engine.control.controls import Controls
from antiphon.errors import AntiphonError, RequestError
from antiphon.models.files.checkpoint import checkpoint_source, random_source
from antiphon.models.weights.staging import StagedWeights, staging_failure, staging_root

Info = TypeVar("Info", bound=pydantic.BaseModel)
Locate = Callable[[str], Path]  # finds the folder that a trainer names, or refuses it

_DRAIN_SECONDS = 3.0  # the wait for each tensor of a refused update
# vLLM's other ways to send tensors.
_UNSUPPORTED = (
    "ipc_handles",
    "ipc_handles_pickled",
    "nccl_unique_id_b64",
    "num_updates_list",
    "packed",
)


class Update(pydantic.BaseModel):
    """A folder of safetensors files, or the tensors that are about to be broadcast, in order."""

    path: str | Path | None = None
    names: list[str] = []
    dtype_names: list[str] = []
    shapes: list[list[pydantic.NonNegativeInt]] = []

    @pydantic.model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if bool(self.path) == bool(self.names):
            raise ValueError("give either a path, or names with dtype_names and shapes")
        if not len(self.names) == len(self.dtype_names) == len(self.shapes):
            raise ValueError("names, dtype_names and shapes must be equally long")
        return self


class WeightUpdates:
    """Stages one update at a time. Any failure drops it whole, and leaves the model unchanged."""

    def __init__(
        self,
        control: ControlClient,
        models: Mapping[str, Mapping[str, Any]],
        args: EngineArgs,
        locate: Locate,
    ) -> None:
        self._locate = locate
        self._control = control
        self._models = models
        self._args = args
        self._lock = threading.Lock()
        self._receiver: Receiver | None = None
        self._open: tuple[str, StagedWeights] | None = None  # the model, and its next weights
        self._last_call = 0.0
        self._root: tempfile.TemporaryDirectory[str] | None = None
        self._serials = itertools.count(1)

    def connect(self, info: Mapping[str, Any]) -> None:
        """Start afresh. With no `info` there is no group, and updates come from folders."""
        group = _parse(TrainerGroup, info, "init_info") if info else None
        with self._exclusive():
            self._drop()
            if self._receiver:
                self._receiver.close()
            if group:
                ranks = min(
                    self._control(Controls.world_size), group.world_size - group.rank_offset
                )
                devices = self._devices(group, ranks)
                self._receiver = Receiver(ranks)
                self._receiver.join(group, devices, self._args.weight_transfer_timeout)

    def start(self, model: str) -> None:
        with self._exclusive():
            idle_seconds = time.monotonic() - self._last_call
            if self._open and idle_seconds < self._args.weight_transfer_timeout:
                raise RequestError(
                    "An update is open. Finish it, or call shutdown_weight_transfer_engine.",
                    status=409,
                )
            with self._dropping_on_failure():
                self._drop()
                layout = self._control(Controls.weight_layout, model=model)
                self._root = self._root or staging_root(self._args.weight_staging_dir)
                folder = Path(self._root.name, f"{model}-{next(self._serials)}")
                self._open = model, StagedWeights(folder, layout)

    def add(self, info: Mapping[str, Any], model: str | None) -> None:
        with self._exclusive(), self._dropping_on_failure():
            _, stage = self._opened(model)
            update = _parse(Update, info, "update_info")
            if update.path:
                stage.add_folder(self._locate(str(update.path)))
            else:
                self._receive(update, stage)

    def finish(self, version: str | None, model: str | None, keep_cache: bool) -> str:
        """Returns the version, which is the count of the model's updates unless it is given."""
        with self._exclusive(), self._dropping_on_failure():
            model, stage = self._opened(model)
            last = self._control(Controls.weight_info, model=model)["folder"]
            original = self._original(model)
            if last or self._args.load_format != "dummy":
                source = checkpoint_source(Path(last or original))
            else:
                source = random_source(self._args.seed)
            version = stage.seal(version, Path(last) if last else None, original, source)
            self._control(
                Controls.load_weights,
                model=model,
                folder=str(stage.folder),
                version=version,
                names=sorted(stage.names),
                keep_cache=keep_cache,
            )
            self._open = None
            if last:
                shutil.rmtree(last, ignore_errors=True)
            return version

    def close(self) -> None:
        """End any transfer, and delete what is staged."""
        if self._receiver:
            self._receiver.close()
        if self._root:
            self._root.cleanup()

    def _original(self, model: str) -> Path:
        """Returns the checkpoint that the engine loaded, which may have been on another machine."""
        facts = self._models[model]
        if (folder := Path(facts["folder"])).exists():
            return folder
        source = facts.get("source", facts["name"])
        revision = self._args.revision if source == self._args.model else None
        return loading.fetch(source, self._args, revision)[0]

    def _devices(self, group: TrainerGroup, ranks: int) -> list[str]:
        """Returns the device on which each of our ranks receives. NCCL wants a GPU for each."""
        device = next((m["device"] for m in self._models.values() if "device" in m), "cpu")
        kind, _, first = device.partition(":")
        if group.backend == "gloo" or (kind != "cuda" and not group.backend):
            return ["cpu"] * ranks
        if int(first or 0) + ranks > torch.cuda.device_count():
            raise RequestError(
                f"nccl needs {ranks} GPUs on the machine that receives the weights. Use the "
                'backend "gloo", a smaller world_size, or a folder.',
                param="init_info.backend",
            )
        return [f"cuda:{int(first or 0) + rank}" for rank in range(ranks)]

    def _receive(self, update: Update, stage: StagedWeights) -> None:
        """Receives the tensors. It drains them before a refusal, to keep the group in step."""
        receiver, seconds = self._receiver, self._args.weight_transfer_timeout
        dtypes = [name.removeprefix("torch.") for name in update.dtype_names]
        tensors = list(zip(update.names, update.shapes, dtypes, strict=True))
        try:
            for tensor in tensors:
                stage.check(*tensor)
        except RequestError:
            with contextlib.suppress(RequestError):
                for tensor in tensors:
                    if receiver:
                        receiver.receive(*tensor, None, min(seconds, _DRAIN_SECONDS))
            raise
        if receiver is None or receiver.closed:
            raise RequestError(
                "There is no group to receive from: call init_weight_transfer_engine.", status=409
            )
        for name, shape, dtype in tensors:
            receiver.receive(name, shape, dtype, stage.path(name), seconds)
        for name in update.names:
            stage.adopt(name)

    def _opened(self, model: str | None) -> tuple[str, StagedWeights]:
        if self._open is None:
            raise RequestError("No update is open: call start_weight_update.", status=409)
        if model not in (None, self._open[0]):
            raise RequestError(f"The update was started for the {self._open[0]} model.", status=409)
        return self._open

    def _drop(self) -> None:
        if self._open:
            self._open[1].discard()
        self._open = None

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        if not self._lock.acquire(blocking=False):
            raise RequestError("Another call of a weight update is still running.", status=409)
        try:
            yield
            self._last_call = time.monotonic()
        finally:
            self._lock.release()

    @contextlib.contextmanager
    def _dropping_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, safetensors.SafetensorError) as error:
            self._drop()
            raise staging_failure(error) from None
        except AntiphonError:
            self._drop()
            raise


def _parse(schema: type[Info], info: Mapping[str, Any], name: str) -> Info:
    if option := next((option for option in _UNSUPPORTED if info.get(option)), None):
        raise RequestError(f"{option} is not supported: broadcast each tensor, or name a folder.")
    try:
        return schema.model_validate(info)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, [name, *problem["loc"]]))
        message = problem["msg"].removeprefix("Value error, ")
        raise RequestError(f"{where}: {message}.", param=where) from None
