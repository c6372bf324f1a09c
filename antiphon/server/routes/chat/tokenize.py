"""POST /tokenize and /detokenize."""

import asyncio
from typing import Annotated

from pydantic import ConfigDict, Field, StrictInt

from antiphon.chat.conversation import Conversation, Schema
from antiphon.errors import RequestError
from antiphon.runtime.models import Models
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.wire import parse
from antiphon.server.endpoint import Endpoint
from antiphon.server.routes.chat.generation import Json
from antiphon.server.routes.chat.input_audio import transcribe_input_audio


class TokenizeRequest(Schema):
    """A prompt to tokenize, or else the fields of a `Conversation`."""

    model_config = ConfigDict(extra="allow")

    model: str | None = None
    prompt: str | None = None
    add_special_tokens: bool | None = None
    return_token_strs: bool = False


class DetokenizeRequest(Schema):
    model: str | None = None
    tokens: Annotated[list[StrictInt], Field(max_length=2**21)]


async def tokenize(runtime: Runtime, body: TokenizeRequest) -> Json:
    frontend = (await runtime.chat(body.model)).frontend
    if (body.prompt is None) == ("messages" not in (body.model_extra or {})):
        raise RequestError("Send either prompt or messages.", param="prompt")
    tokenizer = frontend.tokenizer
    if body.prompt is not None:
        special = body.add_special_tokens is not False
        tokens = await asyncio.to_thread(tokenizer.encode, body.prompt, add_special_tokens=special)
    else:
        conversation = parse(Conversation, body.model_dump())
        await transcribe_input_audio(runtime, conversation)
        tokens = await asyncio.to_thread(frontend.tokens_of, conversation)
    names = None
    if body.return_token_strs:
        names = await asyncio.to_thread(tokenizer.pretrained.convert_ids_to_tokens, tokens)
    length = frontend.max_model_len
    return {"count": len(tokens), "max_model_len": length, "tokens": tokens, "token_strs": names}


async def detokenize(models: Models, body: DetokenizeRequest) -> Json:
    tokenizer = (await models.chat(body.model)).frontend.tokenizer
    tokenizer.check(body.tokens, "tokens")
    return {"prompt": await asyncio.to_thread(tokenizer.decode, body.tokens)}


_TOKENS = {"count": int, "max_model_len": int, "tokens": [int], "token_strs?": [str]}
routes = [
    Endpoint("POST /tokenize", tokenize, TokenizeRequest, _TOKENS),
    Endpoint("POST /detokenize", detokenize, DetokenizeRequest, {"prompt": str}),
]
