"""Calls that ring until a program, told by OpenAI's webhook, decides on them with the SDK."""

import asyncio
import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest

from tests import fakes
from tests.realtime.caller import eventually
from tests.realtime.telephony.carrier import TOKEN, ring
from tests.realtime.telephony.phone import SIP_FLAGS, phone, rtp_ports

KEY, SECRET = "key", f"whsec_{base64.b64encode(b'a secret').decode()}"


class Program(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.told.append(
            (self.rfile.read(int(self.headers["content-length"])), self.headers)
        )
        self.send_response(500 if b"X-Fail" in self.server.told[-1][0] else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server(brain):
    with ThreadingHTTPServer(("127.0.0.1", 0), Program) as program:
        threading.Thread(target=program.serve_forever, args=(0.02,), daemon=True).start()
        flags = "--call-webhook-url", f"http://127.0.0.1:{program.server_port}"
        flags += "--call-webhook-secret", SECRET, "--twilio-auth-token", TOKEN, "--api-key", KEY
        with fakes.serve("--chat-url", brain.url, *SIP_FLAGS, *flags) as running:
            running.told = program.told = []
            yield running
            assert "Traceback" not in running.log
        program.shutdown()


@pytest.fixture
async def sdk(server):
    server.told.clear()
    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0) as made:
        yield made
    await eventually(lambda: not rtp_ports(server))


async def incoming(server, sdk):
    await eventually(lambda: server.told)
    body, headers = server.told.pop()
    event = sdk.webhooks.unwrap(body, dict(headers), secret=SECRET)
    assert event.type == "realtime.call.incoming"
    return event.data.call_id, {each.name: each.value for each in event.data.sip_headers}


async def test_the_sdk_accepts_watches_and_refers_a_call(server, sdk):
    calls = sdk.realtime.calls
    async with phone(server) as call:
        invite = call.request("INVITE", call.sdp(), Authorization="Digest x", Subject="Tea")
        id, headers = await incoming(server, sdk)
        assert headers["Subject"] == "Tea" and "Authorization" not in headers
        with pytest.raises(openai.BadRequestError, match="Accept it first"):
            await calls.refer(id, target_uri="tel:+1555")
        with pytest.raises(openai.BadRequestError, match="max_output_tokens"):
            await calls.accept(id, type="realtime", max_output_tokens=-1)
        secret = (await sdk.realtime.client_secrets.create()).value
        with pytest.raises(openai.NotFoundError):
            await sdk.with_options(api_key=secret).realtime.calls.hangup(id)
        assert [each.status_code for each in call.messages] == [100, 180]

        await calls.accept(id, type="realtime", model="gpt-realtime", instructions="Be brief.")
        assert (await call.conclude(invite)).status_code == 200 and call.id == id
        with pytest.raises(openai.BadRequestError, match="no longer rings"):
            await calls.reject(id)
        async with sdk.realtime.connect(call_id=id) as side:
            assert (await side.recv()).session.instructions == "Be brief."
            call.press("5")
            assert (await side.recv()).event == "5"
        referring = asyncio.create_task(calls.refer(id, target_uri="sip:clerk@127.0.0.1"))
        await call.until_asked("REFER")
        await call.hang_up()  # as some do in the place of a report
        await referring


@pytest.mark.parametrize(
    ("how", "status"), [("reject", 603), ("busy", 486), ("hangup", 603), ("cancel", 487)]
)
async def test_a_ringing_call_ends_with_its_status(server, sdk, how, status):
    async with phone(server) as call:
        invite = call.request("INVITE", call.sdp())
        id, _ = await incoming(server, sdk)
        if how == "cancel":
            assert (await call.final(call.request("CANCEL", about=invite))).status_code == 200
        elif how == "busy":
            await sdk.realtime.calls.reject(id, status_code=486)
        else:
            await getattr(sdk.realtime.calls, how)(id)
        assert (await call.conclude(invite)).status_code == status
    with pytest.raises((openai.NotFoundError, openai.BadRequestError)):
        await sdk.realtime.calls.accept(id, type="realtime")


async def test_a_call_is_declined_if_the_program_fails(server, sdk):
    async with phone(server) as call:
        assert (await call.invite(**{"X-Fail": "yes"})).status_code == 503
    assert "status 500" in server.log


@pytest.mark.parametrize(("how", "verb"), [("accept", "Connect"), ("reject", "Reject")])
async def test_a_call_through_twilio_rings_too(server, sdk, how, verb):
    ringing = asyncio.create_task(ring(server))
    id, fields = await incoming(server, sdk)
    await getattr(sdk.realtime.calls, how)(id, **{"type": "realtime"} if how == "accept" else {})
    assert (await ringing).tag == verb and fields["From"] == "+15550123"
    if how == "accept":
        await sdk.realtime.calls.hangup(id)
