import asyncio
import json
import re
import signal
import socket

import httpx
import openai
import psutil
import pytest
from aioice import stun
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from antiphon.config.calls import CallArgs
from antiphon.errors import StartupError
from tests import fakes, support
from tests.chat.scripted_server import storyteller
from tests.realtime.caller import CALLS, RATE, SDP, caller, calling, eventually
from tests.realtime.wire import COMPLETED

STORY = "Once upon a time, " + "a dragon flew over the hills and far away. " * 16 + "The end."
KEY, OTHER_KEY = "first", "second"
TRANSCRIBING = {"type": "transcription", "audio": {"input": {"transcription": {"language": "en"}}}}


@pytest.fixture(scope="module")
def brain():
    with storyteller(STORY, "Hello there.") as brain:
        yield brain


@pytest.fixture(scope="module")
def agent(brain):
    with fakes.serve("--chat-url", brain.url, "--api-key", KEY, OTHER_KEY) as running:
        yield running
        assert "Traceback" not in running.log


@pytest.fixture(scope="module")
def one_port():
    """One port for calls, and little patience."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = "--webrtc-ports", port, "--webrtc-timeout-seconds", 3
    with support.serve(*support.NO_MODELS, *flags) as running:
        running.port = port
        yield running
        assert "Traceback" not in running.log


@pytest.fixture
async def bare(one_port):
    await eventually(lambda: not ports(one_port))
    return one_port


def sdk(server, key=KEY):
    return openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0)


def ports(server):
    return [each.laddr.port for each in psutil.Process(server.process.pid).net_connections("udp")]


def ask(call, text):
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    call.send("conversation.item.create", item=item)
    call.send("response.create")


async def test_a_spoken_turn_is_answered_on_the_track(agent, brain):
    async with calling(agent.url, key=KEY) as call:
        call.voice.say(fakes.hum("the lazy dog", RATE))
        started = await call.until("output_audio_buffer.started")
        stopped = await call.until("output_audio_buffer.stopped")
    assert "lazy dog" in brain.requests[-1]["messages"][-1]["content"]
    assert started["response_id"] == stopped["response_id"] and len(call.audible()) > 8
    types = [event["type"] for event in call.events]
    assert "response.done" in types and "response.output_audio.delta" not in types


@pytest.mark.parametrize("by", ["speech", "clear", "truncate"])
async def test_an_interruption_stops_the_sound_and_keeps_what_was_heard(agent, brain, by):
    async with calling(agent.url, key=KEY) as call:
        ask(call, "Tell a story.")
        await eventually(lambda: len(call.audible()) > 25)
        if by == "speech":
            call.voice.say(fakes.hum("please turn on kitchen light", RATE))
        elif by == "clear":
            call.send("output_audio_buffer.clear")
        else:
            id = (await call.until("response.output_item.added"))["item"]["id"]
            call.send("conversation.item.truncate", item_id=id, content_index=0, audio_end_ms=900)
        await call.until("output_audio_buffer.cleared")
        cut = await call.until("conversation.item.truncated")
        played = sum(at >= call.audible()[0] for at, _ in call.sounds) * 40
        if by != "speech":
            ask(call, "Thanks.")
        await call.until("output_audio_buffer.stopped")
    assert 1000 <= cut["audio_end_ms"] <= played + 200
    kept = next(m for m in brain.requests[-1]["messages"] if m["role"] == "assistant")["content"]
    assert STORY.startswith(kept) and 5 < len(kept) < 300


async def test_words_survive_lost_packets_and_a_sender_that_pauses(server):
    async with calling(server.url, TRANSCRIBING) as call:
        call.lose(0.05)
        call.voice.say(support.speak("Please close the door and open the window.", RATE))
        call.voice.unmuted.clear()
        final = await call.until(COMPLETED)
        assert await call.reported_loss() > 0.01
    assert (
        support.error_rate("please close the door and open the window", final["transcript"]) < 0.2
    )


async def test_the_sdk_opens_a_call_and_steers_it_from_the_side_and_hangs_up(agent):
    async with caller(channel=False) as call, sdk(agent) as client:
        session = {"type": "realtime", "instructions": "Be brief."}
        made = await client.realtime.calls.create(sdp=await call.offer(), session=session)
        await call.take(made.text)
        id = made.response.headers["location"].rpartition("/")[2]
        async with client.realtime.connect(call_id=id) as side:
            assert (await side.recv()).session.instructions == "Be brief."
            await side.response.create()
            while (await side.recv()).type != "output_audio_buffer.stopped":
                pass
            await client.realtime.calls.hangup(id)
            assert "input_audio_buffer.committed" in [event.type async for event in side]
        assert call.audible()
        await eventually(lambda: call.peer.connectionState == "closed")
        with pytest.raises(openai.NotFoundError, match="no call"):
            await client.realtime.calls.hangup(id)


async def test_responses_that_are_made_at_once_play_one_after_another(agent):
    hello = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
    async with calling(agent.url, key=KEY) as call:
        for _ in range(2):
            call.send("response.create", response={"conversation": "none", "input": [hello]})
        for _ in range(2):
            await call.until("output_audio_buffer.stopped")
    ids = [e["response_id"] for e in call.events if e["type"].startswith("output_audio_buffer")]
    assert len(ids) == 4 and ids[0] == ids[1] != ids[2] == ids[3]


async def test_a_hang_up_gives_the_words_so_far(agent):
    manual = {"transcription": {"language": "en"}, "turn_detection": None}
    session = TRANSCRIBING | {"audio": {"input": manual}}
    async with calling(agent.url, session, KEY) as call, sdk(agent) as client:
        call.voice.say(fakes.tones("the lazy dog", 0.3, rate=RATE))
        await eventually(lambda: not call.voice.waiting)
        await client.realtime.calls.hangup(call.id)
        assert "lazy dog" in (await call.until(COMPLETED))["transcript"]


async def test_openai_s_channel_is_preferred_to_an_earlier_one(bare):
    async with caller(channel=False) as call:
        call.peer.createDataChannel("other")
        call.peer.createDataChannel("oai-events").on("message", call.events.append)
        await call.dial(bare.url)
        await eventually(lambda: call.events)
        assert "session.created" in call.events[0]


async def test_packets_do_not_keep_a_call_that_never_connects(bare):
    async with caller() as call, httpx.AsyncClient() as http:
        answer = (await http.post(bare.url + CALLS, content=(offer := await call.offer()))).text
    ours, theirs = (re.search(r"ice-ufrag:(\S+)", each)[1] for each in (offer, answer))
    probe = stun.Message(stun.Method.BINDING, stun.Class.REQUEST)
    probe.attributes |= {"USERNAME": f"{theirs}:{ours}", "PRIORITY": 1, "ICE-CONTROLLING": 1}
    probe.add_message_integrity(re.search(r"ice-pwd:(\S+)", answer)[1].encode())
    with socket.socket(type=socket.SOCK_DGRAM) as line:
        line.sendto(bytes(probe), ("127.0.0.1", bare.port))
        await eventually(
            lambda: line.sendto(b"x" * 99, ("127.0.0.1", bare.port)) and not ports(bare), 20
        )


async def test_a_client_secret_opens_a_call_that_only_its_holder_and_its_minter_reach(agent):
    async with sdk(agent) as client:
        secrets = [
            (await client.realtime.client_secrets.create(session=TRANSCRIBING)).value for _ in "12"
        ]

    async def watch(key):
        url, headers = f"{agent.socket_url}?call_id={call.id}", {"authorization": f"Bearer {key}"}
        try:
            async with connect(url, additional_headers=headers) as side:
                return json.loads(await side.recv())["session"]["type"]
        except InvalidStatus as refusal:
            return refusal.response.status_code

    async with calling(agent.url, key=secrets[0]) as call, httpx.AsyncClient() as http:
        keys = KEY, secrets[0], OTHER_KEY, secrets[1], "ek_forged", "wrong"
        assert [await watch(key) for key in keys] == ["transcription"] * 2 + [404] * 2 + [401] * 2
        for key, path, status in (("ek_forged", "", 401), (OTHER_KEY, f"/{call.id}/hangup", 404)):
            headers = {"authorization": f"Bearer {key}"}
            assert (
                await http.post(agent.url + CALLS + path, headers=headers)
            ).status_code == status


async def test_a_bad_event_leaves_the_call_open(agent):
    async with calling(agent.url, key=KEY) as call:
        call.channel.send(b"{")
        assert (await call.until("error"))["error"]["code"] == "invalid_json"
        call.send("input_audio_buffer.append", audio="AAAA")
        assert "track" in (await call.until("error"))["error"]["message"]
        call.peer.createDataChannel("another")
        ask(call, "Hello.")
        await call.until("output_audio_buffer.stopped")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda _: "hello", "not SDP"),
        (lambda sdp: sdp.replace("opus", "other"), "Opus"),
        (lambda sdp: sdp.replace("m=audio", "m=video"), "video"),
        (lambda sdp: re.sub("a=group.*\n", "", sdp), "BUNDLE"),
        (lambda sdp: re.sub("a=(group|mid).*\n", "", sdp), "BUNDLE"),
        (lambda sdp: sdp.replace("BUNDLE 0", "BUNDLE other 0"), "BUNDLE"),
        (lambda sdp: sdp + "m=video 9 UDP/TLS/RTP/SAVPF 96\r\n" * 20, "sections"),
        (lambda sdp: re.sub("a=fingerprint.*\n", "", sdp), "fingerprint"),
        (lambda sdp: re.sub("a=ice-pwd.*\n", "", sdp), "not valid SDP"),
        (lambda sdp: sdp + "a=x\r\n" * 20_000, "longer"),
    ],
)
async def test_a_bad_offer_is_refused_and_holds_nothing(bare, spoil, cause):
    async with caller() as call, httpx.AsyncClient() as http:
        reply = await http.post(bare.url + CALLS, content=spoil(await call.offer()), headers=SDP)
    assert reply.status_code == 400 and cause in reply.json()["error"]["message"]
    assert ports(bare) == []


async def test_a_call_that_never_connects_holds_its_port_only_for_a_while(bare):
    async with caller() as call, httpx.AsyncClient() as http:
        offer = await call.offer()
        first, second = [await http.post(bare.url + CALLS, content=offer) for _ in range(2)]
    assert f"127.0.0.1 {bare.port} typ host" in first.text and ports(bare) == [bare.port]
    assert second.status_code == 503 and "--webrtc-ports" in second.text
    await eventually(lambda: not ports(bare))


@pytest.mark.parametrize("how", ["hangs up", "vanishes"])
async def test_a_caller_who_leaves_frees_its_port(bare, how):
    async with calling(bare.url) as call:
        if how == "vanishes":
            call.peer.getSenders()[0].transport.transport._send = lambda _: asyncio.sleep(0)
            await eventually(lambda: not ports(bare))
    await eventually(lambda: not ports(bare), 2.5)


@pytest.mark.parametrize("allowed", [(), ("--webrtc-allowed-networks", "127.0.0.0/8")])
async def test_an_offer_s_addresses_get_packets_only_if_they_are_allowed(allowed):
    with (
        support.serve(*support.NO_MODELS, *allowed) as server,
        socket.socket(type=socket.SOCK_DGRAM) as bystander,
    ):
        bystander.bind(("127.0.0.1", 0))
        bystander.settimeout(10 if allowed else 1)
        async with caller() as call:
            aimed = f"127.0.0.1 {bystander.getsockname()[1]} typ"
            await call.dial(
                server.url, offer=re.sub(r"127.0.0.1 \d+ typ", aimed, await call.offer())
            )
            await call.until("session.created")
        try:
            assert bystander.recv(2000) and allowed
        except TimeoutError:
            assert not allowed


async def test_the_answer_gives_the_public_address_and_the_one_that_stun_reports():
    def reflect():
        data, source = mirror.recvfrom(2000)
        id = stun.parse_message(data).transaction_id
        reply = stun.Message(stun.Method.BINDING, stun.Class.RESPONSE, id)
        reply.attributes["XOR-MAPPED-ADDRESS"] = ("127.0.0.3", 4000)
        mirror.sendto(bytes(reply), source)

    with socket.socket(type=socket.SOCK_DGRAM) as mirror:
        mirror.bind(("127.0.0.1", 0))
        mirror.settimeout(60)
        flags = "--webrtc-ice-servers", f"stun:127.0.0.1:{mirror.getsockname()[1]}"
        flags += "--webrtc-host", "127.0.0.1", "--webrtc-public-address", "127.0.0.1", "127.0.0.2"
        with support.serve(*support.NO_MODELS, *flags) as server:
            async with caller() as call:
                await asyncio.gather(asyncio.to_thread(reflect), call.dial(server.url))
                await call.until("session.created")
    assert re.search(r"127.0.0.2 \d+ typ host", call.answer)
    assert "127.0.0.3 4000 typ srflx" in call.answer


async def test_a_call_counts_as_a_session_and_is_heard_out_in_a_drain():
    with fakes.serve("--max-sessions", 1, "--drain-seconds", 1) as server:
        manual = {"transcription": {"language": "en"}, "turn_detection": None}
        async with calling(server.url, TRANSCRIBING | {"audio": {"input": manual}}) as call:
            with pytest.raises(InvalidStatus, match="503"):
                await connect(server.socket_url)
            call.voice.say(fakes.hum("the lazy dog", RATE))
            await eventually(lambda: not call.voice.waiting)
            server.process.send_signal(signal.SIGTERM)
            assert "lazy dog" in (await call.until(COMPLETED))["transcript"]
        assert server.process.wait(30) == 0


async def test_the_controls_of_a_telephone_call_are_refused(agent):
    async with calling(agent.url, key=KEY) as call, sdk(agent) as client:
        with pytest.raises(openai.BadRequestError, match="no longer rings"):
            await client.realtime.calls.reject(call.id)
        with pytest.raises(openai.BadRequestError, match="Only a telephone call"):
            await client.realtime.calls.refer(call.id, target_uri="tel:+1")


def test_public_allows_no_private_special_or_named_address():
    args = CallArgs(webrtc_allowed_networks=("public", "10.1.0.0/16"))
    refused = "10.2.0.1", "127.0.0.1", "::ffff:192.168.0.1", "224.0.0.251", "fe80::1", "a.local"
    assert args.allows("9.9.9.9") and args.allows("10.1.2.3") and not any(map(args.allows, refused))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"webrtc_ports": "9-1"}, "FIRST-LAST"),
        ({"webrtc_ports": "any"}, "FIRST-LAST"),
        ({"webrtc_host": "0.0.0.0"}, "--webrtc-public-address"),
        ({"webrtc_public_address": ("example.org",)}, "numeric"),
        ({"webrtc_allowed_networks": ("all",)}, "numeric"),
        ({"webrtc_ice_servers": ("example.org",)}, "stun:HOST:PORT"),
        ({"webrtc_ice_servers": ("turn:example.org",)}, "--webrtc-allowed-networks"),
    ],
)
def test_a_flag_that_cannot_work_is_refused(given, cause):
    with pytest.raises(StartupError, match=cause):
        CallArgs(**given)
