"""The engine, stepped by its caller."""

from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any, Self

from antiphon.chat.frontend import Frontend, PromptLike
from antiphon.chat.generation import Generation
from antiphon.chat.lora import LoRARequest
from antiphon.chat.outputs import RequestOutput
from antiphon.chat.params import RequestOutputKind, SamplingParams
from antiphon.config.engine import EngineArgs
from antiphon.control.client import ControlClient
from antiphon.control.controller import Controller
from antiphon.engine.client import error_of, resolve_future
from antiphon.engine.core import EngineCore
from antiphon.engine.messages import Abort, Call, Control, Failure, Tokens
from antiphon.engine.text_worker import MODEL, TextWorker
from antiphon.errors import RequestError


class LLMEngine(Controller):
    """Add requests, then call `step` until none is unfinished. It starts no thread."""

    def __init__(self, engine_args: EngineArgs) -> None:
        self._core = EngineCore(engine_args, {MODEL: TextWorker})
        super().__init__(ControlClient(self._run_control), self._core.describe(), engine_args)
        self.frontend = Frontend(self._core.describe()[MODEL], engine_args)
        self._requests: dict[str, Generation] = {}
        self._by_command: dict[str, Generation] = {}
        self._failures: dict[str, Failure] = {}  # not yet raised

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> Self:
        return cls(engine_args)

    def add_request(
        self,
        request_id: str,
        prompt: PromptLike,
        params: SamplingParams,
        *,
        lora_request: LoRARequest | None = None,
        priority: int = 0,
    ) -> None:
        """Queue a request. Of two that wait, the lower `priority` goes first."""
        if request_id in self._requests:
            raise RequestError(f"A request with the id {request_id!r} is already running.")
        lora = self._lora(lora_request) if lora_request else None
        generation = self.frontend.prepare(request_id, prompt, params, priority=priority, lora=lora)
        self._requests[request_id] = generation
        for command in generation.commands:
            self._by_command[command.id] = generation
            self._core.submit(command)

    def abort_request(self, request_ids: str | Iterable[str]) -> None:
        """Drop requests, with no further output. An id that is not running is ignored."""
        for request_id in [request_ids] if isinstance(request_ids, str) else request_ids:
            self._failures.pop(request_id, None)
            if generation := self._requests.pop(request_id, None):
                for command in generation.commands:
                    self._release(command.id)

    def has_unfinished_requests(self) -> bool:
        return bool(self._requests or self._failures)

    def get_num_unfinished_requests(self) -> int:
        return len(self._requests)

    def step(self) -> list[RequestOutput]:
        """Run one batch, and return an output for each request that has news.

        A request that the engine fails on is dropped, and the next call raises for it. So no
        other request's output is lost, and stepping may go on.
        """
        if self._failures:
            request_id, failure = self._failures.popitem()
            error = error_of(failure)
            error.add_note(f"The request {request_id!r} was dropped.")
            raise error
        if self._requests and not self._core.busy and self.is_sleeping():
            raise RequestError("The engine is asleep: call wake_up first.", status=409)
        outputs: dict[str, RequestOutput] = {}
        for answer in self._core.step() if self._requests else ():
            if (generation := self._by_command.get(answer.id)) is None:
                continue
            request_id = generation.request_id
            if isinstance(answer, Failure):
                self.abort_request(request_id)
                self._failures[request_id] = answer
            elif isinstance(answer, Tokens) and (output := generation.update(answer)):
                if (
                    request_id in outputs
                    and generation.params.output_kind is RequestOutputKind.DELTA
                ):
                    output.outputs[:0] = outputs[request_id].outputs  # another choice's news
                outputs[request_id] = output
            if generation.has_finished(answer.id):
                self._release(answer.id)
            if generation.finished:
                del self._requests[request_id]
        return list(outputs.values())

    def _run_control(self, call: Call[Any]) -> Future[Any]:
        if call.kwargs.get("mode") == "wait":
            raise RequestError("Nothing runs between calls of step, so mode cannot be 'wait'.")
        [output] = self._core.controls.submit(Control("", call))
        return resolve_future(Future(), output)

    def _release(self, command_id: str) -> None:
        if self._by_command.pop(command_id, None):
            self._core.submit(Abort(command_id))
