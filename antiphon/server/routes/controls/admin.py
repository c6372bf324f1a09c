"""What the routes that change a running server share: who may call them, and how."""

from typing import Any, TypeVar

import pydantic
from starlette.requests import Request

from antiphon.errors import RequestError
from antiphon.runtime.wire import parse, validation_errors
from antiphon.server.access import is_admin, is_network_address
from antiphon.server.http import read_body, runtime_of

Schema = TypeVar("Schema", bound=pydantic.BaseModel)

_OBJECT = pydantic.TypeAdapter(dict[str, Any])


async def read_admin(request: Request, schema: type[Schema]) -> Schema:
    """Authorises a request, and reads its fields from the query and from a JSON body."""
    _authorise(request)
    fields: dict[str, Any] = {**request.query_params, "tags": request.query_params.getlist("tags")}
    with validation_errors():
        fields |= _OBJECT.validate_json((await read_body(request)).strip() or b"{}")
    return parse(schema, {name: value for name, value in fields.items() if value is not None})


def _authorise(request: Request) -> None:
    """Refuses a caller who is no admin. `Access` has checked the API key, if there is one."""
    settings = runtime_of(request).settings
    if settings.controls.admin_key:
        if not is_admin(request, settings):
            message = "This route needs the admin key. Send it as `Authorization: Bearer KEY`."
            raise RequestError(message, status=401, code="invalid_api_key")
    elif not settings.api_keys and request.client and is_network_address(request.client.host):
        # Behind a proxy, or under another ASGI server, --host does not say who can call.
        message = "Without --admin-key or --api-key, this route answers on loopback only."
        raise RequestError(message, status=403)
