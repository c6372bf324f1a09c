"""The body of a chat completion."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from antiphon.chat.conversation import Conversation, Schema
from antiphon.chat.params import SamplingParams
from antiphon.errors import RequestError
from antiphon.runtime.wire import VoiceName
from antiphon.server.routes.chat.generation import GenerationRequest


class AudioOptions(Schema):
    voice: VoiceName | None = None
    format: Literal["wav", "mp3", "flac", "opus", "aac", "pcm16"]


class ChatRequest(GenerationRequest, Conversation):
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0)] = 0
    include_reasoning: bool = True
    modalities: tuple[Literal["text", "audio"], ...] = ()
    audio: AudioOptions | None = None
    echo: Literal[False] = False

    @model_validator(mode="after")
    def _can_be_spoken(self) -> Self:
        if ("audio" in self.modalities) != bool(self.audio):
            raise ValueError('a spoken reply needs both `audio` and "audio" among the `modalities`')
        if self.audio and self.stream and self.audio.format != "pcm16":
            raise ValueError("audio.format must be pcm16 in a stream")
        if self.audio and self.sequences > 1:
            raise ValueError("n must be 1 for a spoken reply")
        return self

    def params(self, default_sampling: Mapping[str, Any]) -> SamplingParams:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", param="top_logprobs")
        return self.sampling_params(
            default_sampling,
            max_tokens=self.max_completion_tokens or self.max_tokens,
            logprobs=self.top_logprobs if self.logprobs else None,
        )
