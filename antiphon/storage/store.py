"""Records that outlive the server. Each is a row in SQLite and a folder of plain files.

Whatever a user said or sent belongs in the files. A deleted file is gone, whereas SQLite may leave
copies of a row in pages that it has rearranged.
"""

import asyncio
import contextlib
import fcntl
import json
import os
import secrets
import shutil
import sqlite3
import time
import uuid
from collections.abc import AsyncIterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from antiphon.config.storage import StorageArgs
from antiphon.errors import RequestError, StartupError
from antiphon.storage.files import (
    FILE_OVERHEAD,
    FileDraft,
    check_disk,
    disk_errors,
    folder_size,
    remove_folder,
    sync,
)
from antiphon.storage.files import StorageFull as StorageFull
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
_INDEX = "index.sqlite"
_COLUMNS = "kind, tenant, id, status, created, ended, due, facts"
_UNDELETED = "SELECT * FROM records WHERE id NOT IN (SELECT value FROM json_each(?))"
_SPARE_BYTES = 2**25  # of the disk that new records leave to those that were accepted
_DISK_THREADS = 8
_SWEEP_SECONDS, _SWEEP_BATCH = 60.0, 100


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
        self._records, self.used = self.folder / "records", 0  # bytes
        self._deleted: set[str] = set()  # ids whose rows are hidden, and go with the next commit
        try:
            with contextlib.ExitStack() as stack:
                self._open(stack)
                self._thread = stack.enter_context(ThreadPoolExecutor(1, "store"))
                # A slow disk holds up these threads, and so no reading of the index.
                self._disk = stack.enter_context(ThreadPoolExecutor(_DISK_THREADS, "disk"))
                self.close = stack.pop_all().close
        except (OSError, sqlite3.Error) as error:
            cause = "another server is using it" if isinstance(error, BlockingIOError) else error
            raise StartupError(f"cannot use --data-dir {self.folder}: {cause}") from None

    def path(self, id: str, name: str) -> Path:
        return self._records.joinpath(id, name)

    async def read(self, id: str, name: str) -> bytes:
        """Return a record's file. It raises `FileNotFoundError` if the record was just deleted."""
        return await asyncio.to_thread(self.path(id, name).read_bytes)

    async def get(self, kind: str, tenant: str, id: str) -> Record | None:
        found = await self.select("id = ? AND kind = ? AND tenant = ?", id, kind, tenant)
        return found[0] if found else None

    async def select(self, condition: str, *values: object) -> list[Record]:
        """Return the records that fit an SQL condition, which may end in an order and a limit."""

        def rows() -> list[Record]:
            query = f"SELECT {_COLUMNS} FROM ({_UNDELETED}) WHERE {condition}"
            found = self._db.execute(query, (json.dumps([*self._deleted]), *values))
            return [Record(*row[:-1], facts=json.loads(row[-1])) for row in found]  # type: ignore[misc]

        return await run_to_end(self._thread, rows)

    async def add(self, record: Record, files: Mapping[str, Content]) -> None:
        """Store a new record durably, or else raise and leave nothing of it."""
        try:
            for name, content in files.items():
                await self.write(record.id, name, content)
            await self.commit(add=[record])
        except BaseException:
            await self.delete(record.id)
            raise

    async def write(self, id: str, name: str, content: Content, *, accepted: bool = False) -> None:
        """Write a record's file, whole or not at all. A new record exists once it is committed.

        What belongs to work that was `accepted` earlier may go beyond --max-data-bytes.
        """
        draft, size = FileDraft(self.path(id, name), 0 if accepted else _SPARE_BYTES), 0

        async def append(chunk: bytes, *, is_last: bool) -> None:
            nonlocal size
            more = len(chunk) + FILE_OVERHEAD * is_last
            if not accepted:
                self._check_limit(more)
            size, self.used = size + more, self.used + more
            await run_to_end(self._disk, draft.append, chunk, is_last)

        try:
            with disk_errors():
                if not isinstance(content, bytes):
                    async for chunk in content:
                        await append(chunk, is_last=False)
                await append(content if isinstance(content, bytes) else b"", is_last=True)
        finally:
            self.used -= size if draft.replaced is None else draft.replaced
            if draft.replaced is None:
                await run_to_end(self._disk, draft.discard)

    async def check_room(self, size: int) -> None:
        """Refuse now what `write` would refuse part of the way through."""
        if size > (limit := self.args.max_data_bytes):
            message = (
                f"The file is larger than all of --data-dir, {limit} bytes (--max-data-bytes)."
            )
            raise RequestError(message, status=413, code="file_too_large")
        self._check_limit(size)
        await asyncio.to_thread(check_disk, self.folder, size + _SPARE_BYTES)

    async def check_share(self, kind: str, tenant: str) -> None:
        """Refuse a tenant whose records of a kind take more room than is left for the others."""
        query = "SELECT total(bytes) FROM records WHERE kind = ? AND tenant = ?"
        [held] = await run_to_end(
            self._thread, lambda: self._db.execute(query, (kind, tenant)).fetchone()
        )
        if held > max(self.args.max_data_bytes - self.used, 0):
            raise RequestError(
                f"This key's {kind}s take more of --data-dir than is left for other keys "
                "(--max-data-bytes). Try again when some of its jobs have ended.",
                status=429,
                code="storage_full",
            )

    async def commit(
        self, add: Sequence[Record] = (), update: Sequence[Record] = (), delete: Sequence[str] = ()
    ) -> None:
        """Make these changes durably and all at once. Updating a deleted record does nothing."""
        added, updated = (
            [vars(each) | {"facts": json.dumps(each.facts)} for each in records]
            for records in (add, update)
        )
        with disk_errors():
            await run_to_end(self._thread, self._commit, added, updated, delete)
            # This is SQLite's `synchronous = FULL`, but on another thread.
            await run_to_end(self._disk, sync, self.folder / f"{_INDEX}-wal")
        await self._remove(delete)

    async def delete(self, *ids: str) -> None:
        """Delete records, so that not even the write-ahead log tells of them.

        It works on a full disk too. Their files then go first, and their rows once there is room.
        """
        self._deleted.update(ids)
        try:
            await self.commit(delete=ids)
        except StorageFull:
            await self._remove(ids)
            with contextlib.suppress(StorageFull):
                await self.commit()
        with contextlib.suppress(sqlite3.OperationalError):  # then the next deletion does it
            await run_to_end(
                self._thread, self._db.executescript, "PRAGMA wal_checkpoint(TRUNCATE)"
            )

    async def expire(self) -> None:
        """Delete the records whose time is up, until cancelled."""
        seconds = 3600 * self.args.retention_hours
        while True:
            over = f"ended < ? LIMIT {_SWEEP_BATCH}"
            while expired := await self.select(over, time.time() - seconds):
                await self.delete(*(record.id for record in expired))
            if self._deleted:
                await self.delete()
            await asyncio.sleep(min(_SWEEP_SECONDS, seconds / 4))

    def _check_limit(self, size: int) -> None:
        if self.used + size > (limit := self.args.max_data_bytes):
            raise StorageFull(f"--data-dir has no room within {limit} bytes (--max-data-bytes).")

    def _open(self, stack: contextlib.ExitStack) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        stack.callback(os.close, lock := os.open(self.folder, os.O_RDONLY))
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # which ends with the process
        (index := self.folder / _INDEX).touch(0o600)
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
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;"
            + ("" if format else _SCHEMA)
        )
        sync(self.folder)
        sizes = dict(db.execute("SELECT id, bytes FROM records"))
        # These were deleted on a full disk. A record whose id is ID.NAME belongs to the record ID.
        gone = {id for id, size in sizes.items() if size and id not in folders}
        self._deleted = {id for id in sizes if id in gone or id.partition(".")[0] in gone}
        kept = sizes.keys() - self._deleted
        self.used = sum(sizes[id] for id in kept)
        for id in folders - kept:  # a kill came before its commit, or after its deletion
            shutil.rmtree(self._records / id, ignore_errors=True)

    def _commit(
        self, added: list[dict[str, Any]], updated: list[dict[str, Any]], deleted: Sequence[str]
    ) -> None:
        for row in added + updated:
            row["bytes"] = folder_size(self._records / row["id"])
        gone = {*deleted, *self._deleted}
        with self._db as db:
            db.executemany("DELETE FROM records WHERE id = ?", [[id] for id in gone])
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
        self._deleted -= gone

    async def _remove(self, ids: Sequence[str]) -> None:
        if ids:
            freed = await run_to_end(
                self._disk, sum, (remove_folder(self._records / id) for id in ids)
            )
            self.used -= freed
