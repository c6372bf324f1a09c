"""POST /v1/chat/completions: `render`, run, and let a `ChatWriter` write the reply."""

import asyncio
import base64
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from antiphon.asr.recognizer import Options
from antiphon.asr.recordings import Transcription
from antiphon.audio.files import AudioFile
from antiphon.chat.conversation import Conversation, Part
from antiphon.chat.frontend import Rendered
from antiphon.chat.outputs import CompletionOutput, RequestOutput
from antiphon.chat.params import SamplingParams
from antiphon.chat.reader import Piece, ReplyForm, ReplyReader
from antiphon.chat.replies import ArgumentsDelta, CallStarted, ReasoningDelta, TextDelta
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError
from antiphon.runtime.runtime import Runtime
from antiphon.server.endpoint import Endpoint
from antiphon.server.routes.chat import logprobs
from antiphon.server.routes.chat.generation import (
    Answer,
    Envelope,
    GenerationRequest,
    Json,
    new_request_id,
    read_generation,
    sketch_of,
    stream_chunks,
    usage_of,
)


class ChatRequest(GenerationRequest, Conversation):
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0)] = 0
    include_reasoning: bool = True
    modalities: tuple[Literal["text"], ...] = ()
    echo: Literal[False] = False

    def params(self, suggested: Mapping[str, Any]) -> SamplingParams:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", param="top_logprobs")
        return self.sampling_params(
            suggested,
            max_tokens=self.max_completion_tokens or self.max_tokens,
            logprobs=self.top_logprobs if self.logprobs else None,
        )


async def answer(
    runtime: Runtime,
    body: ChatRequest,
    urgency: Urgency = Urgency.CHAT,
    aliases: Sequence[str] = (),
) -> Answer:
    model = runtime.chat(body.model)
    envelope = Envelope(f"chatcmpl-{body.request_id or new_request_id()}", model)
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
) -> Rendered:
    model = runtime.chat(body.model)
    params = body.params(model.frontend.suggested)
    await transcribe_parts(runtime, body, urgency)
    return await model.render(body, params, urgency, names=names, cache_salt=body.cache_salt)


async def transcribe_parts(
    runtime: Runtime, conversation: Conversation, urgency: Urgency = Urgency.CHAT
) -> None:
    """Replace each `input_audio` part with its words. Together they count as one upload."""
    limit, seconds = runtime.settings.uploads.max_upload_seconds, 0.0
    for message in conversation.messages:
        for index, part in enumerate(message.content):
            if part.type == "input_audio" and part.input_audio:
                recognizer, detector = runtime.recognizer(), runtime.voice_detector
                data = await asyncio.to_thread(_decoded, part.input_audio.data)
                audio = AudioFile(
                    io.BytesIO(data),
                    limit,
                    seconds,
                    track=part.input_audio.audio_track,
                    allow_damaged=part.input_audio.allow_damaged,
                )
                options = Options(language=recognizer.languages.default, urgency=urgency)
                transcription = Transcription(recognizer, detector, audio, options)
                with runtime.account.transcribing(transcription):
                    transcript = await transcription.run()
                seconds += transcript.duration
                message.content[index] = Part(text=transcript.text)


def _decoded(data: str) -> bytes:
    encoded = data.partition(",")[2] if data.startswith("data:") else data
    try:
        return base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise RequestError("input_audio.data is not base64.", param="messages") from None


class ChatWriter:
    """Turns the outputs of one request into a reply: `whole`, or as `chunks` of its deltas."""

    def __init__(self, body: ChatRequest, form: ReplyForm, envelope: Envelope) -> None:
        self._body = body
        self._envelope = envelope
        self._logprobs = logprobs.LogprobWriter(
            envelope.model.frontend.tokenizer,
            body.top_logprobs,
            as_ids=body.return_tokens_as_token_ids,
        )
        self._readers: dict[int, ReplyReader] = defaultdict(lambda: ReplyReader(form))
        self._calls: dict[int, int] = defaultdict(int)  # started so far, for each choice

    def whole(self, output: RequestOutput) -> Json:
        choices = []
        for choice in output.outputs:
            message = {"role": "assistant", "content": None, **self._delta(choice)}
            for call in message.get("tool_calls", ()):
                del call["index"]
            if "tool_calls" not in message:
                message["content"] = message["content"] or ""
            choices.append(self._choice(choice, message=message))
        return self._envelope.around(
            "chat.completion",
            choices,
            usage=usage_of([output]),
            prompt_logprobs=logprobs.for_prompt(output.prompt_logprobs),
            prompt_token_ids=output.prompt_token_ids if self._body.return_token_ids else None,
        )

    def chunks(self, _: int, output: RequestOutput) -> Sequence[Json]:
        chunks: list[Json] = []
        for choice in output.outputs:
            if choice.index not in self._readers:
                delta = {"role": "assistant", "content": ""}
                opening = {"index": choice.index, "delta": delta, "finish_reason": None}
                chunks.append({"choices": [opening]})
                if self._body.return_token_ids and not self._readers:
                    chunks[-1]["prompt_token_ids"] = output.prompt_token_ids
            news = self._delta(choice)
            if news or choice.finished() or choice.logprobs or self._body.return_token_ids:
                chunks.append({"choices": [self._choice(choice, delta=news)]})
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
            "finish_reason": reason and self._readers[choice.index].finish_reason(reason),
            "stop_reason": choice.stop_reason,
            "token_ids": choice.token_ids if self._body.return_token_ids else None,
            "weight_versions": spans if reason else None,
        }

    def _delta(self, choice: CompletionOutput) -> Json:
        delta: Json = {}
        for piece in self._readers[choice.index].read(choice.text, last=choice.finished()):
            self._add(piece, choice.index, delta)
        return delta

    def _add(self, piece: Piece, index: int, delta: Json) -> None:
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
                going_on = {"index": self._calls[index] - 1, "function": {"arguments": ""}}
                delta.setdefault("tool_calls", [going_on])[-1]["function"]["arguments"] += text


REPLY = sketch_of(message={"role": str, "content?": str, "tool_calls?": [dict]})
routes = [Endpoint("POST /v1/chat/completions", answer, ChatRequest, REPLY, read_generation)]
