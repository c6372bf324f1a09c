"""Telephone calls: how one rings, and OpenAI's requests that accept, reject and refer it."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator
from typing import Any

import pydantic
from starlette.requests import Request

from antiphon.errors import RequestError
from antiphon.realtime.capabilities import Capabilities
from antiphon.realtime.dialects.openai.schema import PromptChoice
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.telephony.line import TelephoneLine
from antiphon.realtime.telephony.sip import SipServer
from antiphon.realtime.telephony.transport import SipSockets
from antiphon.realtime.telephony.webhook import announce
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.wire import parse
from antiphon.server import client_secrets
from antiphon.server.access import CALLS, tenant_of
from antiphon.server.endpoint import Endpoint
from antiphon.server.http import read_json
from antiphon.server.routes.realtime.calls import OpenCall, find_call, find_open

logger = logging.getLogger(__name__)

BUSY, UNANSWERED, UNAVAILABLE, DECLINED = 486, 480, 503, 603  # SIP's statuses
_STATUSES: dict[str | None, int] = {"too_many_sessions": BUSY, "too_many_streams": BUSY}
_STATUSES["invalid_offer"] = 488
_POLL_SECONDS = 0.1
_ringing: set[asyncio.Task[None]] = set()


class Acceptance(pydantic.BaseModel, extra="allow"):
    """A session's settings, which its setup checks."""


class Rejection(pydantic.BaseModel):
    status_code: int = pydantic.Field(DECLINED, ge=400, le=699)


class Referral(pydantic.BaseModel):
    target_uri: str


class RingingCall:
    """A call that is yet to be answered. It is the operator's, so every API key may steer it."""

    def __init__(
        self, runtime: Runtime, line: TelephoneLine, held: contextlib.AsyncExitStack
    ) -> None:
        tenants = "", *(tenant_of(key.encode()) for key in runtime.settings.key_names)
        self.owners = {client_secrets.fingerprint(runtime.signers, each) for each in tenants}
        self.line, self._held, self._calls = line, held, runtime.calls
        self._calls[line.id] = self
        held.callback(self._calls.pop, line.id, None)

    @property
    def rings(self) -> bool:
        return self._calls.get(self.line.id) is self and not self.line.is_gone

    def accept(self, runtime: Runtime, session: dict[str, Any]) -> None:
        """Unless the session has a `prompt`, the agent that was dialled answers, or the first."""
        line, agents = self.line, runtime.agents
        dialled = line.agent if line.agent in agents else next(iter(agents), None)
        if prompt := parse(PromptChoice, {"prompt": dialled and {"id": dialled}} | session).prompt:
            variables = line.variables | prompt.variables
            session = session | {"prompt": {"id": prompt.id, "variables": variables}}
        setup = Setup.initial(Capabilities(runtime, line.output, transfers=True), session)
        call = OpenCall(runtime, line.id, line, setup, self.owners)
        line.answer()
        call.start(self._held)
        logger.info("Call %s is answered", call.id)

    def reject(self, status: int) -> None:
        self.line.reject(status)
        del self._calls[self.line.id]

    async def finish(self) -> None:
        self.reject(DECLINED)


def take_call(runtime: Runtime, line: TelephoneLine) -> None:
    """Answer or decline a call, in the background."""
    _ringing.add(task := asyncio.create_task(_ring(runtime, line)))
    task.add_done_callback(_ringing.discard)


async def _ring(runtime: Runtime, line: TelephoneLine) -> None:
    args, admission, notice = runtime.settings.telephone, runtime.admission, None
    async with contextlib.AsyncExitStack() as held:
        held.push_async_callback(line.close)
        try:
            held.enter_context(admission.session(runtime.account))
            if line.is_gone:  # its CANCEL came right behind its INVITE
                return
            line.ring()
            call = RingingCall(runtime, line, held)
            if not args.call_webhook_url:
                return call.accept(runtime, {})
            notice = asyncio.create_task(announce(args, line))
            deadline = time.monotonic() + line.ring_seconds
            while call.rings:
                if admission.closing.is_set() or (notice.done() and not notice.result()):
                    call.reject(UNAVAILABLE)
                elif time.monotonic() > deadline:
                    call.reject(UNANSWERED)
                else:
                    await asyncio.sleep(_POLL_SECONDS)
        except RequestError as refusal:
            status = _STATUSES.get(refusal.code, UNAVAILABLE)
            logger.warning("Call %s is declined with %d. %s", line.id, status, refusal)
            line.reject(status)
    if notice:  # a program often accepts before it replies, and must not be cut off
        await notice


@contextlib.asynccontextmanager
async def serving_sip(runtime: Runtime, sockets: SipSockets) -> AsyncIterator[None]:
    args, admission = runtime.settings.telephone, runtime.admission
    server = SipServer(
        args, sockets, lambda line: take_call(runtime, line), lambda: admission.healthy
    )
    await server.start()
    try:
        yield
    finally:
        await server.stop()


async def _read(request: Request, body: Any) -> tuple[str, Any]:
    return request.path_params["call_id"], await read_json(request, body)


def _find_ringing(runtime: Runtime, id: str) -> RingingCall:
    if not (isinstance(call := find_call(runtime, id), RingingCall) and call.rings):
        raise RequestError("The call no longer rings.", code="call_not_ringing", param="call_id")
    return call


async def accept(runtime: Runtime, asked: tuple[str, Acceptance]) -> None:
    _find_ringing(runtime, asked[0]).accept(runtime, asked[1].model_dump())


async def reject(runtime: Runtime, asked: tuple[str, Rejection]) -> None:
    _find_ringing(runtime, asked[0]).reject(asked[1].status_code)


async def refer(runtime: Runtime, asked: tuple[str, Referral]) -> None:
    call = find_open(runtime, asked[0])
    await call.link.transfer(asked[1].target_uri)
    await call.finish()


routes = [
    Endpoint(f"POST {CALLS}/{{call_id}}/{act.__name__}", act, body, read=_read, finishes=True)
    for act, body in ((accept, Acceptance), (reject, Rejection), (refer, Referral))
]
