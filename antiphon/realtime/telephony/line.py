"""What the telephone lines share: G.711 sound, keys, ringing and transfers."""

import asyncio
import re
import time
from abc import abstractmethod
from urllib.parse import unquote

from antiphon.agents.destinations import destination_uri
from antiphon.audio import pcm
from antiphon.config.calls import TelephoneArgs
from antiphon.errors import RequestError
from antiphon.realtime.calls.line import CallLine
from antiphon.realtime.calls.microphone import Microphone
from antiphon.realtime.commands import DTMF, PcmFormat, new_id
from antiphon.runtime.wire import dumps

RATE, FRAME_SECONDS, FRAME_SAMPLES = 8000, 0.02, 160
_BATCH_SECONDS = 0.06  # of the caller's sound, which costs the session little more than one packet
_TRANSFER_SECONDS = 25.0
_FADE = 0.7  # of a packet that is repeated in the place of a lost one


class _RepeatingConcealer:
    """Passes PCM on, and hides a lost packet with a fainter copy of the last."""

    _last = b""

    def decode(self, packet: bytes) -> bytes:
        self._last = packet or self._last
        return packet

    def conceal(self) -> bytes:
        return self.decode(pcm.encode(pcm.decode(self._last) * _FADE))


class TelephoneLine(CallLine):
    """A call that rings first. `agent` is the name that was dialled, which may be an agent's."""

    input = output = PcmFormat(RATE)
    tick_seconds, is_telephone = FRAME_SECONDS, True
    ring_seconds = 30.0

    def __init__(
        self,
        args: TelephoneArgs,
        caller: str,
        called: str,
        agent: str,
        headers: list[tuple[str, str]],
    ) -> None:
        self.id, self.agent, self.headers = new_id("rtc"), agent, headers
        self.variables = {"caller": _number(caller), "called": _number(called)}
        self._args, self._heard_at = args, time.monotonic()
        self._microphone, self._received = Microphone(_RepeatingConcealer(), self.input), b""
        self._ended = self._transferring = False
        self._batch = 0.0  # counted on the clock, so that calls reach the voice detector together

    @property
    def is_gone(self) -> bool:
        return not self._transferring and self._ended

    def ring(self) -> None:
        """Raises a `RequestError` if the call cannot be carried."""

    def answer(self) -> None:
        self._heard_at = time.monotonic()

    @abstractmethod
    def reject(self, status: int) -> None:
        """Decline the call with a SIP status, or as near to that as the line allows."""

    def tick(self) -> None:
        now = time.monotonic()
        self._ended |= now - self._heard_at > self._args.telephone_timeout_seconds
        batch = (now + FRAME_SECONDS / 2) // _BATCH_SECONDS
        if batch != self._batch or self.is_awaited:
            self._batch = batch
            audio, self._received = self._received + self._microphone.tick(now), b""
            if audio:
                self.deliver(audio)

    async def transfer(self, uri: str) -> None:
        try:
            uri = destination_uri(uri)
        except ValueError as error:
            raise RequestError(f"{error}.", code="invalid_value", param="target_uri") from None
        if self._transferring:
            raise transfer_failed("another is under way")
        self._transferring = True
        try:
            async with asyncio.timeout(_TRANSFER_SECONDS):
                await self._hand_over(uri)
        except TimeoutError:
            raise transfer_failed("nobody answered in time") from None
        finally:
            self._transferring = False

    @abstractmethod
    async def _hand_over(self, uri: str) -> None: ...

    def _receive(self, number: int, payload: bytes = b"", law: pcm.Encoding = "pcmu") -> None:
        """Take a packet by its sequence number. One without sound only fills its place."""
        self._heard_at, audio = time.monotonic(), pcm.from_g711(payload, law)
        self._received += self._microphone.push(number % 2**16, audio, self._heard_at)

    def _press(self, key: str) -> None:
        self.deliver(dumps({"type": DTMF, "event": key}))


def transfer_failed(cause: str) -> RequestError:
    return RequestError(f"The transfer failed: {cause}.", code="transfer_failed")


def user_of(address: str) -> str:
    """Return the user of a SIP address, the number of a `tel:` one, or a bare number."""
    return unquote(re.split("[@;>]", address.rpartition("<")[2])[0].split(":", 1)[-1])


def _number(address: str) -> str:
    """The caller writes this, and instructions may quote it, so it must not hold a sentence."""
    user = user_of(address)
    return user if re.fullmatch(r"[\w+*.-]{1,32}", user, re.ASCII) else "anonymous"
