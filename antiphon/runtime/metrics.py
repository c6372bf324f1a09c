"""The Prometheus metrics. Series named `vllm:` are those that its dashboards read."""

import contextlib
import time
from collections.abc import AsyncGenerator, Collection, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from antiphon.config.engine import EngineArgs
from antiphon.engine.messages import Generate, Tokens
from antiphon.engine.split import SplitEngine
from antiphon.engine.worker import Loader

REGISTRY = CollectorRegistry()  # apart from that of an application which mounts this one
ProcessCollector(registry=REGISTRY)

MODEL_LABELS = ("model_name", "engine")
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 0.75, 1, 1.5, 2.5, 5, 10, 30, 60, 300)
_CALL_SECONDS = (1, 10, 30, 60, 180, 600, 1800, 3600, 4 * 3600)
_TOKENS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 50_000)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(name, meaning, labels, registry=REGISTRY)


def _histogram(
    name: str, meaning: str, *labels: str, buckets: tuple[float, ...] = _SECONDS
) -> Histogram:
    return Histogram(name, meaning, labels, buckets=buckets, registry=REGISTRY)


HTTP_REQUESTS = _counter("http_requests", "Answered requests", "method", "handler", "status")
HTTP_SECONDS = _histogram("http_request_duration_seconds", "To the last byte", "method", "handler")
REFUSALS = _counter("antiphon:refusals", "Callers turned away for want of room", "reason")
SOCKETS = _counter("vllm:websocket_connections", "Realtime sessions that were let in")
SOCKET_SECONDS = _histogram(
    "vllm:websocket_connection_duration_seconds", "A session's length", buckets=_CALL_SECONDS
)
AUDIO_SECONDS = _counter("antiphon:audio_seconds", "Audio that was transcribed", "source")
for _source in ("live", "upload"):  # so that the series start at 0
    AUDIO_SECONDS.labels(_source)
WORDS = _counter("antiphon:transcribed_words", "Words that each model recognised", "model_name")
BACKLOG = Gauge(
    "antiphon:backlog_seconds", "The longest that any input is waiting now", registry=REGISTRY
)
COMMIT_TO_FINAL = _histogram(
    "antiphon:commit_to_final_seconds", "From the frame that ends an utterance to its transcript"
)
FIRST_SOUND = _histogram(
    "antiphon:time_to_first_sound_seconds", "From the frame that calls for a reply to its audio"
)

KEY_AUDIO_SECONDS = _counter("antiphon:key_audio_seconds", "Audio that a key sent", "key_name")
KEY_PROMPT_TOKENS = _counter("antiphon:key_prompt_tokens", "Tokens read for a key", "key_name")
KEY_COMPLETION_TOKENS = _counter("antiphon:key_completion_tokens", "Tokens written", "key_name")
KEY_CHARACTERS = _counter("antiphon:key_characters", "Text that was spoken for a key", "key_name")
KEY_OPEN = {
    what: Gauge(f"antiphon:key_{what}", f"A key's open {what}", ["key_name"], registry=REGISTRY)
    for what in ("sessions", "requests")
}
TRANSCRIPTS = Gauge(
    "antiphon:transcripts", "A key's unfinished jobs", ["key_name", "status"], registry=REGISTRY
)
TRANSCRIPTS_ENDED = _counter("antiphon:transcripts_ended", "Transcript jobs that ended", "status")
WEBHOOKS = _counter("antiphon:webhooks", "Tries to deliver a job's webhook", "outcome")

_FINISHED = _counter("vllm:request_success", "Finished sequences", *MODEL_LABELS, "finished_reason")
_FIRST_TOKEN = _histogram("vllm:time_to_first_token_seconds", "Queue and prefill", *MODEL_LABELS)
_BETWEEN_TOKENS = _histogram(
    "vllm:inter_token_latency_seconds", "From token to token", *MODEL_LABELS
)
_WHOLE = _histogram("vllm:e2e_request_latency_seconds", "From arrival to the end", *MODEL_LABELS)
_QUEUE = _histogram("vllm:request_queue_time_seconds", "Until the first step", *MODEL_LABELS)
_PREFILL = _histogram("vllm:request_prefill_time_seconds", "Computing the prompt", *MODEL_LABELS)
_DECODE = _histogram("vllm:request_decode_time_seconds", "After the first token", *MODEL_LABELS)
_READ = _histogram(
    "vllm:request_prompt_tokens", "A prompt's length", *MODEL_LABELS, buckets=_TOKENS
)
_WRITTEN = _histogram(
    "vllm:request_generation_tokens", "A reply's length", *MODEL_LABELS, buckets=_TOKENS
)


class MeteredEngine(SplitEngine):
    """Times the requests of the chat model. Passes over speech are not requests, and go untimed."""

    def __init__(
        self,
        args: EngineArgs,
        loaders: Mapping[str, Loader],
        names: Mapping[str, str],
        apart: Collection[str] = (),
    ) -> None:
        """`names` replace those of the models with these keys, which become their `source`."""
        super().__init__(args, loaders, apart)
        self._names = names
        for key, facts in self.models.items():
            self.describe(key, facts)

    def describe(self, model: str, facts: Mapping[str, Any]) -> None:
        name = self._names.get(model)
        super().describe(model, {**facts, "name": name, "source": facts["name"]} if name else facts)

    def generate(self, command: Generate) -> AsyncGenerator[Tokens, None]:
        outputs = super().generate(command)
        if command.context is not None:
            return outputs
        return _timed(outputs, len(command.prompt), self.models[command.model]["name"], "0")


async def _timed(
    outputs: AsyncGenerator[Tokens, None], prompt_tokens: int, *labels: str
) -> AsyncGenerator[Tokens, None]:
    arrived = first = last = time.monotonic()
    written, reason = 0, "abort"
    between_tokens = _BETWEEN_TOKENS.labels(*labels)
    try:
        async with contextlib.aclosing(outputs):
            async for output in outputs:
                now, later = time.monotonic(), len(output.tokens)
                if output.tokens and not written:
                    first = last = min(now, arrived + output.first_token_seconds)
                    later -= 1
                    _FIRST_TOKEN.labels(*labels).observe(first - arrived)
                    _QUEUE.labels(*labels).observe(output.queued_seconds)
                    _PREFILL.labels(*labels).observe(first - arrived - output.queued_seconds)
                for _ in range(later):  # tokens that come together share their time
                    between_tokens.observe((now - last) / later)
                written, last = written + len(output.tokens), now
                reason = output.finish_reason or "stop"  # should the caller end it at a stop string
                yield output
                reason = output.finish_reason or "abort"
    except Exception:
        reason = "error"
        raise
    finally:
        _FINISHED.labels(*labels, reason).inc()
        if written:
            _WHOLE.labels(*labels).observe(last - arrived)
            _DECODE.labels(*labels).observe(last - first)
            _READ.labels(*labels).observe(prompt_tokens)
            _WRITTEN.labels(*labels).observe(written)
