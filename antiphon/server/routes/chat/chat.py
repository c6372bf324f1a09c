"""POST /v1/chat/completions: `render`, run, and let a `ChatWriter` write the reply."""

from collections import defaultdict
from collections.abc import Sequence

from antiphon.chat.frontend import Rendered
from antiphon.chat.outputs import CompletionOutput, RequestOutput
from antiphon.chat.parser import ParsedDelta, ReplyFormat, ReplyParser
from antiphon.chat.replies import ArgumentsDelta, CallStarted, ReasoningDelta, TextDelta
from antiphon.engine.messages import Urgency
from antiphon.runtime.runtime import Runtime
from antiphon.server.endpoint import Endpoint
from antiphon.server.routes.chat import logprobs
from antiphon.server.routes.chat.generation import (
    Answer,
    Envelope,
    Json,
    as_message,
    new_request_id,
    read_generation,
    reply_shape,
    stream_chunks,
    usage_of,
)
from antiphon.server.routes.chat.input_audio import transcribe_input_audio
from antiphon.server.routes.chat.relay import relay
from antiphon.server.routes.chat.request import ChatRequest
from antiphon.server.routes.chat.spoken import SpokenReply


async def answer(
    runtime: Runtime,
    body: ChatRequest,
    urgency: Urgency = Urgency.CHAT,
    aliases: Sequence[str] = (),
) -> Answer:
    """Answers from the model here or at --chat-url, and in speech if that is wanted."""
    speech = body.audio and SpokenReply(runtime, await runtime.voices(), body.audio, urgency)
    id = f"chatcmpl-{body.request_id or new_request_id()}"
    if remote := runtime.remote(body.model):
        await transcribe_input_audio(runtime, body, urgency)
        written = await relay(remote, body, id)
    else:
        written = await _generate(runtime, body, id, urgency, aliases)
    if not speech:
        return written
    return await speech.whole(written) if isinstance(written, dict) else speech.chunks(written)


async def _generate(
    runtime: Runtime, body: ChatRequest, id: str, urgency: Urgency, aliases: Sequence[str]
) -> Answer:
    model = await runtime.chat(body.model)
    envelope = Envelope(id, model)
    chat = await render(runtime, body, urgency, [envelope.id, *aliases])
    generation = await model.prepare(envelope.id, chat, urgency, priority=body.priority)
    generation.names.update(aliases)
    writer = ChatWriter(body, chat.form, envelope)
    if body.stream:
        return stream_chunks(
            envelope, "chat.completion.chunk", [generation], writer.chunks, body.stream_options
        )
    return writer.whole(await model.complete(generation))


async def render(
    runtime: Runtime,
    body: ChatRequest,
    urgency: Urgency = Urgency.CHAT,
    names: Sequence[str] = (),
    *,
    runs_here: bool = True,
) -> Rendered:
    model = await runtime.chat(body.model)
    params = body.params(model.frontend.sampling_for(body))
    await transcribe_input_audio(runtime, body, urgency)
    return await model.render(
        body, params, urgency, names=names, cache_salt=body.cache_salt, runs_here=runs_here
    )


class ChatWriter:
    """Turns the outputs of one request into a reply: `whole`, or as `chunks` of its deltas."""

    def __init__(self, body: ChatRequest, form: ReplyFormat, envelope: Envelope) -> None:
        self._body = body
        self._envelope = envelope
        self._logprobs = logprobs.LogprobWriter(
            envelope.model.frontend.tokenizer,
            body.top_logprobs,
            as_ids=body.return_tokens_as_token_ids,
        )
        self._parsers: dict[int, ReplyParser] = defaultdict(lambda: ReplyParser(form))
        self._calls: dict[int, int] = defaultdict(int)  # started so far, for each choice

    def whole(self, output: RequestOutput) -> Json:
        choices = [self._choice(c, message=as_message(self._delta(c))) for c in output.outputs]
        return self._envelope.wrap(
            "chat.completion",
            choices,
            usage=usage_of([output]),
            prompt_logprobs=logprobs.for_prompt(output.prompt_logprobs),
            prompt_token_ids=output.prompt_token_ids if self._body.return_token_ids else None,
        )

    def chunks(self, _: int, output: RequestOutput) -> Sequence[Json]:
        chunks: list[Json] = []
        for choice in output.outputs:
            if choice.index not in self._parsers:
                delta = {"role": "assistant", "content": ""}
                opening = {"index": choice.index, "delta": delta, "finish_reason": None}
                chunks.append({"choices": [opening]})
                if self._body.return_token_ids and not self._parsers:
                    chunks[-1]["prompt_token_ids"] = output.prompt_token_ids
            new_delta = self._delta(choice)
            if new_delta or choice.finished() or choice.logprobs or self._body.return_token_ids:
                chunks.append({"choices": [self._choice(choice, delta=new_delta)]})
        return chunks

    def _choice(self, choice: CompletionOutput, **content: Json) -> Json:
        reason, scores = choice.finish_reason, choice.logprobs
        spans = [span._asdict() for span in choice.weight_versions]
        return {
            "index": choice.index,
            **content,
            "logprobs": None
            if scores is None
            else self._logprobs.for_chat(choice.token_ids, scores),
            "finish_reason": reason and self._parsers[choice.index].finish_reason(reason),
            "stop_reason": choice.stop_reason,
            "token_ids": choice.token_ids if self._body.return_token_ids else None,
            "weight_versions": spans if reason else None,
        }

    def _delta(self, choice: CompletionOutput) -> Json:
        delta: Json = {}
        for piece in self._parsers[choice.index].read(choice.text, last=choice.finished()):
            self._add(piece, choice.index, delta)
        return delta

    def _add(self, piece: ParsedDelta, index: int, delta: Json) -> None:
        match piece:
            case TextDelta(text):
                delta["content"] = delta.get("content", "") + text
            case ReasoningDelta(text) if self._body.include_reasoning:
                # Clients know it by one name or the other.
                delta["reasoning"] = delta["reasoning_content"] = delta.get("reasoning", "") + text
            case CallStarted(id, name):
                function = {"name": name, "arguments": ""}
                call = {"index": self._calls[index], "id": id, "type": "function"}
                delta.setdefault("tool_calls", []).append(call | {"function": function})
                self._calls[index] += 1
            case ArgumentsDelta(text):
                continued = {"index": self._calls[index] - 1, "function": {"arguments": ""}}
                delta.setdefault("tool_calls", [continued])[-1]["function"]["arguments"] += text


REPLY = reply_shape(message={"role": str, "content?": str, "audio?": dict, "tool_calls?": [dict]})
routes = [Endpoint("POST /v1/chat/completions", answer, ChatRequest, REPLY, read_generation)]
