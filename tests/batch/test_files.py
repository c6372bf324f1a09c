import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.batch import journal
from antiphon.batch.lines import read_lines
from antiphon.errors import StartupError


def request(custom_id, text="Hi", **fields):
    line = {"custom_id": custom_id, "url": "/v1/embeddings", "body": {"input": text}} | fields
    return json.dumps(line, ensure_ascii=False)


def read(data):
    return list(read_lines(io.BytesIO(data)))


@given(
    texts=st.lists(st.text() | st.just("a\u2028b\x85é"), min_size=1, max_size=3),
    encoding=st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"]),
    opening=st.sampled_from(["", "\ufeff", "\r\n"]),
    between=st.sampled_from(["\n", "\r\n", "\r", "\n\n \t\n", "\n\ufeff"]),
    ending=st.sampled_from(["", "\n", "\r\n\x1a"]),
)
def test_a_file_reads_the_same_however_it_was_saved(texts, encoding, opening, between, ending):
    lines = [request(f"r{index}", text) for index, text in enumerate(texts)]
    saved = read((opening + between.join(lines) + ending).encode(encoding))
    assert [line.body["input"] for line in saved] == texts
    assert [line.id for line in saved] == [line.id for line in read("\n".join(lines).encode())]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"custom_id": "x", ', "not one JSON object"),
        (b"[" * 100_000, "not one JSON object"),
        (b"[1]", "own line"),
        (request(None).encode(), "custom_id"),
        (request("a").encode(), "line 1 has this custom_id"),
        (request("x", method="GET").encode(), "POST"),
        (request("x", body="Hi").encode(), "body"),
        (request("x", "café").encode("cp1252"), "not UTF-8"),
    ],
    ids=range(8),
)
def test_a_bad_line_is_named_and_spares_its_neighbours(bad, cause):
    before, line, after = read(b"\n".join([request("a").encode(), bad, request("b").encode()]))
    assert (before.problem, line.number, after.problem) == (None, 2, None)
    assert cause in line.problem


def test_a_rerun_keeps_what_is_done_and_drops_what_must_be_done_again(tmp_path):
    def result(id, custom_id, error=None):
        return journal.encode(f"batch_req_{id}", custom_id, 200, {}, error)

    kept = result("done", "a") + result("elsewhere", "z")
    stale = (
        result("failed", "b", {"message": "No."}) + result("edited", "c") + result("cut", "d")[:30]
    )
    (output := tmp_path / "out.jsonl").write_bytes(kept + stale)
    wanted = {
        "batch_req_done": "a",
        "batch_req_failed": "b",
        "batch_req_new": "c",
        "batch_req_cut": "d",
    }
    assert journal.resume(output, wanted) == {"batch_req_done"}
    assert output.read_bytes() == kept


@pytest.mark.parametrize("content", ["My notes\n", request("a")])
def test_a_file_that_holds_something_else_is_left_alone(tmp_path, content):
    (output := tmp_path / "out.jsonl").write_text(content)
    with pytest.raises(StartupError, match="left alone"):
        journal.resume(output, {})
    assert [file.read_text() for file in tmp_path.iterdir()] == [content]
