"""Streamed completions of a fixed length, from prompts that share no prefix."""

import json
import random
from dataclasses import dataclass

from antiphon.cli.bench.figures import Figures, percentiles
from antiphon.cli.bench.target import Target, map_concurrently, now
from antiphon.errors import AntiphonError

_ORDINARY_TOKENS = range(1_000, 20_000)  # in any vocabulary


@dataclass(frozen=True)
class Completion:
    first_token: float  # seconds
    whole: float
    tokens: int


async def run(
    target: Target, requests: int, callers: int, prompt_tokens: int, max_tokens: int
) -> Figures:
    async with target.http() as http:
        body = {
            **({"model": target.model} if target.model else {}),
            "max_tokens": max_tokens,
            "ignore_eos": True,
            # Sampled, since greedy text soon repeats itself, which would flatter a draft.
            "temperature": 1.0,
            "top_k": 40,
            "stream": True,
            "stream_options": {"include_usage": True},
        }

        async def complete(_: int) -> Completion:
            prompt = random.choices(_ORDINARY_TOKENS, k=prompt_tokens)
            start, first, tokens = now(), None, 0
            async with http.stream("POST", "/completions", json=body | {"prompt": prompt}) as reply:
                async for line in reply.aiter_lines():
                    if line.startswith("data: {"):
                        chunk, first = json.loads(line[6:]), first or now()
                        tokens = (chunk.get("usage") or {}).get("completion_tokens", tokens)
            if first is None or not tokens:
                raise AntiphonError("a completion ended without tokens or without their count")
            return Completion(first - start, now() - start, tokens)

        await complete(0)  # warms the connection and the server
        start = now()
        completions = await map_concurrently(range(requests), callers, complete)
        seconds = now() - start
    return {
        "completions": len(completions),
        "generated_tokens_a_second": sum(each.tokens for each in completions) / seconds,
        "prompt_tokens_a_second": requests * prompt_tokens / seconds,
        "first_token_seconds": percentiles([each.first_token for each in completions]),
        "between_tokens_seconds": percentiles(
            [(c.whole - c.first_token) / (c.tokens - 1) for c in completions if c.tokens > 1]
        ),
    }
