"""POST /tokenize and /detokenize."""

import asyncio
from typing import Annotated

import pydantic
from pydantic import ConfigDict, Field, StrictInt
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from antiphon.chat.conversation import Conversation, Schema
from antiphon.errors import RequestError
from antiphon.runtime.wire import refusal
from antiphon.server.http import JsonResponse, read_json, runtime_of, while_connected
from antiphon.server.routes.chat.chat import transcribe_parts


class TokenizeRequest(Schema):
    """Without a prompt, the other fields are those of a `Conversation`."""

    model_config = ConfigDict(extra="allow")

    model: str | None = None
    prompt: str | None = None
    add_special_tokens: bool | None = None
    return_token_strs: bool = False


class DetokenizeRequest(Schema):
    model: str | None = None
    tokens: Annotated[list[StrictInt], Field(max_length=2**21)]


async def tokenize(request: Request) -> Response:
    runtime, body = runtime_of(request), await read_json(request, TokenizeRequest)
    frontend = runtime.chat(body.model).frontend
    if (body.prompt is None) == ("messages" not in (body.model_extra or {})):
        raise RequestError("Send either prompt or messages.", param="prompt")
    tokenizer = frontend.tokenizer
    if body.prompt is not None:
        special = body.add_special_tokens is not False
        tokens = await asyncio.to_thread(tokenizer.encode, body.prompt, add_special_tokens=special)
    else:
        try:
            conversation = Conversation.model_validate(body.model_dump())
        except pydantic.ValidationError as error:
            raise refusal(error) from None
        await while_connected(request.receive, transcribe_parts(runtime, conversation))
        tokens = await asyncio.to_thread(frontend.tokens_of, conversation)
    names = None
    if body.return_token_strs:
        names = await asyncio.to_thread(tokenizer.pretrained.convert_ids_to_tokens, tokens)
    return JsonResponse(
        {
            "count": len(tokens),
            "max_model_len": frontend.max_model_len,
            "tokens": tokens,
            "token_strs": names,
        }
    )


async def detokenize(request: Request) -> Response:
    body = await read_json(request, DetokenizeRequest)
    tokenizer = runtime_of(request).chat(body.model).frontend.tokenizer
    tokenizer.check(body.tokens, "tokens")
    return JsonResponse({"prompt": await asyncio.to_thread(tokenizer.decode, body.tokens)})


routes = [
    Route("/tokenize", tokenize, methods=["POST"]),
    Route("/detokenize", detokenize, methods=["POST"]),
]
