"""A trainer's controls over an engine, as blocking methods under vLLM's names."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from antiphon.chat.lora import Lora, LoRARequest
from antiphon.config.engine import EngineArgs
from antiphon.control.client import ControlClient
from antiphon.control.updates import Locate, WeightUpdates
from antiphon.engine.control.controls import Controls
from antiphon.engine.text_worker import MODEL
from antiphon.errors import RequestError
from antiphon.models.weights.checksums import mismatches

_RPCS = (
    Controls.reload_weights,
    Controls.weight_checksums,
    Controls.weight_info,
    Controls.weight_layout,
)
RPC_METHODS: dict[str, Callable[..., Any]] = {method.__name__: method for method in _RPCS}
MAX_ADAPTERS = 4096  # bounds the names; `max_cpu_loras` of the adapters are in memory


class Controller:
    """Controls one engine. In each method, `model` is a kind of model: chat or speech."""

    def __init__(
        self,
        control: ControlClient,
        models: Mapping[str, Mapping[str, Any]],
        args: EngineArgs,
        locate: Locate = Path,
    ) -> None:
        self._control = control
        self._updates = WeightUpdates(control, models, args, locate)
        self._loras: dict[str, Lora] = {}
        self._info = {"engine": dataclasses.asdict(args), "models": models}

    def sleep(self, level: int = 1, mode: str | None = None) -> None:
        """Level 0 only pauses. Levels 1 and 2 also give back the weights' and caches' memory."""
        self._control(Controls.sleep, level=level, mode=mode)

    def release_kv_cache_memory(self) -> None:
        """Give back the caches' memory alone. Requests wait until `kv_cache` is woken."""
        self._control(Controls.release_kv_cache)

    def wake_up(self, tags: Sequence[str] | None = None) -> list[str]:
        """Wake all, or some of weights, kv_cache and scheduling. Returns what still sleeps."""
        return self._control(Controls.wake_up, tags=tags)

    def is_sleeping(self) -> bool:
        """Returns whether the engine is asleep or paused."""
        return bool(self._control(Controls.sleeping))

    def reset_prefix_cache(self, reset_running_requests: bool = False, model: str = MODEL) -> bool:
        """Returns False if requests are running, unless they are to compute their cache again."""
        return self._control(
            Controls.reset_prefix_cache, model=model, reset_running_requests=reset_running_requests
        )

    def reset_encoder_cache(self) -> None:
        self._control(Controls.reset_encoder_cache)

    def get_world_size(self, include_dp: bool = True) -> int:
        """Returns the ranks of all stages, times the replicas if `include_dp`."""
        return self._control(Controls.world_size, include_dp=include_dp)

    def init_weight_transfer_engine(self, request: Mapping[str, Any]) -> None:
        """Join a trainer's group. `request` is `init_info`, or a dict that holds it."""
        self._updates.connect(_info(request, "init_info"))

    def shutdown_weight_transfer_engine(self) -> None:
        """Leave the group, and drop an update that is open."""
        self._updates.connect({})

    def start_weight_update(self, model: str = MODEL) -> None:
        self._updates.start(model)

    def update_weights(self, request: Mapping[str, Any], model: str | None = None) -> None:
        """Stage some weights. `request` is `update_info`, or a dict that holds it."""
        self._updates.add(_info(request, "update_info"), model)

    def finish_weight_update(
        self, weight_version: str | None = None, model: str | None = None, keep_cache: bool = False
    ) -> str:
        """Apply all that is staged, between two steps. Returns the version."""
        return self._updates.finish(weight_version, model, keep_cache)

    def update_weight_version(self, new_version: str, model: str = MODEL) -> None:
        self._control(Controls.set_weight_version, model=model, version=new_version)

    def get_weight_version(self, model: str = MODEL) -> str:
        return str(self._control(Controls.weight_info, model=model)["version"])

    def check_weights(
        self, action: str, baseline: Mapping[str, str] | None = None, model: str = MODEL
    ) -> dict[str, Any]:
        """Does `action`: a `checksum`, a `compare` with a baseline, or a `reset` to zero."""
        if action == "reset":
            self._control(Controls.zero_weights, model=model)
            return {"status": "reset"}
        if action == "checksum":
            return {"checksums": self._control(Controls.weight_checksums, model=model)}
        if action != "compare":
            raise RequestError("action is one of checksum, reset and compare.", param="action")
        if baseline is None:
            raise RequestError("compare needs a baseline of checksums.", param="baseline")
        different = mismatches(self._control(Controls.weight_checksums, model=model), baseline)
        return {"match": not different, "mismatches": different}

    def collective_rpc(
        self, method: str, *, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> list[Any]:
        """Call one of a few methods on each rank. Their one argument is `model`."""
        if method not in RPC_METHODS:
            raise RequestError(f"method is one of {', '.join(RPC_METHODS)}.", param="method")
        arguments = [*args, *(kwargs or {}).values()]
        if len(arguments) > 1 or set(kwargs or ()) - {"model"}:
            raise RequestError(f"{method} takes no argument but model.", param="kwargs")
        return [self._control(RPC_METHODS[method], model=str(next(iter(arguments), MODEL)))]

    def server_info(self) -> dict[str, Any]:
        """Returns the engine's settings, and what each model says of itself."""
        return copy.deepcopy(self._info)

    def start_profile(self) -> None:
        self._control(Controls.start_profile)

    def stop_profile(self) -> str:
        """Returns the path of the trace."""
        return self._control(Controls.stop_profile)

    def add_lora(self, lora_request: LoRARequest) -> bool:
        """Load an adapter ahead of its use. Returns False if it was loaded already."""
        known = self._loras.get(lora_request.lora_name)
        return self._lora(lora_request) is not known

    def remove_lora(self, lora_id: int) -> bool:
        """Returns whether it was loaded. Requests that use it run to their end."""
        names = [n for n, lora in list(self._loras.items()) if lora.request.lora_int_id == lora_id]
        for name in names:
            self._loras.pop(name, None)
        return bool(names)

    def list_loras(self) -> set[int]:
        return {lora.request.lora_int_id for lora in list(self._loras.values())}

    def _share(self, other: "Controller") -> None:
        """Takes the constructor's place, to share another controller's engine and state."""
        self._control, self._updates, self._loras = other._control, other._updates, other._loras
        self._info = other._info

    def _lora(self, request: LoRARequest) -> Lora:
        known = self._loras.get(request.lora_name)
        if known and known.request == request and not request.load_inplace:
            return known
        if not known and len(self._loras) >= MAX_ADAPTERS:
            raise RequestError(f"{MAX_ADAPTERS} adapters are loaded; unload one first.")
        folder = str(Path(request.lora_path).expanduser().absolute())
        lora = Lora(request, self._control(Controls.load_adapter, model=MODEL, folder=folder))
        self._loras[request.lora_name] = lora
        return lora


def _info(request: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    info = request.get(key, request)
    if isinstance(info, list) and len(info) == 1:  # one for each rank
        [info] = info
    if not isinstance(info, Mapping):
        raise RequestError(f"{key} is an object, or a list of one for each rank.", param=key)
    return info
