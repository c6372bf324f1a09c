"""Offline generation: a batch of prompts in, their outputs back in order."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeVar

from tqdm.auto import tqdm

from antiphon.chat.conversation import Conversation
from antiphon.chat.frontend import PromptLike
from antiphon.chat.lora import LoRARequest
from antiphon.chat.outputs import RequestOutput
from antiphon.chat.params import RequestOutputKind, SamplingParams
from antiphon.chat.template import Template
from antiphon.engine.args import DEFAULT_CHAT_MODEL, EngineArgs
from antiphon.errors import RequestError
from antiphon.llm.controller import Controller
from antiphon.llm.llm_engine import LLMEngine

T = TypeVar("T")

Messages = Sequence[Mapping[str, Any]]
Params = SamplingParams | Sequence[SamplingParams] | None
Loras = LoRARequest | Sequence[LoRARequest | None] | None
Progress = bool | Callable[..., Any]  # or something that makes a bar as `tqdm` does


class LLM(Controller):
    """A chat model in this process. `engine_args` are the fields of `EngineArgs`."""

    def __init__(self, model: str = DEFAULT_CHAT_MODEL, **engine_args: Any) -> None:
        engine_args.setdefault("disable_log_stats", True)
        self.llm_engine = LLMEngine.from_engine_args(EngineArgs(model, **engine_args))
        self._share(self.llm_engine)
        self._frontend = self.llm_engine.frontend
        self._serials = itertools.count()

    def get_tokenizer(self) -> Any:
        return self._frontend.tokenizer.pretrained

    def get_default_sampling_params(self) -> SamplingParams:
        """`SamplingParams()`, but for what the model's generation_config.json suggests."""
        return SamplingParams(**self._frontend.suggested)

    def generate(
        self,
        prompts: PromptLike | Sequence[PromptLike],
        sampling_params: Params = None,
        use_tqdm: Progress = True,
        *,
        lora_request: Loras = None,
        priority: Sequence[int] | None = None,
    ) -> list[RequestOutput]:
        """Continue one prompt or many: text, token ids, or vLLM's dicts of either."""
        batch = _batch(prompts)
        params = self._params(sampling_params, len(batch))
        priorities = _one_each(priority, 0, len(batch), "priorities")
        if isinstance(lora_request, LoRARequest):
            lora_request = [lora_request] * len(batch)
        loras = _one_each(lora_request, None, len(batch), "LoRA requests")
        ids = [str(next(self._serials)) for _ in batch]
        try:
            for id, prompt, each, lora, rank in zip(
                ids, batch, params, loras, priorities, strict=True
            ):
                each = dataclasses.replace(each, output_kind=RequestOutputKind.FINAL_ONLY)
                self.llm_engine.add_request(id, prompt, each, lora_request=lora, priority=rank)
            return self._run(ids, use_tqdm)
        finally:  # after a bad prompt or Ctrl-C, the next call must not inherit the rest
            self.llm_engine.abort_request(ids)

    def chat(
        self,
        messages: Messages | Sequence[Messages],
        sampling_params: Params = None,
        use_tqdm: Progress = True,
        *,
        lora_request: Loras = None,
        chat_template: str | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Reply to one conversation or many. The text is the model's own, markup and all."""
        batch = [messages] if not messages or isinstance(messages[0], Mapping) else messages
        template = Template(self._frontend.tokenizer, chat_template) if chat_template else None
        options = {
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "tools": tools,
            "chat_template_kwargs": chat_template_kwargs,
        }
        chats = [
            self._frontend.render(
                Conversation.model_validate({"messages": each, **options}), params, template
            )
            for each, params in zip(batch, self._params(sampling_params, len(batch)), strict=True)
        ]
        return self.generate(
            [c.prompt for c in chats],
            [c.params for c in chats],
            use_tqdm,
            lora_request=lora_request,
        )

    def _params(self, params: Params, count: int) -> Sequence[SamplingParams]:
        if isinstance(params, SamplingParams):
            return [params] * count
        return _one_each(params, self.get_default_sampling_params(), count, "sampling params")

    def _run(self, ids: Sequence[str], use_tqdm: Progress) -> list[RequestOutput]:
        finished: dict[str, RequestOutput] = {}
        make_bar = use_tqdm if callable(use_tqdm) else tqdm
        with make_bar(total=len(ids), desc="Prompts", disable=not use_tqdm) as bar:
            while self.llm_engine.has_unfinished_requests():
                for output in self.llm_engine.step():
                    if output.finished:
                        finished[output.request_id] = output
                        bar.update()
        return [finished[id] for id in ids]


def _batch(prompts: Any) -> Sequence[PromptLike]:
    if isinstance(prompts, str | Mapping):
        return [prompts]
    items = list(prompts.tolist() if hasattr(prompts, "tolist") else prompts)
    return [items] if items and isinstance(items[0], Integral) else items


def _one_each(values: Sequence[T] | None, default: T, count: int, name: str) -> Sequence[T]:
    if values is None:
        return [default] * count
    if len(values) != count:
        raise RequestError(f"There are {count} prompts but {len(values)} {name}.")
    return values
