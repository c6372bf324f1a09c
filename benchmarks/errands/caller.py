"""Plays an errand's turns to an agent, and keeps what the agent says and calls."""

import asyncio
import base64
import contextlib
import json
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import soxr

from antiphon.audio import pcm
from antiphon.audio.pcm import SAMPLE_RATE, Encoding, Samples
from antiphon.cli.bench import voice
from antiphon.cli.bench.target import Connection, Target
from antiphon.errors import AntiphonError
from benchmarks.errands.cases import Errand
from tests import support
from tests.realtime.telephony.phone import RATE, Phone, calling

MAX_TOKENS = 120  # of a response
_STEP = 0.5  # seconds of audio that are sent at a time
_REPLY_SECONDS = 1.0  # after a turn's end; a caller who goes on sooner cuts the reply off
_MAX_SILENCE = 10  # seconds that the server gets to end a turn
_MAX_RESULTS = 4  # in an errand, as an agent may call a tool again and again
_CALL = "response.function_call_arguments.done"


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Reply:
    text: str
    calls: list[Call]


@dataclass(frozen=True)
class Turn:
    heard: list[str]  # more than one if the server cut the turn
    replies: list[Reply]


class Caller(Protocol):
    async def say(self, samples: Samples) -> Turn:
        """Speak, run the tools that have a result, and return once the agent has finished."""


async def play(errand: Errand, caller: Caller) -> AsyncIterator[Turn]:
    """Say each turn, whatever the agent asks, until it makes a call that is scored."""
    for samples in errand.turns:
        yield (turn := await caller.say(samples))
        if any(not errand.is_lookup(call.tool) for each in turn.replies for call in each.calls):
            return


@contextlib.asynccontextmanager
async def session(
    target: Target, errand: Errand, encoding: Encoding, vad: str, output: str
) -> AsyncIterator[Connection]:
    """Open a realtime session with the errand's agent and history."""
    async with voice.call(target, encoding, "en") as conn:
        await _configure(conn, errand, vad, output)
        yield conn


@contextlib.asynccontextmanager
async def over_socket(
    target: Target, encoding: Encoding, vad: str, errand: Errand
) -> AsyncIterator[Caller]:
    async with session(target, errand, encoding, vad, "text") as conn:
        yield SocketCaller(conn, errand)


@contextlib.asynccontextmanager
async def over_sip(
    server: support.Server, encoding: Encoding, vad: str, errand: Errand
) -> AsyncIterator[Caller]:
    """Place a call, and give it the errand's agent through a socket that watches it."""
    hearing = {"transcription": {"model": "whisper-1", "language": "en"}}
    settings = {"type": "realtime", "audio": {"input": hearing}}
    async with (
        calling(server, law=8 if encoding == "pcma" else 0) as phone,
        Target(server.url).session(f"call_id={phone.id}", settings) as conn,
    ):
        await _configure(conn, errand, vad, "text")
        yield SipCaller(conn, errand, phone)


async def _configure(conn: Connection, errand: Errand, vad: str, output: str) -> None:
    settings = {"type": "realtime", "instructions": errand.instructions, "tools": errand.tools}
    settings |= {"output_modalities": [output], "max_output_tokens": MAX_TOKENS}
    settings |= {"audio": {"input": {"turn_detection": {"type": vad}}}}
    await conn.send("session.update", session=settings)
    await conn.until("session.updated")
    for item in _history(errand):
        await conn.send("conversation.item.create", item=item)


class SocketCaller:
    """Sends audio as fast as the server hears it, and stops the clock while a reply is due.

    So a long pause in mid-turn gets a whole reply, as at speaking pace, on any machine.
    """

    def __init__(self, conn: Connection, errand: Errand) -> None:
        self._conn, self._results = conn, errand.results
        self._answered = set[str]()  # the ids of calls

    async def say(self, samples: Samples) -> Turn:
        self._conn.events.clear()
        quiet = 0.0
        async for has_spoken in self._speak(samples):
            speaking = self._is_open("speech_started", "speech_stopped")
            quiet = 0.0 if speaking else quiet + _STEP
            if quiet > _REPLY_SECONDS or self._has_acted():
                await self._await_agent()
                if has_spoken or self._has_acted():
                    break
        heard = [event["transcript"] for event in self._events("transcription.completed")]
        responses = [event["response"] for event in self._events("response.done")]
        return Turn(heard, [each for each in map(reply_of, responses) if each.text or each.calls])

    async def _speak(self, samples: Samples) -> AsyncIterator[bool]:
        """Have the server hear a step at a time, and yield whether it lay past the samples."""
        conn = self._conn
        samples, step = soxr.resample(samples, SAMPLE_RATE, conn.rate), round(_STEP * conn.rate)
        padded = np.pad(samples, (0, _MAX_SILENCE * conn.rate))
        for at in range(0, len(padded), step):
            audio = base64.b64encode(pcm.encode(padded[at : at + step], conn.encoding)).decode()
            await self._send("input_audio_buffer.append", audio=audio)
            yield at >= len(samples)

    async def _await_agent(self) -> None:
        """Let the agent finish, and give it the results of its calls."""
        while True:
            while self._is_open("response.created", "response.done"):
                await self._conn.until("response.done")
            calls = [call for call in self._events(_CALL) if call["call_id"] not in self._answered]
            if not calls or self._has_acted() or len(self._answered) >= _MAX_RESULTS:
                return
            for call in calls:
                self._answered.add(call["call_id"])
                item = _output(call["call_id"], self._results[call["name"]])
                await self._send("conversation.item.create", item=item)
            await self._send("response.create")

    def _has_acted(self) -> bool:
        """Whether the agent has called a tool that ends the errand."""
        return any(call["name"] not in self._results for call in self._events(_CALL))

    async def _send(self, type: str, **fields: Any) -> None:
        """Send an event, and wait until the server has handled it."""
        await self._conn.send(type, **fields)
        await self._catch_up()

    async def _catch_up(self) -> None:
        await self._conn.send("antiphon.mark", name="handled")
        await self._conn.until("antiphon.mark")

    def _events(self, ending: str) -> list[dict[str, Any]]:
        return [event for _, event in self._conn.events if event["type"].endswith(ending)]

    def _is_open(self, start: str, end: str) -> bool:
        return len(self._events(start)) > len(self._events(end))


class SipCaller(SocketCaller):
    """Speaks over G.711 at speaking pace. A line's clock cannot stop for a reply in mid-turn."""

    def __init__(self, conn: Connection, errand: Errand, phone: Phone) -> None:
        super().__init__(conn, errand)
        self._phone = phone

    async def _speak(self, samples: Samples) -> AsyncIterator[bool]:
        self._phone.say(soxr.resample(samples, SAMPLE_RATE, RATE))
        silence = 0.0
        while silence < _MAX_SILENCE:
            silence += 0.0 if self._phone.waiting else _STEP
            await asyncio.sleep(_STEP)
            await self._catch_up()
            yield silence > 0


def reply_of(response: dict[str, Any]) -> Reply:
    """Return what a response said, unless it was cut off, and the calls that it finished."""
    if response["status"] == "failed":
        raise AntiphonError(f"a response failed: {response['status_details']}")
    items = response["output"]
    parts = [part for item in items for part in item.get("content", ())]
    text = " ".join(part.get("text") or part.get("transcript") or "" for part in parts).strip()
    calls = [
        Call(item["name"], json.loads(item["arguments"]))
        for item in items
        if item["type"] == "function_call" and item["status"] == "completed"
    ]
    return Reply("" if response["status"] == "cancelled" else text, calls)


def _history(errand: Errand) -> Iterator[dict[str, Any]]:
    for entry in errand.history:
        [(who, text)] = entry.items()
        if who in errand.results:
            yield {"type": "function_call", "call_id": who, "name": who, "arguments": "{}"}
            yield _output(who, errand.results[who])
        else:
            type = "input_text" if who == "user" else "output_text"
            yield {"type": "message", "role": who, "content": [{"type": type, "text": text}]}


def _output(call_id: str, result: Any) -> dict[str, Any]:
    return {"type": "function_call_output", "call_id": call_id, "output": json.dumps(result)}
