"""Callers with different keys share a server, and nothing else."""

import contextlib

import pytest
from starlette.testclient import TestClient

from antiphon import create_app
from antiphon.errors import RequestError
from antiphon.runtime.responses import ResponseStore, StoredResponse
from tests import training
from tests.chat.support import user
from tests.realtime.wire import message
from tests.server.test_access import bearer

PRIVATE = "My diagnosis is nobody else's business. " * 3
REQUESTS = {
    "/v1/chat/completions": {"messages": [user(PRIVATE)], "max_tokens": 1},
    "/v1/completions": {"prompt": f"A {PRIVATE}", "max_tokens": 1, "cache_salt": "known"},
    "/v1/responses": {"input": f"B {PRIVATE}", "max_output_tokens": 1},
    "/invocations": {"prompt": f"C {PRIVATE}", "max_tokens": 1},
    "/inference/v1/generate": {"token_ids": training.PROMPT, "sampling_params": {"max_tokens": 1}},
}


@contextlib.contextmanager
def serving(folder, **options):
    model = training.save(training.small_llama(0), folder)
    app = create_app(
        chat_model=model, speech_model="none", voice="none", api_key=["a", "b"], **options
    )
    with TestClient(app) as http:
        yield http


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("model")) as client:
        yield client


def cached(http, key, path):
    usage = http.post(path, json=REQUESTS[path], headers=bearer(key)).json()["usage"]
    return (usage.get("prompt_tokens_details") or usage["input_tokens_details"])["cached_tokens"]


def stored(http):
    return http.post("/v1/responses", json=REQUESTS["/v1/responses"], headers=bearer("a")).json()


@pytest.mark.parametrize("path", REQUESTS)
def test_a_key_finds_only_its_own_prompts_in_the_cache(http, path):
    assert [cached(http, key, path) > 0 for key in "aba"] == [False, False, True]


def test_a_stored_response_exists_only_for_its_key(http):
    id = stored(http)["id"]
    item = http.get(f"/v1/responses/{id}/input_items", headers=bearer("a")).json()["first_id"]
    for method, path, body in [
        ("GET", f"/{id}", None),
        ("GET", f"/{id}/input_items", None),
        ("POST", f"/{id}/cancel", None),
        ("DELETE", f"/{id}", None),
        ("POST", "", {"previous_response_id": id}),
        ("POST", "/input_tokens", {"input": [{"id": item}]}),
    ]:
        reply = http.request(method, f"/v1/responses{path}", json=body, headers=bearer("b"))
        assert reply.status_code == 404, path
    assert http.get(f"/v1/responses/{id}", headers=bearer("a")).status_code == 200


def test_one_who_fills_the_store_loses_their_own_responses():
    store = ResponseStore(1000)
    for number, tenant in enumerate("a" + "b" * 20):
        store.keep(StoredResponse({"id": str(number)}, bytes(100), tenant))
    assert store.get("a", "0") and store.get("b", "20")
    with pytest.raises(RequestError, match="no response"):
        store.get("b", "1")


def test_a_conversation_is_cached_for_its_client_secret_alone(http):
    def cached_for(secret):
        with http.websocket_connect("/v1/realtime", headers=bearer(secret)) as socket:
            response = {"input": [message(PRIVATE)], "max_output_tokens": 1, "instructions": ""}
            socket.send_json({"type": "response.create", "response": response})
            while (event := socket.receive_json())["type"] != "response.done":
                assert event["type"] != "error", event
        return event["response"]["usage"]["input_token_details"]["cached_tokens"] > 0

    one, other = (
        http.post("/v1/realtime/client_secrets", headers=bearer("a")).json()["value"] for _ in "12"
    )
    assert list(map(cached_for, (one, other, one))) == [False, False, True]


def test_the_keys_of_a_single_tenant_share_both(tmp_path):
    with serving(tmp_path, single_tenant=True) as http:
        assert [cached(http, key, "/v1/completions") > 0 for key in "ab"] == [False, True]
        assert http.get(f"/v1/responses/{stored(http)['id']}", headers=bearer("b")).is_success
