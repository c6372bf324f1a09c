import base64
import json

from antiphon.cli import main
from tests import support
from tests.chat.support import user
from tests.media import sound_file
from tests.pooling.support import DOCUMENTS, EMBEDDER, QUERY

SENTENCE = "The quick brown fox jumps over the lazy dog."


def run(folder, requests, *flags, extra=""):
    """The exit status, and the results by their custom_id."""
    lines = [
        json.dumps({"custom_id": id, "method": "POST", "url": url, "body": body})
        for id, (url, body) in requests.items()
    ]
    (folder / "in.jsonl").write_text("\r\n\r\n".join([*lines, extra]), encoding="utf-16")
    status = main(["run-batch", "-i", f"{folder}/in.jsonl", "-o", f"{folder}/out.jsonl", *flags])
    results = list(map(json.loads, (folder / "out.jsonl").read_text().splitlines()))
    assert len(results) == len(requests) + bool(extra)
    return status, {result["custom_id"]: result for result in results}


def test_every_kind_of_request_is_answered_and_a_rerun_does_only_the_rest(tmp_path, capsys):
    recording = sound_file(support.speak(SENTENCE))
    (media := tmp_path / "media").mkdir()
    (media / "fox.wav").write_bytes(recording)
    (tmp_path / "outside.wav").write_bytes(recording)
    inline = f"data:audio/wav;base64,{base64.b64encode(recording).decode()}"
    greedy, france = {"temperature": 0, "max_tokens": 10}, "What is the capital of France?"
    good = {
        "chat": ("/v1/chat/completions", {"messages": [user(france)], **greedy}),
        "completion": ("/v1/completions", {"prompt": "One, two,", **greedy}),
        "response": ("/v1/responses", {"input": france, "temperature": 0, "max_output_tokens": 10}),
        "embedding": ("/v1/embeddings", {"input": "Hi"}),
        "score": ("/v1/score", {"text_1": QUERY, "text_2": DOCUMENTS}),
        "transcription": ("/v1/audio/transcriptions", {"file_url": inline}),
        "translation": (
            "/v1/audio/translations",
            {"file_url": "fox.wav", "response_format": "text"},
        ),
    }
    bad = {
        "--classify-model": ("/classify", {"input": "Hi"}),
        "url cannot be": ("/v1/moderations", {}),
        "stream": ("/v1/completions", {"prompt": "a", "stream": True}),
        "outside --allowed": ("/v1/audio/transcriptions", {"file_url": "../outside.wav"}),
        "messages": ("/v1/chat/completions", {}),
    }
    flags = "--speech-model", support.SPEECH_MODEL, "--model", support.CHAT_MODEL
    flags += "--embedding-model", EMBEDDER, "--allowed-local-media-path", str(media)
    status, results = run(tmp_path, good | bad, *flags, extra="{oops")

    assert status == 1
    assert {(results[id]["response"]["status_code"], results[id]["error"]) for id in good} == {
        (200, None)
    }
    bodies = {id: results[id]["response"]["body"] for id in good}
    assert "Paris" in bodies["chat"]["choices"][0]["message"]["content"]
    assert "Paris" in bodies["response"]["output"][0]["content"][0]["text"]
    assert "three" in bodies["completion"]["choices"][0]["text"]
    assert len(bodies["embedding"]["data"][0]["embedding"]) == 384
    assert max(bodies["score"]["data"], key=lambda entry: entry["score"])["index"] == 1
    assert support.error_rate(SENTENCE, bodies["transcription"]["text"]) < 0.3
    assert support.error_rate(SENTENCE, bodies["translation"]) < 0.3
    assert all(cause in results[cause]["error"]["message"] for cause in bad)
    assert results[None]["error"]["line"] == 25

    # These models do not exist, so loading one that no remaining line needs would fail.
    flags += "--speech-model", str(media), "--model", str(media)
    mended = dict.fromkeys([*bad, "embedding"], ("/v1/embeddings", {"input": ["Hi", "again"]}))
    status, again = run(tmp_path, good | mended, *flags)
    assert status == 0
    assert again["chat"] == results["chat"]
    assert {len(again[id]["response"]["body"]["data"]) for id in mended} == {2}
    assert "Skipping 6 already done" in capsys.readouterr().err


def test_a_missing_input_is_one_clear_line(tmp_path, capsys):
    assert main(["run-batch", "-i", f"{tmp_path}/in.jsonl", "-o", f"{tmp_path}/out.jsonl"]) == 1
    assert capsys.readouterr().err.endswith("in.jsonl: No such file or directory\n")
    assert not list(tmp_path.iterdir())
