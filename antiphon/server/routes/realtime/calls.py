"""Calls: an offer opens one over WebRTC, a socket may watch any, and a request may end it."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Any, NamedTuple

import pydantic
from starlette.formparsers import MultiPartParser
from starlette.requests import Request
from starlette.responses import Response
from starlette.websockets import WebSocket

from antiphon.errors import RequestError
from antiphon.realtime.calls.line import CallLine
from antiphon.realtime.calls.link import CallLink
from antiphon.realtime.capabilities import Capabilities
from antiphon.realtime.commands import Outputs, new_id
from antiphon.realtime.dialects.openai.call import CallDialect
from antiphon.realtime.dialects.openai.setup import Setup, merge
from antiphon.realtime.driver import Driver
from antiphon.realtime.link import SocketLink
from antiphon.realtime.session import Session
from antiphon.realtime.webrtc.peer import Peer
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.uploads import upload_errors
from antiphon.runtime.wire import dumps, validation_errors
from antiphon.server import client_secrets
from antiphon.server.access import CALLS
from antiphon.server.endpoint import Endpoint, Nothing
from antiphon.server.http import ErrorResponse, read_body, read_query, runtime_of
from antiphon.server.routes.realtime.handshake import given_session, presented_secret

_SDP = "application/sdp"


class OfferForm(pydantic.BaseModel):
    sdp: str
    session: pydantic.Json[dict[str, Any]] = {}


class CallNamed(pydantic.BaseModel):
    call_id: str


class Offer(NamedTuple):
    sdp: str
    session: dict[str, Any]
    request: Request


class OpenCall:
    """A running call. `owners` are the fingerprints of the tenants who may watch and end it."""

    def __init__(
        self, runtime: Runtime, id: str, line: CallLine, setup: Setup, owners: set[str]
    ) -> None:
        self.id, self.line, self.owners, self._calls = id, line, owners, runtime.calls
        out, args = Outputs(), runtime.settings.sessions
        self._dialect = CallDialect(
            out, new_id("sess"), setup, args, line.input, line.clear, pauses=line.is_telephone
        )
        self._dialect.call_id = id
        out.events += self.greeting().events
        self.link, line.take = CallLink(line, args), self._take
        self._driver = Driver(self.link, Session(out, [], self._dialect), runtime)
        self.task: asyncio.Task[None] | None = None

    def greeting(self) -> Outputs:
        out = Outputs()
        out.emit("session.created", session=self._dialect.session)
        return out

    def start(self, held: contextlib.AsyncExitStack) -> None:
        """Run in the background. The call takes over all that is `held`, until it ends."""
        self._calls[self.id] = self
        held.callback(self._calls.pop, self.id, None)
        self.task = asyncio.create_task(self._run(held.pop_all()))

    async def _run(self, held: contextlib.AsyncExitStack) -> None:
        async with held:
            held.callback(self.link.hang_up)
            held.callback(asyncio.create_task(self.link.watch()).cancel)
            await self._driver.run(self.link.over)

    async def finish(self) -> None:
        await self._driver.finish()
        if self.task:
            await asyncio.wait([self.task])

    def _take(self, size: int) -> bytes:
        audio, self.line.is_awaited = self._dialect.output.take(size), self._dialect.turn_may_end
        self._driver.dispatch()
        return audio


async def read_offer(request: Request, _: Any) -> Offer:
    given, body = given_session(request, runtime_of(request)), await read_body(request)
    is_form = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
    with validation_errors():
        form = OfferForm.model_validate(await _fields(request, body) if is_form else {"sdp": body})
    return Offer(form.sdp, merge(given, form.session), request)


async def _fields(request: Request, body: bytes) -> dict[str, str | bytes]:
    """Parse the offer's form. A browser sends a part as a file if it was given as a Blob."""

    async def chunks() -> AsyncGenerator[bytes, None]:
        yield body

    parser = MultiPartParser(request.headers, chunks(), max_files=2, max_fields=8)
    with upload_errors():
        form = await parser.parse()
    try:
        return {k: v if isinstance(v, str) else await v.read() for k, v in form.items()}
    finally:
        await form.close()


def check_single_replica(runtime: Runtime) -> None:
    if runtime.replicated:
        message = "Calls are not offered with replicas. Use the WebSocket at /v1/realtime."
        raise RequestError(message, status=404, code="not_supported")


async def create(runtime: Runtime, offer: Offer) -> Response:
    check_single_replica(runtime)
    request = offer.request
    setup = Setup.initial(Capabilities(runtime, track=Peer.output), offer.session)
    owners = {_owner(runtime)}
    if secret := presented_secret(request):
        owners.add(client_secrets.minter_fingerprint(runtime.signers, secret))
    async with contextlib.AsyncExitStack() as held:
        held.enter_context(runtime.admission.session(runtime.account))
        peer = Peer(runtime.settings.calls)
        held.push_async_callback(peer.close)
        call = OpenCall(runtime, new_id("rtc"), peer, setup, owners)
        answer = await peer.answer(offer.sdp, (request.scope.get("server") or [""])[0])
        call.start(held)
    location = f"{request.scope.get('root_path', '')}{CALLS}/{call.id}"
    return Response(answer, 201, {"location": location}, _SDP)


async def hang_up(runtime: Runtime, named: CallNamed) -> None:
    await find_call(runtime, named.call_id).finish()


async def sideband(socket: WebSocket, protocol: str | None) -> None:
    try:
        given_session(socket, runtime := runtime_of(socket))  # checks a client secret
        call = find_open(runtime, socket.query_params["call_id"])
        call.link.check_room()
    except RequestError as error:
        await socket.send_denial_response(ErrorResponse(error))
        return
    await socket.accept(protocol)
    await call.link.serve_sideband(SocketLink(socket), dumps(call.greeting().events[0]))


def _owner(runtime: Runtime) -> str:
    return client_secrets.fingerprint(runtime.signers, runtime.caller.tenant)


def find_open(runtime: Runtime, id: str) -> OpenCall:
    if not isinstance(call := find_call(runtime, id), OpenCall):
        raise RequestError("The call still rings. Accept it first.", code="call_not_accepted")
    return call


def find_call(runtime: Runtime, id: str) -> Any:
    """Return one of the caller's calls, which is open or still rings."""
    call = runtime.calls.get(id)
    if not call or _owner(runtime) not in call.owners:
        message = f"There is no call {id[:100]!r}. It may have ended, or be another key's."
        raise RequestError(message, status=404, code="call_id_not_found", param="call_id")
    return call


routes = [
    Endpoint(
        f"POST {CALLS}", create, Nothing, str, read_offer, takes=(_SDP, "multipart/form-data")
    ),
    Endpoint(f"POST {CALLS}/{{call_id}}/hangup", hang_up, CallNamed, read=read_query),
]
