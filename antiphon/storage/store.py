"""Records that outlive the server. Each is a row in SQLite and a folder of plain files.

Whatever a user said or sent belongs in the files. A deleted file is gone, whereas SQLite may leave
copies of a row in pages that it has rearranged.
"""

import asyncio
import contextlib
import errno
import fcntl
import json
import os
import secrets
import shutil
import sqlite3
import time
import uuid
from collections.abc import AsyncIterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from antiphon.config.storage import StorageArgs
from antiphon.errors import RequestError, StartupError
from antiphon.threads import run_to_end

Content = bytes | AsyncIterable[bytes]

FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE records (
    id TEXT PRIMARY KEY, kind TEXT NOT NULL, tenant TEXT NOT NULL, status TEXT NOT NULL,
    created REAL NOT NULL, ended REAL, due REAL, facts TEXT NOT NULL, bytes INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX by_tenant ON records (kind, tenant, id);
CREATE INDEX by_status ON records (kind, status, tenant, id);
CREATE INDEX by_end ON records (ended) WHERE ended IS NOT NULL;
CREATE INDEX by_due ON records (due) WHERE due IS NOT NULL;
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_COLUMNS = "kind, tenant, id, status, created, ended, due, facts"
_FILE_OVERHEAD = 4096  # bytes that a file takes beyond its content
_SPARE_BYTES = 2**25  # of the disk that new records leave to those that were accepted
_SWEEP_SECONDS, _SWEEP_BATCH = 60.0, 100


class StorageFull(RequestError):
    """The folder or its disk takes no more for now. Nothing that was stored is lost."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} Try again later.", status=503, code="storage_full")


def id_at(seconds: float, random: int = 0) -> str:
    """Return a UUID of version 7. Such ids sort by their time, so any one can start a page."""
    ms, fraction = divmod(int(seconds * 1000 * 4096), 4096)
    return str(uuid.UUID(int=ms << 80 | 7 << 76 | fraction << 64 | 2 << 62 | random))


@dataclass
class Record:
    kind: str
    tenant: str
    id: str = field(default_factory=lambda: id_at(time.time(), secrets.randbits(62)))
    status: str = ""
    created: float = field(default_factory=time.time)
    ended: float | None = None  # it is deleted --retention-hours after this time
    due: float | None = None  # when its owner next has work to do on it
    facts: dict[str, Any] = field(default_factory=dict)  # counts and ids, never a user's content


class DataStore:
    """Holds --data-dir for this server alone. No method but the constructor blocks the loop."""

    def __init__(self, args: StorageArgs) -> None:
        self.args, self.folder = args, Path(args.data_dir or "").expanduser().absolute()
        self._records = self.folder / "records"
        try:
            with contextlib.ExitStack() as stack:
                self._open(stack)
                self._thread = stack.enter_context(ThreadPoolExecutor(1, "store"))
                self.close = stack.pop_all().close
        except (OSError, sqlite3.Error) as error:
            cause = "another server is using it" if isinstance(error, BlockingIOError) else error
            raise StartupError(f"cannot use --data-dir {self.folder}: {cause}") from None

    def path(self, id: str, name: str) -> Path:
        return self._records / id / name

    async def read(self, id: str, name: str) -> bytes:
        """Return a record's file. It raises `FileNotFoundError` if the record was just deleted."""
        return await asyncio.to_thread(self.path(id, name).read_bytes)

    async def get(self, kind: str, tenant: str, id: str) -> Record | None:
        found = await self.select("id = ? AND kind = ? AND tenant = ?", id, kind, tenant)
        return found[0] if found else None

    async def select(self, condition: str, *values: object) -> list[Record]:
        """Return the records that fit an SQL condition, which may end in an order and a limit."""

        def rows() -> list[Record]:
            found = self._db.execute(f"SELECT {_COLUMNS} FROM records WHERE {condition}", values)
            return [Record(*row[:-1], facts=json.loads(row[-1])) for row in found]  # type: ignore[misc]

        return await run_to_end(self._thread, rows)

    async def add(self, record: Record, files: Mapping[str, Content]) -> None:
        """Store a new record durably, or else raise and leave nothing of it."""
        try:
            for name, content in files.items():
                await self.write(record.id, name, content)
            await self.commit(add=[record])
        except BaseException:
            with contextlib.suppress(StorageFull):
                await self.delete(record.id)
            raise

    async def write(self, id: str, name: str, content: Content, *, accepted: bool = False) -> None:
        """Write a record's file, whole or not at all. A new record exists once it is committed.

        What belongs to work that was `accepted` earlier may go beyond --max-data-bytes.
        """
        path, size = self.path(id, name), 0
        draft = path.with_name(f"{name}.part")

        async def append(file: IO[bytes], chunk: bytes, overhead: int = 0) -> None:
            nonlocal size
            if not accepted:
                await self.check_room(len(chunk) + overhead)
            size += len(chunk) + overhead
            self.used += len(chunk) + overhead
            await run_to_end(None, file.write, chunk)

        try:
            with _disk_errors(), contextlib.ExitStack() as stack:
                file = await run_to_end(None, _create, draft, stack)
                await append(file, content if isinstance(content, bytes) else b"", _FILE_OVERHEAD)
                if not isinstance(content, bytes):
                    async for chunk in content:
                        await append(file, chunk)
                size = await run_to_end(None, _publish, file, draft, path)
        except BaseException:
            await run_to_end(None, draft.unlink, True)
            raise
        finally:
            self.used -= size  # of the draft, or of the file that it has replaced

    async def check_room(self, size: int) -> None:
        free = (await asyncio.to_thread(shutil.disk_usage, self.folder)).free
        if size + _SPARE_BYTES > free:
            raise StorageFull("The disk of --data-dir is full.")
        if self.used + size > self.args.max_data_bytes:
            limit = self.args.max_data_bytes
            raise StorageFull(f"--data-dir has no room within {limit} bytes (--max-data-bytes).")

    async def commit(
        self, add: Sequence[Record] = (), update: Sequence[Record] = (), delete: Sequence[str] = ()
    ) -> None:
        """Make these changes durably and all at once. Updating a deleted record does nothing."""
        added, updated = (
            [vars(each) | {"facts": json.dumps(each.facts)} for each in records]
            for records in (add, update)
        )
        with _disk_errors():
            await run_to_end(self._thread, self._commit, added, updated, delete)
        await self._remove(delete)

    async def delete(self, *ids: str) -> None:
        """Delete records, so that not even the write-ahead log tells of them."""
        try:
            await self.commit(delete=ids)
        except StorageFull:  # the log needs the room that their files take
            await self._remove(ids)
            await self.commit(delete=ids)
        with contextlib.suppress(sqlite3.OperationalError):  # then the next deletion does it
            await run_to_end(
                self._thread, self._db.executescript, "PRAGMA wal_checkpoint(TRUNCATE)"
            )

    async def expire(self) -> None:
        """Delete the records whose time is up, until cancelled."""
        seconds = 3600 * self.args.retention_hours
        while True:
            with contextlib.suppress(StorageFull):
                over = f"ended < ? LIMIT {_SWEEP_BATCH}"
                while expired := await self.select(over, time.time() - seconds):
                    await self.delete(*(record.id for record in expired))
            await asyncio.sleep(min(_SWEEP_SECONDS, seconds / 4))

    def _open(self, stack: contextlib.ExitStack) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        stack.callback(os.close, lock := os.open(self.folder, os.O_RDONLY))
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # which ends with the process
        (index := self.folder / "index.sqlite").touch(0o600)
        self._db = db = sqlite3.connect(index, check_same_thread=False)
        stack.callback(db.close)
        db.execute("PRAGMA locking_mode = EXCLUSIVE")  # so the log needs no shared memory
        if (format := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise OSError(f"it has format {format}, and this version reads up to {FORMAT}")
        self._records.mkdir(0o700, exist_ok=True)
        folders = {path.name for path in self._records.iterdir()}
        if folders and not format:  # they would all be taken for leftovers
            raise OSError(f"it has records, but their {index.name} is missing")
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
            + ("" if format else _SCHEMA)
        )
        sizes = dict(db.execute("SELECT id, bytes FROM records"))
        self.used: int = sum(sizes.values())
        for id in folders - sizes.keys():  # a kill came before its commit, or after its deletion
            shutil.rmtree(self._records / id, ignore_errors=True)

    def _commit(
        self, added: list[dict[str, Any]], updated: list[dict[str, Any]], deleted: Sequence[str]
    ) -> None:
        for row in added + updated:
            row["bytes"] = _size(self._records / row["id"])
        with self._db as db:
            db.executemany(
                "INSERT INTO records VALUES "
                "(:id, :kind, :tenant, :status, :created, :ended, :due, :facts, :bytes)",
                added,
            )
            db.executemany(
                "UPDATE records SET (status, ended, due, facts, bytes) = "
                "(:status, :ended, :due, :facts, :bytes) WHERE id = :id",
                updated,
            )
            db.executemany("DELETE FROM records WHERE id = ?", [[id] for id in deleted])

    async def _remove(self, ids: Sequence[str]) -> None:
        for id in ids:
            freed = await run_to_end(None, _remove_folder, self._records / id)
            self.used -= freed


@contextlib.contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        if isinstance(error, OSError) and error.errno not in errno.errorcode:
            raise  # the content's source has timed out
        cause = getattr(error, "strerror", error)
        raise StorageFull(f"--data-dir cannot be written: {cause}.") from None


def _create(path: Path, stack: contextlib.ExitStack) -> IO[bytes]:
    path.parent.mkdir(0o700, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    return stack.enter_context(os.fdopen(descriptor, "wb"))


def _publish(file: IO[bytes], draft: Path, path: Path) -> int:
    """Give a draft its name durably, and return the bytes of any file that had that name."""
    file.flush()
    os.fsync(file.fileno())
    replaced = path.stat().st_size + _FILE_OVERHEAD if path.exists() else 0
    draft.replace(path)
    for folder in path.parents[:2]:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    return replaced


def _size(folder: Path) -> int:
    with contextlib.suppress(FileNotFoundError):
        whole = (path for path in folder.iterdir() if path.suffix != ".part")
        return sum(path.stat().st_size + _FILE_OVERHEAD for path in whole)
    return 0


def _remove_folder(folder: Path) -> int:
    size = _size(folder)
    shutil.rmtree(folder, ignore_errors=True)
    return size
