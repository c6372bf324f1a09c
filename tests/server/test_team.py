"""Keys with names: their usage in the metrics, and their limits."""

import base64
import logging

import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import WebSocketDenialResponse

from antiphon.audio import pcm
from antiphon.config.settings import Settings
from antiphon.errors import StartupError
from tests import fakes
from tests.server.test_access import bearer
from tests.server.test_tenants import serving

ANN, BOB, PLAIN, ADMIN = "sk-first=", "sk-second", "sk-third", "sk-fourth"
TEAM = {"named_key": [f"ann={ANN}", f"bob={BOB}"], "api_key": PLAIN, "admin_key": ADMIN}


def used(http, series, name, key=ADMIN):
    families = text_string_to_metric_families(http.get("/metrics", headers=bearer(key)).text)
    wanted = f"antiphon:key_{series}", {"key_name": name}
    return sum(s.value for f in families for s in f.samples if (s.name, s.labels) == wanted)


def test_audio_and_characters_are_counted_by_name_and_no_key_is_shown(caplog):
    caplog.set_level(logging.DEBUG)
    with fakes.client(**TEAM, access_log=True) as http:
        heard, said = (used(http, f"{s}_total", "ann") for s in ("audio_seconds", "characters"))
        others = used(http, "audio_seconds_total", "key-1")
        speech = {"input": "the quick fox", "response_format": "wav"}
        clip = http.post("/v1/audio/speech", json=speech, headers=bearer(ANN)).content
        seconds = (len(clip) - 44) / 48_000
        http.post("/v1/audio/transcriptions", files={"file": clip}, headers=bearer(ANN))
        http.post("/v1/listen", content=clip, headers=bearer(PLAIN))
        secret = http.post("/v1/realtime/client_secrets", headers=bearer(ANN)).json()["value"]
        with http.websocket_connect(
            "/v1/realtime?intent=transcription", headers=bearer(secret)
        ) as s:
            audio = base64.b64encode(pcm.encode(fakes.hum("fox", 24_000)[:7200])).decode()
            s.send_json({"type": "input_audio_buffer.append", "audio": audio})
            s.send_json({"type": "input_audio_buffer.commit"})
            while not s.receive_json()["type"].endswith("completed"):
                pass

        assert used(http, "characters_total", "ann") - said == len(speech["input"])
        assert used(http, "audio_seconds_total", "ann") - heard == pytest.approx(
            seconds + 0.3, 0.01
        )
        assert used(http, "audio_seconds_total", "key-1") - others == pytest.approx(seconds, 0.01)
        shown = http.get("/metrics", headers=bearer(ADMIN)).text + caplog.text
    assert "sk-" not in shown and secret not in shown


@pytest.mark.parametrize("single_tenant", [False, True])
def test_only_an_admin_or_the_same_party_sees_another_key_s_name_and_usage(single_tenant):
    # An ordinary key gains nothing by having an admin's name.
    team = TEAM | {"named_key": [f"ann={ANN}", f"admin-1={BOB}"]}
    with fakes.client(**team, single_tenant=single_tenant) as http:
        http.post("/v1/audio/speech", json={"input": "fox"}, headers=bearer(ANN))
        for key in (ANN, BOB, PLAIN, ADMIN):
            page = http.get("/metrics", headers=bearer(key)).text
            assert ('"ann"' in page) == (single_tenant or key in (ANN, ADMIN))
            assert "antiphon:stream_capacity " in page


def test_tokens_are_counted_as_the_replies_report_them(tmp_path):
    with serving(tmp_path, named_key=f"tokens={BOB}") as http:
        asked = {"prompt": "Once upon a time", "max_tokens": 3, "n": 2, "ignore_eos": True}
        usage = http.post("/v1/completions", json=asked, headers=bearer(BOB)).json()["usage"]
        http.post("/v1/completions", json=asked, headers=bearer("a"))
        for part in ("prompt", "completion"):
            assert used(http, f"{part}_tokens_total", "tokens", BOB) == usage[f"{part}_tokens"]


def test_a_key_at_its_limit_of_sessions_is_refused_with_its_secrets_and_others_are_not():
    with fakes.client(**TEAM, max_sessions_per_key=["1", "bob=2"]) as http:

        def connect(key):
            return http.websocket_connect("/v1/realtime", headers=bearer(key))

        secret = http.post("/v1/realtime/client_secrets", headers=bearer(ANN)).json()["value"]
        with connect(secret), connect(BOB), connect(BOB):
            assert used(http, "sessions", "bob") == 2
            for key in (ANN, secret, BOB):
                with pytest.raises(WebSocketDenialResponse) as refusal, connect(key):
                    pass
                assert refusal.value.status_code == 429 and refusal.value.headers["retry-after"]
                assert "--max-sessions-per-key" in refusal.value.text
            assert http.get("/load", headers=bearer(BOB)).json()["sessions"] == 3
        with connect(ANN) as socket:
            assert socket.receive_json()["type"] == "session.created"


def test_a_background_response_counts_as_an_open_request(tmp_path):
    with serving(tmp_path, max_requests_per_key=1, enable_controls=True) as http:
        http.post("/pause?mode=keep", headers=bearer("b")).raise_for_status()
        asked = {"input": "Hi", "background": True}
        id = http.post("/v1/responses", json=asked, headers=bearer("a")).json()["id"]
        statuses = [
            http.post("/tokenize", json={"prompt": "Hi"}, headers=bearer(key)).status_code
            for key in "ab"
        ]
        assert statuses == [429, 200]
        http.post(f"/v1/responses/{id}/cancel", headers=bearer("a")).raise_for_status()
        assert http.post("/tokenize", json={"prompt": "Hi"}, headers=bearer("a")).is_success


@pytest.mark.parametrize(
    "options",
    [
        {"named_key": "sk-secret"},
        {"named_key": "sk-secret=="},
        {"named_key": "ann= "},
        {"named_key": ["ann=sk-secret", "bob=sk-secret"]},
        {"named_key": "ann=key", "max_sessions_per_key": "sk-secret=3"},
        {"named_key": "ann=key", "max_requests_per_key": "ann=sk-secret"},
        {"max_requests_per_key": "3"},
    ],
)
def test_a_mistaken_flag_stops_the_start_without_quoting_a_key(options):
    with pytest.raises(StartupError, match="-key") as refusal:
        Settings.from_options(options)
    assert "sk-secret" not in str(refusal.value)


def test_named_keys_alone_close_the_server():
    with fakes.client(named_key=f"ann={ANN}") as http:
        keys = (ANN, f"ann={ANN}", "ann", "ek_forged.x")
        statuses = [http.get("/v1/models", headers=bearer(key)).status_code for key in keys]
    assert statuses == [200, 401, 401, 401]
