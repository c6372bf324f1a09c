"""Embeddings, classes, scores and ranks: read the texts, pool them, and write the numbers."""

import asyncio
import base64
import functools
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import numpy as np
from pydantic_core import to_json
from starlette.responses import Response

from antiphon.config.models import CLASSIFY, EMBEDDING, KINDS, RERANK
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError
from antiphon.pooling.frontend import Text, TokenizeOptions
from antiphon.pooling.model import PoolingModel
from antiphon.pooling.tasks import Input, Vector
from antiphon.runtime.models import Models
from antiphon.runtime.runtime import Runtime
from antiphon.server.endpoint import Endpoint
from antiphon.server.routes.chat.generation import Json, new_request_id
from antiphon.server.routes.pooling.requests import (
    ClassifyRequest,
    CohereEmbedRequest,
    EmbeddingRequest,
    PairsBody,
    PoolingBody,
    PoolingRequest,
    RerankRequest,
    ScoreRequest,
)

Answerer = Callable[[Runtime, Any, Urgency], Awaitable[Json]]

_MAX_TOKEN_VECTORS = 8192  # in one reply
# The prompts of sentence-transformers' models that Cohere's input types stand for.
_PROMPTS = {"search_query": ("query",), "search_document": ("document", "passage", "corpus")}


async def embed(models: Models, body: EmbeddingRequest, urgency: Urgency) -> Json:
    model = await models.pooler([EMBEDDING], body.model)
    if (body.model or "").startswith("text-embedding-") and not isinstance(body.input[0], str):
        raise RequestError(
            "Token ids for one of OpenAI's models mean other words to this one; send text. "
            "In LangChain, set check_embedding_ctx_length=False.",
            param="input",
        )
    return await _vectors(model, body, urgency, "embd", "embedding", "embedding")


async def pool(models: Models, body: PoolingRequest, urgency: Urgency) -> Json:
    able = {
        "embed": [EMBEDDING],
        "token_embed": [EMBEDDING, RERANK],
        "classify": [CLASSIFY, RERANK],
    }
    model = await models.pooler(able[body.task] if body.task else KINDS, body.model)
    per_token = body.task == "token_embed" if body.task else model.frontend.config.late_interaction
    return await _vectors(model, body, urgency, "pool", "pooling", "data", per_token=per_token)


async def classify(models: Models, body: ClassifyRequest, urgency: Urgency) -> Json:
    model = await models.pooler([CLASSIFY], body.model)
    inputs, rows = await _run(model, body.input, body.options(), urgency, body.use_activation)
    labels = model.frontend.config.labels
    data = [
        {"label": labels[row.argmax()], "probs": row.tolist(), "num_classes": len(row)}
        for row in rows
    ]
    return _listing("classify", model, inputs, data)


async def score(models: Models, body: ScoreRequest, urgency: Urgency) -> Json:
    model, inputs, scores = await _scores(models, body, body.queries, body.documents, urgency)
    return _listing("score", model, inputs, [{"object": "score", "score": s} for s in scores])


async def rerank(models: Models, body: RerankRequest, urgency: Urgency) -> Json:
    model, inputs, scores = await _scores(models, body, [body.query], body.documents, urgency)
    best = sorted(range(len(scores)), key=lambda index: -scores[index])[: body.top_n or None]
    return {
        "id": f"rerank-{new_request_id()}",
        "model": model.frontend.name,
        "usage": _usage(inputs),
        "results": [
            {"index": index, "relevance_score": scores[index]}
            | ({"document": {"text": body.documents[index]}} if body.return_documents else {})
            for index in best
        ],
    }


async def cohere_embed(models: Models, body: CohereEmbedRequest, urgency: Urgency) -> Json:
    model = await models.pooler([EMBEDDING], body.model)
    prompts, purpose = model.frontend.config.prompts, body.input_type or ""
    names = (purpose, *_PROMPTS.get(purpose, ()))
    options = TokenizeOptions(
        truncate=None
        if body.truncate == "NONE"
        else min(body.max_tokens or model.frontend.max_length, model.frontend.max_length),
        cut="left" if body.truncate == "START" else "right",
        prompt=next((prompts[name] for name in names if name in prompts), None),
    )
    activate, dimensions = body.use_activation, body.output_dimension
    inputs, rows = await _run(model, body.texts, options, urgency, activate, dimensions)
    return {
        "id": f"embd-{new_request_id()}",
        "response_type": "embeddings_by_type",
        "texts": body.texts,
        "embeddings": {
            form: [_encoded(row, form) for row in rows] for form in set(body.embedding_types)
        },
        "meta": {
            "api_version": {"version": "2"},
            "billed_units": {"input_tokens": _usage(inputs)["total_tokens"]},
        },
    }


async def _run(
    model: PoolingModel,
    texts: Sequence[Text],
    options: TokenizeOptions,
    urgency: Urgency,
    activate: bool | None,
    dimensions: int | None = None,
    *,
    per_token: bool = False,
) -> tuple[list[Input], list[Vector]]:
    frontend = model.frontend
    frontend.check_output(dimensions, per_token=per_token)
    inputs = await asyncio.to_thread(frontend.tokenize, texts, options)
    if per_token and (tokens := _usage(inputs)["total_tokens"]) > _MAX_TOKEN_VECTORS:
        raise RequestError(
            f"The inputs have {tokens} tokens, and token_embed takes {_MAX_TOKEN_VECTORS}.",
            param="input",
        )
    raw = await model.pool(inputs, urgency, per_token=per_token)
    return inputs, [frontend.finish(row, activate=activate, dimensions=dimensions) for row in raw]


async def _vectors(
    model: PoolingModel,
    body: EmbeddingRequest,
    urgency: Urgency,
    prefix: str,
    object: str,
    field: str,
    *,
    per_token: bool = False,
) -> Json:
    activate, dimensions = body.use_activation, body.dimensions
    inputs, rows = await _run(
        model, body.input, body.options(), urgency, activate, dimensions, per_token=per_token
    )
    dtype = np.dtype(body.embed_dtype).newbyteorder(body.endianness)
    written = await asyncio.to_thread(
        lambda: [_encoded(r, body.encoding_format, dtype) for r in rows]
    )
    return _listing(prefix, model, inputs, [{"object": object, field: row} for row in written])


async def _scores(
    models: Models,
    body: PairsBody,
    queries: Sequence[str],
    documents: Sequence[str],
    urgency: Urgency,
) -> tuple[PoolingModel, list[Input], list[float]]:
    model = await models.pooler([RERANK, EMBEDDING], body.model)
    if body.task == "token_embed" and not model.frontend.config.late_interaction:
        raise RequestError("Only a ColBERT model scores by late interaction.", param="task")
    options = body.options(document_tokens=body.max_tokens_per_doc or None)
    inputs = await asyncio.to_thread(model.frontend.tokenize_pairs, queries, documents, options)
    raw = await model.pool(inputs, urgency)
    scoring = functools.partial(model.frontend.scores, activate=body.use_activation)
    return model, inputs, await asyncio.to_thread(scoring, raw, len(documents))


def _encoded(row: Vector, form: str, dtype: Any = "<f4") -> Any:
    if form == "base64":
        return base64.b64encode(row.astype(dtype).tobytes()).decode()
    if form == "float":
        return row.tolist()
    signs = np.packbits(row > 0).astype(int)
    return (signs - 128 if form == "binary" else signs).tolist()


def _usage(inputs: Sequence[Input]) -> Json:
    tokens = sum(len(each.tokens) for each in inputs)
    return {"prompt_tokens": tokens, "total_tokens": tokens}


def _listing(prefix: str, model: PoolingModel, inputs: Sequence[Input], data: list[Json]) -> Json:
    return {
        "id": f"{prefix}-{new_request_id()}",
        "object": "list",
        "created": int(time.time()),
        "model": model.frontend.name,
        "data": [{"index": index, **entry} for index, entry in enumerate(data)],
        "usage": _usage(inputs),
    }


async def _over_http(answer: Answerer, runtime: Runtime, body: PoolingBody) -> Response:
    reply = await answer(runtime, body, Urgency.CHAT)
    # The standard library would hold up every caller for half a second over so many floats.
    return Response(await asyncio.to_thread(to_json, reply), media_type="application/json")


def _listed(**entry: Any) -> Json:
    return {"id": str, "model": str, "data": [{"index": int, **entry}], "usage": dict}


_RANKED = {"results": [{"index": int, "relevance_score": float, "document?": {"text": str}}]}
ANSWERS: dict[str, tuple[type[PoolingBody], Answerer, Json]] = {
    "/v1/embeddings": (EmbeddingRequest, embed, _listed(embedding=([float], str))),
    "/v2/embed": (CohereEmbedRequest, cohere_embed, {"id": str, "embeddings": dict}),
    "/pooling": (PoolingRequest, pool, _listed(data=(list, str))),
    "/classify": (ClassifyRequest, classify, _listed(label=str, probs=[float])),
    **dict.fromkeys(["/score", "/v1/score"], (ScoreRequest, score, _listed(score=float))),
    **dict.fromkeys(["/rerank", "/v1/rerank", "/v2/rerank"], (RerankRequest, rerank, _RANKED)),
}
routes = [
    Endpoint(f"POST {path}", functools.partial(_over_http, answer), body, reply)
    for path, (body, answer, reply) in ANSWERS.items()
]
