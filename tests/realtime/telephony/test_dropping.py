import asyncio
import re
import signal

import psutil
import pytest

from tests import fakes, support
from tests.chat.scripted_server import scripted_server
from tests.realtime.caller import eventually
from tests.realtime.telephony import dropping
from tests.realtime.telephony.phone import RATE, SIP_FLAGS


@pytest.mark.slow
async def test_calls_that_are_dropped_at_every_stage_leave_nothing(tmp_path):
    async def held():
        reports = server.log.count("Held:")
        server.process.send_signal(signal.SIGUSR1)
        await eventually(lambda: len(re.findall(r"Held: .*\n", server.log)) > reports)
        tasks, calls = map(int, re.findall(r"Held: (\d+) (\d+)", server.log)[-1])
        return tasks, calls, len(process.children(recursive=True))

    flags = "--speech-model", fakes.speech_model(), "--voice", "hum", "--chat-model", "none"
    flags += "--turn-model", "none", "--agent", dropping.agent(tmp_path), *dropping.FLAGS
    with (
        scripted_server() as brain,
        support.serve(
            *flags, *SIP_FLAGS, "--chat-url", brain.url, within=dropping.counting
        ) as server,
    ):
        brain.script, process = dropping.script, psutil.Process(server.process.pid)
        speech = fakes.hum("the lazy dog", RATE)
        await dropping.drop_calls(server, 10, speech)
        tasks, _, children = await held()
        await dropping.drop_calls(server, 200, speech)
        async with asyncio.timeout(60):
            while (now := await held())[0] > tasks or now[1:] != (0, children):  # noqa: ASYNC110
                await asyncio.sleep(0.5)
        assert "Traceback" not in server.log and server.log.count("is answered") > 150
