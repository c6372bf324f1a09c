import json

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests import support
from tests.realtime.wire import RATE, session, turn

MESSAGES = [{"role": "user", "content": "Count to fifty."}]


def scrape(server):
    """A function that adds up the samples of a name that have these labels."""
    families = text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return lambda name, **labels: sum(
        s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_moves_the_series_of_vllm_by_what_it_used(server, client, stream):
    server.wait_until_idle()
    before = scrape(server)
    asked = {"model": support.CHAT_MODEL, "messages": MESSAGES, "max_tokens": 5}
    asked["extra_body"] = {"ignore_eos": True}  # an unseeded reply may be shorter
    if stream:
        options = {"stream": True, "stream_options": {"include_usage": True}}
        *_, reply = client.chat.completions.create(**asked, **options)
    else:
        reply = client.chat.completions.create(**asked)
    after = scrape(server)

    def moved(name, **labels):
        labels["model_name"] = support.CHAT_MODEL
        return after(f"vllm:{name}", **labels) - before(f"vllm:{name}", **labels)

    assert moved("prompt_tokens_total") == reply.usage.prompt_tokens
    assert moved("prefix_cache_hits_total") == reply.usage.prompt_tokens_details.cached_tokens
    assert moved("generation_tokens_total") == 5
    assert moved("inter_token_latency_seconds_count") == 4
    assert moved("request_success_total", finished_reason="length") == 1
    parts = [moved(f"request_{part}_time_seconds_sum") for part in ("queue", "prefill", "decode")]
    assert min(parts) > 0
    assert sum(parts[:2]) == pytest.approx(moved("time_to_first_token_seconds_sum"))
    assert sum(parts) == pytest.approx(moved("e2e_request_latency_seconds_sum"))
    assert after("vllm:engine_sleep_state", sleep_state="awake", model_name=support.CHAT_MODEL)


async def test_a_spoken_turn_moves_the_series_of_speech(server):
    audio, before = turn("What colour is the sky?"), scrape(server)
    async with session(server, "?model=gpt-realtime", settings={"max_output_tokens": 6}) as call:
        await call.append(audio)
        await call.until("response.done")
        await call.caught_up()
        after = scrape(server)

    def moved(name, **labels):
        return after(name, **labels) - before(name, **labels)

    assert moved("antiphon:audio_seconds_total", source="live") == pytest.approx(len(audio) / RATE)
    assert moved("antiphon:commit_to_final_seconds_count") == 1
    assert moved("antiphon:time_to_first_sound_seconds_count") == 1
    assert moved("antiphon:urgent_seconds_total") > 0
    assert moved("vllm:websocket_connections_total") == 1
    assert after("antiphon:streams") >= 1 and after("vllm:websocket_connections_active") >= 1


def test_a_caller_cannot_make_up_labels(server):
    httpx.get(f"{server.url}/made-up")
    httpx.get(f"{server.url}/v1/models/made-up")
    httpx.request("MADE-UP", f"{server.url}/version")
    page = httpx.get(f"{server.url}/metrics").text
    assert "made-up" not in page.lower() and 'handler="/v1/models/{name}"' in page


def test_a_balancer_gets_the_load_in_the_format_that_it_asks_for(server):
    def report(format):
        reply = httpx.get(f"{server.url}/version", headers={"endpoint-load-metrics-format": format})
        return reply.headers.get("endpoint-load-metrics")

    server.wait_until_idle()
    idle = {"kv_cache_usage_perc": 0, "num_requests_waiting": 0}
    assert json.loads(report("JSON").removeprefix("JSON ")) == {"named_metrics": idle}
    assert report("text") == "TEXT " + ", ".join(f"named_metrics.{name}=0" for name in idle)
    assert report("BIN") is None


def test_every_reply_has_an_id_which_is_the_callers_if_that_is_fit(server):
    def id_for(given):
        return httpx.get(f"{server.url}/none", headers={"x-request-id": given}).headers[
            "x-request-id"
        ]

    assert id_for("mine") == "mine"
    assert len({id_for(""), id_for(""), id_for("x" * 300), "x" * 300}) == 4
