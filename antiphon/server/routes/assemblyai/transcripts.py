"""POST /v2/upload, and the routes of /v2/transcript."""

import asyncio
import functools
import io
import json
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field
from starlette.datastructures import URL
from starlette.requests import Request
from starlette.responses import Response

from antiphon.asr.output import formats
from antiphon.asr.output.subtitles import SubtitleFormat
from antiphon.asr.recognizer import Options
from antiphon.asr.segments import Segment
from antiphon.config import flags
from antiphon.config.transcription import TranscriptionOptions, invalid
from antiphon.errors import RequestError
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.transcript_jobs.job import OUTCOME_FILES, REQUEST_FILE, TRANSCRIPT
from antiphon.runtime.transcript_jobs.outbound import check_url
from antiphon.runtime.transcript_jobs.queue import TranscriptQueue
from antiphon.runtime.transcription import audio_of, transcribe
from antiphon.runtime.uploads import upload_errors
from antiphon.server.endpoint import Endpoint, Nothing
from antiphon.server.http import JsonResponse, read_json, read_query, runtime_of
from antiphon.server.routes.assemblyai.reply import Json, TranscriptReply
from antiphon.server.routes.assemblyai.request import TranscriptOrder
from antiphon.storage.files import read_file
from antiphon.storage.store import Record, id_at

# The SDK takes only an http URL for an upload. No name under .invalid can ever be fetched.
_UPLOADS = "https://antiphon.invalid/upload/"
_DAY = 86_400  # seconds


class TranscriptId(BaseModel):
    id: str


class CaptionQuery(TranscriptId):
    chars_per_caption: int | None = Field(None, ge=8)


class SegmentsQuery(TranscriptId):
    skip: int = Field(0, ge=0)


class TranscriptFilter(BaseModel):
    limit: int = Field(10, ge=1, le=200)
    status: Literal["queued", "processing", "completed", "error"] | None = None
    created_on: date | None = Field(None, ge=date(1970, 1, 1), lt=date(9000, 1, 1))
    before_id: str | None = None
    after_id: str | None = None
    throttled_only: bool = False


def _queue(runtime: Runtime) -> TranscriptQueue:
    if not runtime.transcripts:
        message = "This server stores nothing. For transcript jobs, start it with --data-dir."
        raise RequestError(message, status=404, code="not_supported")
    return runtime.transcripts


async def _receive(request: Request, _: Any) -> str:
    runtime = runtime_of(request)
    queue = _queue(runtime)
    async with runtime.uploads.metered(request) as body:
        await queue.store.check_room(int(request.headers.get("content-length", 0)))
        with upload_errors():
            return await queue.upload(runtime.caller.tenant, body)


async def upload(_: Runtime, id: str) -> Json:
    return {"upload_url": _UPLOADS + id}


async def _read_order(request: Request, schema: Any) -> TranscriptOrder:
    _queue(runtime_of(request))
    return await read_json(request, schema)


async def create(runtime: Runtime, order: TranscriptOrder) -> Response:
    queue, args = _queue(runtime), runtime.settings.storage
    keywords = order.options(runtime.catalog, runtime.settings.speech.default_language)
    options = flags.build(TranscriptionOptions, keywords)
    # This refuses now what the job would fail on later.
    transcribe(runtime, audio_of(runtime, io.BytesIO(), options), options, Options())
    upload, webhook, headers = None, None, order.webhook_headers()
    if not order.audio_url.startswith(_UPLOADS):
        check_url(args.allowed("audio_url_hosts"), order.audio_url, "audio_url")
    elif not (upload := order.audio_url.removeprefix(_UPLOADS)):
        raise invalid("audio_url", "It names no upload.")
    if order.webhook_url:
        check_url(args.allowed("webhook_hosts"), order.webhook_url, "webhook_url")
        webhook = {"url": order.webhook_url, "headers": headers}
    fields = order.echo()
    record = await queue.submit(
        runtime.caller, {"options": keywords, "fields": fields}, upload, webhook
    )
    return JsonResponse(fields | _state(queue, record) | {"status": "queued"})


async def retrieve(runtime: Runtime, query: TranscriptId) -> Response:
    queue, record = _queue(runtime), await _find(runtime, query.id)
    state = _state(queue, record)

    def respond(fields: Json, outcome: bytes) -> Response:
        if record.status == "completed":
            return JsonResponse(fields | state | TranscriptReply(outcome, fields).whole())
        return JsonResponse(fields | state | {"error": outcome.decode() or None})

    return await _with_files(queue, record, respond)


async def delete(runtime: Runtime, query: TranscriptId) -> Json:
    await _queue(runtime).delete(await _find(runtime, query.id))
    gone = {"audio_url": "http://deleted_by_user", "text": "Deleted by user."}  # as AssemblyAI says
    return {"id": query.id, "status": "completed", **gone}


async def passages(runtime: Runtime, query: TranscriptId, write: Callable[..., Json]) -> Response:
    return await _from_result(
        runtime, query.id, lambda r: JsonResponse({"id": query.id} | write(r))
    )


async def captions(runtime: Runtime, query: CaptionQuery, format: SubtitleFormat) -> Response:
    text = await _from_result(
        runtime, query.id, lambda r: r.subtitles(format, query.chars_per_caption)
    )
    media_type = "text/vtt" if format == "vtt" else "text/plain"
    return Response(text, media_type=media_type, headers={"x-content-type-options": "nosniff"})


async def segments(runtime: Runtime, query: SegmentsQuery) -> Response:
    """Antiphon's own route: the segments so far, as a streamed upload has them."""
    queue, record = _queue(runtime), await _find(runtime, query.id)
    state, job = _state(queue, record), queue.jobs.get(record.id)
    so_far = job.segments[query.skip :] if job else []

    def respond(fields: Json, outcome: bytes) -> Response:
        found: Sequence[Segment] = so_far
        more: Json = {"duration": job and job.duration, "error": outcome.decode() or None}
        if record.status == "completed":
            transcript = TranscriptReply(outcome, fields).transcript
            found = transcript.segments[query.skip :]
            more = {"duration": transcript.duration, **formats.omissions(transcript)}
        more["segments"] = formats.segment_objects(found, query.skip)
        return JsonResponse(state | more | {"words": formats.word_objects(found)})

    return await _with_files(queue, record, respond)


async def _read_filter(request: Request, schema: Any) -> tuple[TranscriptFilter, URL]:
    return await read_query(request, schema), request.url


async def list_page(runtime: Runtime, asked: tuple[TranscriptFilter, URL]) -> Json:
    """List a key's jobs, newest first. Ids sort by time, so a deleted one still marks a page."""
    (query, url), queue = asked, _queue(runtime)
    status = "queued" if query.throttled_only else query.status
    lowest, highest = query.after_id or "", query.before_id or "~"
    if day := query.created_on:
        midnight = datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()
        lowest, highest = max(lowest, id_at(midnight)), min(highest, id_at(midnight + _DAY))
    is_forward = query.after_id and not query.before_id
    records = await queue.store.select(
        f"kind = ? AND tenant = ? AND id > ? AND id < ? {'AND status = ?' if status else ''} "
        f"ORDER BY id {'ASC' if is_forward else 'DESC'} LIMIT {query.limit + 1}",
        *(TRANSCRIPT, runtime.caller.tenant, lowest, highest, *filter(None, [status])),
    )
    has_older = is_forward or len(records) > query.limit
    records = sorted(records[: query.limit], key=lambda record: record.id, reverse=True)
    base = url.remove_query_params(["before_id", "after_id"])
    details: Json = {
        "limit": query.limit,
        "current_url": str(url),
        "prev_url": None,
        "next_url": None,
    }
    if records:
        details["next_url"] = str(base.include_query_params(after_id=records[0].id))
    if records and has_older:
        details["prev_url"] = str(base.include_query_params(before_id=records[-1].id))
    items = await asyncio.to_thread(_items, queue, records, str(url.replace(query="")))
    return {"page_details": details | {"result_count": len(items)}, "transcripts": items}


def _items(queue: TranscriptQueue, records: Sequence[Record], url: str) -> list[Json]:
    items = []
    for record in records:
        has_failed = record.status == "error"
        if (upload := record.facts.get("upload")) and not has_failed:  # files would slow the page
            facts = {"audio_url": _UPLOADS + upload, "error": None}
        elif files := _read(queue, record, with_outcome=has_failed):
            facts = {"audio_url": files[0]["audio_url"], "error": files[1].decode() or None}
        else:
            continue
        items.append(_identity(record) | facts | {"resource_url": f"{url}/{record.id}"})
    return items


def _identity(record: Record) -> Json:
    times = {"created": record.created, "completed": record.ended}
    return {"id": record.id, "status": record.status} | {
        name: at and datetime.fromtimestamp(at, UTC).isoformat("T", "microseconds")[:-6]
        for name, at in times.items()
    }


def _state(queue: TranscriptQueue, record: Record) -> Json:
    job = None if record.ended else queue.jobs.get(record.id)
    progress = job.progress if job else record.facts.get("progress", 0.0)
    return _identity(record) | {
        "progress": 1.0 if record.status == "completed" else progress,
        "metadata": {"warning": job.waits_for} if job and job.waits_for else None,
        "webhook_status_code": record.facts.get("webhook_status"),
        **dict.fromkeys(["error", "text", "words", "utterances", "confidence", "audio_duration"]),
    }


async def _find(runtime: Runtime, id: str) -> Record:
    if record := await _queue(runtime).store.get(TRANSCRIPT, runtime.caller.tenant, id):
        return record
    raise _missing(id)


def _missing(id: str) -> RequestError:
    message = f"This key has no transcript {id[:100]!r}. It may have been deleted, or have expired."
    return RequestError(message, status=404, code="not_found")


def _read(queue: TranscriptQueue, record: Record, with_outcome: bool) -> tuple[Json, bytes] | None:
    """Return the request's fields and the outcome, or None if the job has just been deleted."""
    path = functools.partial(queue.store.path, record.id)
    try:
        outcome = read_file(path(OUTCOME_FILES[record.status])) if with_outcome else b""
        return json.loads(read_file(path(REQUEST_FILE)))["fields"], outcome
    except FileNotFoundError:
        return None


async def _with_files(queue: TranscriptQueue, record: Record, use: Callable[..., Any]) -> Any:
    """Call `use` on a thread, since a long transcript would hold up the event loop."""

    def run() -> Any:
        if not (files := _read(queue, record, with_outcome=bool(record.ended))):
            raise _missing(record.id)
        return use(*files)

    return await asyncio.to_thread(run)


async def _from_result(runtime: Runtime, id: str, write: Callable[[TranscriptReply], Any]) -> Any:
    if (record := await _find(runtime, id)).status != "completed":
        raise RequestError(f"The transcript's status is {record.status}, not completed.")
    return await _with_files(
        _queue(runtime), record, lambda fields, result: write(TranscriptReply(result, fields))
    )


_ONE = "/v2/transcript/{id}"
_SAID = {"text": str, "start": int, "end": int, "confidence": float, "speaker?": str}
_JOB = {"id": str, "status": str, "audio_url": str, "error?": str}
_RESULT = _JOB | {"progress": float, "text?": str, "words?": [_SAID], "utterances?": [_SAID]}
_PAGE = {"page_details": dict, "transcripts": [_JOB]}
routes = [
    Endpoint("POST /v2/upload", upload, Nothing, {"upload_url": str}, _receive, takes=("audio/*",)),
    Endpoint("POST /v2/transcript", create, TranscriptOrder, _RESULT, _read_order, finishes=True),
    Endpoint("GET /v2/transcript", list_page, TranscriptFilter, _PAGE, _read_filter),
    Endpoint(f"GET {_ONE}", retrieve, TranscriptId, _RESULT),
    Endpoint(f"DELETE {_ONE}", delete, TranscriptId, _JOB),
    Endpoint(
        f"GET {_ONE}/segments", segments, SegmentsQuery, {"segments": [dict], "words": [dict]}
    ),
    *(
        Endpoint(
            f"GET {_ONE}/{name}",
            functools.partial(passages, write=write),
            TranscriptId,
            {name: [_SAID]},
        )
        for name, write in (
            ("sentences", TranscriptReply.sentences),
            ("paragraphs", TranscriptReply.paragraphs),
        )
    ),
    Endpoint(f"GET {_ONE}/srt", functools.partial(captions, format="srt"), CaptionQuery, str),
    Endpoint(f"GET {_ONE}/vtt", functools.partial(captions, format="vtt"), CaptionQuery, str),
]
