import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.cli.run_batch import journal
from antiphon.cli.run_batch.lines import read_lines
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


def result(version, custom_id, error=None):
    return journal.encode(f"batch_req_{version * 32}", custom_id, {}, 200, {}, error)


def test_a_result_goes_only_once_its_replacement_is_there(tmp_path):
    done, gone, edited = result("0", "a"), result("1", "z"), result("2", "c")
    failed, cut = result("3", "b", {"message": "No."}), result("4", "d")[:30]
    (output := tmp_path / "out.jsonl").write_bytes(done + gone + edited + failed + cut)

    with journal.opened(output) as first:
        first.append(refused := result("5", "c", {"message": "No."}))
        first.tidy(finished=False)
    assert output.read_bytes() == done + gone + edited + failed + refused

    with journal.opened(output) as second:
        second.append(new := result("5", "c"))
        second.tidy(finished=True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [done + gone + new]


def test_a_second_run_is_refused_and_the_first_loses_nothing(tmp_path):
    with journal.opened(output := tmp_path / "out.jsonl") as first:
        first.append(result("0", "a"))
        with pytest.raises(StartupError, match="another run"), journal.opened(output):
            pass
        first.append(result("1", "b"))
    assert output.read_bytes() == result("0", "a") + result("1", "b")


@pytest.mark.parametrize("content", ["My notes\n", request("a")])
def test_a_file_that_holds_something_else_is_left_alone(tmp_path, content):
    (output := tmp_path / "out.jsonl").write_text(content)
    with pytest.raises(StartupError, match="left alone"), journal.opened(output):
        pass
    assert [file.read_text() for file in tmp_path.iterdir()] == [content]
