"""Lists, reads and deletes the records of agents' calls."""

from typing import Any

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import FileResponse, Response

from antiphon.agents.records import KIND, SOUND, TEXT
from antiphon.errors import RequestError
from antiphon.runtime.runtime import Runtime
from antiphon.server.access import REALTIME, is_admin
from antiphon.server.endpoint import Endpoint
from antiphon.server.http import read_query, runtime_of
from antiphon.storage.store import DataStore, Record

_RECORDS = f"{REALTIME}/records"
_VISIBLE = f"kind = '{KIND}' AND tenant IN (?, ?)"
Tenants = tuple[str, str]


class RecordPage(BaseModel):
    limit: int = Field(default=20, ge=1, le=100)
    after: str | None = None
    agent: str | None = None
    call_id: str | None = None


class RecordNamed(BaseModel):
    id: str


async def _read(request: Request, schema: Any) -> tuple[Tenants, Any]:
    """Calls that no key opened are the operator's: an admin's, or without one every key's."""
    settings, own = runtime_of(request).settings, request.scope.get("tenant", "")
    is_operator = not settings.controls.admin_key or is_admin(request, settings)
    return (own, "" if is_operator else own), await read_query(request, schema)


def _store(runtime: Runtime) -> DataStore:
    if not runtime.store:
        message = "This server keeps no records, as it was started without --data-dir."
        raise RequestError(message, status=404, code="not_supported")
    return runtime.store


def _not_found(id: str, what: str = "record") -> RequestError:
    message = f"There is no {what} {id[:100]!r}. It may have expired, or be another key's."
    return RequestError(message, status=404, code="record_not_found", param="id")


async def _find(runtime: Runtime, asked: tuple[Tenants, RecordNamed]) -> Record:
    tenants, named = asked
    if not (found := await _store(runtime).select(f"{_VISIBLE} AND id = ?", *tenants, named.id)):
        raise _not_found(named.id)
    return found[0]


async def list_records(runtime: Runtime, asked: tuple[Tenants, RecordPage]) -> dict[str, Any]:
    tenants, page = asked
    filters = {"id < ?": page.after}
    filters |= {f"json_extract(facts, '$.{k}') = ?": getattr(page, k) for k in ("agent", "call_id")}
    given = {condition: value for condition, value in filters.items() if value}
    query = f"{' AND '.join([_VISIBLE, *given])} ORDER BY id DESC LIMIT ?"
    found = await _store(runtime).select(query, *tenants, *given.values(), page.limit + 1)
    cards = [
        {"id": each.id, "started_at": round(each.created, 3), "outcome": each.status, **each.facts}
        for each in found[: page.limit]
    ]
    return {"object": "list", "data": cards, "has_more": len(found) > page.limit}


async def read_record(runtime: Runtime, asked: tuple[Tenants, RecordNamed]) -> Response:
    id = (await _find(runtime, asked)).id
    try:
        return Response(await _store(runtime).read(id, TEXT), media_type="application/json")
    except FileNotFoundError:
        raise _not_found(id) from None


async def read_sound(runtime: Runtime, asked: tuple[Tenants, RecordNamed]) -> Response:
    id = (await _find(runtime, asked)).id
    if not (path := _store(runtime).path(id, SOUND)).exists():
        raise _not_found(id, "sound of the record")
    return FileResponse(path, media_type="audio/wav")


async def delete_record(runtime: Runtime, asked: tuple[Tenants, RecordNamed]) -> dict[str, Any]:
    await _store(runtime).delete(id := (await _find(runtime, asked)).id)
    return {"id": id, "deleted": True}


_CARD = {"id": str, "agent": str, "started_at": float, "seconds": float, "outcome": str}
_WHOLE = _CARD | {"format": int, "turns": [dict], "tool_calls": [dict]}
routes = [
    Endpoint(signature, answer, body, reply, _read, finishes=True)
    for signature, answer, body, reply in (
        (f"GET {_RECORDS}", list_records, RecordPage, {"data": [_CARD], "has_more": bool}),
        (f"GET {_RECORDS}/{{id}}", read_record, RecordNamed, _WHOLE),
        (f"GET {_RECORDS}/{{id}}/audio", read_sound, RecordNamed, bytes),
        (f"DELETE {_RECORDS}/{{id}}", delete_record, RecordNamed, {"id": str, "deleted": bool}),
    )
]
