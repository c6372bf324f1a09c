"""Calls that the server declines or gives up on."""

import asyncio
import contextlib
import signal
import socket
from types import SimpleNamespace
from unittest import mock

import pytest

from antiphon import create_app
from antiphon.errors import StartupError
from antiphon.realtime.telephony.line import TelephoneLine
from antiphon.server.routes.realtime import telephone
from tests import fakes
from tests.realtime.caller import eventually
from tests.realtime.telephony.phone import (
    SIP_FLAGS,
    bound,
    calling,
    phone,
    ping,
    rtp_ports,
)

OTHER = "127.0.0.2"


@pytest.mark.slow
async def test_a_caller_who_vanishes_is_freed_and_one_on_hold_is_kept_while_it_answers():
    with fakes.serve(*SIP_FLAGS, "--telephone-timeout-seconds", 4) as server:
        async with calling(server) as held, phone(server, tcp=True) as unacknowledged:
            await held.invite(held.sdp(lines="a=inactive"))
            await unacknowledged.final(unacknowledged.request("INVITE", unacknowledged.sdp()))
            assert (await unacknowledged.until_asked("BYE")).via[0].transport == "TCP"
            await held.until_asked("OPTIONS", 2)
            await eventually(lambda: len(rtp_ports(server)) == 1)
            held.answers = False
            await held.until_asked("BYE")
            assert not rtp_ports(server)


@pytest.mark.parametrize("lacks", ["an ACK", "a decision", "a port"])
async def test_a_call_that_lacks_something_is_ended(brain, monkeypatch, lacks):
    monkeypatch.setattr("aiosipua.transaction.T1", 0.1)
    monkeypatch.setattr("aiosipua.transaction.TIMER_H", 0.1)
    monkeypatch.setattr(TelephoneLine, "ring_seconds", 0.1)
    monkeypatch.setattr(telephone, "announce", mock.AsyncMock(return_value=True))
    options = {"sip_allowed_networks": "127.0.0.1", "telephone_timeout_seconds": 600}
    if lacks == "a decision":
        options |= {"call_webhook_url": brain.url, "call_webhook_secret": "s"}
    with contextlib.ExitStack() as stack:
        if lacks == "a port":
            while (port := stack.enter_context(bound()).getsockname()[1]) % 2:
                pass
            options["sip_rtp_ports"] = str(port)
        runtime = await asyncio.to_thread(stack.enter_context, fakes.runtime(**options))
        sockets = bound(), bound(type=socket.SOCK_STREAM)
        server = SimpleNamespace(log=f"SIP here, port {sockets[0].getsockname()[1]}")
        async with telephone.serving_sip(runtime, sockets), phone(server) as call:
            invite = call.request("INVITE", call.sdp())
            if lacks == "an ACK":
                await call.until_asked("BYE")
            else:
                assert (await call.conclude(invite)).status_code == (
                    486 if lacks == "a port" else 480
                )
            await eventually(lambda: not runtime.calls and runtime.admission.idle)


async def test_a_full_server_is_busy_and_a_draining_one_is_unavailable_and_says_goodbye():
    flags = "--max-sessions", 1, "--drain-seconds", 600, "--sip-public-address", OTHER
    with fakes.serve(*SIP_FLAGS, *flags) as server:
        async with phone(server) as call, phone(server) as second, phone(server) as third:
            call.sends = False
            answer = await call.invite()
            assert call.far_end[0] == OTHER and OTHER in answer.get_header("contact")
            invite = second.request("INVITE", second.sdp())  # the refusal is repeated until its ACK
            await eventually(
                lambda: [each.status_code for each in second.messages][1:3] == [486] * 2
            )
            await second.conclude(invite)
            server.process.send_signal(signal.SIGTERM)
            await eventually(lambda: "Draining" in server.log)
            assert (await third.invite()).status_code == await ping(server) == 503
            assert not call.asked("BYE")
            server.process.send_signal(signal.SIGTERM)
            await call.until_asked("BYE")
        assert server.process.wait(30) == 0 and "Traceback" not in server.log


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"sip_port": 5060}, "--sip-allowed-networks"),
        ({"sip_port": 5060, "sip_allowed_networks": OTHER}, "needs `antiphon serve`"),
        ({"sip_port": 5060, "sip_allowed_networks": OTHER, "max_replicas": 2}, "replicas"),
        ({"sip_allowed_networks": "public"}, "numeric"),
        ({"sip_host": "0.0.0.0"}, "--sip-public-address"),
        ({"sip_rtp_ports": "20001"}, "even port"),
        ({"twilio_public_url": "localhost"}, "https://"),
        ({"call_webhook_url": "http://localhost"}, "--call-webhook-secret"),
    ],
)
def test_a_flag_that_cannot_work_is_refused(given, cause):
    with pytest.raises(StartupError, match=cause):
        create_app(**given)
