"""How soon an agent with tools calls one or speaks, for one caller at speaking pace."""

from collections.abc import Sequence
from statistics import median

import soxr

from antiphon.audio.pcm import SAMPLE_RATE, Encoding
from antiphon.cli.bench.target import Target
from antiphon.cli.bench.voice import ask
from antiphon.errors import AntiphonError
from benchmarks import common, voice
from benchmarks.errands.caller import reply_of, session
from benchmarks.errands.cases import Errand


async def time_calls(target: Target, encoding: Encoding, orders: Sequence[Errand]) -> None:
    """The pause ends where the server says, as a recording's last word has no exact time."""
    waits = []
    for order in orders:
        async with session(target, order, encoding, "server_vad", "audio") as conn:
            async with conn.talking(soxr.resample(order.turns[0], SAMPLE_RATE, conn.rate)) as start:
                while True:  # a pause within the order may have started a reply too
                    ended, done = await conn.until("response.done")
                    if done["response"]["status"] != "cancelled":
                        break
            if reply_of(done["response"]).calls:
                last = {event["type"]: (at, event) for at, event in conn.events if at <= ended}
                pause_end = last["input_audio_buffer.speech_stopped"][1]["audio_end_ms"] / 1e3
                waits.append(last["response.function_call_arguments.done"][0] - start - pause_end)
    common.report("Timed orders that got a call", len(waits), f"of {len(orders)}")
    if waits:
        common.report("End of the pause to a finished call, median", 1e3 * median(waits), "ms")


async def time_replies(
    target: Target, encoding: Encoding, errand: Errand, questions: Sequence[str], p: float
) -> None:
    """Ask the errand's agent questions that need none of its tools."""
    exchanges = []
    for question in questions:
        async with session(target, errand, encoding, "server_vad", "audio") as conn:
            try:
                exchanges.append(await ask(conn, voice.speech(question, conn.rate)))
            except AntiphonError as error:  # as when the agent calls a tool and says nothing
                print(f"{question} {error}")
    common.report("Timed questions that got a spoken reply", len(exchanges), f"of {len(questions)}")
    if exchanges:
        wait = median(exchange.wait for exchange in exchanges)
        common.report("End of the pause to first sound, median", 1e3 * wait, "ms", 1e3 * p)
        gaps = sum(bool(exchange.gaps) for exchange in exchanges)
        common.report("Replies with a gap", gaps, f"of {len(exchanges)}")
