import asyncio
from xml.etree import ElementTree

import pytest
import soxr
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from tests import fakes
from tests.realtime.caller import CALLS, eventually
from tests.realtime.telephony.carrier import FORM, PATH, TOKEN, post, ring, signed, streaming
from tests.realtime.telephony.phone import RATE, http_client, watching

KEY = "key"


@pytest.fixture(scope="module")
def server(brain):
    with fakes.serve(
        "--chat-url", brain.url, "--api-key", KEY, "--twilio-auth-token", TOKEN
    ) as running:
        yield running
        assert "Traceback" not in running.log


@pytest.fixture
async def http(server):
    headers = {"authorization": f"Bearer {KEY}"}
    async with http_client(base_url=server.url + CALLS, headers=headers) as made:
        yield made


async def test_a_spoken_turn_is_answered_and_stop_frees_the_call(server, brain, http):
    async with streaming(await ring(server)) as call, watching(server, call.id, KEY) as side:
        for nonsense in (b"\xff", "[]", '{"event": "media", "media": {"payload": "a"}}'):
            await call.socket.send(nonsense)
        await call.say(fakes.tones("lazy dog", 1.0, rate=RATE))
        await side.until("output_audio_buffer.stopped")
        await call.send("stop")
        await call.socket.wait_closed()
        await side.socket.wait_closed()
    heard = fakes.words_in(soxr.resample(call.heard, RATE, 16_000))
    assert [word.text for word in heard] == [" kitchen", " light"]
    assert brain.requests[-1]["messages"][-1]["content"] == "lazy dog"
    assert (await post(call.action)).tag == "Hangup"


async def test_a_key_clears_twilio_s_buffer_and_the_history_keeps_only_what_was_played(
    server, brain
):
    async with streaming(await ring(server)) as call, watching(server, call.id, KEY) as side:
        await side.ask("Tell a story.")
        await eventually(lambda: len(call.heard) > RATE / 2)
        await call.send("dtmf", track="inbound_track", digit="7")
        await call.until("clear")
        cut, sent = await side.until("conversation.item.truncated"), len(call.heard) / RATE
        await call.say(fakes.tones(2.1, rate=RATE))
        await side.until("response.done")
    assert sent - 0.11 <= cut["audio_end_ms"] / 1e3 <= sent
    assert brain.requests[-1]["messages"][-1]["content"].endswith("(Keypad: 7)")


@pytest.mark.parametrize(
    ("request_", "uri", "twiml"),
    [
        ("hangup", "", "<Hangup />"),
        ("refer", "tel:+1555", "<Dial><Number>+1555</Number></Dial>"),
        ("refer", "sip:a@localhost?b=1&c=2", "<Dial><Sip>sip:a@localhost?b=1&amp;c=2</Sip></Dial>"),
    ],
)
async def test_the_stream_ends_after_its_mark_and_twilio_is_told_what_follows(
    server, http, request_, uri, twiml
):
    async with streaming(await ring(server)) as call:
        await (await call.socket.ping())  # by then `start` has been read
        asking = asyncio.create_task(http.post(f"/{call.id}/{request_}", json={"target_uri": uri}))
        await call.send("mark", **await call.until("mark"))
        await call.socket.wait_closed()
    assert ElementTree.tostring(await post(call.action)).decode() == twiml
    assert (await asking).status_code == 200


async def test_a_socket_needs_the_token_of_a_signed_call_which_works_once(server):
    verb = await ring(server)
    url = verb.find("Stream").get("url")

    async def status(url):
        with pytest.raises(InvalidStatus) as refusal:
            await connect(url)
        return refusal.value.response.status_code

    assert await status(url[:-4] + "é") == 403 and await status(url.rsplit("/", 2)[0]) == 404
    async with streaming(verb):
        assert await status(url) == 403


def test_only_the_signature_of_the_public_url_and_the_whole_form_is_taken():
    public, query = "https://example.org/voice", "?agent="
    options = {"api_key": KEY, "twilio_auth_token": TOKEN, "twilio_public_url": f"{public}/"}
    url = public + PATH + query
    with fakes.client(**options) as http:
        for headers in (
            {},
            {"authorization": f"Bearer {KEY}"},
            signed(url, token="other"),
            signed(url, FORM | {"From": "+1"}),
            signed(public + PATH),
            signed(f"http://localhost{PATH}{query}"),
        ):
            reply = http.post(PATH + query, data=FORM, headers=headers)
            assert reply.status_code == 403 and url in reply.text
        assert http.post(f"{PATH}/id/token", data=FORM).status_code == 403
        assert http.post(PATH, content=bytes(2**17)).status_code == 413
        for each in (url, url.replace(".org", ".org:443")):
            reply = http.post(PATH + query, data=FORM, headers=signed(each))
            assert f'<Stream url="wss://example.org/voice{PATH}/' in reply.text


def test_a_copy_of_a_signed_webhook_opens_no_call():
    with fakes.client(twilio_auth_token=TOKEN) as http:
        first, copy, other = (
            http.post(PATH, data=form, headers=signed(f"http://localhost{PATH}", form))
            for form in (FORM, FORM, FORM | {"CallSid": "CA2"})
        )
    assert "<Connect" in first.text and "<Connect" in other.text
    assert copy.status_code == 403 and "answered before" in copy.text


def test_a_server_with_keys_and_no_token_takes_no_call():
    with fakes.client(api_key=KEY) as http:
        reply = http.post(PATH, data=FORM, headers=signed(f"http://localhost{PATH}", token=""))
    assert reply.status_code == 403 and "--twilio-auth-token" in reply.text


def test_a_full_or_draining_server_is_busy_and_a_socket_that_never_comes_frees_its_place():
    with fakes.client(max_sessions=1, telephone_timeout_seconds=0.1) as http:
        admission = http.app.state.runtime.admission
        with admission.session(http.app.state.runtime.account):
            assert '<Reject reason="busy" />' in http.post(PATH, data=FORM).text
        assert "<Connect" in http.post(PATH, data=FORM).text
        asyncio.run(eventually(lambda: not admission.sessions))
        admission.draining = True
        assert '<Reject reason="busy" />' in http.post(PATH, data=FORM).text
