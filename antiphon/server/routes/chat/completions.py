"""POST /v1/completions: `render`, run, and let a `CompletionWriter` write the reply."""

import asyncio
import codecs
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, StrictInt, field_validator, model_validator

from antiphon.chat import prompt_embeds
from antiphon.chat.frontend import Frontend, PromptLike
from antiphon.chat.generation import Generation, Prompt
from antiphon.chat.outputs import CompletionOutput, Logprobs, RequestOutput
from antiphon.chat.params import SamplingParams
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError
from antiphon.runtime.models import Models
from antiphon.server.endpoint import Endpoint
from antiphon.server.routes.chat import logprobs
from antiphon.server.routes.chat.generation import (
    Answer,
    Envelope,
    GenerationRequest,
    Json,
    new_request_id,
    read_generation,
    reply_shape,
    stream_chunks,
    usage_of,
)

MAX_COMPLETIONS = 1024  # in one request: its prompts times `n`
MAX_VALUES = 2**21  # bounds the token rules and prompt scores that a request's completions copy


class CompletionRequest(GenerationRequest):
    unsupported: ClassVar = GenerationRequest.unsupported | {
        "max_completion_tokens": "use max_tokens",
        **dict.fromkeys(("messages", "tools"), "use /v1/chat/completions"),
    }

    prompt: Annotated[list[str | list[StrictInt]], Field(max_length=MAX_COMPLETIONS)] = Field([])
    prompt_embeds: Annotated[list[str], Field(max_length=MAX_COMPLETIONS)] = Field([])
    max_tokens: Annotated[int, Field(ge=0)] | None = 16
    logprobs: Annotated[int, Field(ge=0)] | None = None
    echo: bool = False
    add_special_tokens: bool = True

    @field_validator("prompt", "prompt_embeds", mode="before")
    @classmethod
    def _as_batch(cls, prompt: Any) -> Any:
        is_tokens = isinstance(prompt, list) and prompt and isinstance(prompt[0], int)
        return [prompt] if is_tokens or isinstance(prompt, str) else prompt

    @model_validator(mode="after")
    def _without_placeholder(self) -> Self:
        if self.prompt_embeds and self.prompt == [""]:  # OpenAI's SDKs insist on a prompt
            self.prompt = []
        return self

    @property
    def prompts(self) -> int:
        return len(self.prompt_embeds) + len(self.prompt)

    @property
    def sequences(self) -> int:
        count = self.prompts * super().sequences
        return count if count <= MAX_COMPLETIONS else 1  # it will be refused by name


async def answer(
    models: Models, body: CompletionRequest, urgency: Urgency = Urgency.CHAT
) -> Answer:
    model = await models.chat(body.model)
    envelope = Envelope(f"cmpl-{body.request_id or new_request_id()}", model)

    def prepare() -> list[Generation]:
        prompts, params = render(model.frontend, body)
        return [
            model.new_request(envelope.id, prompt, params, urgency=urgency, priority=body.priority)
            for prompt in prompts
        ]

    generations = await asyncio.to_thread(prepare)
    writer = CompletionWriter(body, generations[0].params, envelope)
    if body.stream:
        return stream_chunks(
            envelope,
            "text_completion",
            generations,
            writer.chunks,
            body.stream_options,
            echo_only=body.max_tokens == 0,
        )
    return await asyncio.to_thread(writer.whole, await model.complete_all(generations))


def render(frontend: Frontend, body: CompletionRequest) -> tuple[list[Prompt], SamplingParams]:
    if not body.prompts:
        raise RequestError("Give a prompt, or prompt_embeds.", param="prompt")
    if body.prompt_embeds and body.echo:
        raise RequestError("prompt_embeds has no text to echo.", param="echo")
    if body.max_tokens == 0 and not body.echo:
        raise RequestError("max_tokens must be at least 1, except with echo.", param="max_tokens")
    # Scoring a prompt takes a step, and so makes a token, even if the caller wants none.
    own: Json = {"max_tokens": 1 if body.max_tokens == 0 else body.max_tokens}
    if body.echo and body.logprobs is not None:
        own["prompt_logprobs"] = max(body.logprobs, body.prompt_logprobs or 0)
    params = body.sampling_params(frontend.default_sampling, logprobs=body.logprobs, **own)
    if (count := body.prompts * params.n) > MAX_COMPLETIONS:
        raise RequestError(
            f"The request asks for {count} completions, and the limit is {MAX_COMPLETIONS}.",
            param="n",
        )
    if body.prompt_embeds:
        frontend.check_embeds_allowed()
    embedded: list[Json] = [
        {"prompt_embeds": prompt_embeds.load(each)} for each in body.prompt_embeds
    ]
    inputs: list[PromptLike] = [*embedded, *body.prompt]
    prompts = [
        frontend.tokenize(prompt, add_special_tokens=body.add_special_tokens) for prompt in inputs
    ]
    if count > 1 and (values := _copied_values(prompts, params)) > MAX_VALUES:
        raise RequestError(
            f"Each of the {count} completions has its own copy of the lists of tokens and words, "
            f"and of its prompt's logprobs. That makes {values} values, and the limit is "
            f"{MAX_VALUES}: split the request.",
            param="prompt",
        )
    return [dataclasses.replace(prompt, cache_salt=body.cache_salt) for prompt in prompts], params


def _copied_values(prompts: Sequence[Prompt], params: SamplingParams) -> int:
    """Counts the values that each completion copies, by which a small body can take gigabytes."""
    rules = params.allowed_token_ids, params.logit_bias, params.stop_token_ids
    listed = sum(len(rule or ()) for rule in (*rules, *(params.bad_words or ())))
    scores = 0 if params.prompt_logprobs is None else 1 + params.prompt_logprobs
    return params.n * sum(listed + scores * len(prompt.tokens) for prompt in prompts)


class CompletionWriter:
    """Turns the outputs of a request's prompts into a reply: `whole`, or as `chunks`."""

    def __init__(self, body: CompletionRequest, params: SamplingParams, envelope: Envelope) -> None:
        self._body = body
        self._params = params
        self._envelope = envelope
        self._tokenizer = envelope.model.frontend.tokenizer
        self._logprobs = logprobs.LogprobWriter(
            self._tokenizer, body.logprobs or 0, as_ids=body.return_tokens_as_token_ids
        )
        self._offsets: dict[int, _Offsets] = {}  # of the choices that have begun

    def whole(self, outputs: Sequence[RequestOutput]) -> Json:
        outputs = [self._without_unwanted_token(output) for output in outputs]
        choices = [c for index, output in enumerate(outputs) for c in self._choices(index, output)]
        return self._envelope.wrap("text_completion", choices, usage=usage_of(outputs))

    def chunks(self, index: int, output: RequestOutput) -> Sequence[Json]:
        return [
            {"choices": [choice]}
            for choice in self._choices(index, self._without_unwanted_token(output))
            if choice["text"]
            or choice["finish_reason"]
            or choice["logprobs"]
            or choice["token_ids"]
        ]

    def _without_unwanted_token(self, output: RequestOutput) -> RequestOutput:
        if self._body.max_tokens != 0:
            return output
        nothing = [
            CompletionOutput(choice.index, "", [], "length" if choice.token_ids else "abort")
            for choice in output.outputs
        ]
        return dataclasses.replace(output, outputs=nothing)

    def _choices(self, prompt_index: int, output: RequestOutput) -> Iterator[Json]:
        body = self._body
        for choice in output.outputs:
            index = prompt_index * self._params.n + choice.index
            begins = index not in self._offsets
            offsets = self._offsets.setdefault(index, _Offsets())
            text, tokens = choice.text, choice.token_ids
            scores: list[Logprobs | None] = [*(choice.logprobs or ())]
            if begins and body.echo:
                prompt = output.prompt_token_ids
                text = (output.prompt or self._tokenizer.decode(prompt)) + text
                tokens = prompt + tokens
                scores[:0] = output.prompt_logprobs or [None] * len(prompt)
            scored = None
            if body.logprobs is not None:
                starts = [offsets.next(self._tokenizer.token_bytes(token)) for token in tokens]
                scored = self._logprobs.for_completion(tokens, scores, starts)
            wanted_scores = output.prompt_logprobs if body.prompt_logprobs is not None else None
            with_ids = body.return_token_ids
            spans = [span._asdict() for span in choice.weight_versions]
            yield {
                "index": index,
                "text": text,
                "logprobs": scored,
                "finish_reason": choice.finish_reason,
                "stop_reason": choice.stop_reason,
                "token_ids": choice.token_ids if with_ids else None,
                "weight_versions": spans if choice.finished() else None,
                "prompt_token_ids": output.prompt_token_ids if with_ids and begins else None,
                "prompt_logprobs": logprobs.for_prompt(wanted_scores) if begins else None,
            }


class _Offsets:
    """Counts where each token starts, in characters. One character's tokens share its place."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._characters = 0

    def next(self, piece: bytes) -> int:
        start = self._characters
        self._characters += len(self._decoder.decode(piece))
        return start


REPLY = reply_shape(text=str)
routes = [Endpoint("POST /v1/completions", answer, CompletionRequest, REPLY, read_generation)]
