"""Generation for concurrent callers, on an engine with a thread of its own."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from dataclasses import dataclass
from typing import Any, Self

from antiphon.chat.frontend import PromptLike
from antiphon.chat.generation import Generation, Prompt
from antiphon.chat.lora import LoRARequest
from antiphon.chat.model import ChatModel
from antiphon.chat.outputs import CompletionOutput, RequestOutput, weight_versions
from antiphon.chat.params import RequestOutputKind, SamplingParams
from antiphon.config.engine import EngineArgs
from antiphon.config.models import ChatArgs
from antiphon.control.async_controller import AsyncController
from antiphon.control.client import ControlClient
from antiphon.control.controller import Controller
from antiphon.engine.client import Engine, new_id
from antiphon.engine.text_worker import MODEL, TextWorker
from antiphon.errors import RequestError


@dataclass
class StreamingInput:
    """More prompt for a request that is under way, and its own sampling if that differs."""

    prompt: PromptLike
    sampling_params: SamplingParams | None = None


class AsyncLLM(AsyncController):
    def __init__(self, engine_args: EngineArgs) -> None:
        with contextlib.ExitStack() as stack:
            engine = Engine(engine_args, {MODEL: TextWorker})
            stack.callback(engine.close)
            self._model = ChatModel(engine, MODEL, engine_args, ChatArgs())
            stack.pop_all()
        super().__init__(Controller(ControlClient(engine.control), engine.models, engine_args))
        self._engine = engine
        self._aborts: dict[str, asyncio.Event] = {}

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> Self:
        """Return an engine once its model is loaded and warm."""
        return cls(engine_args)

    def get_tokenizer(self) -> Any:
        return self._model.frontend.tokenizer.pretrained

    def shutdown(self) -> None:
        """Stop the engine. Requests that still run raise an error."""
        self._engine.close()
        self.close_transfers()

    async def generate(
        self,
        prompt: PromptLike | AsyncIterable[StreamingInput],
        sampling_params: SamplingParams,
        request_id: str,
        *,
        lora_request: LoRARequest | None = None,
        priority: int = 0,
    ) -> AsyncGenerator[RequestOutput, None]:
        """Yield outputs until one is `finished`. Cancelling or closing this frees the work."""
        if request_id in self._aborts:
            raise RequestError(f"A request with the id {request_id!r} is already running.")
        aborted = self._aborts[request_id] = asyncio.Event()
        try:
            model = self._model
            if lora_request:
                model = model.with_lora(await self._lora(lora_request))
            if isinstance(prompt, AsyncIterable):
                outputs = self._extend(model, request_id, aiter(prompt), sampling_params, priority)
            else:
                generation = await self._prepare(
                    model, request_id, prompt, sampling_params, priority
                )
                outputs = self._model.stream(generation)
            async with contextlib.aclosing(outputs):
                async for output in outputs:
                    if output.finished:  # the caller may break here, and use the id again
                        del self._aborts[request_id]
                    yield output
        finally:
            if self._aborts.get(request_id) is aborted:
                del self._aborts[request_id]

    async def abort(self, request_id: str | list[str]) -> None:
        """End requests early. Each yields a last output, with finish reason "abort"."""
        for id in [request_id] if isinstance(request_id, str) else request_id:
            if aborted := self._aborts.get(id):
                aborted.set()
                self._model.abort(id)

    async def _prepare(
        self,
        model: ChatModel,
        request_id: str,
        prompt: PromptLike,
        params: SamplingParams,
        priority: int,
        family: str | None = None,
    ) -> Generation:
        generation = await asyncio.to_thread(
            model.new_request,
            request_id,
            prompt,
            params,
            priority=priority,
            family=family,
        )
        generation.aborted = self._aborts[request_id].is_set()
        return generation

    async def _extend(
        self,
        model: ChatModel,
        request_id: str,
        inputs: AsyncIterator[StreamingInput],
        params: SamplingParams,
        priority: int,
    ) -> AsyncGenerator[RequestOutput, None]:
        """Run each input as a request that extends the last one, and so reuses its cache."""
        _check_extendable(params)
        cumulative = params.output_kind is RequestOutputKind.CUMULATIVE
        aborted, family = self._aborts[request_id], new_id()
        history = Prompt([])
        total = CompletionOutput(0, "", [], "stop")
        last = RequestOutput(request_id, None, [], [], False)
        while chunk := await _next_unless(aborted, inputs):
            each = _check_extendable(chunk.sampling_params or params)
            each = dataclasses.replace(each, output_kind=RequestOutputKind.DELTA)
            more = await asyncio.to_thread(
                model.frontend.tokenize, chunk.prompt, add_special_tokens=not history.tokens
            )
            if more.embeds is not None:
                raise RequestError("Streaming input takes text or token ids, not prompt_embeds.")
            prompt = Prompt(
                history.tokens + more.tokens, None, history.cache_salt or more.cache_salt
            )
            generation = await self._prepare(model, request_id, prompt, each, priority, family)
            async with contextlib.aclosing(self._model.stream(generation)) as outputs:
                async for last in outputs:
                    total = _joined(total, last.outputs[0])
                    shown = [total] if cumulative else last.outputs
                    yield dataclasses.replace(last, outputs=shown, finished=False)
            said = generation.whole().outputs[0].token_ids
            # The last token was sampled but never fed back: the next input takes its place.
            history = dataclasses.replace(prompt, tokens=generation.prompt.tokens + said[:-1])
            if total.finish_reason == "abort":
                break

        end = CompletionOutput(0, "", [], "abort" if aborted.is_set() else total.finish_reason)
        end = _joined(total, end) if cumulative else end
        yield dataclasses.replace(last, outputs=[end], finished=True)


def _check_extendable(params: SamplingParams) -> SamplingParams:
    if params.n > 1 or params.stop or params.output_kind is RequestOutputKind.FINAL_ONLY:
        raise RequestError("Streaming input cannot have n above 1, stop strings or FINAL_ONLY.")
    return params


def _joined(earlier: CompletionOutput, later: CompletionOutput) -> CompletionOutput:
    logprobs = [*(earlier.logprobs or ()), *(later.logprobs or ())]
    tokens = len(earlier.token_ids) + len(later.token_ids)
    # The spans of a delta count from the start of its own input's output.
    shift = tokens - max((span.end for span in later.weight_versions), default=0)
    changes = [(span.start, span.version) for span in earlier.weight_versions if span.start < shift]
    changes += [(span.start + shift, span.version) for span in later.weight_versions]
    return dataclasses.replace(
        later,
        weight_versions=weight_versions(changes, tokens),
        text=earlier.text + later.text,
        token_ids=earlier.token_ids + later.token_ids,
        logprobs=logprobs or None,
        cumulative_logprob=sum(next(iter(at.values())).logprob for at in logprobs) or None,
    )


async def _next_unless(
    aborted: asyncio.Event, inputs: AsyncIterator[StreamingInput]
) -> StreamingInput | None:
    """Return the next input, or None once there is no more or the request is aborted."""
    reading = asyncio.ensure_future(anext(inputs, None))
    watching = asyncio.ensure_future(aborted.wait())
    try:
        await asyncio.wait([reading, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        watching.cancel()
        if reading.cancel():
            await asyncio.wait([reading])
    return None if reading.cancelled() else reading.result()
