"""Answers SIP calls, with aiosipua's dialogs. It reaches into that library where it has no hook."""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable
from typing import Any

import aiosipua as sip
from aiosipua.dialog import dialog_matches
from aiosipua.utils import format_addr

from antiphon.config.calls import TelephoneArgs
from antiphon.config.internals import require_internals
from antiphon.errors import RequestError
from antiphon.realtime.telephony.line import transfer_failed, user_of
from antiphon.realtime.telephony.rtp import RtpLine
from antiphon.realtime.telephony.transport import TIMED_OUT, Flow, ListedTransport, SipSockets

CALL_ID_HEADER = "X-Antiphon-Call-Id"
_NO_DIALOG = 481
_PLAYOUT_SECONDS = 0.2  # of sound that the caller's jitter buffer may hold


class SipLine(RtpLine):
    def __init__(
        self, args: TelephoneArgs, server: "SipServer", call: sip.IncomingCall, flow: Flow
    ) -> None:
        invite = self._invite = call.invite
        headers = [
            (name, value)
            for name, values in invite.headers.items()
            for value in values
            if not name.lower().endswith("authorization")
        ]
        self._from, self._to = invite.get_header("from") or "", invite.get_header("to") or ""
        super().__init__(args, self._from, self._to, user_of(invite.uri), headers)
        self._server, self._call, self.flow = server, call, flow
        self._target, self._owes_bye, self._awaits_sdp = _contact(invite), False, False
        self._probe: asyncio.Future[int] | None = None
        self._outcome: asyncio.Future[int] | None = None  # of a transfer
        call.dialog.route_set = invite.headers.get("record-route")  # aiosipua reverses it
        server.wire.add_header(invite, CALL_ID_HEADER, self.id)

    def ring(self) -> None:
        self._open(self.flow.host)
        self._sdp = self.describe(self._invite)
        self._call.ringing()

    def answer(self) -> None:
        super().answer()
        self._call.accept(self._sdp)
        self._owes_bye = True

    def reject(self, status: int) -> None:
        if self._call.dialog.state is sip.DialogState.EARLY:
            self._call.reject(status)

    def describe(self, request: sip.SipRequest) -> sip.SdpMessage:
        """Answer a request's offer. Without one, make an offer, which the ACK will answer."""
        sdp = self._negotiate(request.text)
        self._awaits_sdp, self._target = not request.body, _contact(request) or self._target
        return sdp

    def on_ack(self, ack: sip.SipRequest) -> None:
        if self._awaits_sdp and ack.body:
            try:
                self.describe(ack)
            except RequestError:
                self._ended = True

    def on_end(self, *, owes_bye: bool = False) -> None:
        self._ended, self._owes_bye = True, owes_bye
        self.on_progress(200)  # a caller who has been handed over may leave without a report

    def on_progress(self, status: int) -> None:
        if status >= 200 and self._outcome and not self._outcome.done():
            self._outcome.set_result(status)

    def tick(self) -> None:
        """A caller on hold sends no sound, so it is asked whether it is still there."""
        super().tick()
        quiet = time.monotonic() - self._heard_at > self._args.telephone_timeout_seconds / 2
        if self._probe and self._probe.done():
            if self._probe.result() not in (TIMED_OUT, _NO_DIALOG):
                self._heard_at, self._probe = time.monotonic(), None
        elif quiet and not self._probe and self._direction != "sendrecv":
            self._probe = self._request("OPTIONS")

    async def flush(self) -> None:
        await asyncio.sleep(_PLAYOUT_SECONDS)

    async def _hand_over(self, uri: str) -> None:
        self._outcome = asyncio.Future()
        contact = f"<sip:{format_addr(*self._server.wire.local_addr)}>"
        status = await self._request("REFER", {"Refer-To": f"<{uri}>", "Contact": contact})
        if status >= 300 or (status := await self._outcome) >= 300:
            raise transfer_failed(f"the caller's side answered with status {status}")

    async def close(self) -> None:
        await super().close()
        self.reject(503)
        if self._owes_bye:
            self._request("BYE")
        self._server.forget(self._call)

    def _request(self, method: str, headers: dict[str, str] | None = None) -> asyncio.Future[int]:
        """The addresses are copied as they came, since aiosipua garbles `tel:` URIs and others."""
        dialog, (host, port) = self._call.dialog, self._server.wire.local_addr
        protocol = "TCP" if self.flow.connection else "UDP"
        request = dialog.create_request(
            method, via_host=host, via_port=port, via_transport=protocol
        )
        request.uri = self._target or request.uri
        parties = {"From": f"{self._to};tag={dialog.local_tag}", "To": self._from}
        for name, value in (parties | (headers or {})).items():
            request.set_header(name, value)
        return self._server.wire.request(request, self.flow)


def _contact(request: sip.SipRequest) -> str:
    found = re.search(r"<(\S+?)>|^(sips?:[^\s;]+)", request.get_header("contact") or "")
    return found[1] or found[2] if found else ""


class SipServer(sip.SipUAS):
    """Gives each new call to `on_call`. While `is_open` is false, a ping is told so."""

    def __init__(
        self,
        args: TelephoneArgs,
        sockets: SipSockets,
        on_call: Callable[[SipLine], object],
        is_open: Callable[[], bool],
    ) -> None:
        self.wire = ListedTransport(args, sockets)
        super().__init__(self.wire, user_agent="Antiphon", retransmit_2xx=True)
        require_internals(
            "aiosipua", self, "_handle_request", "_remove_invite_transaction", "_calls"
        )
        self._args, self._on_call, self._is_open = args, on_call, is_open
        lines = self._lines = dict[str | None, SipLine]()  # by Call-ID
        self.on_invite, self.on_reinvite, self.on_update = self._ring, self._reinvite, self._update
        self.on_bye = lambda call, _: lines[call.call_id].on_end()
        self.on_cancel = lambda cancel, _: lines[cancel.call_id].on_end()
        self.on_ack_timeout = lambda call: lines[call.call_id].on_end(owes_bye=True)
        self.on_transfer_progress = lambda id, status, _: lines[id].on_progress(status)

    def forget(self, call: sip.IncomingCall) -> None:
        """aiosipua would keep a call for good if the server ends it."""
        call._stop_retransmissions()
        self._remove_invite_transaction(call.invite)
        self._calls.pop(call.call_id, None)
        del self._lines[call.call_id]

    def _handle_request(self, request: sip.SipRequest, addr: Any) -> None:
        line, call = self._lines.get(request.call_id), self.get_call(request.call_id or "")
        method, in_dialog = request.method, bool(request.to_addr and request.to_addr.tag)
        if line and call and dialog_matches(call.dialog, request):
            if method == "ACK":
                line.on_ack(request)
            else:
                line.flow = addr
        elif in_dialog and method not in ("ACK", "CANCEL"):
            return self._send_error(request, _NO_DIALOG, "Call/Transaction Does Not Exist")
        state, allow = call and call.dialog.state, {"Allow": ", ".join(self._handlers)}
        if method not in self._handlers:
            self._send_error(request, 405, "Method Not Allowed", extra_headers=allow)
        elif method == "CANCEL" and state is not sip.DialogState.EARLY:
            self._send_error(request, _NO_DIALOG, "Call/Transaction Does Not Exist")
        elif method == "INVITE" and line and not (in_dialog and state is sip.DialogState.CONFIRMED):
            self._send_error(request, 482, "Loop Detected")
        elif method == "INVITE" and (required := ", ".join(request.headers.get("require"))):
            self._send_error(request, 420, "Bad Extension", extra_headers={"Unsupported": required})
        elif method == "OPTIONS":
            status = 200 if in_dialog or self._is_open() else 503
            self._send_error(request, status, "", extra_headers=allow)
        else:
            try:
                super()._handle_request(request, addr)
            except ValueError:
                self._remove_invite_transaction(request)
                self._send_error(request, 400, "Bad Request")

    def _send_error(
        self,
        request: sip.SipRequest,
        status_code: int,
        reason: str,
        *,
        extra_headers: dict[str, str] | None = None,
    ) -> None:
        """Send any response. aiosipua's own adds a second tag within a dialog."""
        tag = (request.to_addr and request.to_addr.tag) or sip.generate_tag()
        response = sip.Dialog(request.call_id or "", tag).create_response(
            request, status_code, reason
        )
        for name, value in (extra_headers or {}).items():
            response.set_header(name, value)
        self.wire.send_reply(response)

    def _ring(self, call: sip.IncomingCall) -> None:
        assert isinstance(call.source_addr, Flow)
        self._lines[call.call_id] = line = SipLine(self._args, self, call, call.source_addr)
        self._on_call(line)

    def _reinvite(self, call: sip.IncomingCall) -> None:
        try:
            call.accept(self._lines[call.call_id].describe(call.invite))
        except RequestError:  # the call goes on as it was
            self._send_error(call.invite, 488, "Not Acceptable Here")

    def _update(self, call: sip.IncomingCall, request: sip.SipRequest) -> sip.SdpMessage | None:
        with contextlib.suppress(RequestError):
            if request.body and call.dialog.state is sip.DialogState.CONFIRMED:
                return self._lines[call.call_id].describe(request)
        return None
