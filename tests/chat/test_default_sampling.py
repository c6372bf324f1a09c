"""The sampling of requests that name none, with a tiny model in the default's place."""

import pytest
from starlette.testclient import TestClient

from antiphon import create_app
from antiphon.chat.frontend import Frontend
from antiphon.config import settings as config
from antiphon.config.engine import ADVISED_SAMPLING, DEFAULT_CHAT_MODEL
from tests import training
from tests.chat.support import user
from tests.config.test_vllm_arguments import settings
from tests.realtime.wire import message

ADVICE = ADVISED_SAMPLING[DEFAULT_CHAT_MODEL]
REQUESTS = {
    "/v1/chat/completions": {"messages": [user("Hi")], "max_tokens": 1},
    "/v1/completions": {"prompt": "Hi", "max_tokens": 1},
    "/v1/responses": {"input": "Hi", "max_output_tokens": 1},
}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(0.2, 0.9)] * 4),
        ({"chat_model": "default"}, [(1, 1)] * 3 + [(0, 1)]),
        ({"generation_config": "vllm"}, [(1, 1)] * 3 + [(0, 1)]),
        ({"override_generation_config": {"temperature": 0.5}}, [(0.5, 0.9)] * 4),
    ],
)
def test_routes_and_sessions_take_the_advice_only_for_a_model_that_the_server_chose(
    tmp_path, monkeypatch, options, expected
):
    training.save(training.small_llama(0), tmp_path / "default")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(config, "DEFAULT_CHAT_MODEL", "default")
    monkeypatch.setitem(ADVISED_SAMPLING, "default", ADVICE)
    used, prepare = [], Frontend.prepare

    def noting(self, id, prompt, params, **more):
        used.append((params.temperature, params.top_p))
        return prepare(self, id, prompt, params, **more)

    monkeypatch.setattr(Frontend, "prepare", noting)
    app = create_app(speech_model="none", voice="none", **{"chat_model": "auto-small"} | options)
    with TestClient(app, base_url="http://localhost") as http:
        for path, body in REQUESTS.items():
            http.post(path, json=body | {"temperature": 0.7}).raise_for_status()
            assert used.pop()[0] == 0.7
            http.post(path, json=body).raise_for_status()
        with http.websocket_connect("/v1/realtime?model=gpt-realtime") as socket:
            wanted = {"input": [message("Hi")], "output_modalities": ["text"]}
            socket.send_json(
                {"type": "response.create", "response": wanted | {"max_output_tokens": 1}}
            )
            while (event := socket.receive_json())["type"] != "response.done":
                assert event["type"] != "error", event
    assert used[:4] == expected


def test_every_way_to_name_the_default_model_leaves_the_advice_out(monkeypatch):
    assert settings("").engine.advised_sampling == ADVICE
    assert settings(f"--chat-model {DEFAULT_CHAT_MODEL}").engine.advised_sampling is None
    monkeypatch.setenv("ANTIPHON_CHAT_MODEL", DEFAULT_CHAT_MODEL)
    assert settings("").engine.advised_sampling is None
    assert settings("--chat-model auto").engine.advised_sampling == ADVICE
