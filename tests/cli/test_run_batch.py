import base64
import json
import re
import subprocess
import sys

import pytest

from antiphon.cli.main import main
from tests import fakes, support, training
from tests.chat.support import user
from tests.media import sound_file
from tests.pooling.support import DOCUMENTS, EMBEDDER, QUERY

SENTENCE = "The quick brown fox jumps over the lazy dog."

STORY = "/v1/completions", {"prompt": "Once", "max_tokens": 12, "ignore_eos": True}
# As the first release wrote them, for the requests in the test that reads them.
VERSION_1 = """\
{"id": "batch_req_0b4153d510d74d82117a7fc9c14a3678", "custom_id": "q2", "response": {"status_code": 400, "request_id": "batch_req_0b4153d510d74d82117a7fc9c14a3678", "body": {"error": {"message": "prompt: Field required", "type": "invalid_request_error", "param": "prompt", "code": "invalid_value"}}}, "error": {"message": "prompt: Field required", "type": "invalid_request_error", "param": "prompt", "code": "invalid_value", "line": 2}}
{"id": "batch_req_cf7ff62e89c7702f4c5ca7d91b88c7fc", "custom_id": "q1", "response": {"status_code": 200, "request_id": "batch_req_cf7ff62e89c7702f4c5ca7d91b88c7fc", "body": {"id": "cmpl-e642cd605703402294096d0227850652", "object": "text_completion", "created": 1798515504, "model": "HuggingFaceTB/SmolLM2-135M-Instruct", "system_fingerprint": "antiphon-0.1.0-cf722ce9", "choices": [{"index": 0, "text": " three,", "logprobs": null, "finish_reason": "length", "stop_reason": null, "token_ids": null, "weight_versions": [{"version": "default", "start": 0, "end": 2}], "prompt_token_ids": null, "prompt_logprobs": null}], "usage": {"prompt_tokens": 4, "completion_tokens": 2, "total_tokens": 6, "prompt_tokens_details": {"cached_tokens": 0}}}}, "error": null}
"""  # noqa: E501


@pytest.fixture
def model(tmp_path):
    return "--model", training.save(training.small_llama(0), tmp_path / "model")


def run(folder, requests, *flags, extra="", count=None):
    """The exit status, and the results by their custom_id."""
    lines = [
        json.dumps({"custom_id": id, "method": "POST", "url": url, "body": body})
        for id, (url, body) in requests.items()
    ]
    (folder / "in.jsonl").write_text("\r\n\r\n".join([*lines, extra]), encoding="utf-16")
    status = main(["run-batch", "-i", f"{folder}/in.jsonl", "-o", f"{folder}/out.jsonl", *flags])
    results = list(map(json.loads, (folder / "out.jsonl").read_text().splitlines()))
    assert len(results) == (len(requests) + bool(extra) if count is None else count)
    return status, {result["custom_id"]: result for result in results}


def test_every_kind_of_request_is_answered_and_a_rerun_does_only_the_rest(tmp_path, capsys, caplog):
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

    caplog.clear()
    mended = dict.fromkeys([*bad, "embedding"], ("/v1/embeddings", {"input": ["Hi", "again"]}))
    status, again = run(tmp_path, good | mended, *flags)
    assert status == 0
    assert again["chat"] == results["chat"]
    assert {len(again[id]["response"]["body"]["data"]) for id in mended} == {2}
    assert "Skipping 6 already done" in capsys.readouterr().err
    assert re.findall(r"Loading the (\w+) model", caplog.text) == ["embedding"]


def test_a_missing_input_is_one_clear_line(tmp_path, capsys):
    assert main(["run-batch", "-i", f"{tmp_path}/in.jsonl", "-o", f"{tmp_path}/out.jsonl"]) == 1
    assert capsys.readouterr().err.endswith("in.jsonl: No such file or directory\n")
    assert not list(tmp_path.iterdir())


def text_of(result):
    return result["response"]["body"]["choices"][0]["text"]


def test_an_edited_line_keeps_its_old_result_until_it_has_a_new_one(tmp_path, model):
    _, first = run(tmp_path, {"a": STORY}, *model)
    edited = {"a": (STORY[0], STORY[1] | {"max_tokens": 3})}
    assert run(tmp_path, edited, "--model", str(tmp_path)) == (1, first)
    status, second = run(tmp_path, edited, *model)
    assert status == 0 and second["a"]["response"]["body"]["usage"]["completion_tokens"] == 3


def test_another_model_s_results_are_neither_taken_as_done_nor_replaced(tmp_path, model, capsys):
    _, first = run(tmp_path, {"a": STORY}, *model)
    training.save(training.small_llama(1), model[1])  # trained on, in the same folder
    assert run(tmp_path, {"a": STORY}, *model) == (1, first)
    assert "made with another --chat-model" in capsys.readouterr().err
    assert run(tmp_path, {"a": (STORY[0], STORY[1] | {"max_tokens": 3})}, *model) == (1, first)
    status, second = run(tmp_path, {"a": STORY}, *model, "--overwrite")
    assert status == 0 and second["a"]["made_with"] != first["a"]["made_with"]


@pytest.mark.usefixtures("fake_models")
def test_a_recording_that_has_changed_is_done_again_and_one_that_has_gone_is_not(tmp_path):
    flags = "--speech-model", fakes.speech_model(), "--allowed-local-media-path", str(tmp_path)
    requests = {"a": ("/v1/audio/transcriptions", {"file_url": "talk.wav"})}
    for text in ("the quick brown fox", "the lazy dog"):
        (tmp_path / "talk.wav").write_bytes(sound_file(fakes.hum(text)))
        _, results = run(tmp_path, requests, *flags)
        assert support.words(results["a"]["response"]["body"]["text"]) == support.words(text)
    (tmp_path / "talk.wav").unlink()
    assert run(tmp_path, requests, *flags) == (0, results)


@pytest.mark.parametrize("seed", [(), ("--seed", "5")])
def test_a_resumed_batch_draws_new_samples(tmp_path, model, seed):
    run(tmp_path, {"a": STORY}, *model, *seed)
    _, results = run(tmp_path, {"a": STORY, "b": STORY}, *model, *seed)
    assert text_of(results["a"]) != text_of(results["b"])
    (tmp_path / "out.jsonl").unlink()
    _, afresh = run(tmp_path, {"a": STORY}, *model, *seed)
    assert (text_of(afresh["a"]) == text_of(results["a"])) == bool(seed)


def test_another_program_s_results_are_never_touched(tmp_path, model, capsys):
    theirs = {"id": f"batch_req_{'0' * 32}", "custom_id": "a", "response": None, "error": {}}
    (tmp_path / "out.jsonl").write_text(json.dumps(theirs))
    assert run(tmp_path, {"a": STORY}, *model) == (1, {"a": theirs})
    assert "another program's result" in capsys.readouterr().err
    status, results = run(tmp_path, {"b": STORY}, *model, count=2)
    assert (status, results["a"]) == (0, theirs)


def test_results_of_version_1_are_resumed_unless_they_name_another_model(tmp_path, model):
    (tmp_path / "out.jsonl").write_text(VERSION_1)
    counting = {"prompt": "One, two,", "max_tokens": 2, "temperature": 0}
    requests = {"q1": ("/v1/completions", counting), "q2": STORY}
    assert run(tmp_path, requests, *model)[0] == 1
    status, results = run(tmp_path, requests, "--model", support.CHAT_MODEL)
    assert status == 0 and results["q2"]["error"] is None
    assert results["q1"] == json.loads(VERSION_1.splitlines()[1])


def test_results_reach_a_file_that_standard_output_was_sent_to(tmp_path, model):
    line = json.dumps({"custom_id": "a", "url": STORY[0], "body": STORY[1]})
    command = [sys.executable, "-m", "antiphon", "run-batch", *model]
    command += ["-i", "/dev/stdin", "-o", "/dev/stdout"]

    def written(**log):
        with (tmp_path / "out.jsonl").open("w") as output:
            subprocess.run(command, input=line, text=True, stdout=output, **log)
        return (tmp_path / "out.jsonl").read_text()

    assert json.loads(written(check=True))["error"] is None
    assert "the log would overwrite the results" in written(stderr=subprocess.STDOUT)
