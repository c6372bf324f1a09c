"""A stand-in for Twilio, after its documentation. Its own package signs the webhooks."""

import asyncio
import base64
import contextlib
import json
import secrets
from xml.etree import ElementTree

from twilio.request_validator import RequestValidator
from websockets.asyncio.client import connect

from antiphon.audio import pcm
from tests.realtime.caller import eventually
from tests.realtime.telephony.phone import http_client

TOKEN, PATH, STREAM = "auth token", "/v1/telephony/twilio", "MZ1"
FORM = {"CallSid": "CA1", "From": "+15550123", "To": "+15550199", "FromCity": "", "CallerName": "É"}


def signed(url, form=FORM, token=TOKEN):
    return {"X-Twilio-Signature": RequestValidator(token).compute_signature(url, form)}


async def post(url, form=FORM):
    """Returns the one verb of the TwiML."""
    async with http_client() as http:
        reply = await http.post(url, data=form, headers=signed(url, form))
    assert reply.status_code == 200 and "text/xml" in reply.headers["content-type"], reply.text
    [verb] = ElementTree.fromstring(reply.text)
    return verb


async def ring(server, query=""):
    return await post(server.url + PATH + query, FORM | {"CallSid": f"CA{secrets.token_hex(16)}"})


class MediaStream:
    def __init__(self, socket, verb):
        self.socket, self.action, self.messages = socket, verb.get("action"), []
        self.id = self.action.split("/")[-2]

    async def send(self, event, **body):
        await self.socket.send(json.dumps({"event": event, "streamSid": STREAM, event: body}))

    async def say(self, samples):
        for payload in pcm.base64_pieces(pcm.encode(samples, "pcmu"), 160):
            await self.send("media", track="inbound", payload=payload)

    def of(self, event):
        return [each.get(event, each) for each in self.messages if each["event"] == event]

    async def until(self, event):
        await eventually(lambda: self.of(event))
        return self.of(event)[-1]

    @property
    def heard(self):
        return pcm.decode(
            b"".join(base64.b64decode(each["payload"]) for each in self.of("media")), "pcmu"
        )

    async def read(self):
        async for text in self.socket:
            self.messages.append(message := json.loads(text))
            assert message["streamSid"] == STREAM and message["event"] in ("media", "mark", "clear")


@contextlib.asynccontextmanager
async def streaming(verb):
    async with connect(verb.find("Stream").get("url")) as socket:
        stream = MediaStream(socket, verb)
        await socket.send('{"event": "connected", "protocol": "Call", "version": "1.0.0"}')
        await stream.send("start", streamSid=STREAM, callSid="CA1", tracks=["inbound"])
        reading = asyncio.create_task(stream.read())
        yield stream
    await reading
