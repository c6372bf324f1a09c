"""A telephone on loopback: it calls over SIP, plays samples, presses keys and collects sound."""

import asyncio
import contextlib
import itertools
import json
import random
import re
import secrets
import socket
import struct
import time

import httpx
import numpy as np
import psutil
from aiortc.rtp import RtpPacket
from aiosipua import SipMessage, SipRequest, parse_sdp
from websockets.asyncio.client import connect

from antiphon.audio import pcm
from tests.realtime.caller import eventually

RATE, FRAME, KEY_TYPE = 8000, 160, 96
LAWS = {0: "pcmu", 8: "pcma"}
SIP_FLAGS = "--sip-port", 0, "--sip-allowed-networks", "127.0.0.1"


def sip_address(server):
    return "127.0.0.1", int(re.search(r"SIP +\S+, port (\d+)", server.log)[1])


def http_client(**options):
    """It waits long, and loads no certificates, which would hold up a telephone's packets."""
    return httpx.AsyncClient(timeout=60, verify=False, **options)


def rtp_ports(server):
    ports = {each.laddr.port for each in psutil.Process(server.process.pid).net_connections("udp")}
    return ports - {sip_address(server)[1]}


def bound(host="127.0.0.1", type=socket.SOCK_DGRAM):
    made = socket.socket(type=type)
    made.bind((host, 0))
    made.setblocking(False)
    return made


class Phone:
    """`answers` is whether it replies to the server's requests, and `sends` whether RTP flows."""

    def __init__(self, server, *, host="127.0.0.1", tcp=False, law=0):
        self.server, self.host, self.tcp, self.law = sip_address(server), host, tcp, law
        self.sip = bound(host, socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM)
        self.rtp, self.far_end = bound(host), None
        self.messages, self.sounds, self.waiting = [], [], b""
        self.answers = self.sends = True
        self.lose(0.0)
        self.call_id, self.to, self._cseq = secrets.token_hex(), "", itertools.count(1)
        self.packet, self._due = RtpPacket(sequence_number=65_500, ssrc=7), time.monotonic()

    def sdp(self, address=None, lines="a=sendrecv", formats=None):
        host, port = address or self.rtp.getsockname()
        return (
            f"v=0\no=- 1 1 IN IP4 {host}\ns=-\nc=IN IP4 {host}\nt=0 0\n"
            f"m=audio {port} RTP/AVP {formats or f'9 {self.law} {KEY_TYPE}'}\n"
            f"a=rtpmap:{KEY_TYPE} telephone-event/8000\n{lines}\n"
        ).replace("\n", "\r\n")

    def request(self, method, body="", about=None, user="agent", **headers):
        """Sends a request and returns it. An ACK or a CANCEL is `about` an INVITE."""
        here = "{}:{}".format(*self.sip.getsockname())
        via = f"SIP/2.0/{'TCP' if self.tcp else 'UDP'} {here};branch=z9hG4bK{secrets.token_hex(6)}"
        request = SipRequest(method=method, uri=f"sip:{user}@{self.server[0]}", body=body.encode())
        usual = {
            "Via": about.get_header("via") if about else via,
            "From": "<tel:+15550123>;tag=1",
            "To": (method != "CANCEL" and self.to) or f"<sip:{user}@{self.server[0]}>",
            "Call-ID": self.call_id,
            "CSeq": f"{about.cseq.seq if about else next(self._cseq)} {method}",
            "Contact": f"<sip:caller@{here}>",
            "Content-Type": "application/sdp",
        }
        for name, value in (usual | headers).items():
            request.set_header(name, value)
        self.send(request)
        return request

    def send(self, message):
        self.sip.send(bytes(message)) if self.tcp else self.sip.sendto(bytes(message), self.server)

    def responses(self, request):
        own = (each for each in self.messages if not isinstance(each, SipRequest))
        return [each for each in own if each.get_header("cseq") == request.get_header("cseq")]

    async def final(self, request):
        await eventually(lambda: any(each.status_code >= 200 for each in self.responses(request)))
        return next(each for each in self.responses(request) if each.status_code >= 200)

    def asked(self, method):
        return [each for each in self.messages if getattr(each, "method", "") == method]

    async def until_asked(self, method, count=1):
        await eventually(lambda: len(self.asked(method)) >= count)
        return self.asked(method)[count - 1]

    async def invite(self, sdp=None, **headers):
        """Calls, or within a call offers anew. Returns the final response."""
        return await self.conclude(self.request("INVITE", sdp or self.sdp(), **headers))

    async def conclude(self, invite, answer=""):
        response = await self.final(invite)
        if response.status_code == 200:
            self.to, self.far_end = response.get_header("to"), parse_sdp(response.text).rtp_address
            self.id = response.get_header("x-antiphon-call-id") or self.id
        self.request("ACK", answer, invite, To=response.get_header("to"))
        return response

    async def hang_up(self):
        assert (await self.final(self.request("BYE"))).status_code == 200

    def say(self, samples):
        """Plays samples at 8 kHz. Returns the time at which the first is spoken."""
        self.waiting = pcm.encode(samples, LAWS[self.law])
        return self._due - FRAME / RATE

    async def finish_saying(self):
        await eventually(lambda: not self.waiting, 600)

    def lose(self, share, seed=0):
        self._loss, self._dice = share, random.Random(seed)

    def press(self, keys):
        for key in keys:
            code = "0123456789*#".index(key)
            for flags, length in (10, 160), (10, 320), *[(138, 480)] * 3:
                self.send_rtp(KEY_TYPE, struct.pack("!BBH", code, flags, length))
            self.packet.timestamp += 480

    def audible(self, since=0.0):
        """The times at which packets with sound came."""
        return [at for at, sound in self.sounds if at > since and np.abs(sound).max() > 0.01]

    @property
    def heard(self):
        return np.concatenate([pcm.NO_SAMPLES, *(sound for _, sound in self.sounds)])

    def send_rtp(self, type, payload):
        packet = self.packet
        packet.payload_type, packet.payload = type, payload
        packet.sequence_number = (packet.sequence_number + 1) % 2**16
        if self._dice.random() >= self._loss:
            self.rtp.sendto(packet.serialize(), self.far_end)

    async def _speak(self):
        silence = pcm.encode(np.zeros(1, np.float32), LAWS[self.law])
        while True:
            self._due = max(self._due + FRAME / RATE, time.monotonic() - 0.5)
            await asyncio.sleep(self._due - time.monotonic())
            if self.far_end and (self.sends or self.waiting):
                frame, self.waiting = self.waiting[:FRAME], self.waiting[FRAME:]
                self.packet.timestamp += FRAME
                self.send_rtp(self.law, frame.ljust(FRAME, silence))

    async def _listen(self):
        while True:
            data, source = await asyncio.get_running_loop().sock_recvfrom(self.rtp, 2048)
            # Another server may still be sending to an earlier owner of the port.
            if data[0] == 0x80 and source[1] == await self._far_port():
                packet = RtpPacket.parse(data)
                sound = pcm.decode(packet.payload, LAWS[packet.payload_type])
                self.sounds.append((time.monotonic(), sound))

    async def _far_port(self):
        if not self.far_end:  # sound may come before the answer is read
            await eventually(lambda: self.far_end, None)
        return self.far_end[1]

    async def _read(self):
        loop, data = asyncio.get_running_loop(), b""
        while more := await loop.sock_recv(self.sip, 2**16):
            data = data + more if self.tcp else more
            while head := re.match(rb"(?s).*?Content-Length: (\d+)\r\n\r\n", data):
                message = SipMessage.parse(data[: (end := head.end() + int(head[1]))])
                data = data[end:]
                if message.call_id != self.call_id:
                    continue
                self.messages.append(message)
                if isinstance(message, SipRequest) and self.answers:
                    self.reply(message, 202 if message.method == "REFER" else 200)

    def reply(self, request, status):
        names = "Via", "From", "To", "Call-ID", "CSeq"
        lines = [f"SIP/2.0 {status} Fine", *(f"{n}: {request.get_header(n)}" for n in names)]
        self.send("\r\n".join([*lines, "Content-Length: 0", "", ""]).encode())


@contextlib.asynccontextmanager
async def phone(server, **options):
    """A telephone that has not yet called. It leaves without a word."""
    made = Phone(server, **options)
    with made.sip, made.rtp:
        if made.tcp:
            await asyncio.get_running_loop().sock_connect(made.sip, made.server)
        tasks = [
            asyncio.create_task(work) for work in (made._speak(), made._listen(), made._read())
        ]
        try:
            yield made
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


@contextlib.asynccontextmanager
async def calling(server, user="agent", told=None, **options):
    """A call that has been answered, to a server with `SIP_FLAGS`. It is hung up at the end."""
    async with phone(server, **options) as made:
        response = await made.invite(made.sdp(told), user=user)
        assert response.status_code == 200, response.status_code
        try:
            yield made
        finally:
            if not made.asked("BYE"):
                made.request("BYE")


async def ping(server):
    """Once this is answered, the server has read all that was sent before it."""
    async with phone(server) as other:
        return (await other.final(other.request("OPTIONS"))).status_code


class Sideband:
    def __init__(self, socket):
        self.socket, self.events = socket, []

    async def send(self, type, **fields):
        await self.socket.send(json.dumps({"type": type, **fields}))

    async def ask(self, text):
        content = [{"type": "input_text", "text": text}]
        item = {"type": "message", "role": "user", "content": content}
        await self.send("conversation.item.create", item=item)
        await self.send("response.create")

    async def record(self):
        """Gathers the events until the socket closes."""
        async for frame in self.socket:
            self.events.append(json.loads(frame))

    def of(self, type):
        return [each for each in self.events if each["type"] == type]

    async def until(self, type):
        """The next event of this type."""
        async with asyncio.timeout(120):
            while True:
                self.events.append(event := json.loads(await self.socket.recv()))
                if event["type"] == type:
                    return event
                assert event["type"] != "error", event


@contextlib.asynccontextmanager
async def watching(server, call_id, key="unused"):
    url, headers = f"{server.socket_url}?call_id={call_id}", {"authorization": f"Bearer {key}"}
    async with connect(url, additional_headers=headers, max_queue=None) as socket:
        side = Sideband(socket)
        side.session = (await side.until("session.created"))["session"]
        try:
            yield side
        except TimeoutError as error:
            error.add_note("\n".join(json.dumps(each)[:300] for each in side.events[-60:]))
            raise
