"""The web console: a page at `/` and its files under `/web/`. It talks to the public routes."""

import hashlib
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_PACKAGE = Path(__file__).parents[3]
# A wheel has the folder inside the package; a checkout has it beside.
_FOLDER = _PACKAGE / "web" if (_PACKAGE / "web").is_dir() else _PACKAGE.parent / "web"

# Not from `mimetypes`: some systems call a script plain text, and browsers then refuse to run it.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "media-src blob:",  # the player plays the user's own file
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types dompurify",  # so no string can become markup but by way of the sanitiser
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",  # so that an upgrade never mixes old modules with new
}


def _route(path: str, file: Path) -> Route:
    """Returns a route for one file, so that nothing in a request names a path."""
    body = file.read_bytes()
    headers = _HEADERS | {"etag": f'"{hashlib.sha256(body).hexdigest()[:16]}"'}

    async def serve(request: Request) -> Response:
        if headers["etag"] in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(body, headers=headers, media_type=_TYPES[file.suffix])

    return Route(path, serve)


_PAGE = _FOLDER / "index.html"
routes = [
    _route("/" if file == _PAGE else f"/web/{file.relative_to(_FOLDER).as_posix()}", file)
    for file in sorted(_FOLDER.rglob("*"))
    if file.suffix in _TYPES
]
