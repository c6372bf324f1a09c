"""Routes of OpenAI and vLLM that are not offered. Each says so, and what to use instead."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from antiphon.errors import RequestError

_NO_EXPERTS = "Expert parallelism is not supported"
_NO_FILES = "Hosted files and batches are not supported; use `antiphon run-batch`"
_REASONS = {
    "/scale_elastic_ep": _NO_EXPERTS,
    "/is_scaling_elastic_ep": _NO_EXPERTS,
    "/v1/images{rest:path}": "Images are not supported",
    "/v1/files{rest:path}": _NO_FILES,
    "/v1/batches{rest:path}": _NO_FILES,
    "/v1/conversations{rest:path}": "Conversations are not supported; use previous_response_id",
}


def _route(path: str, reason: str) -> Route:
    async def refuse(_: Request) -> Response:
        # Not a 501, which clients would try again.
        raise RequestError(f"{reason}.", status=404, code="not_supported")

    return Route(path, refuse, methods=["GET", "POST", "DELETE"])


routes = [_route(path, reason) for path, reason in _REASONS.items()]
