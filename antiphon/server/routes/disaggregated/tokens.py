"""A request in three steps, with token ids between them: render, generate and derender."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Self

import pydantic
from pydantic import Field, StrictInt, model_validator

from antiphon.chat.generation import Prompt
from antiphon.chat.model import ChatModel
from antiphon.chat.outputs import CompletionOutput, RequestOutput
from antiphon.chat.params import SamplingParams
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError
from antiphon.runtime.models import Models
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.wire import validation_errors
from antiphon.server.endpoint import Endpoint
from antiphon.server.routes.chat import chat, completions, logprobs
from antiphon.server.routes.chat.generation import (
    Answer,
    Envelope,
    GenerationRequest,
    Json,
    choices_in,
    new_request_id,
    read_generation,
    reply_shape,
    stream_chunks,
    usage_of,
)
from antiphon.server.routes.chat.request import ChatRequest
from antiphon.server.routes.disaggregated import derender

_PARAMS = pydantic.TypeAdapter(SamplingParams)


class GenerateRequest(GenerationRequest):
    token_ids: Annotated[list[StrictInt], Field(min_length=1)]
    sampling: Json = Field({}, alias="sampling_params")

    @model_validator(mode="after")
    def _is_text(self) -> Self:
        if (self.model_extra or {}).get("features"):
            raise ValueError("features is not supported; the chat model reads no images")
        return self

    @property
    def sequences(self) -> int:
        return choices_in(self.sampling)

    def params(self, model: ChatModel) -> SamplingParams:
        with validation_errors():
            flat = GenerationRequest.model_validate(self.sampling | {"stream": self.stream})
        return flat.sampling_params({**model.frontend.default_sampling, "max_tokens": None})


async def generate(
    models: Models, body: GenerateRequest, urgency: Urgency = Urgency.CHAT
) -> Answer:
    model = await models.chat(body.model)
    envelope = Envelope(body.request_id or new_request_id(), model)
    params = body.params(model)
    generation = await asyncio.to_thread(
        model.new_request,
        envelope.id,
        Prompt(body.token_ids, cache_salt=body.cache_salt),
        params,
        urgency=urgency,
        priority=body.priority,
    )
    scorer = logprobs.LogprobWriter(model.frontend.tokenizer, params.logprobs or 0, as_ids=True)

    def choice(output: CompletionOutput) -> Json:
        scores, spans = output.logprobs, [span._asdict() for span in output.weight_versions]
        return {
            "index": output.index,
            "token_ids": output.token_ids,
            "logprobs": None if scores is None else scorer.for_chat(output.token_ids, scores),
            "finish_reason": output.finish_reason,
            "weight_versions": spans if output.finished() else None,
        }

    def parts(_: int, output: RequestOutput) -> Sequence[Json]:
        return [{"request_id": envelope.id, "choices": list(map(choice, output.outputs))}]

    if body.stream:
        return stream_chunks(envelope, "generation.chunk", [generation], parts, body.stream_options)
    output = await model.complete(generation)
    return envelope.wrap(
        "generation",
        **parts(0, output)[0],
        usage=usage_of([output]),
        prompt_logprobs=logprobs.for_prompt(output.prompt_logprobs),
    )


async def render_chat(runtime: Runtime, body: ChatRequest) -> Json:
    model = await runtime.chat(body.model)
    rendered = await chat.render(runtime, body, runs_here=False)
    return await asyncio.to_thread(_rendered, model, body, rendered.prompt, rendered.params)


async def render_text(models: Models, body: completions.CompletionRequest) -> list[Json]:
    if body.prompt_embeds:
        raise RequestError("prompt_embeds has no token ids to render.", param="prompt_embeds")
    model = await models.chat(body.model)
    prompts, params = await asyncio.to_thread(completions.render, model.frontend, body)
    return await asyncio.to_thread(lambda: [_rendered(model, body, p, params) for p in prompts])


def _rendered(
    model: ChatModel, body: GenerationRequest, prompt: Prompt, params: SamplingParams
) -> Json:
    """Returns a body for `generate`, and refuses now whatever that would refuse."""
    checked = model.new_request(body.request_id or new_request_id(), prompt, params)
    return {
        "request_id": checked.request_id,
        "model": model.name,
        "token_ids": checked.prompt.tokens,
        "sampling_params": _PARAMS.dump_python(params, mode="json", exclude={"output_kind"}),
        **body.model_dump(include={"stream", "stream_options", "cache_salt", "priority"}),
    }


_BODY = {"request_id": str, "model": str, "token_ids": [int], "sampling_params": dict}
routes = [
    Endpoint(
        "POST /inference/v1/generate", generate, GenerateRequest, reply_shape(), read_generation
    ),
    Endpoint("POST /v1/chat/completions/render", render_chat, ChatRequest, _BODY),
    Endpoint("POST /v1/completions/render", render_text, completions.CompletionRequest, [_BODY]),
    *derender.routes,
]
