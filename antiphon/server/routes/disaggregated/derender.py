"""Turns generated tokens into a reply, by replaying them through what the chat routes use."""

import asyncio
import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, StrictInt, model_validator

from antiphon.chat.conversation import Schema
from antiphon.chat.frontend import Frontend
from antiphon.chat.generation import Generation, Prompt
from antiphon.chat.outputs import RequestOutput, WeightVersion
from antiphon.chat.params import MAX_CHOICES, RequestOutputKind, SamplingParams
from antiphon.chat.parser import ReplyFormat
from antiphon.engine.messages import Scores, Tokens, TokenScore
from antiphon.errors import RequestError
from antiphon.runtime.models import Models
from antiphon.runtime.runtime import Runtime
from antiphon.server.endpoint import Endpoint
from antiphon.server.routes.chat import chat, completions
from antiphon.server.routes.chat.generation import Envelope, Json, new_request_id, usage
from antiphon.server.routes.chat.input_audio import transcribe_input_audio
from antiphon.server.routes.chat.request import ChatRequest

Count = Annotated[int, Field(ge=0)]
Logprob = Annotated[float, Field(allow_inf_nan=False)]

_UNKNOWN_PROMPT = Prompt([0])  # stands in when the original request is not given


class Scored(Schema):
    token: Annotated[str, Field(pattern=r"^token_id:[0-9]{1,9}$")]
    logprob: Logprob
    top_logprobs: list["Scored"] = Field(default=[])

    def scores(self) -> Scores:
        ranked = [self, *self.top_logprobs]
        return [TokenScore(int(s.token.removeprefix("token_id:")), s.logprob, 0) for s in ranked]


class ChoiceLogprobs(Schema):
    content: list[Scored] = Field(default=[])


class PromptScore(Schema):
    logprob: Logprob
    rank: int = 0


class GeneratedChoice(Schema):
    index: Annotated[int, Field(ge=0, lt=MAX_CHOICES)] = 0
    token_ids: list[StrictInt] = Field(default=[])
    logprobs: ChoiceLogprobs = ChoiceLogprobs()
    finish_reason: Literal["stop", "length", "repetition", "abort"] | None = None
    weight_versions: list[WeightVersion] = Field(default=[])


class Usage(Schema):
    prompt_tokens: Count = 0
    completion_tokens: Count = 0
    total_tokens: Count = 0
    prompt_tokens_details: dict[str, Count | None] = Field(default={})


class Generated(Schema):
    """A reply of /inference/v1/generate, or one of its chunks."""

    request_id: str = Field(default_factory=new_request_id)
    choices: Annotated[list[GeneratedChoice], Field(max_length=MAX_CHOICES)]
    prompt_logprobs: list[dict[int, PromptScore] | None] = Field(default=[])
    usage: Usage | None = None


class DerenderState(BaseModel):
    """Each choice's tokens so far, which the caller carries, as the server keeps nothing."""

    token_ids: dict[Annotated[int, Field(ge=0, lt=MAX_CHOICES)], list[StrictInt]] = Field(
        default={}
    )


class DerenderBody(Schema):
    model: str | None = None
    stream: bool = False
    generate_chunk: Generated | None = None
    stream_state: DerenderState = DerenderState()

    @property
    def full_responses(self) -> list[Generated]:
        """Returns the reply for each prompt, when it is not streamed."""
        raise NotImplementedError

    @property
    def responses(self) -> list[Generated]:
        return [self.generate_chunk] if self.stream and self.generate_chunk else self.full_responses

    @model_validator(mode="after")
    def _has_tokens(self) -> Self:
        if self.stream and not self.generate_chunk:
            raise ValueError("stream needs generate_chunk")
        if not self.stream and not self.full_responses:
            raise ValueError("send generate_response for a chat, or else generate_responses")
        return self


class ChatDerender(DerenderBody):
    generate_response: Generated | None = None
    prompt_tokens: Count | None = None
    chat_request: ChatRequest | None = None

    @property
    def full_responses(self) -> list[Generated]:
        return [self.generate_response] if self.generate_response else []


class CompletionDerender(DerenderBody):
    generate_responses: Annotated[
        list[Generated], Field(max_length=completions.MAX_COMPLETIONS)
    ] = Field(default=[])
    prompt_tokens: list[Count] | Count | None = None
    completion_request: completions.CompletionRequest | None = None

    @property
    def full_responses(self) -> list[Generated]:
        return self.generate_responses


async def for_chat(runtime: Runtime, body: ChatDerender) -> Json:
    responses, request = body.responses, body.chat_request
    model = await runtime.chat(body.model or (request.model if request else None))
    if request:
        await transcribe_input_audio(runtime, request)
        params = request.params(model.frontend.default_sampling)
        rendered = await asyncio.to_thread(model.frontend.render, request, params)
        prompt, params, form = rendered.prompt, rendered.params, rendered.form
    else:
        prompt, params, form = _UNKNOWN_PROMPT, _plain_params(body), ReplyFormat()
        request = ChatRequest.model_construct(messages=[], top_logprobs=params.logprobs or 0)
    envelope = Envelope(f"chatcmpl-{responses[0].request_id}", model)
    writer = chat.ChatWriter(request, form, envelope)

    def write() -> Json:
        generation = _prepare(model.frontend, prompt, params, body.stream)
        if body.stream:
            return _chunk(body, generation, writer, envelope, "chat.completion.chunk")
        reply = writer.whole(_whole(model.frontend, generation, body.full_responses[0]))
        counted = prompt is not _UNKNOWN_PROMPT
        return _with_usage(reply, responses, body.prompt_tokens, counted=counted)

    return await asyncio.to_thread(write)


async def for_completion(models: Models, body: CompletionDerender) -> Json:
    responses, request = body.responses, body.completion_request
    model = await models.chat(body.model or (request.model if request else None))
    envelope = Envelope(f"cmpl-{responses[0].request_id}", model)

    def write() -> Json:
        prompts, params = [_UNKNOWN_PROMPT] * len(responses), _plain_params(body)
        if request:
            prompts, params = completions.render(model.frontend, request)
        if len(prompts) != len(responses):
            raise RequestError(f"There are {len(prompts)} prompts but {len(responses)} responses.")
        if len(prompts) * params.n > completions.MAX_COMPLETIONS:
            raise RequestError(f"At most {completions.MAX_COMPLETIONS} choices are derendered.")
        asked = request or completions.CompletionRequest.model_construct(
            prompt=[], logprobs=params.logprobs
        )
        writer = completions.CompletionWriter(asked, params, envelope)
        generations = [_prepare(model.frontend, prompt, params, body.stream) for prompt in prompts]
        if body.stream:
            return _chunk(body, generations[0], writer, envelope, "text_completion")
        outputs = [_whole(model.frontend, *p) for p in zip(generations, responses, strict=True)]
        counts = body.prompt_tokens
        total = sum(counts) if isinstance(counts, list) else counts
        return _with_usage(writer.whole(outputs), responses, total, counted=request is not None)

    return await asyncio.to_thread(write)


def _plain_params(body: DerenderBody) -> SamplingParams:
    """Infers the sampling parameters from the tokens, for want of the original request."""
    choices = [choice for generated in body.responses for choice in generated.choices]
    tops = [len(scored.top_logprobs) for choice in choices for scored in choice.logprobs.content]
    return SamplingParams(
        n=max([0, *(choice.index for choice in choices)]) + 1, logprobs=max(tops, default=None)
    )


def _prepare(
    frontend: Frontend, prompt: Prompt, params: SamplingParams, stream: bool
) -> Generation:
    deltas = dataclasses.replace(
        params,
        output_kind=RequestOutputKind.DELTA,
        structured_outputs=None,
        prompt_logprobs=None if stream else params.prompt_logprobs,
    )
    return frontend.prepare("derender", prompt, deltas)


def _whole(frontend: Frontend, generation: Generation, generated: Generated) -> RequestOutput:
    if sorted(choice.index for choice in generated.choices) != list(range(generation.params.n)):
        raise RequestError(f"The response must have {generation.params.n} choices, as n says.")
    scores = [
        [TokenScore(token, score.logprob, score.rank) for token, score in (at or {}).items()]
        for at in generated.prompt_logprobs[1:]
    ]
    if generation.params.prompt_logprobs is not None:
        _check_scores(frontend, generation.prompt.tokens[1:], scores, "prompt_logprobs")
    for choice in generated.choices:
        ended = choice.model_copy(update={"finish_reason": choice.finish_reason or "stop"})
        _replay(frontend, generation, ended, scores)
    return generation.whole()


def _chunk(
    body: DerenderBody,
    generation: Generation,
    writer: chat.ChatWriter | completions.CompletionWriter,
    envelope: Envelope,
    object: str,
) -> Json:
    [generated], frontend = body.responses, envelope.model.frontend
    history = dict(body.stream_state.token_ids)
    choices: list[Json] = []
    for choice in generated.choices:
        if choice.index in history:  # brings the writer to where it stood
            earlier = history[choice.index]
            unscored = [Scored.model_construct(token=f"token_id:{t}", logprob=0) for t in earlier]
            past = GeneratedChoice(index=choice.index, token_ids=earlier)
            past.logprobs = ChoiceLogprobs.model_construct(content=unscored)
            writer.chunks(0, _replay(frontend, generation, past))
        history[choice.index] = history.get(choice.index, []) + choice.token_ids
        parts = writer.chunks(0, _replay(frontend, generation, choice))
        written: list[Any] = [each for part in parts for each in part["choices"]]
        if len(written) == 2:  # a chat's opening, and its first words
            written[1]["delta"] = written[0]["delta"] | written[1]["delta"]
        choices += written[-1:]
    used = generated.usage and generated.usage.model_dump()
    return {
        "chunk": envelope.wrap(object, choices, usage=used),
        "stream_state": {"token_ids": history},
    }


def _replay(
    frontend: Frontend,
    generation: Generation,
    choice: GeneratedChoice,
    prompt_scores: Sequence[Scores] = (),
) -> RequestOutput:
    if choice.index >= len(generation.commands):
        raise RequestError(f"There is no choice {choice.index}, as n is {generation.params.n}.")
    if len(choice.token_ids) > frontend.max_model_len:
        raise RequestError("A choice has more tokens than the context holds.", param="token_ids")
    frontend.tokenizer.check(choice.token_ids, "token_ids")
    scores = []
    if generation.params.logprobs is not None:
        scores = [scored.scores() for scored in choice.logprobs.content]
        _check_scores(frontend, choice.token_ids, scores, "logprobs")
    tokens = Tokens(
        generation.commands[choice.index].id,
        choice.token_ids,
        scores,
        list(prompt_scores),
        versions=[(span.start, span.version) for span in choice.weight_versions],
        finish_reason=choice.finish_reason,
    )
    if (output := generation.update(tokens)) is None:
        raise RequestError(f"Choice {choice.index} goes on after its end.", param="token_ids")
    return output


def _check_scores(
    frontend: Frontend, tokens: Sequence[int], scores: Sequence[Scores], param: str
) -> None:
    frontend.tokenizer.check([score.token for at in scores for score in at], param)
    if [at[0].token if at else None for at in scores] != list(tokens):
        raise RequestError(f"The request asks for {param}, so each token needs one.", param=param)


def _with_usage(
    reply: Json, responses: Sequence[Generated], prompt_tokens: int | None, *, counted: bool
) -> Json:
    """Adds the usage. The reply's prompt tokens are true only if `counted` from a request."""
    reported = [generated.usage or Usage() for generated in responses]
    read = reply["usage"]["prompt_tokens"] if counted else sum(u.prompt_tokens for u in reported)
    cached = sum(u.prompt_tokens_details.get("cached_tokens") or 0 for u in reported)
    written = reply["usage"]["completion_tokens"]
    return reply | {"usage": usage(prompt_tokens or read, written, cached)}


_CHUNK = {"chunk": dict, "stream_state": dict}
_CHAT, _TEXT = (chat.REPLY, _CHUNK), (completions.REPLY, _CHUNK)
routes = [
    Endpoint("POST /v1/chat/completions/derender", for_chat, ChatDerender, _CHAT),
    Endpoint("POST /v1/completions/derender", for_completion, CompletionDerender, _TEXT),
]
