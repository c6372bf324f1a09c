"""What the routes that generate text share: request fields, and the frame of a reply."""

import contextlib
import dataclasses
import re
import time
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self, TypeVar

import pydantic
from pydantic import ConfigDict, Field, model_validator
from starlette.requests import Request
from starlette.responses import Response

from antiphon.chat.conversation import ResponseFormat, Schema
from antiphon.chat.generation import Generation
from antiphon.chat.merging import merge
from antiphon.chat.model import ChatModel
from antiphon.chat.outputs import RequestOutput
from antiphon.chat.params import ChoiceCount, RequestOutputKind, SamplingParams
from antiphon.errors import RequestError
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.wire import refusal
from antiphon.server import logs
from antiphon.server.http import JsonResponse, event_stream, read_json, runtime_of, while_connected

Json = dict[str, Any]
Answer = Json | AsyncGenerator[Json, None]  # a whole reply, or its chunks
Body = TypeVar("Body", bound="GenerationRequest")

# Fields of a body that mean just what they mean in `SamplingParams`.
_SAMPLING = {field.name for field in dataclasses.fields(SamplingParams)} - {
    "detokenize",
    "output_kind",
}
_CHOICES: pydantic.TypeAdapter[int] = pydantic.TypeAdapter(ChoiceCount)
# vLLM's older names for the fields of `structured_outputs`.
_GUIDED = {f"guided_{name}": name for name in ("json", "regex", "choice", "grammar")}


class StreamOptions(Schema):
    include_usage: bool = False
    continuous_usage_stats: bool = False


class GenerationRequest(Schema):
    """The sampling fields are kept as extras, for `SamplingParams` to check."""

    model_config = ConfigDict(extra="allow")
    unsupported: ClassVar = {
        "audio": "use /v1/realtime or /v1/audio/speech for spoken replies",
        "chat_template": "start the server with --chat-template",
        "function_call": "use tool_choice",
        "functions": "use tools",
        "instructions": "send a system message, or use /v1/responses",
        "logits_processors": "use logit_bias, bad_words or structured_outputs",
        "max_output_tokens": "use max_tokens",
        "moderation": "nothing here moderates",
        "previous_response_id": "use /v1/responses",
        "prompt_embeds": "send text or token ids",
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
        """How many it will put in the engine."""
        return choices_in(self.model_extra or {})

    def sampling_params(self, suggested: Mapping[str, Any], **own: Any) -> SamplingParams:
        """The model's `suggested` values, then the body's, then those that a route works out."""
        extras = self.model_extra or {}
        forms = [{new: extras[old]} for old, new in _GUIDED.items() if old in extras]
        forms += [] if self.structured_outputs is None else [self.structured_outputs]
        if self.response_format and (form := self.response_format.structured_outputs()):
            forms.append(form)
        if len(forms) > 1:
            raise RequestError("Give one of response_format and structured_outputs, not both.")
        kind = RequestOutputKind.DELTA if self.stream else RequestOutputKind.FINAL_ONLY
        values = {
            **suggested,
            **{name: value for name, value in extras.items() if name in _SAMPLING},
            "prompt_logprobs": None if self.stream else self.prompt_logprobs,
            "structured_outputs": next(iter(forms), None),
            "output_kind": kind,
            **own,
        }
        if values.get("top_p") == 0:  # OpenAI's way to keep the likeliest token alone
            values |= {"top_p": 1, "top_k": 1}
        try:
            return SamplingParams(**values)
        except pydantic.ValidationError as error:
            raise refusal(error) from None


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

    def around(self, object: str, choices: Sequence[Json], **more: Any) -> Json:
        return {
            "id": self.id,
            "object": object,
            "created": self.created,
            "model": self.model.name,
            "system_fingerprint": self.model.fingerprint,
            "choices": choices,
            **more,
        }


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
    """Run the generations. `write` turns news of one, by its index, into parts of chunks."""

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
                yield envelope.around(object, **part)
    if options.include_usage:
        yield envelope.around(object, [], usage=used())


def endpoint(
    schema: type[Body], answer: Callable[[Runtime, Body], Awaitable[Answer]]
) -> Callable[[Request], Awaitable[Response]]:
    """The HTTP side of `answer`: the body, the request's id, streaming, and hang-ups."""

    async def respond(request: Request) -> Response:
        body = await read_json(request, schema)
        body.request_id = identify(request, body.request_id)
        headers = {"x-request-id": body.request_id}
        runtime = runtime_of(request)
        request.scope["held"].enter_context(runtime.admission.sequences(body.sequences))
        reply = await while_connected(request.receive, answer(runtime, body))
        if isinstance(reply, dict):
            return JsonResponse(reply, headers=headers)
        return event_stream(reply, headers)

    return respond


def identify(request: Request, given: str | None) -> str:
    """A request's id: its header's, the one `given` in its body, or a new one."""
    header = request.headers.get("x-request-id")
    if given and runtime_of(request).replicated:  # Serve's proxy makes one up if there is none
        header = None
    id = header or given or logs.request_id.get() or new_request_id()
    if not re.fullmatch(r"[!-~]([ -~]{0,254}[!-~])?", id):
        raise RequestError(
            "A request's id is at most 256 printable ASCII characters.", param="request_id"
        )
    return id


def new_request_id() -> str:
    return uuid.uuid4().hex
