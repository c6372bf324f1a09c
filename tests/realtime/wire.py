"""What the realtime tests share: the SDK's judgement of an event, and a client on a socket."""

import base64
import contextlib
import json

import numpy as np
import pydantic
from openai.types.realtime import RealtimeServerEvent
from websockets.asyncio.client import connect

from antiphon.audio import pcm
from tests import support

RATE = 24_000
COMPLETED = "conversation.item.input_audio_transcription.completed"
DELTA = "conversation.item.input_audio_transcription.delta"
WEATHER = {
    "type": "function",
    "name": "get_weather",
    "description": "The weather in a city",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
        "required": ["city"],
        "additionalProperties": False,
    },
}

_SERVER_EVENT = pydantic.TypeAdapter(RealtimeServerEvent)


def validated(event):
    _SERVER_EVENT.validate_python(event, strict=True)
    return event


def types(events):
    """The order of events, with runs of one type and the audio's interleaving left out."""
    names = [e["type"] for e in events if e["type"] != "response.output_audio_transcript.delta"]
    return [name for name, before in zip(names, [None, *names], strict=False) if name != before]


def only(events, type):
    return [event for event in events if event["type"] == type]


def joined(events, type):
    return "".join(event["delta"] for event in only(events, type))


def audio_of(events, encoding="pcm"):
    deltas = only(events, "response.output_audio.delta")
    return pcm.decode(b"".join(base64.b64decode(event["delta"]) for event in deltas), encoding)


def listening(**input):
    return {"audio": {"input": input}}


def message(text, role="user", **fields):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}], **fields}


def turn(text, rate=RATE, pause=1.0):
    """Speech with silence before and after it."""
    quiet = support.silence(0.3, rate), support.silence(pause, rate)
    return np.concatenate([quiet[0], support.speak(text, rate), quiet[1]])


class Client:
    def __init__(self, socket, check):
        self.socket = socket
        self._check = check

    async def send(self, type, **fields):
        await self.socket.send(json.dumps({"type": type, **fields}))

    async def append(self, samples, encoding="pcm", piece=4800):
        data = pcm.encode(samples, encoding)
        for start in range(0, len(data), piece):
            audio = base64.b64encode(data[start : start + piece]).decode()
            await self.send("input_audio_buffer.append", audio=audio)

    async def until(self, type):
        """The events up to the next of this type. An error that is not asked for fails."""
        events = []
        while not events or events[-1]["type"] != type:
            events.append(self._check(json.loads(await self.socket.recv())))
            assert type == "error" or events[-1]["type"] != "error", events[-1]
        return events

    async def update(self, **session):
        await self.send("session.update", session=session)
        return await self.until("session.updated")

    async def caught_up(self):
        """The events that came before the server had heard all that was sent."""
        return (await self.update())[:-1]

    async def ask(self, text, **response):
        await self.send("conversation.item.create", item=message(text))
        await self.send("response.create", response=response)
        return await self.until("response.done")


@contextlib.asynccontextmanager
async def session(server, query="", *, strict=True, settings=None, **options):
    """A greeted client. If `strict`, every event must be valid for the openai SDK."""
    async with connect(server.socket_url + query, max_size=2**20, **options) as socket:
        client = Client(socket, validated if strict else lambda event: event)
        [client.greeting] = await client.until("session.created")
        if settings is not None:
            await client.update(**settings)
        yield client
