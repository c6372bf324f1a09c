import asyncio
import random
import re
import subprocess
import time
from pathlib import Path

import pytest
import soxr
from aiortc.rtp import RtpPacket
from aiosipua import parse_sdp

from tests import fakes
from tests.realtime.caller import CALLS, eventually
from tests.realtime.telephony.phone import (
    RATE,
    SIP_FLAGS,
    bound,
    calling,
    http_client,
    phone,
    ping,
    rtp_ports,
    sip_address,
    watching,
)
from tests.realtime.telephony.softphone import require

STOPPED, UNLISTED, OTHER = "output_audio_buffer.stopped", "127.0.0.3", "127.0.0.2"


@pytest.fixture(scope="module")
def listening(brain):
    with fakes.serve("--chat-url", brain.url, *SIP_FLAGS, OTHER) as running:
        yield running
        assert "Traceback" not in running.log


@pytest.fixture
async def pbx(listening):
    await eventually(lambda: not rtp_ports(listening))
    return listening


def words(call):
    found = fakes.words_in(soxr.resample(call.heard, RATE, 16_000))
    return "".join(word.text for word in found).strip()


def is_unread(*sockets):
    for each in sockets:
        with pytest.raises(BlockingIOError):
            each.recv(1)
    return True


async def test_spoken_turns_are_answered_though_packets_are_lost(pbx, brain):
    async def converse(text, tcp, law):
        async with calling(pbx, tcp=tcp, law=law) as call, watching(pbx, call.id) as side:
            call.lose(0.05)
            call.say(fakes.hum(text, RATE))
            await side.until(STOPPED)
            await eventually(lambda: words(call) == "kitchen light")
            await call.hang_up()
        assert text in [each["messages"][-1]["content"] for each in brain.requests]
        answer = next(each for each in call.messages if each.body)
        assert parse_sdp(answer.text).audio.formats == [str(law), "96"]
        assert ("transport=tcp" in answer.get_header("contact")) == tcp

    await asyncio.gather(converse("lazy dog", False, 0), converse("brown fox", True, 8))
    await eventually(lambda: not rtp_ports(pbx))


async def test_keys_interrupt_a_reply_and_make_one_turn(pbx, brain):
    async with calling(pbx) as call, watching(pbx, call.id) as side:
        await side.ask("Tell a story.")
        await eventually(call.audible)
        call.press("112#")
        await side.until("conversation.item.truncated")
        await side.until("response.done")
    keys = [e for e in side.events if e["type"] == "input_audio_buffer.dtmf_event_received"]
    assert [e["event"] for e in keys] == list("112#") and abs(
        keys[0]["received_at"] - time.time()
    ) < 300
    assert brain.requests[-1]["messages"][-1]["content"].endswith("(Keypad: 112#)")


async def test_a_repeated_invite_is_one_call_and_its_answer_is_repeated_until_the_ack(pbx):
    async with phone(pbx) as call:
        routes = {"Record-Route": "<sip:127.0.0.1;lr;n=1>, <sip:127.0.0.1;lr;n=2>"}
        call.send(invite := call.request("INVITE", call.sdp(), **routes))
        await eventually(lambda: sum(each.status_code == 200 for each in call.messages) > 1)
        call.send(invite)
        answer = await call.conclude(invite)
        assert await ping(pbx) == 200
        await eventually(lambda: len(rtp_ports(pbx)) == 1)
        assert {each.status_code for each in call.messages} == {100, 180, 200}
        assert (await call.final(call.request("CANCEL", about=invite))).status_code == 481

        call.answers = False  # so the BYE is repeated too
        async with http_client() as http:
            assert (await http.post(f"{pbx.url}{CALLS}/{call.id}/hangup")).is_success
        bye = await call.until_asked("BYE", 2)
        call.reply(bye, 200)
    expected = routes["Record-Route"].split(", ")
    assert answer.headers.get("record-route") == bye.headers.get("route") == expected
    assert bye.get_header("to") == invite.get_header("from") and not rtp_ports(pbx)


async def test_on_hold_the_reply_waits_and_music_is_not_heard(pbx):
    async with calling(pbx) as call, watching(pbx, call.id) as side:
        assert "a=recvonly" in (await call.invite(call.sdp(lines="a=sendonly"))).text
        await side.ask("Hello.")
        call.say(fakes.hum("fox", RATE))
        await side.until("response.done")
        await call.finish_saying()
        assert (await call.invite(call.sdp(formats="18"))).status_code == 488
        assert (
            "a=inactive"
            in (await call.final(call.request("UPDATE", call.sdp(lines="a=inactive")))).text
        )
        assert not call.audible()
        offer = await call.conclude(call.request("INVITE"), answer=call.sdp())
        await side.until(STOPPED)
        await eventually(lambda: words(call) == "kitchen light")
    assert parse_sdp(offer.text).audio.formats == ["0", "8", "96"]
    assert "input_audio_buffer.speech_started" not in [each["type"] for each in side.events]


async def test_sound_follows_a_caller_behind_nat_to_a_new_port(pbx):
    with bound(UNLISTED) as private, bound(UNLISTED) as next_private:
        async with calling(pbx, told=private.getsockname()) as call, phone(pbx) as moved:
            await eventually(lambda: call.sounds)
            await call.invite(call.sdp(next_private.getsockname()))
            count = len(call.sounds)
            await eventually(lambda: len(call.sounds) > count + 3)  # the old port still sends
            moved.far_end = call.far_end
            await eventually(lambda: moved.sounds)
        assert is_unread(private, next_private)


@pytest.mark.parametrize("method", ["INFO", "invite"])
async def test_an_unknown_method_is_refused_with_the_known_ones(pbx, method):
    async with phone(pbx) as call:
        refusal = await call.final(call.request(method, call.sdp()))
    assert refusal.status_code == 405 and "INVITE" in refusal.headers.get("allow")


@pytest.mark.parametrize(
    ("old", "new", "headers", "status"),
    [
        ("9 0 96", "9 18", {}, 488),
        ("RTP/AVP", "RTP/SAVP", {}, 488),
        ("m=audio ", "m=audio 9", {}, 488),
        ("m=audio", "m=video", {}, 488),
        ("t=0 0", "t=x y", {}, 400),
        ("", "", {"Require": "100rel"}, 420),
        ("", "", {"To": "<sip:agent@127.0.0.1>;tag=gone"}, 481),
    ],
)
async def test_an_invite_that_cannot_be_served_is_refused_and_holds_nothing(
    pbx, old, new, headers, status
):
    async with phone(pbx) as call:
        assert (await call.invite(call.sdp().replace(old, new), **headers)).status_code == status
    await eventually(lambda: not rtp_ports(pbx))


async def test_an_address_that_is_not_listed_is_neither_heard_nor_sent_anything(pbx):
    async with phone(pbx, host=UNLISTED) as stranger, phone(pbx, host=UNLISTED, tcp=True) as other:
        stranger.request("INVITE", stranger.sdp())
        await eventually(lambda: f"SIP from {UNLISTED} is ignored" in pbx.log)
        with other.sip.dup() as same:
            assert not await asyncio.wait_for(asyncio.get_running_loop().sock_recv(same, 1), 60)
        assert await ping(pbx) == 200 and not stranger.messages and not rtp_ports(pbx)

    with bound(UNLISTED) as bystander, bound(OTHER) as neighbour:
        there = "{}:{}".format(*bystander.getsockname())
        via = f"SIP/2.0/UDP {there};branch=z9hG4bK1;rport;received={UNLISTED};maddr={UNLISTED}"
        aimed = {"Via": via, "Contact": f"<sip:{there}>", "Record-Route": f"<sip:{there};lr>"}
        async with phone(pbx) as call, http_client() as http:
            call.sends = False
            await call.invite(call.sdp(bystander.getsockname()), **aimed)
            for each in (bystander, neighbour):  # neither may draw the call's sound to itself
                each.sendto(RtpPacket(payload=bytes(160)).serialize(), call.far_end)
            call.sends = True  # as from behind NAT
            await eventually(lambda: len(call.sounds) > 5)
            await http.post(f"{pbx.url}{CALLS}/{call.id}/hangup")
            await call.until_asked("BYE")
        assert is_unread(bystander, neighbour)


async def test_malformed_packets_leave_a_call_and_the_port_as_they_were(pbx):
    dice = random.Random(0)

    def spoiled(data):
        """The Via stays whole, so that replies come back to this test."""
        at = dice.randrange(data.index(b"From:"), len(data))
        junk = dice.choice([b"", b"\r\n", b"9" * 9, b":", b"\xff"])
        return data[:at] + junk + data[at + dice.randrange(30) :]

    async with calling(pbx) as call, watching(pbx, call.id) as side, phone(pbx) as other:
        sound = RtpPacket(payload_type=96, ssrc=7, payload=b"\x63").serialize()
        await other.final(other.request("OPTIONS", Via="SIP/2.0/UDP 127.0.0.1:99999;branch=z9"))
        for count in range(150):
            method = dice.choice(
                ["BYE", "OPTIONS", "REFER", "NOTIFY", "UPDATE", "ACK", "PRACK", "X"]
            )
            other.send(spoiled(bytes(other.request(method, other.sdp()))))
            other.send(dice.randbytes(count))
            call.rtp.sendto(dice.choice([sound, dice.randbytes(dice.randrange(40))]), call.far_end)
            if count % 10 == 9:  # or a slow server's buffer would overflow, and lose a ping
                assert await ping(pbx) == 200
        call.press("#")
        await side.until("input_audio_buffer.dtmf_event_received")


@pytest.mark.parametrize("report", ["200 OK", "486 Busy Here"])
async def test_a_transfer_ends_the_call_only_if_it_succeeds(pbx, report):
    async with calling(pbx) as call, http_client(base_url=f"{pbx.url}{CALLS}") as http:
        bad = await http.post(f"/{call.id}/refer", json={"target_uri": "sip:a>\r\nX: y"})
        assert bad.json()["error"]["param"] == "target_uri"
        asking = asyncio.create_task(http.post(f"/{call.id}/refer", json={"target_uri": "+1555"}))
        assert (await call.until_asked("REFER")).get_header("refer-to") == "<tel:+1555>"
        for status in ("100 Trying", report):
            call.request("NOTIFY", f"SIP/2.0 {status}\r\n", Event="refer")
        if report == "200 OK":
            assert (await asking).is_success and await call.until_asked("BYE")
        else:
            assert "status 486" in (await asking).json()["error"]["message"]
            await call.hang_up()


@pytest.mark.parametrize("transport", ["u1", "t1"])
async def test_sipp_completes_its_scenario(pbx, transport, tmp_path):
    require("sipp")
    here = "-i 127.0.0.1 -mi 127.0.0.1 -ci 127.0.0.1 -bind_local -nostdin -m 5 -r 50 -timeout 120"
    command = "sipp", "{}:{}".format(*sip_address(pbx)), *here.split(), "-t", transport
    command += "-sf", Path(__file__).with_name("scenario.xml"), "-timeout_error"
    done = await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode() + done.stdout.decode()
    assert re.search(rb"Successful call .*\| +5\b", done.stdout)
    await eventually(lambda: not rtp_ports(pbx))


async def test_a_source_that_counts_anew_and_leaves_its_pauses_out_is_heard(pbx, brain):
    async with calling(pbx) as call, watching(pbx, call.id) as side:
        await eventually(lambda: len(call.sounds) > 3)
        call.packet.ssrc, call.packet.sequence_number, call.sends = 8, 65_300, False
        call.send_rtp(13, b"\x50")  # comfort noise
        call.say(fakes.hum("fox", RATE))
        await side.until("response.done")
    assert brain.requests[-1]["messages"][-1]["content"].endswith("fox")


@pytest.mark.slow
async def test_keys_without_a_hash_are_a_turn_after_a_pause_even_if_the_line_goes_quiet(pbx, brain):
    async with calling(pbx) as call, watching(pbx, call.id) as side:
        call.sends = False
        call.press("42")
        await side.until("response.done")
    assert brain.requests[-1]["messages"][-1]["content"] == "(Keypad: 42)"
