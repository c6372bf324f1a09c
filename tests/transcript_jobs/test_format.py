"""`format_1` is a folder that the first release wrote, as text. It must never be changed."""

import contextlib
import json
import sqlite3
from pathlib import Path

from tests.transcript_jobs.support import FOX, eventually, other_server, serving, wav

KEPT = Path(__file__).with_name("format_1")


def test_a_folder_of_format_1_opens_whole(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "index.sqlite")) as db:
        db.executescript((KEPT / "index.sql").read_text())
    with other_server(lambda _: (200, {}, b"")) as hooked:
        for name, text in json.loads((KEPT / "files.json").read_text()).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            content = text.replace("127.0.0.1:65000", hooked.host).encode() if text else wav(FOX)
            (tmp_path / name).write_bytes(content)
        with serving(tmp_path, retention_hours=10**6, webhook_hosts=[hooked.host]) as jobs:
            queued, failed, translated, channels = map(jobs.ended, jobs.listed())
            assert queued["text"] == "the quick brown Fox"
            assert eventually(lambda: hooked.seen)[0].headers["x-secret"] == "sesame"
            assert failed["error"].startswith("The file is not audio")
            assert translated["text"] == "Das ist der schnelle Fuchs."
            assert translated["text"] in jobs.get(translated["id"], "/srt").text
            [segment] = jobs.get(translated["id"], "/segments").json()["segments"]
            assert segment["source_text"].strip() == FOX
            said = [(u["channel"], u["start"], u["text"]) for u in channels["utterances"]]
            assert said == [("2", 0, "lazy dog"), ("1", 2000, FOX)]
