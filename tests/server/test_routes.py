import re
from pathlib import Path

import httpx
import openai
import pytest
from starlette.testclient import WebSocketDenialResponse
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from antiphon import create_app
from tests import fakes, support


def test_the_manual_lists_every_route():
    page = (support.ROOT / "docs/routes.md").read_text()
    app = create_app(enable_controls=True, enable_lora=True)
    # The page shortens paths that begin alike, so a path is known by its last name.
    paths = [re.sub(r"/?\{.*?\}", "", route.path) for route in app.routes]
    names = {path.rpartition("/")[2] for path in paths if not path.startswith("/web/")}
    assert [name for name in names if not re.search(rf"/{re.escape(name)}[`/]", page)] == []


def sdk_calls():
    """The method and path of each request that the openai package can make."""
    call = re.compile(
        r'self\._(get|post|put|patch|delete)(?:_api_list)?\(\s*(?:\w+\(\s*)?"(/[^"?]+)'
    )
    files = Path(openai.__file__).with_name("resources").rglob("*.py")
    return sorted({found for file in files for found in call.findall(file.read_text())})


def test_every_route_that_the_sdk_can_call_works_or_is_refused_by_name(server):
    calls = sdk_calls()
    assert len(calls) > 200 and ("post", "/moderations") in calls
    with httpx.Client(base_url=server.url) as http:
        offered = http.get("/openapi.json").json()["paths"]
        offered = {(m, re.sub(r"{.*?}", "x", path)) for path in offered for m in offered[path]}
        for method, path in calls:
            path = "/v1" + re.sub(r"{.*?}", "x", path)
            if (method, path) not in offered:
                error = http.request(method, path).json()["error"]
                assert error["code"] == "not_supported", (method, path, error)
                assert error["message"].startswith(f"{method.upper()} {path} is not supported. ")


def test_a_socket_that_is_not_offered_is_refused_by_name(server):
    with pytest.raises(InvalidStatus) as refusal:
        connect(server.socket_url.replace("realtime", "responses"))
    assert b"WebSocket at /v1/responses is not supported" in refusal.value.response.body


def test_each_way_into_openai_s_live_api_is_told_what_to_use_instead():
    paths = [(method, path) for method, path in sdk_calls() if path.startswith("/live/")]
    assert ("post", "/live/sessions") in paths
    with fakes.client() as http:
        refusals = [http.request(method, f"/v1{path}") for method, path in paths]
        for path in ("", "/x/attach", "/x/fork"):
            socket = http.websocket_connect(f"/v1/live/sessions{path}")
            with pytest.raises(WebSocketDenialResponse) as denial, socket:
                pass
            refusals.append(denial.value)
    for refusal in refusals:
        assert refusal.status_code == 404
        assert re.search("Live API is not offered.* /v1/realtime,", refusal.text)
