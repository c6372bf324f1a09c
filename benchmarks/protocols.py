"""The callers' side of real telephone calls, live through each protocol. Nothing here is timed.

python -m benchmarks.protocols [flags of antiphon serve]
"""

import asyncio
import base64
import functools
import json
import re
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

import numpy as np
import soxr
from websockets.asyncio.client import connect
from wyoming import asr, audio
from wyoming.client import AsyncTcpClient

from antiphon.audio import pcm
from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.cli.bench.target import map_concurrently
from benchmarks import common, scoreboard
from benchmarks.speech_sets import CALLER, Clip, Turn, call_side
from tests import support
from tests.realtime import caller

_CALLERS = 4


def chunks(clip: Clip) -> Iterator[bytes]:
    data = pcm.encode(np.pad(clip.samples, (0, 2 * SAMPLE_RATE)))
    return (data[at : at + 3200] for at in range(0, len(data), 3200))


async def _send(send: Callable[[Any], Awaitable[None]], messages: Iterable[Any]) -> None:
    """Runs beside the reading, as a server stops taking audio while its answers lie unread."""
    for message in messages:
        await send(message)


async def vllm(server: support.Server, clip: Clip) -> str:
    commit = {"type": "input_audio_buffer.commit"}
    appends = (
        {"type": "input_audio_buffer.append", "audio": base64.b64encode(chunk).decode()}
        for chunk in chunks(clip)
    )
    update = {"type": "session.update", "model": "whisper-1", "language": "en"}
    async with connect(server.socket_url) as socket:
        for event in (update, commit, *appends, commit | {"final": True}):
            await socket.send(json.dumps(event))
        while (event := json.loads(await socket.recv()))["type"] != "transcription.done":
            assert event["type"] != "error", event
    return event["text"]


async def deepgram(server: support.Server, clip: Clip) -> str:
    query = f"listen?encoding=linear16&sample_rate={SAMPLE_RATE}&language=en&punctuate=true"
    url = server.socket_url.replace("realtime", query)
    # A ping would wait behind the audio.
    async with (
        connect(url, ping_interval=None, compression=None) as socket,
        asyncio.TaskGroup() as tasks,
    ):
        tasks.create_task(_send(socket.send, [*chunks(clip), json.dumps({"type": "CloseStream"})]))
        finals = [event async for frame in socket if (event := json.loads(frame)).get("is_final")]
    return " ".join(final["channel"]["alternatives"][0]["transcript"] for final in finals)


async def wyoming(server: support.Server, clip: Clip) -> str:
    port, format = re.findall(r"Wyoming +127.0.0.1, port (\d+)", server.log)[0], (SAMPLE_RATE, 2, 1)
    start = asr.Transcribe(language="en"), audio.AudioStart(*format)
    sound = (audio.AudioChunk(*format, chunk) for chunk in chunks(clip))
    events = (each.event() for each in (*start, *sound, audio.AudioStop()))
    async with AsyncTcpClient("127.0.0.1", int(port)) as client, asyncio.TaskGroup() as tasks:
        tasks.create_task(_send(client.write_event, events))
        while (event := await client.read_event()).type != "transcript":
            assert event.type != "error", event
    return event.data["text"]


async def webrtc(server: support.Server, clip: Clip) -> str:
    """The call goes through Opus, at speaking pace."""
    session = {"type": "transcription", "audio": {"input": {"transcription": {"language": "en"}}}}
    async with caller.calling(server.url, session) as call:
        call.voice.say(soxr.resample(clip.samples, SAMPLE_RATE, caller.RATE))
        await caller.eventually(lambda: not call.voice.waiting, seconds=600)
        await asyncio.sleep(2)  # the pause that ends its last turn
        call.send("antiphon.mark", name="end")
        await call.until("antiphon.mark")
    return " ".join(e["transcript"] for e in call.events if e["type"].endswith("on.completed"))


def main() -> None:
    clips = call_side(CALLER)
    with support.serve(*common.SPEECH_ONLY, "--wyoming-port", 0, *sys.argv[1:]) as server:
        for protocol in (vllm, deepgram, wyoming, webrtc):
            texts = asyncio.run(
                map_concurrently(clips, _CALLERS, functools.partial(protocol, server))
            )
            heard = [scoreboard.Heard([Turn(0, 0, text)], []) for text in texts]
            label, value, unit = scoreboard.call_wer(list(zip(clips, heard, strict=True)))
            common.report(f"Callers, {protocol.__name__}: {label}", value, unit)


if __name__ == "__main__":
    main()
