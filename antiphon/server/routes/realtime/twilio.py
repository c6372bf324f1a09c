"""Twilio's webhook for a call, the socket of its stream, and its question of what comes after."""

import asyncio
import base64
import hmac
import logging
import re
from typing import NamedTuple
from urllib.parse import parse_qsl
from xml.etree.ElementTree import Element, tostring

import pydantic
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from antiphon.agents.file import find_agent
from antiphon.errors import RequestError
from antiphon.realtime.link import SocketLink
from antiphon.realtime.telephony.twilio import TwilioLine
from antiphon.runtime.runtime import Runtime
from antiphon.server.access import TWILIO
from antiphon.server.endpoint import Endpoint
from antiphon.server.http import ErrorResponse, path_of, read_body, runtime_of
from antiphon.server.routes.realtime.calls import check_single_replica
from antiphon.server.routes.realtime.telephone import DECLINED, take_call

logger = logging.getLogger(__name__)

_FORM = "application/x-www-form-urlencoded"
_SIGNATURE = "x-twilio-signature"
_OF_A_CALL = f"{TWILIO}/{{call_id}}/{{token}}"  # Twilio allows a stream's URL no query


class AgentNamed(pydantic.BaseModel):
    agent: str = ""


class StreamNamed(pydantic.BaseModel):
    call_id: str
    token: str


class Webhook(NamedTuple):
    request: Request
    form: dict[str, str]
    base_url: str  # of this server, as Twilio reaches it


async def read_webhook(request: Request, _: object) -> Webhook:
    """Read the form, and check its signature unless the server has neither a token nor keys."""
    settings, scope = runtime_of(request).settings, request.scope
    own = f"{request.url.scheme}://{request.url.netloc}{scope.get('root_path', '')}"
    base = (settings.telephone.twilio_public_url or own).rstrip("/")
    url = (
        base
        + path_of(scope)
        + (f"?{query}" if (query := scope["query_string"].decode("latin-1")) else "")
    )
    body = (await read_body(request, is_small=True)).decode(errors="replace")
    fields, token = parse_qsl(body, keep_blank_values=True), settings.telephone.twilio_auth_token
    if token and not _is_signed(request, token, url, fields):
        message = (
            f"X-Twilio-Signature is missing, or is not that of {url[:300]!r}. Check "
            "--twilio-auth-token, and behind a proxy --twilio-public-url."
        )
    elif settings.api_keys and not token:
        message = "A server with keys takes only signed calls. Start it with --twilio-auth-token."
    else:
        return Webhook(request, dict(fields), base)
    logger.warning(message)
    raise RequestError(message, status=403, code="invalid_signature")


def _is_signed(request: Request, token: str, url: str, fields: list[tuple[str, str]]) -> bool:
    """Twilio signs the URL, with or without its port, followed by the fields in their order."""
    given = request.headers.get(_SIGNATURE, "").encode()
    tail = "".join(name + value for name, value in sorted(set(fields)))
    bare = re.sub(r"^(\w+://[^/]+?):\d+/", r"\1/", url)
    usual = re.sub(r"^(\w+://[^/]+)", rf"\1:{443 if url.startswith('https') else 80}", bare)
    digests = (
        hmac.digest(token.encode(), (each + tail).encode(), "sha1") for each in (url, bare, usual)
    )
    return any(hmac.compare_digest(given, base64.b64encode(each)) for each in digests)


def _refuse_replay(runtime: Runtime, signature: str) -> None:
    """Twilio signs no time, so a copy of a webhook could open calls in a caller's name."""
    if signature in runtime.call_signatures:
        message = "This webhook has been answered before. Each one opens a single call."
        raise RequestError(message, status=403, code="invalid_signature")
    runtime.call_signatures.append(signature)


async def ring(runtime: Runtime, webhook: Webhook) -> Response:
    check_single_replica(runtime)
    variables = dict(webhook.request.query_params)
    if agent := variables.pop("agent", ""):
        find_agent(runtime.agents, agent, param="agent")
    if runtime.settings.telephone.twilio_auth_token:
        _refuse_replay(runtime, webhook.request.headers[_SIGNATURE])
    line = TwilioLine(runtime.settings.telephone, webhook.form, agent)
    line.variables |= variables
    take_call(runtime, line)
    try:
        status = await asyncio.shield(line.status)
    except asyncio.CancelledError:  # Twilio has given up
        line.abandon()
        raise
    if status != 200:
        return _twiml(_verb("Reject", reason="rejected" if status == DECLINED else "busy"))
    url = webhook.base_url + _OF_A_CALL.format(call_id=line.id, token=line.token)
    return _twiml(
        _verb("Connect", _verb("Stream", url=f"ws{url.removeprefix('http')}"), action=url)
    )


async def stream(socket: WebSocket) -> None:
    if not (line := _line_of(socket)) or line.is_claimed:
        message = (
            "No call waits for this socket. Its address comes from the webhook, and works once."
        )
        await socket.send_denial_response(ErrorResponse(RequestError(message, status=403)))
        return
    line.is_claimed = True
    await socket.accept()
    await line.carry(SocketLink(socket))


async def after_stream(_: Runtime, webhook: Webhook) -> Response:
    if not ((line := _line_of(webhook.request)) and (uri := line.redirect())):
        return _twiml(_verb("Hangup"))
    noun = _verb("Number" if uri.startswith("tel:") else "Sip")
    noun.text = uri.removeprefix("tel:")
    return _twiml(_verb("Dial", noun))


def _line_of(connection: HTTPConnection) -> TwilioLine | None:
    named = connection.path_params
    call = runtime_of(connection).calls.get(named["call_id"])
    if call and isinstance(line := call.line, TwilioLine):
        return line if hmac.compare_digest(line.token.encode(), named["token"].encode()) else None
    return None


def _verb(name: str, *nouns: Element, **attributes: str) -> Element:
    (element := Element(name, attributes)).extend(nouns)
    return element


def _twiml(verb: Element) -> Response:
    return Response(tostring(_verb("Response", verb)), media_type="text/xml")


routes: list[Route | WebSocketRoute] = [
    Endpoint(f"POST {TWILIO}", ring, AgentNamed, read=read_webhook, takes=(_FORM,)),
    Endpoint(f"POST {_OF_A_CALL}", after_stream, StreamNamed, read=read_webhook, takes=(_FORM,)),
    WebSocketRoute(_OF_A_CALL, stream),
]
