"""Uploads, received into nameless temporary files under one budget."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from dataclasses import dataclass
from typing import IO

from starlette.datastructures import FormData, Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from antiphon.config.internals import require_internals
from antiphon.config.server import UploadArgs
from antiphon.errors import RequestError

_FIELD_BYTES = 2**18  # for one field, and as the allowance for all of them beside a file
_REFERENCE_BYTES = 2**24  # for all the samples of known speakers
_FIELDS = 500
_IN_MEMORY = 2**20  # bytes of a file
_STALL_SECONDS = 60  # a sender that stops for this long gives up its room


@dataclass
class FrameSpool:
    """The bytes in the temporary folder that all sessions share for frames that wait."""

    limit: int
    used: int = 0


class UploadSpool:
    """Bounds the bytes that uploads hold, and how many of them are worked on at once."""

    def __init__(self, args: UploadArgs, max_requests: int) -> None:
        self._max_uploads = max(1, max_requests // 2)  # they wait long, and must leave chat room
        self.running = asyncio.Semaphore(args.max_running_uploads)
        self._args = args
        self._bytes = 0
        self._uploads = 0

    @contextlib.asynccontextmanager
    async def receive(self, request: Request, part: str = "file") -> AsyncIterator[FormData]:
        """Yield the request's form. Its file is gone on leaving the block, or with the process."""
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise RequestError(f"Send the recording as `{part}` in a multipart/form-data body.")
        async with self.metered(request) as body:
            form = await _parse(request, body)
            try:
                if isinstance(file := form.get(part), UploadFile):
                    check_size(file.size or 0, self._args)
                yield form
            finally:
                await form.close()

    @contextlib.asynccontextmanager
    async def receive_bare(self, request: Request) -> AsyncIterator[IO[bytes]]:
        """Yield a temporary file with a body that is the recording itself."""
        async with self.metered(request) as body:
            with tempfile.SpooledTemporaryFile(_IN_MEMORY) as file:
                upload = UploadFile(file)  # type: ignore[arg-type]
                with upload_errors():
                    async for chunk in body:
                        await upload.write(chunk)
                check_size(file.tell(), self._args)
                file.seek(0)
                yield file

    @contextlib.asynccontextmanager
    async def metered(self, request: Request) -> AsyncIterator[AsyncGenerator[bytes, None]]:
        """Yield the body's chunks, which count against the budget until the block ends."""
        check_size(int(request.headers.get("content-length", 0)) - _FIELD_BYTES, self._args)
        if self._uploads >= self._max_uploads:
            raise _busy(f"{self._uploads} uploads are open, which is half of --max-requests.")
        received = 0

        async def counted() -> AsyncGenerator[bytes, None]:
            nonlocal received
            chunks = request.stream()
            while chunk := await _next_in_time(chunks):
                received += len(chunk)
                self._bytes += len(chunk)
                check_size(received - _FIELD_BYTES, self._args)
                self._check_room()
                yield chunk

        self._uploads += 1
        try:
            async with contextlib.aclosing(counted()) as body:
                yield body
        finally:
            self._uploads -= 1
            self._bytes -= received

    def _check_room(self) -> None:
        if self._bytes > self._args.upload_spool_bytes + _FIELD_BYTES:
            raise _busy("Other uploads fill the room set by --upload-spool-bytes.")


def check_size(size: int, args: UploadArgs) -> None:
    if size > args.max_upload_bytes:
        raise RequestError(
            f"The file is larger than {args.max_upload_bytes} bytes, "
            "the limit set by --max-upload-bytes.",
            status=413,
            code="file_too_large",
            param="file",
        )


async def _next_in_time(chunks: AsyncIterator[bytes]) -> bytes:
    async with asyncio.timeout(_STALL_SECONDS):
        return await anext(chunks, b"")


# Starlette has no public way to give one field a larger limit than the others.
require_internals(
    "starlette",
    MultiPartParser(Headers(), None),  # type: ignore[arg-type]
    *("on_part_data", "max_part_size", "_current_part.field_name"),
)


class _FormParser(MultiPartParser):
    """Allows large fields only for the samples of known speakers."""

    _reference_bytes = 0

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self.max_part_size = _FIELD_BYTES
        if self._current_part.field_name.startswith("known_speaker_references"):
            self.max_part_size = _REFERENCE_BYTES
            self._reference_bytes += end - start
            if self._reference_bytes > _REFERENCE_BYTES:
                limit = f"{_REFERENCE_BYTES >> 20} MiB"
                raise MultiPartException(f"known_speaker_references are over {limit} in all.")
        super().on_part_data(data, start, end)


async def _parse(request: Request, body: AsyncGenerator[bytes, None]) -> FormData:
    parser = _FormParser(request.headers, body, max_files=1, max_fields=_FIELDS)
    with upload_errors():
        return await parser.parse()


@contextlib.contextmanager
def upload_errors() -> Iterator[None]:
    try:
        yield
    except MultiPartException as error:
        raise RequestError(f"The form cannot be read. {error.message}") from None
    except TimeoutError:
        raise RequestError(f"The upload stalled for {_STALL_SECONDS} s.", status=408) from None
    except OSError as error:
        raise _busy(f"The upload cannot be stored: {error.strerror}.") from None


def _busy(cause: str) -> RequestError:
    return RequestError(f"{cause} Try again shortly.", status=503, code="server_busy")
