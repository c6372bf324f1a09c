import json

import pytest
import soundfile

from antiphon.cli.bench.corpus import read_corpus
from antiphon.cli.main import main
from antiphon.errors import AntiphonError
from tests import support

TEXT = "Please turn on the kitchen light."


@pytest.fixture
def librispeech(tmp_path):
    chapter = tmp_path / "19" / "198"
    chapter.mkdir(parents=True)
    soundfile.write(chapter / "19-198-0000.flac", support.speak(TEXT), 16_000)
    (chapter / "19-198.trans.txt").write_text(f"19-198-0000 {TEXT.upper()}\n")
    return tmp_path


@pytest.fixture
def bench(server, tmp_path, capsys):
    def bench(*words):
        results = tmp_path / "figures.json"
        assert main(["bench", *map(str, words), "--url", server.url, "--json", str(results)]) == 0
        figures = json.loads(results.read_text())
        assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(figures)
        return figures

    return bench


def test_uploads_are_scored(bench, librispeech):
    figures = bench("upload", "--corpus", librispeech)
    assert (figures["uploads"], figures["word_error_percent"]) == (1, 0)


@pytest.mark.parametrize("flag", ["--captions", "--server-vad"])
def test_live_streams_are_scored_and_their_words_timed(bench, librispeech, flag):
    figures = bench("live", "--corpus", librispeech, flag)
    assert figures["word_error_percent"] == 0
    assert set(figures["word_to_shown_seconds"]) == {"p50", "p95", "p99"}


def test_a_spoken_turn_is_timed(bench, librispeech):
    figures = bench("voice", "--corpus", librispeech, "--encoding", "pcmu")
    assert figures["turns"] == 1 and figures["pause_to_first_audio_seconds"]["p50"] > -0.2


def test_completions_have_the_lengths_asked_for(bench):
    figures = bench(
        "chat", "--concurrency", 2, "--limit", 3, "--prompt-tokens", 8, "--max-tokens", 4
    )
    assert figures["completions"] == 3
    assert figures["prompt_tokens_a_second"] == pytest.approx(
        2 * figures["generated_tokens_a_second"]
    )


def test_a_refusal_ends_in_one_line(server, capsys):
    assert main(["bench", "chat", "--url", server.url, "--model", "nothing"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "404" in line and "nothing" in line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_is_read_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "é.wav").touch()
    (tmp_path / "manifest.jsonl").write_bytes(
        '{"path": "é.wav", "text": "a"}\r\n\r\n'.encode(encoding)
    )
    assert [(each.path.name, each.text) for each in read_corpus(tmp_path)] == [("é.wav", "a")]


@pytest.mark.parametrize(("stored", "named"), [("\xe9", "e\u0301"), ("e\u0301", "\xe9")])
def test_a_manifest_finds_a_file_whose_accents_are_stored_otherwise(tmp_path, stored, named):
    (tmp_path / stored).touch()
    (tmp_path / "manifest.jsonl").write_text(json.dumps({"path": named}))
    assert read_corpus(tmp_path)[0].path.samefile(tmp_path / stored)


def test_a_bad_line_of_a_manifest_is_named(tmp_path):
    (tmp_path / "manifest.jsonl").write_text('\n{"text": "a"}\n')
    with pytest.raises(AntiphonError, match="line 2"):
        read_corpus(tmp_path)
