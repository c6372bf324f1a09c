import contextlib
import re
import time

import pytest
from starlette.routing import Route
from starlette.testclient import TestClient, WebSocketDenialResponse

from antiphon import create_app
from antiphon.errors import StartupError
from antiphon.server import client_secrets

NO_MODELS = {"speech_model": "none", "chat_model": "none", "voice": "none"}
KEYS = ("first", "second")
FRIEND = "https://friend.test"
SOCKET = "ws://127.0.0.1:8000/v1/realtime"


@contextlib.contextmanager
def in_process(**options):
    with TestClient(create_app(**NO_MODELS, **options), "http://127.0.0.1:8000") as http:
        yield http


@pytest.fixture(scope="module")
def guarded():
    with in_process(api_key=KEYS, enable_controls=True, enable_lora=True) as http:
        yield http


@pytest.fixture(scope="module")
def keyless():
    with in_process(allowed_origins=FRIEND) as http:
        yield http


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def handshake(http, headers=None, subprotocols=None):
    try:
        with http.websocket_connect(SOCKET, subprotocols, headers=headers or {}) as socket:
            assert socket.receive_json()["type"] == "session.created"
            return 101
    except WebSocketDenialResponse as denial:
        return denial.status_code


def test_a_key_guards_every_route_but_the_probes_and_the_console(guarded):
    routes = [route for route in guarded.app.routes if isinstance(route, Route)]
    unguarded = {
        route.path
        for route in routes
        for method in route.methods
        if guarded.request(method, re.sub("{.*?}", "x", route.path)).status_code != 401
    }
    assert {"/metrics", "/openapi.json", "/pause"} <= {route.path for route in routes}
    signed = {path for path in unguarded if path.startswith("/v1/telephony/twilio")}
    assert {guarded.post(re.sub("{.*?}", "x", path)).status_code for path in signed} == {403}
    assert {path for path in unguarded - signed if not path.startswith("/web/")} == {
        "/",
        "/health",
        "/ping",
    }


@pytest.mark.parametrize("path", ["/nowhere", "/web/%2e%2e/metrics", "/health/%2e%2e/metrics"])
def test_no_path_leads_round_the_key(guarded, path):
    assert guarded.get(path).status_code in (401, 404)


@pytest.mark.parametrize("key", KEYS)
def test_each_key_opens_routes_and_sockets(guarded, key):
    assert guarded.get("/version", headers=bearer(key)).status_code == 200
    assert handshake(guarded, bearer(key)) == 101
    assert handshake(guarded, subprotocols=["realtime", f"openai-insecure-api-key.{key}"]) == 101


@pytest.mark.parametrize("given", [b"", b"Bearer", b"Bearer firs", b"Basic first", b"Bearer \xff"])
def test_anything_else_is_a_401_that_says_how_to_send_a_key(guarded, given):
    reply = guarded.get("/version?api_key=first", headers={b"authorization": given})
    assert (reply.status_code, reply.json()["error"]["code"]) == (401, "invalid_api_key")
    assert handshake(guarded, {"authorization": given}) == 401


def test_a_client_secret_opens_only_sessions_and_only_until_it_expires(guarded):
    secret = guarded.post("/v1/realtime/client_secrets", headers=bearer("first")).json()["value"]
    assert handshake(guarded, bearer(secret)) == 101
    for method, path in [("GET", "/v1/models"), ("POST", "/v1/realtime/client_secrets")]:
        assert guarded.request(method, path, headers=bearer(secret)).status_code == 401
    assert handshake(guarded, bearer(client_secrets.mint(KEYS, {}, int(time.time()) - 1))) == 401
    assert handshake(guarded, bearer("ek_made.up")) == 401


@pytest.mark.parametrize("origin", ["https://other.test", "null", "http://127.0.0.1:5173"])
def test_a_page_elsewhere_can_neither_post_a_form_nor_open_a_socket(keyless, origin):
    reply = keyless.post(
        "/v1/audio/transcriptions", files={"file": b"x"}, headers={"origin": origin}
    )
    assert reply.status_code == 403 and "--allowed-origins" in reply.text
    assert handshake(keyless, {"origin": origin}) == 403


def test_a_page_that_points_its_name_at_this_machine_gets_nothing(keyless):
    rebound = {"host": "other.test:8000", "origin": "http://other.test:8000"}
    assert keyless.post("/v1/realtime/client_secrets", headers=rebound).status_code == 403
    assert handshake(keyless, rebound) == 403
    assert keyless.get("/metrics", headers={"host": rebound["host"]}).status_code == 403


def test_the_console_and_a_named_page_are_let_in(keyless):
    assert handshake(keyless, {"origin": "http://127.0.0.1:8000"}) == 101
    assert handshake(keyless, {"origin": FRIEND}) == 101
    for host in ("localhost:8000", "[::1]:8000", "friend.test"):
        assert keyless.get("/metrics", headers={"host": host}).status_code == 200
    asking = {"origin": FRIEND, "access-control-request-method": "POST"}
    reply = keyless.options("/v1/chat/completions", headers=asking)
    assert reply.headers["access-control-allow-origin"] == FRIEND


def test_with_a_key_the_console_works_under_any_name(guarded):
    named = {"host": "speech.test", "origin": "https://speech.test"}
    assert handshake(guarded, named | bearer("first")) == 101


@pytest.mark.parametrize("variable", ["ANTIPHON_API_KEY", "VLLM_API_KEY"])
def test_a_key_in_the_environment_is_applied_or_the_start_fails(monkeypatch, variable):
    monkeypatch.setenv(variable, "sesame")
    with in_process() as http:
        statuses = [http.get("/version", headers=bearer(k)).status_code for k in ("no", "sesame")]
    assert statuses == [401, 200]
    monkeypatch.setenv(variable, "")
    with pytest.raises(StartupError, match="empty"):
        create_app()


def test_a_key_that_a_program_failed_to_find_is_refused():
    with pytest.raises(StartupError, match="api_key is None"):
        create_app(api_key=None)


@pytest.mark.parametrize(("options", "status"), [({}, 403), ({"allow_anonymous": True}, 200)])
def test_under_another_server_a_network_is_served_without_a_key_only_on_request(options, status):
    with TestClient(create_app(**NO_MODELS, **options), "http://192.0.2.1") as http:
        assert (http.get("/version").status_code, http.get("/health").status_code) == (status, 200)
