"""What the routes that generate text share: request fields, and the frame of a reply."""

import contextlib
import dataclasses
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import ConfigDict, Field, model_validator
from starlette.requests import Request

from antiphon.chat.conversation import ResponseFormat, Schema
from antiphon.chat.generation import Generation
from antiphon.chat.merging import merge
from antiphon.chat.model import ChatModel
from antiphon.chat.outputs import RequestOutput
from antiphon.chat.params import ChoiceCount, RequestOutputKind, SamplingParams
from antiphon.errors import RequestError
from antiphon.runtime.wire import validation_errors
from antiphon.server import logs
from antiphon.server.http import read_json, runtime_of

Json = dict[str, Any]
Answer = Json | AsyncGenerator[Json, None]  # a whole reply, or its chunks

# Fields of a body that mean just what they mean in `SamplingParams`.
_SAMPLING = {field.name for field in dataclasses.fields(SamplingParams)} - {
    "detokenize",
    "output_kind",
}
_FORMS = ("json", "regex", "choice", "grammar")
_CHOICES: pydantic.TypeAdapter[int] = pydantic.TypeAdapter(ChoiceCount)


def reply_shape(**choice: Any) -> Json:
    """Returns the shape, for /openapi.json, of a reply whose choices have these fields."""
    counts = dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"), int)
    choice |= {"index": int, "finish_reason?": str, "logprobs?": dict, "token_ids?": [int]}
    return {"id": str, "object": str, "model": str, "choices": [choice], "usage?": counts}


class StreamOptions(Schema):
    include_usage: bool = False
    continuous_usage_stats: bool = False


class GenerationRequest(Schema):
    """A request for text. It keeps its sampling fields as extras, for `SamplingParams` to check."""

    model_config = ConfigDict(extra="allow")
    unsupported: ClassVar = {
        "audio": "use /v1/chat/completions or /v1/audio/speech for spoken replies",
        "chat_template": "start the server with --chat-template",
        "function_call": "use tool_choice",
        "functions": "use tools",
        **{f"guided_{form}": f"use structured_outputs.{form}" for form in _FORMS},
        "instructions": "send a system message, or use /v1/responses",
        "logits_processors": "use logit_bias, bad_words or structured_outputs",
        "max_output_tokens": "use max_tokens",
        **dict.fromkeys(("redact", "redact_pii"), "give redact to /v1/audio/transcriptions"),
        "moderation": "nothing here moderates",
        "previous_response_id": "use /v1/responses",
        "prompt_embeds": "use /v1/completions",
        "suffix": "write the model's own fill-in tokens into the prompt",
        "text": "use response_format, or /v1/responses",
        "use_beam_search": "use n with logprobs",
        "web_search_options": "offer the search as a function in tools",
    }

    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    response_format: ResponseFormat | None = None
    structured_outputs: Any = None
    request_id: str | None = None
    priority: Annotated[int, Field(ge=-(2**63), lt=2**63)] = 0
    cache_salt: Annotated[str, Field(min_length=1, max_length=1024)] | None = None
    prompt_logprobs: int | None = None
    return_token_ids: bool = False
    return_tokens_as_token_ids: bool = False

    @model_validator(mode="after")
    def _is_supported(self) -> Self:
        extras = self.model_extra or {}
        if extras.get("best_of", 1) not in (1, extras.get("n")):
            raise ValueError("best_of is not supported; use n with logprobs")
        if self.stream and self.prompt_logprobs:
            raise ValueError("prompt_logprobs cannot be streamed")
        return self

    @property
    def sequences(self) -> int:
        """Returns how many sequences the request will put in the engine."""
        return choices_in(self.model_extra or {})

    def sampling_params(self, default_sampling: Mapping[str, Any], **own: Any) -> SamplingParams:
        """Returns the model's defaults, overridden by the body's fields and then by `own`."""
        extras = self.model_extra or {}
        forms = [] if self.structured_outputs is None else [self.structured_outputs]
        if self.response_format and (form := self.response_format.structured_outputs()):
            forms.append(form)
        if len(forms) > 1:
            raise RequestError("Give one of response_format and structured_outputs, not both.")
        kind = RequestOutputKind.DELTA if self.stream else RequestOutputKind.FINAL_ONLY
        values = {
            **default_sampling,
            **{name: value for name, value in extras.items() if name in _SAMPLING},
            "prompt_logprobs": None if self.stream else self.prompt_logprobs,
            "structured_outputs": next(iter(forms), None),
            "output_kind": kind,
            **own,
        }
        if values.get("top_p") == 0:  # OpenAI's way to keep the likeliest token alone
            values |= {"top_p": 1, "top_k": 1}
        with validation_errors():
            return SamplingParams(**values)


def choices_in(sampling: Mapping[str, Any]) -> int:
    try:
        return _CHOICES.validate_python(sampling.get("n"))
    except pydantic.ValidationError:  # it is absent, or will be refused by name
        return 1


@dataclass(frozen=True, slots=True)
class Envelope:
    """What surrounds the choices in a reply, and in each of its chunks."""

    id: str
    model: ChatModel
    created: int = field(default_factory=lambda: int(time.time()))

    def wrap(self, object: str, choices: Sequence[Json], **more: Any) -> Json:
        return {
            "id": self.id,
            "object": object,
            "created": self.created,
            "model": self.model.name,
            "system_fingerprint": self.model.fingerprint,
            "choices": choices,
            **more,
        }


def as_message(delta: Json) -> Json:
    """Returns the message that the sum of a choice's deltas stands for."""
    for call in delta.get("tool_calls", ()):
        del call["index"]
    return {"role": "assistant", "content": None if "tool_calls" in delta else ""} | delta


def usage(prompt_tokens: int, completion_tokens: int, cached_tokens: int) -> Json:
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
    }


def usage_of(outputs: Sequence[RequestOutput]) -> Json:
    return usage(
        sum(len(output.prompt_token_ids) for output in outputs),
        sum(len(choice.token_ids) for output in outputs for choice in output.outputs),
        sum(output.num_cached_tokens for output in outputs),
    )


async def stream_chunks(
    envelope: Envelope,
    object: str,
    generations: Sequence[Generation],
    write: Callable[[int, RequestOutput], Sequence[Json]],
    options: StreamOptions,
    *,
    echo_only: bool = False,
) -> AsyncGenerator[Json, None]:
    """Runs the generations. `write` turns an output and its index into parts of chunks."""

    def used() -> Json:
        return usage(
            sum(len(generation.prompt.tokens) for generation in generations),
            0 if echo_only else sum(generation.generated_tokens for generation in generations),
            sum(generation.cached_tokens for generation in generations),
        )

    streams = [envelope.model.stream(generation) for generation in generations]
    async with contextlib.aclosing(merge(streams)) as outputs:
        async for index, output in outputs:
            for part in write(index, output):
                if options.include_usage:
                    part["usage"] = used() if options.continuous_usage_stats else None
                yield envelope.wrap(object, **part)
    if options.include_usage:
        yield envelope.wrap(object, [], usage=used())


async def read_generation(request: Request, schema: Any) -> Any:
    """Reads a body, admits its sequences, and gives it its header's id, its own or a new one."""
    runtime, body = runtime_of(request), await read_json(request, schema)
    header = request.headers.get("x-request-id")
    if body.request_id and runtime.replicated:  # Serve's proxy makes one up if there is none
        header = None
    id = header or body.request_id or logs.request_id.get() or new_request_id()
    if not logs.REQUEST_ID.fullmatch(id):
        message = "A request's id is at most 256 printable ASCII characters."
        raise RequestError(message, param="request_id")
    body.request_id = request.scope["request_id"] = id
    if isinstance(body, GenerationRequest):
        request.scope["held"].enter_context(runtime.admission.sequences(body.sequences))
    return body


def new_request_id() -> str:
    return uuid.uuid4().hex
