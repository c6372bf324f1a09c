"""Routes of OpenAI and vLLM that are not offered. Each says so, and what to use instead."""

from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket

from antiphon.errors import RequestError
from antiphon.server.http import ErrorResponse, path_of

_SEE_OPENAPI = "/openapi.json lists what this server offers"
_NOT_ELASTIC = "To change the number of replicas, start with --enable-elastic-ep"
_NO_FILES = "No files or batches are hosted; use `antiphon run-batch`"
_NOT_STORED = "Chat completions are not stored; use /v1/responses"
_USE_SECRETS = "The beta Realtime protocol is retired; use /v1/realtime/client_secrets"
_USE_REALTIME = "Sessions use the WebSocket at /v1/realtime, or WebRTC at /v1/realtime/calls"
# By how the path starts. The first that fits is given.
_REASONS = {
    "/scale_elastic_ep": _NOT_ELASTIC,
    "/is_scaling_elastic_ep": _NOT_ELASTIC,
    "/v1/audio/voice": "Voices are chosen with --voice, and GET /v1/audio/voices lists them",
    "/v1/batches": _NO_FILES,
    "/v1/chat/completions/render": _SEE_OPENAPI,
    "/v1/chat/completions/derender": _SEE_OPENAPI,
    "/v1/chat/completions": _NOT_STORED,
    "/v1/conversations": "Conversations are not hosted; use previous_response_id",
    "/v1/files": _NO_FILES,
    "/v1/images": "Images are not offered",
    "/v1/live": f"OpenAI's Live API is not offered. {_USE_REALTIME}",
    "/v1/models/": "Models are chosen when the server starts",
    "/v1/moderations": "Nothing here moderates; /classify can run a classifier of your choice",
    "/v1/realtime/sessions": _USE_SECRETS,
    "/v1/realtime/transcription_sessions": _USE_SECRETS,
    "/v1/realtime/translations": "Live translation uses the WebSocket at /v1/realtime/translations",
    "/v1/realtime/": _USE_REALTIME,
    "/v1/responses/compact": "Nothing is compacted; set truncation to auto",
    "/v1/speak": "Deepgram's voices are not offered; use /v1/audio/speech",
    "/v1/telephony": "Twilio's webhook is a POST to /v1/telephony/twilio, which names the socket",
    "/v1/uploads": _NO_FILES,
    "/v2/transcript/": "A transcript has /sentences, /paragraphs, /srt, /vtt and /segments",
    "/v2/listen": "Deepgram's Flux protocol is not offered; use /v1/listen",
}


def _refusal(connection: HTTPConnection, method: str) -> RequestError:
    path = path_of(connection.scope)
    reasons = (reason for start, reason in _REASONS.items() if path.startswith(start))
    reason = next(reasons, _SEE_OPENAPI)
    # Not a 501, which clients would try again.
    message = f"{method} {path[:200]} is not supported. {reason}."
    return RequestError(message, status=404, code="not_supported")


async def no_route(request: Request, error: Exception) -> Response:
    """Handles a 404 or 405 from the router. The second keeps its status and its `Allow`."""
    response = ErrorResponse(_refusal(request, request.method))
    response.status_code = getattr(error, "status_code", 404)
    response.headers.update(getattr(error, "headers", None) or {})
    return response


async def no_socket(socket: WebSocket) -> None:
    await socket.send_denial_response(ErrorResponse(_refusal(socket, "A WebSocket at")))


routes = [WebSocketRoute("/{path:path}", no_socket)]
