"""Calls that are dropped at every stage, to a server with `FLAGS`, `agent` and `script`."""

import asyncio
import contextlib
import gc
import itertools
import os
import signal

from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.agents.support import BY_COMMAND, write_agent
from tests.chat.scripted_server import calls, says
from tests.realtime.caller import eventually
from tests.realtime.telephony import carrier
from tests.realtime.telephony.phone import phone, rtp_ports

HOST = "127.0.0.4"  # of these callers alone, since the server goes on sending to those that vanish
FLAGS = "--telephone-timeout-seconds", 3, "--sip-allowed-networks", HOST
AGENT, AT_ONCE = "dropped", 10


def agent(folder):
    return write_agent(folder, AGENT, greeting="Hello.", tools=[BY_COMMAND])


def script(body):
    """A key runs a tool."""
    is_key = body["messages"][-1]["content"].endswith("#)")
    return calls("order", {"drink": "tea"}) if is_key else says("Fox.")


async def over_sip(server, stage, speech, says_bye):
    async with phone(server, host=HOST, tcp=stage % 2 == 0) as call:
        invite = call.request("INVITE", call.sdp(formats="18" if stage == 0 else None), user=AGENT)
        if stage == 1:
            call.request("CANCEL", about=invite)
        elif stage == 2:  # answered, and never acknowledged
            await call.final(invite)
        else:
            await call.conclude(invite)
        if stage == 4:
            await eventually(lambda: len(call.sounds) > 5 or call.asked("BYE"))
        elif stage == 5:
            call.say(speech[: len(speech) // 3])
            await call.finish_saying()
        elif stage == 6:
            call.press("1#")
            await asyncio.sleep(0.1)
        elif stage == 7:
            await call.invite(call.sdp(lines="a=sendonly"))
        if says_bye and call.to:
            call.request("BYE")


async def over_twilio(server, stage, speech, says_stop):
    verb = await carrier.ring(server, f"?agent={AGENT}")
    if not stage:  # its socket never comes
        return
    with contextlib.suppress(InvalidStatus, ConnectionClosed):  # a stalled caller is timed out
        async with carrier.streaming(verb) as call:
            await call.say(speech[: len(speech) // 3])
            if says_stop:
                await call.send("stop")


async def drop_calls(server, count, speech):
    """Half of the callers hang up, and the others vanish. Returns once the server is idle."""
    stages = [*((over_sip, stage) for stage in range(8)), (over_twilio, 0), (over_twilio, 1)]
    places = asyncio.Semaphore(AT_ONCE)

    async def drop(line, stage, politely):
        async with places:
            await line(server, stage, speech, politely)

    ways = itertools.cycle([(*each, politely) for politely in (True, False) for each in stages])
    await asyncio.gather(*(drop(*way) for way in itertools.islice(ways, count)))
    async with asyncio.timeout(120):
        while rtp_ports(server) or server.load()["sessions"]:  # noqa: ASYNC110
            await asyncio.sleep(0.2)


@contextlib.contextmanager
def counting():
    """Within a server on the fakes, SIGUSR1 prints the number of its tasks and of its calls."""
    from antiphon.realtime.driver import Driver
    from antiphon.realtime.telephony.line import TelephoneLine
    from tests import fakes

    def report(*_):
        gc.collect()
        calls = sum(issubclass(type(each), Driver | TelephoneLine) for each in gc.get_objects())
        os.write(1, f"Held: {len(asyncio.all_tasks())} {calls}\n".encode())

    signal.signal(
        signal.SIGUSR1, lambda *_: asyncio.get_running_loop().call_soon_threadsafe(report)
    )
    with fakes.installed():
        yield
