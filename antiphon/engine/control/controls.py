"""What a `Control` does inside the loop: pause, sleep, swap weights, clear caches, inspect."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from antiphon.config.engine import EngineArgs
from antiphon.engine.control.memory import ModelMemory
from antiphon.engine.control.profiling import Profile
from antiphon.engine.messages import Adapter, Control, Output, Result, failure_of
from antiphon.engine.scheduling.request import Request
from antiphon.engine.scheduling.scheduler import Scheduler
from antiphon.engine.worker import Worker
from antiphon.errors import RequestError
from antiphon.models.device.allocator import trim
from antiphon.models.files.checkpoint import Shape
from antiphon.models.weights.checksums import merged

PAUSE_MODES = ("abort", "wait", "keep")
TAGS = ("weights", "kv_cache", "scheduling")  # what can sleep

Waiting = Generator[None, None, None]  # an action that yields until later steps have run


class Controls:
    """Runs controls. Each public method but `submit` and `after_step` is one.

    Work is held while a pause stands or any memory is released.
    """

    def __init__(
        self,
        args: EngineArgs,
        workers: Mapping[str, Worker],
        scheduler: Scheduler,
        abort: Callable[[Request], None],
    ) -> None:
        self._args = args
        self._attached = workers  # they come and go
        self._scheduler = scheduler
        self._abort = abort
        self._paused = False
        self._sleep_level = 0  # the level of the last sleep that took the weights
        self._released: dict[str, list[str]] = {}  # the models, by tag
        self._interrupted: list[Request] = []  # the requests that the present pause found
        self._folders: dict[str, str | None] = {}  # of the models whose weights have been updated
        self._waiting: dict[str, Waiting] = {}
        self._profile: Profile | None = None
        self.acting = False  # whether an action is running at this moment

    @torch.inference_mode()
    def submit(self, command: Control) -> list[Output]:
        """Runs a control and returns its answer, unless that must wait for `after_step`."""
        with self._acting():
            value = command.call.on(self)
        if isinstance(value, Generator):
            return self._advance(command.id, value)
        return [Result(command.id, value)]

    @property
    def _workers(self) -> dict[str, Worker]:
        return {name: worker for name, worker in self._attached.items() if worker.memory}

    @property
    def waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def sleep_level(self) -> int:
        return self._sleep_level if "weights" in self._released else 0

    def after_step(self) -> list[Output]:
        if self._profile:
            self._profile.step()
        waiting, self._waiting = self._waiting, {}
        return [output for id, action in waiting.items() for output in self._advance(id, action)]

    # Pausing and sleeping

    def pause(self, mode: str = "abort", clear_cache: bool = True) -> Waiting:
        _check("mode", [mode], PAUSE_MODES)
        self._paused = True
        yield from self._stop(mode)
        if clear_cache and mode != "keep":
            for model_scheduler in self._scheduler.by_model.values():
                model_scheduler.pool.reset_prefix_cache()

    def sleep(self, level: int = 1, mode: str | None = None) -> Waiting:
        _check("level", [level], (0, 1, 2))
        self._sleep_level = self.sleep_level or level
        yield from self._release(mode, TAGS[:2] if level else (), offload=level == 1)

    def release_kv_cache(self) -> Waiting:
        yield from self._release("keep", ["kv_cache"], offload=False)

    def wake_up(self, tags: Sequence[str] | None = None) -> list[str]:
        """Returns what still sleeps."""
        _check("tags", tags or (), TAGS)
        for tag in tags or TAGS:
            if tag == "scheduling":
                self._paused = False
            elif tag in self._released:
                self._restore(tag)
        if self._scheduler.paused and not self._paused and not self._released:
            self._scheduler.resume()
            self._interrupted = []
        return self.sleeping()

    def sleeping(self) -> list[str]:
        return [*self._released, "scheduling"] if self._scheduler.paused else []

    def abort_all(self) -> int:
        return self._abort_each(list(self._scheduler.requests.values()))

    # Replicas

    def state(self) -> dict[str, Any]:
        """Returns all that controls have changed, for another engine to `adopt`."""
        return {
            "asleep": [*self._released, *(["scheduling"] if self._paused else [])],
            "level": self.sleep_level,
            "weights": {model: self.weight_info(model) for model in self._workers},
        }

    def adopt(
        self, asleep: Sequence[str], level: int, weights: Mapping[str, Mapping[str, Any]]
    ) -> Waiting:
        for model, info in weights.items():
            if model not in self._workers:  # another replica has loaded it on demand
                continue
            if info["folder"] != self._folders.get(model):
                self.load_weights(model, info["folder"], info["version"])
            elif info != self.weight_info(model):
                self.set_weight_version(model, info["version"])
        self._paused, self._sleep_level = "scheduling" in asleep, level
        if asleep:
            released = [tag for tag in asleep if tag != "scheduling"]
            yield from self._release("keep", released, offload=level == 1)
        if awake := [tag for tag in TAGS if tag not in asleep]:
            self.wake_up(awake)

    # Caches

    def reset_prefix_cache(self, model: str, reset_running_requests: bool = False) -> bool:
        """Clears the cache, or returns False if running requests hold blocks that they may keep."""
        self._worker(model)
        model_scheduler = self._scheduler.by_model[model]
        if model_scheduler.pool.used and not reset_running_requests:
            return False
        self._scheduler.invalidate(model)
        return True

    def reset_encoder_cache(self) -> None:
        for model, model_scheduler in self._scheduler.by_model.items():
            if model_scheduler.capacity.context_blocks:
                self._scheduler.invalidate(model)

    # Weights

    def world_size(self, include_dp: bool = True) -> int:
        return self._args.world_size

    def weight_info(self, model: str) -> dict[str, str | None]:
        """Returns the weights' version, and their folder, which is None until the first update."""
        self._worker(model)
        return {
            "version": self._scheduler.by_model[model].version,
            "folder": self._folders.get(model),
        }

    def weight_layout(self, model: str) -> dict[str, Shape]:
        layouts = self._worker(model).on_each_rank(ModelMemory.layout)
        return {name: tuple(shape) for layout in layouts for name, shape in layout.items()}

    def set_weight_version(self, model: str, version: str) -> None:
        self._worker(model)
        self._scheduler.by_model[model].set_version(version)

    def load_weights(
        self,
        model: str,
        folder: str | None,
        version: str,
        names: Sequence[str] | None = None,
        keep_cache: bool = False,
    ) -> None:
        """Loads the changed `names` from a folder that holds all of the model's weights."""
        worker = self._worker(model)
        try:
            worker.on_each_rank(ModelMemory.load, folder, names)
        except Exception:
            worker.on_each_rank(ModelMemory.load, self._folders.get(model), names)
            raise
        if "weights" not in self._released:
            self._refresh_weights(model, keep_cache)
        self._folders[model] = folder
        self._scheduler.by_model[model].set_version(version)

    def reload_weights(self, model: str) -> None:
        self._awake_worker(model).on_each_rank(ModelMemory.load, self._folders.get(model), None)
        self._refresh_weights(model)

    def zero_weights(self, model: str) -> None:
        self._awake_worker(model).on_each_rank(ModelMemory.zero)
        self._refresh_weights(model)

    def weight_checksums(self, model: str) -> dict[str, str]:
        return merged(self._awake_worker(model).on_each_rank(ModelMemory.checksums))

    def load_adapter(self, model: str, folder: str) -> Adapter:
        digest, *others = self._worker(model).on_each_rank(ModelMemory.load_adapter, folder)
        if set(others) - {digest}:
            raise RequestError("The ranks found different files in the adapter's folder.")
        return Adapter(folder, digest)

    # Profiling

    def start_profile(self) -> None:
        if self._profile:
            raise RequestError("A profile is being recorded already.", status=409)
        self._profile = Profile(self._args.profile_dir)

    def stop_profile(self) -> str:
        """Returns the trace's path."""
        profile, self._profile = self._profile, None
        if profile is None:
            raise RequestError("No profile is being recorded.", status=409)
        return profile.save()

    @contextlib.contextmanager
    def _acting(self) -> Iterator[None]:
        self.acting = True
        try:
            yield
        finally:
            self.acting = False

    def _advance(self, id: str, action: Waiting) -> list[Output]:
        try:
            with self._acting(), contextlib.suppress(StopIteration):
                next(action)
                self._waiting[id] = action
                return []
        except Exception as error:
            return [failure_of(id, error)]
        return [Result(id)]

    def _stop(self, mode: str) -> Waiting:
        """Hold new work, and deal with the work that came before by `mode`."""
        scheduler = self._scheduler
        if not scheduler.paused:
            scheduler.paused = True
            self._interrupted = list(scheduler.requests.values())
        while mode == "wait" and scheduler.busy:
            yield
            if not scheduler.paused:
                raise RequestError("Generation was resumed before it had paused.", status=409)
        if mode == "abort":
            self._abort_each(self._interrupted)
        scheduler.hold()

    def _abort_each(self, requests: Iterable[Request]) -> int:
        running = self._scheduler.requests
        aborted = [
            request
            for request in requests
            if running.get(request.command.id) is request and not request.command.live
        ]
        for request in aborted:
            self._abort(request)
        return len(aborted)

    def _release(self, mode: str | None, tags: Sequence[str], *, offload: bool) -> Waiting:
        mode = mode or ("keep" if self._scheduler.paused else "abort")
        _check("mode", [mode], PAUSE_MODES)
        self._paused |= not tags
        yield from self._stop(mode)
        for tag, (model, worker) in itertools.product(tags, self._workers.items()):
            if model not in self._released.setdefault(tag, []):
                self._scheduler.invalidate(model)
                if worker.runner:
                    worker.runner.drop_graphs()
                worker.on_each_rank(ModelMemory.release, tag, offload)
                self._released[tag].append(model)

    def _restore(self, tag: str) -> None:
        """Restores a tag's memory. If that fails, it still sleeps and can be woken again."""
        for model in self._released[tag]:
            self._workers[model].on_each_rank(ModelMemory.restore, tag)
            if len(self._released) == 1:
                self._workers[model].warm()
        del self._released[tag]
        trim()  # loading and warming leave freed memory behind

    def _refresh_weights(self, model: str, keep_cache: bool = False) -> None:
        self._workers[model].refresh()
        if not keep_cache:
            self._scheduler.invalidate(model)

    def _worker(self, model: str) -> Worker:
        if model not in self._workers:
            raise RequestError(f"The engine has no {model} model with weights.", status=404)
        return self._workers[model]

    def _awake_worker(self, model: str) -> Worker:
        if "weights" in self._released:
            raise RequestError("The weights are asleep; wake them up first.", status=409)
        return self._worker(model)


def _check(name: str, values: Iterable[Any], allowed: Sequence[Any]) -> None:
    for value in values:
        if value not in allowed:
            choices = ", ".join(map(str, allowed))
            raise RequestError(
                f"{name} cannot be {value!r:.80}; choose from {choices}.", param=name
            )
