import asyncio
import contextlib
import sqlite3
import stat
import time

import pytest

from antiphon import create_app
from antiphon.config.storage import StorageArgs
from antiphon.errors import StartupError
from antiphon.storage.store import DataStore, Record, StorageFull


def opened(folder, **options):
    return contextlib.closing(DataStore(StorageArgs(data_dir=str(folder), **options)))


def on_disk(folder):
    """The names and the bytes of all in the folder."""
    paths = list(folder.rglob("*"))
    return repr(paths).encode() + b"".join(path.read_bytes() for path in paths if path.is_file())


async def chunks(count, size=1000):
    for _ in range(count):
        yield bytes(size)


async def test_a_record_outlives_the_store_and_is_its_tenant_s_alone(tmp_path):
    record = Record("call", "ann", facts={"turns": 2})
    with opened(tmp_path / "data") as store:
        await store.add(record, {"call.json": b"{}", "call.wav": chunks(3)})
        modes = {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
        used = store.used
    assert modes == {0o600, 0o700}
    with opened(tmp_path / "data") as store:
        assert await store.get("call", "ann", record.id) == record
        assert await store.get("call", "bob", record.id) is None
        assert await store.read(record.id, "call.wav") == bytes(3000)
        assert store.used == used > 3000


async def test_a_deleted_record_leaves_nothing_and_cannot_be_updated_back(tmp_path):
    record = Record("call", "some-tenant")
    with opened(tmp_path) as store:
        await store.add(record, {"call.json": b"first words"})
        await store.write(record.id, "call.json", b"other words")
        assert record.id.encode() in on_disk(tmp_path)
        await store.delete(record.id)
        await store.commit(update=[record])
        assert store.used == 0
        for trace in (record.id, "some-tenant", "words"):
            assert trace.encode() not in on_disk(tmp_path)


async def test_a_full_folder_refuses_new_records_but_not_accepted_work(tmp_path):
    with opened(tmp_path, max_data_bytes=20_000) as store:
        await store.add(kept := Record("call", ""), {"sound": chunks(10)})
        used = store.used
        with pytest.raises(StorageFull, match="--max-data-bytes"):
            await store.add(Record("call", ""), {"sound": chunks(10)})
        assert store.used == used
        assert [path.name for path in (tmp_path / "records").iterdir()] == [kept.id]
        await store.write(kept.id, "result", bytes(20_000), accepted=True)


async def test_only_records_that_have_ended_expire(tmp_path):
    old, recent = (Record("call", "", ended=time.time() - ago) for ago in (3700, 3500))
    with opened(tmp_path, retention_hours=1) as store:
        for record in (old, recent, unfinished := Record("call", "", created=0)):
            await store.add(record, {"call.json": b"{}"})
        expiring = asyncio.create_task(store.expire())
        while store.path(old.id, "call.json").exists():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        expiring.cancel()
        assert await store.select("true ORDER BY id") == [recent, unfinished]


async def test_files_that_were_never_committed_go_at_the_next_start(tmp_path):
    with opened(tmp_path) as store:
        await store.write("unfinished", "sound", b"words")
    with opened(tmp_path):
        assert b"words" not in on_disk(tmp_path)


async def test_a_folder_that_is_in_use_newer_or_without_its_index_is_refused(tmp_path):
    with opened(tmp_path) as store:
        await store.add(record := Record("call", ""), {"call.json": b"{}"})
        with pytest.raises(StartupError, match="another server is using it"):
            opened(tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / "index.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(StartupError, match="format 2, and this version reads up to 1"):
        opened(tmp_path)
    (tmp_path / "index.sqlite").unlink()
    with pytest.raises(StartupError, match=r"index\.sqlite is missing"):
        opened(tmp_path)
    assert store.path(record.id, "call.json").exists()


def test_replicas_take_no_folder(tmp_path):
    with pytest.raises(StartupError, match=r"--data-dir .* replicas"):
        create_app(data_dir=str(tmp_path), data_parallel_size=2)
