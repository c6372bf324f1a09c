"""Offline generation: a batch of prompts in, their outputs back in order."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from tqdm.auto import tqdm

from antiphon.chat.conversation import Conversation
from antiphon.chat.frontend import Frontend, PromptLike
from antiphon.chat.lora import LoRARequest
from antiphon.chat.outputs import RequestOutput
from antiphon.chat.params import RequestOutputKind, SamplingParams
from antiphon.chat.template import Template
from antiphon.config.engine import DEFAULT_CHAT_MODEL, EngineArgs
from antiphon.config.models import CLASSIFY, EMBEDDING, RERANK
from antiphon.control.client import ControlClient
from antiphon.control.controller import Controller
from antiphon.engine.messages import Call
from antiphon.errors import RequestError, StartupError
from antiphon.models.files import hub
from antiphon.offline.llm_engine import LLMEngine
from antiphon.offline.pooler import (
    ClassificationOutput,
    EmbeddingOutput,
    Pooler,
    PoolingOutput,
    PoolingRequestOutput,
    ScoringOutput,
)
from antiphon.pooling.config import kind_of
from antiphon.pooling.frontend import TokenizeOptions

T = TypeVar("T")

Messages = Sequence[Mapping[str, Any]]
Params = SamplingParams | Sequence[SamplingParams] | None
Loras = LoRARequest | Sequence[LoRARequest | None] | None
Progress = bool | Callable[..., Any]  # or something that makes a bar as `tqdm` does


class LLM(Controller):
    """A model in this process. `engine_args` are the fields of `EngineArgs`.

    A chat model can `generate` and `chat`; a pooling model can `embed`, `classify` or `score`.
    The checkpoint says which it is, unless `runner` is "generate" or "pooling".
    """

    def __init__(
        self,
        model: str = DEFAULT_CHAT_MODEL,
        *,
        runner: str = "auto",
        chat_template: str | Path | None = None,
        **engine_args: Any,
    ) -> None:
        engine_args.setdefault("disable_log_stats", True)
        args = EngineArgs.from_keywords(model=model, **engine_args)
        self._serials = itertools.count()
        self._model: Pooler | LLMEngine
        if kind := pooling_kind(args, runner):
            self._model = Pooler(kind, args)
            super().__init__(ControlClient(_no_controls), {}, args)
        else:
            self._model = LLMEngine.from_engine_args(args)
            self._share(self._model)
            if chat_template:
                self._frontend.template = Template(self._frontend.tokenizer, str(chat_template))

    @property
    def llm_engine(self) -> LLMEngine:
        if isinstance(self._model, Pooler):
            raise RequestError("A pooling model generates no text; use embed, classify or score.")
        return self._model

    @property
    def _frontend(self) -> Frontend:
        return self.llm_engine.frontend

    def get_tokenizer(self) -> Any:
        if isinstance(self._model, Pooler):
            return self._model.frontend.tokenizer
        return self._frontend.tokenizer.pretrained

    def get_default_sampling_params(self) -> SamplingParams:
        """Return `SamplingParams` with the defaults of the model's generation_config.json."""
        return SamplingParams(**self._frontend.default_sampling)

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
        loras = _loras(lora_request, len(batch))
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
        conversations = [Conversation.model_validate({"messages": m, **options}) for m in batch]
        loras = _loras(lora_request, len(batch))
        trials = {
            index: trial
            for index, conversation in enumerate(conversations)
            if (trial := self._frontend.render_trial(conversation, template))
        }
        outputs = self.generate(
            [trial.prompt for trial in trials.values()],
            [trial.params for trial in trials.values()],
            use_tqdm=False,
            lora_request=[loras[index] for index in trials],
        )
        proposed = {i: output.outputs[0].text for i, output in zip(trials, outputs, strict=True)}
        chats = [
            self._frontend.render(conversations[index], params, template, proposed.get(index, ""))
            for index, params in enumerate(self._params(sampling_params, len(batch)))
        ]
        return self.generate(
            [c.prompt for c in chats],
            [c.params for c in chats],
            use_tqdm,
            lora_request=lora_request,
        )

    def embed(
        self,
        prompts: PromptLike | Sequence[PromptLike],
        *,
        truncate_prompt_tokens: int | None = None,
        dimensions: int | None = None,
        use_tqdm: Progress = True,
    ) -> list[PoolingRequestOutput[EmbeddingOutput]]:
        """Return a vector for each prompt, in `outputs.embedding`."""
        pooler = self._pooler("embed", EMBEDDING)
        options = TokenizeOptions(truncate=truncate_prompt_tokens)
        return pooler.embed(_batch(prompts), options, dimensions, _bar(use_tqdm))

    def encode(
        self,
        prompts: PromptLike | Sequence[PromptLike],
        *,
        pooling_task: str,
        truncate_prompt_tokens: int | None = None,
        use_tqdm: Progress = True,
    ) -> list[PoolingRequestOutput[PoolingOutput]]:
        """Return a vector for each token of each prompt, in `outputs.data`."""
        if pooling_task != "token_embed":
            raise RequestError(
                "pooling_task must be token_embed; else use embed, classify or score."
            )
        pooler = self._pooler("encode", EMBEDDING)
        options = TokenizeOptions(truncate=truncate_prompt_tokens)
        return pooler.token_embed(_batch(prompts), options, _bar(use_tqdm))

    def classify(
        self,
        prompts: PromptLike | Sequence[PromptLike],
        *,
        truncate_prompt_tokens: int | None = None,
        use_tqdm: Progress = True,
    ) -> list[PoolingRequestOutput[ClassificationOutput]]:
        """Return each prompt's classes, in `outputs.probs` and `outputs.label`."""
        pooler = self._pooler("classify", CLASSIFY, RERANK)
        options = TokenizeOptions(truncate=truncate_prompt_tokens)
        return pooler.classify(_batch(prompts), options, _bar(use_tqdm))

    def score(
        self,
        queries: str | Sequence[str],
        documents: str | Sequence[str],
        /,
        *,
        truncate_prompt_tokens: int | None = None,
        use_tqdm: Progress = True,
    ) -> list[PoolingRequestOutput[ScoringOutput]]:
        """Return how well each document fits the one query, or its own, in `outputs.score`."""
        pooler = self._pooler("score", RERANK, EMBEDDING)
        options = TokenizeOptions(truncate=truncate_prompt_tokens)
        return pooler.score(_batch(queries), _batch(documents), options, _bar(use_tqdm))

    def _pooler(self, method: str, *kinds: str) -> Pooler:
        if isinstance(self._model, Pooler) and self._model.frontend.kind in kinds:
            return self._model
        kind = self._model.frontend.kind if isinstance(self._model, Pooler) else "chat"
        raise RequestError(f"{method} needs a model of the kind {' or '.join(kinds)}, not {kind}.")

    def _params(self, params: Params, count: int) -> Sequence[SamplingParams]:
        if isinstance(params, SamplingParams):
            return [params] * count
        return _one_each(params, self.get_default_sampling_params(), count, "sampling params")

    def _run(self, ids: Sequence[str], use_tqdm: Progress) -> list[RequestOutput]:
        finished: dict[str, RequestOutput] = {}
        with _bar(use_tqdm)(total=len(ids), desc="Prompts") as bar:
            while self.llm_engine.has_unfinished_requests():
                for output in self.llm_engine.step():
                    if output.finished:
                        finished[output.request_id] = output
                        bar.update()
        return [finished[id] for id in ids]


def pooling_kind(args: EngineArgs, runner: str) -> str | None:
    """Return which kind of pooling model `args.model` is, or None if it is none."""
    if runner not in ("auto", "generate", "pooling"):
        raise StartupError(f"runner cannot be {runner!r}; choose from auto, generate, pooling")
    if runner == "generate":
        return None
    folder = hub.fetch(args.model, revision=args.revision, cache=args.download_dir, weights=False)
    return kind_of(folder) or (EMBEDDING if runner == "pooling" else None)


def _no_controls(call: Call[Any]) -> NoReturn:
    raise RequestError(f"A pooling model has no controls, so it cannot {call.method.__name__}.")


def _bar(use_tqdm: Progress) -> Callable[..., Any]:
    return functools.partial(use_tqdm if callable(use_tqdm) else tqdm, disable=not use_tqdm)


def _batch(prompts: Any) -> Sequence[PromptLike]:
    if isinstance(prompts, str | Mapping):
        return [prompts]
    items = list(prompts.tolist() if hasattr(prompts, "tolist") else prompts)
    return [items] if items and isinstance(items[0], Integral) else items


def _loras(given: Loras, count: int) -> Sequence[LoRARequest | None]:
    if isinstance(given, LoRARequest):
        return [given] * count
    return _one_each(given, None, count, "LoRA requests")


def _one_each(values: Sequence[T] | None, default: T, count: int, name: str) -> Sequence[T]:
    if values is None:
        return [default] * count
    if len(values) != count:
        raise RequestError(f"There are {count} prompts but {len(values)} {name}.")
    return values
