"""A second turn's time to its first token, with the prefix cache and without.

Without it, the same server gets the same request under a `cache_salt` that it has never seen.
"""

import argparse
import statistics
import time

import httpx
import openai

from antiphon.config.engine import DEFAULT_CHAT_MODEL
from tests.support import serve

HISTORY_TOKENS = 1000
TARGET = 5


def opening(server_url: str, round: int) -> list[dict[str, str]]:
    """A first turn that is just long enough, and unlike any other round's from its start."""
    lines = [f"Here is stock list {round}. Tell me which shelf holds the most."]
    while True:
        messages = [{"role": "user", "content": "\n".join(lines)}]
        count = httpx.post(f"{server_url}/tokenize", json={"messages": messages}).json()["count"]
        if count >= HISTORY_TOKENS:
            return messages
        lines.append(f"Shelf {len(lines)} holds {(len(lines) * 37 + round) % 90} jars of honey.")


def first_token(client: openai.OpenAI, messages: list, salt: str) -> tuple[float, int, int]:
    """Seconds to the first token, the prompt's tokens, and how many of them were cached."""
    started = time.perf_counter()
    chunks = client.chat.completions.create(
        model="gpt-4o",
        messages=messages,
        max_tokens=1,
        temperature=0,
        stream=True,
        stream_options={"include_usage": True},
        extra_body={"cache_salt": salt},
    )
    next(chunks)  # the role, which is sent with the first token
    seconds = time.perf_counter() - started
    usage = list(chunks)[-1].usage
    return seconds, usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_CHAT_MODEL)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    warm, cold = [], []
    with serve("--chat-model", args.model, "--speech-model", "none", "--voice", "none") as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")
        for round in range(args.rounds):
            messages = opening(server.url, round)
            reply = client.chat.completions.create(
                model="gpt-4o",
                messages=messages,
                max_tokens=24,
                temperature=0,
                extra_body={"cache_salt": "kept"},
            )
            messages += [
                {"role": "assistant", "content": reply.choices[0].message.content},
                {"role": "user", "content": "Thank you. And which shelf holds the least?"},
            ]
            for times, salt in ((warm, "kept"), (cold, f"unseen-{round}")):
                seconds, tokens, cached = first_token(client, messages, salt)
                times.append(seconds)
                print(f"{tokens} tokens, {cached:4} cached: {seconds * 1000:5.0f} ms")

    with_cache, without = statistics.median(warm), statistics.median(cold)
    print(
        f"median: {with_cache * 1000:.0f} ms with the cache, {without * 1000:.0f} ms without: "
        f"{without / with_cache:.1f} times sooner (target: {TARGET})"
    )


if __name__ == "__main__":
    main()
