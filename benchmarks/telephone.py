"""A telephone call beside a socket: its waits, its cost, its lost packets, and what it leaves.

python -m benchmarks.telephone [waits interruptions cost losses leftovers] [--count N]
"""

import argparse
import asyncio
import contextlib
import tempfile
import time
from statistics import median
from typing import Any

import numpy as np
import psutil

from antiphon.cli.bench import voice
from antiphon.cli.bench.target import PAUSE, Target, speech_end
from benchmarks import common
from benchmarks.voice import QUESTIONS, speech
from tests import support
from tests.agents.support import write_agent
from tests.chat.scripted_server import says, scripted_server
from tests.realtime.caller import eventually
from tests.realtime.telephony import carrier, dropping
from tests.realtime.telephony.phone import RATE, SIP_FLAGS, Phone, calling, watching
from tests.realtime.wire import COMPLETED

HEARING = {"transcription": {"language": "en"}}
BACKCHANNELS = "Okay.", "Yeah.", "Right.", "Uh-huh.", "I see."
DROPPED = 200
STORY, CALLS, COST_SECONDS = "Tell a story.", 12, 6


async def waits(server: support.Server, count: int) -> None:
    """The two take turns, and get the same reply. Each is timed to its first audible frame."""
    over_sip, over_socket = [], []
    for text in QUESTIONS[:count]:
        question = speech(text, RATE)
        async with voice.call(Target(server.url), "pcmu", "en") as line:
            exchange = await voice.ask(line, question)
            over_socket.append(exchange.wait + np.argmax(np.abs(exchange.audio) > 0.01) // 160 / 50)
        async with calling(server) as call:
            asked = call.say(np.pad(question, (RATE // 2, 0))) + 0.5 + speech_end(question, RATE)
            await eventually(lambda asked=asked: call.audible(asked))
            over_sip.append(call.audible(asked)[0] - asked - PAUSE)
    for name, seconds in (("SIP", over_sip), ("a socket", over_socket)):
        common.report(f"End of the pause to first sound over {name}", 1e3 * median(seconds), "ms")


def played(call: Phone) -> list[float]:
    """The times of the packets that held a reply, even the near silence between its words."""
    return [at for at, sound in call.sounds if sound.any()]


async def interruptions(server: support.Server, count: int) -> None:
    """From the first sound of the caller, or the key, to the last packet of the reply."""
    delays: dict[str, list[float]] = {"Speech": [], "A key": []}
    for text in QUESTIONS[:count]:
        question = speech(text, RATE)
        for by, seconds in delays.items():
            async with calling(server) as call, watching(server, call.id) as side:
                await side.ask(STORY)
                await eventually(lambda: len(call.audible()) > 15)
                if by == "Speech":
                    began = call.say(question) + np.argmax(np.abs(question) > 0.01) / RATE
                else:
                    began = time.monotonic()
                    call.press("1")
                await side.until("output_audio_buffer.cleared")
                await asyncio.sleep(0.1)
                seconds.append(played(call)[-1] - began)
    for by, seconds in delays.items():
        common.report(f"{by} to silence on the line, median", 1e3 * median(seconds), "ms")
        common.report(f"The slowest of those {count}", 1e3 * max(seconds), "ms")
    gaps = []
    async with calling(server) as call, watching(server, call.id) as side:
        await side.ask(STORY)
        await side.until("response.done")
        for text in BACKCHANNELS:
            began = call.say(np.pad(speech(text, RATE), (0, RATE)))
            await call.finish_saying()
            gaps.append(
                max(np.diff([began, *(at for at in played(call) if at > began), time.monotonic()]))
            )
    common.report(
        f"The reply's pause for {len(gaps)} backchannels, median", 1e3 * median(gaps), "ms"
    )


@contextlib.asynccontextmanager
async def twilio_call(server: support.Server):
    async def send_silence() -> None:
        while True:
            await asyncio.gather(call.say(support.silence(0.02, RATE)), asyncio.sleep(0.019))

    async with carrier.streaming(await carrier.ring(server)) as call:
        sending = asyncio.create_task(send_silence())
        yield call
        sending.cancel()


async def cost(server: support.Server, _: int) -> None:
    """Of calls that play a reply, once it is synthesised. The models run on the other threads."""
    process = psutil.Process(server.process.pid)

    def used() -> np.ndarray:
        loop = next(each for each in process.threads() if each.id == process.pid)
        return np.array([loop.user_time + loop.system_time, sum(process.cpu_times()[:2])])

    for name, dial, count in (
        ("SIP", calling, 1),
        ("SIP", calling, CALLS),
        ("Twilio", twilio_call, 1),
    ):
        async with contextlib.AsyncExitStack() as held:
            calls = [await held.enter_async_context(dial(server)) for _ in range(count)]
            for call in calls:
                if count > 1:  # on hold, its reply waits for the others
                    await call.invite(call.sdp(lines="a=inactive"))
                async with watching(server, call.id) as side:
                    await side.ask(STORY)
                    await side.until("response.done")
            for call in calls if count > 1 else ():
                await call.invite()
            before = used()
            await asyncio.sleep(COST_SECONDS)
            shares = 100 * (used() - before) / COST_SECONDS / count
            assert all(call.heard[-RATE:].max() > 0.01 for call in calls), "a reply ended too soon"
        for part, share in zip(("the event loop", "the whole server"), shares, strict=True):
            common.report(f"A {name} call, with {count} open: CPU of {part}", share, "% of a core")


async def losses(server: support.Server, count: int) -> None:
    clips = sorted(common.sentences(), key=lambda clip: len(clip.text))[: 4 * count]
    session = {"audio": {"input": HEARING | {"turn_detection": None}}}

    async def hear(clip: common.Recording, share: float, seed: int) -> str:
        async with places, calling(server) as call, watching(server, call.id) as side:
            await side.send("session.update", session=session)
            await side.until("session.updated")
            call.lose(share, seed)
            call.say(np.pad(clip.samples(RATE), (0, RATE // 5)))
            await call.finish_saying()
            await side.send("input_audio_buffer.commit")
            return (await side.until(COMPLETED))["transcript"]

    places = asyncio.Semaphore(8)
    for share in (0, 0.05):
        heard = await asyncio.gather(*(hear(clip, share, seed) for seed, clip in enumerate(clips)))
        errors = common.word_error_rate([clip.text for clip in clips], heard)
        common.report(f"WER of {len(clips)} sentences, {share:.0%} of packets lost", errors, "%")


async def leftovers(server: support.Server, count: int) -> None:
    process, calls = psutil.Process(server.process.pid), min(DROPPED, 40 * count)

    async def held_after(calls: int) -> list[float]:
        await dropping.drop_calls(server, calls, speech(QUESTIONS[0], RATE))
        await asyncio.sleep(1)  # for connections that have just been closed
        children = len(process.children(recursive=True))
        return [process.memory_info().rss / 1e6, process.num_fds(), process.num_threads(), children]

    before, after = await held_after(calls // 2), await held_after(calls)
    memory, *counts = np.subtract(after, before).tolist()
    common.report(f"Memory added by {calls} more calls, dropped at every stage", memory, "MB")
    for name, left in zip(("Ports and files", "Threads", "Processes"), counts, strict=True):
        common.report(f"{name} that they leave", left, "in all")


PARTS = {each.__name__: each for each in (waits, interruptions, cost, losses, leftovers)}


def script(body: dict[str, Any]) -> list[Any]:
    if body.get("tools"):
        return dropping.script(body)
    is_story = body["messages"][-1]["content"] == STORY
    return says(
        "A dragon flew over the hills and far away. " * 5
        if is_story
        else "That is a good question."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--count", type=int, default=6, help="turns for each timing")
    args = parser.parse_args()
    with scripted_server() as brain, tempfile.TemporaryDirectory() as folder:
        brain.script = script
        flags = "--chat-model", "none", "--chat-url", brain.url, "--voice", support.VOICE
        agents = write_agent(folder, "plain", language="en"), dropping.agent(folder)
        with support.serve(*flags, *SIP_FLAGS, *dropping.FLAGS, "--agent", *agents) as server:
            for name in args.parts:
                asyncio.run(PARTS[name](server, args.count))


if __name__ == "__main__":
    main()
