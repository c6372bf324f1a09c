"""GET /metrics for Prometheus, and the load header that ORCA balancers ask for."""

import itertools
import time
from collections.abc import Iterable, Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.requests import Request
from starlette.responses import Response

from antiphon.engine.messages import Load
from antiphon.runtime.accounts import ANONYMOUS
from antiphon.runtime.metrics import MODEL_LABELS, REGISTRY
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.wire import dumps
from antiphon.server.access import is_admin
from antiphon.server.endpoint import Endpoint
from antiphon.server.http import runtime_of

_GAUGES = {
    "vllm:num_requests_running": ("running", "Sequences that hold a row"),
    "vllm:num_requests_waiting": ("waiting", "Sequences that wait for one"),
    "vllm:kv_cache_usage_perc": ("cache_usage", "Share of the cache in use; 1 is all"),
}
_COUNTERS = {
    "vllm:prompt_tokens": ("prompt_tokens", "Tokens of prompts"),
    "vllm:generation_tokens": ("generated_tokens", "Tokens that were generated"),
    "vllm:num_preemptions": ("preemptions", "Sequences that had to give up their blocks"),
    "vllm:prefix_cache_queries": ("prompt_tokens", "Tokens that were looked for in the cache"),
    "vllm:prefix_cache_hits": ("cached_tokens", "Tokens that were found there"),
}
_SLEEP_STATES = ("awake", "weights_offloaded", "discard_all")  # by level


class ServerCollector:
    """A collector of all the series: those that were counted, and those read off the server."""

    def __init__(self, runtime: Runtime) -> None:
        self._engine = runtime.engine
        self._admission = runtime.admission
        self._store = runtime.store

    def collect(self) -> Iterator[Metric]:
        load, admission, streams = self._engine.load, self._admission, self._admission.streams
        known = self._engine.models  # which lacks one that is still warming up
        models = {known[key]["name"]: model for key, model in load.models.items() if key in known}
        for kind, table in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for name, (field, meaning) in table.items():
                family = kind(name, meaning, labels=MODEL_LABELS)
                for model_name, model in models.items():
                    family.add_metric([model_name, "0"], getattr(model, field))
                yield family

        sleep = GaugeMetricFamily(
            "vllm:engine_sleep_state",
            "1 for the present state",
            labels=(*MODEL_LABELS, "sleep_state"),
        )
        for model_name in models:
            for level, state in enumerate(_SLEEP_STATES):
                sleep.add_metric([model_name, "0", state], level == load.sleep_level)
        yield sleep

        gauge = GaugeMetricFamily
        yield gauge("vllm:websocket_connections_active", "Open sessions", admission.sessions)
        yield gauge("antiphon:streams", "Sessions with speech", streams.count(time.monotonic()))
        yield gauge(
            "antiphon:stream_capacity", "Streams that are let in", admission.stream_capacity
        )
        yield gauge("antiphon:jobs_waiting", "Encoder passes, clauses and embeddings", load.jobs)
        if self._store:
            yield gauge("antiphon:stored_bytes", "What --data-dir holds", self._store.used)
        urgent = sum(load.urgent_seconds.values())
        yield CounterMetricFamily(
            "antiphon:urgent_seconds", "Time on finals and spoken replies", urgent
        )
        yield from REGISTRY.collect()


class MergedCollector:
    """A collector of several replicas' series, each family once."""

    def __init__(self, replicas: Iterable[Iterable[Metric]]) -> None:
        self._families: dict[str, Metric] = {}
        for family in itertools.chain.from_iterable(replicas):
            if (first := self._families.setdefault(family.name, family)) is not family:
                first.samples += family.samples

    def collect(self) -> Iterable[Metric]:
        return self._families.values()


async def _may_see_all(request: Request, _: object) -> bool:
    settings = runtime_of(request).settings
    return settings.single_tenant or is_admin(request, settings)


async def scrape(runtime: Runtime, sees_all: bool) -> Response:
    """Serves the metrics, without other keys' series unless the caller may see all."""
    merged = MergedCollector(await runtime.on_each_replica(_series))
    shown = (runtime.account.name, ANONYMOUS)
    for family in () if sees_all else merged.collect():
        family.samples = [s for s in family.samples if s.labels.get("key_name", ANONYMOUS) in shown]
    return Response(generate_latest(merged), media_type="text/plain; version=0.0.4")


async def _series(runtime: Runtime) -> list[Metric]:
    """Returns this server's series. Among replicas, vLLM's label says whose each is."""
    families = list(ServerCollector(runtime).collect())
    if runtime.replicated:
        label = {"engine": str(runtime.rank)}
        for family in families:
            family.samples = [each._replace(labels=each.labels | label) for each in family.samples]
    return families


def load_report(format: str, load: Load) -> str | None:
    """Returns the value of `endpoint-load-metrics` in a format, or None if that is unknown."""
    named = {
        "kv_cache_usage_perc": max(
            (model.cache_usage for model in load.models.values()), default=0
        ),
        "num_requests_waiting": load.waiting,
    }
    if format.upper() == "JSON":
        return f"JSON {dumps({'named_metrics': named})}"
    if format.upper() == "TEXT":
        return "TEXT " + ", ".join(f"named_metrics.{name}={v:g}" for name, v in named.items())
    return None


routes = [Endpoint("GET /metrics", scrape, reply=str, read=_may_see_all)]
