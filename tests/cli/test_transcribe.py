import io
import json
import os
import sys

import numpy as np
import pytest

from antiphon.cli.main import main
from antiphon.cli.transcribe import ledger
from antiphon.errors import EngineError, RequestError
from antiphon.offline.transcriber import Transcriber
from tests import fakes, support
from tests.media import sound_file
from tests.support import speak, words

FIRST, SECOND = "Please remember to close the window.", "The weather is lovely today."
FOX, LIGHT = "the quick brown fox jumps over", "please turn on kitchen light"


def test_a_folder_is_done_in_one_pass_past_a_bad_file_and_not_again(tmp_path, capsys):
    folder, out = tmp_path / "in", tmp_path / "out"
    (folder / "deep").mkdir(parents=True)
    (folder / "bad.mp3").write_text("not sound")
    (folder / "deep/talk.wav").write_bytes(sound_file(speak(FIRST)))
    (folder / "deep/talk.flac").write_bytes(sound_file(speak(SECOND), format="FLAC"))
    command = ["transcribe", "--format", "txt,json", "--format", "srt", str(folder)]
    command += ["--max-line-width", "16", "--max-line-count", "1"]
    command += ["--output-dir", str(out), "--model", support.SPEECH_MODEL, "--language", "English"]

    assert main(command) == 1
    told = capsys.readouterr().err
    assert "bad.mp3: The file is not audio" in told
    assert told.endswith("1/3 files (33%)\n2/3 files (67%)\n3/3 files (100%)\n2 done, 1 failed.\n")
    assert words((out / "deep/talk.wav.txt").read_text()) == words(FIRST)
    assert words(json.loads((out / "deep/talk.flac.json").read_text())["text"]) == words(SECOND)
    assert (out / "deep/talk.wav.srt").read_text().count(" --> ") >= 3
    assert len([file for file in out.rglob("*") if file.is_file()]) == 6 + 1  # and the ledger

    (folder / "bad.mp3").unlink()
    (out / "deep/talk.wav.txt").write_text("corrected")
    assert main(command) == 0
    assert "Skipping 2" in capsys.readouterr().err
    assert (out / "deep/talk.wav.txt").read_text() == "corrected"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_in_another_encoding_is_no_obstacle(tmp_path, capsys):
    recording = tmp_path / os.fsdecode(b"caf\xe9.wav")
    recording.write_bytes(sound_file(speak(FIRST)))
    command = ["transcribe", str(tmp_path), "--model", support.SPEECH_MODEL, "--language", "auto"]
    assert main(command) == 0
    assert words(recording.with_suffix(".txt").read_text()) == words(FIRST)
    assert "caf?.txt" in capsys.readouterr().out


def test_a_missing_path_and_an_empty_folder_are_failures(tmp_path, capsys):
    assert main(["transcribe", str(tmp_path / "gone.wav"), str(tmp_path)]) == 1
    errors = capsys.readouterr().err
    assert "gone.wav: not found" in errors
    assert "holds no recordings" in errors


@pytest.fixture
def days(tmp_path, monkeypatch, fake_models):
    """Runs the command on Monday's or Tuesday's talk.wav; gives its status and all the outputs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fakes.ToneRecognizer, "translates", True)
    for day, text in (("mon", FOX), ("tue", LIGHT)):
        (tmp_path / day).mkdir()
        (tmp_path / day / "talk.wav").write_bytes(sound_file(fakes.hum(text)))

    def transcribe(day, *flags):
        command = ["transcribe", f"{day}/talk.wav", "--output-dir", "o", *flags]
        status = main([*command, "--model", fakes.speech_model()])
        return status, {file.name: words(file.read_text()) for file in tmp_path.glob("o/*.txt")}

    return transcribe


BOTH = {"talk.txt": words(FOX), "talk-2.txt": words(LIGHT)}


def test_a_namesake_gets_its_own_output_and_never_replaces_the_other_s(days, capsys):
    days("mon")
    assert days("tue") == days("tue", "--overwrite") == (0, BOTH)
    assert "already done" not in capsys.readouterr().err
    assert days("tue") == (0, BOTH) and "already done" in capsys.readouterr().err


def test_an_output_of_other_settings_is_not_done_and_is_replaced_only_on_request(days, capsys):
    _, first = days("mon")
    assert days("mon", "--translate") == (1, first)
    assert "made with another --translate" in capsys.readouterr().err
    assert days("mon", "--translate", "--overwrite")[0] == days("mon", "--translate")[0] == 0
    assert days("mon", "--translate", "--max-line-width", "20")[0] == 0  # text has no lines


def test_outputs_that_have_no_record_are_known_by_their_words(days, tmp_path):
    (tmp_path / "o").mkdir()
    (tmp_path / "o/talk.txt").write_text(f"{FOX} (checked)")
    kept = BOTH | {"talk.txt": [*words(FOX), "checked"]}
    assert days("tue") == days("mon") == (0, kept)
    assert "talk.wav" not in (tmp_path / "o" / ledger.NAME).read_text()


def test_a_namesake_does_not_take_the_other_s_name_in_a_second_format(days):
    days("mon", "--format", "srt")
    assert days("tue") == (0, {"talk-2.txt": words(LIGHT)})


@pytest.fixture
def folder(tmp_path, fake_models):
    """Three calls, of which the second is mono."""
    for name, channels in (("a", 2), ("b", 1), ("c", 2)):
        sound = np.stack([fakes.hum(FOX), 0 * fakes.hum(FOX)][:channels], 1)
        (tmp_path / f"{name}.wav").write_bytes(sound_file(sound))
    return tmp_path


def run_on(folder, *flags):
    status = main(["transcribe", str(folder), *flags, "--model", fakes.speech_model()])
    return status, sorted(file.stem for file in folder.glob("*.txt"))


def test_a_file_with_too_few_channels_is_named_and_the_others_are_done(folder, capsys):
    flags = "--channels", "separate", "--channel-name", "A", "--channel-name", "B"
    assert run_on(folder, *flags) == (1, ["a", "c"])
    told = capsys.readouterr().err
    assert "b.wav: There are more names than channels" in told and "2 done, 1 failed." in told


@pytest.mark.parametrize(
    "fault",
    [
        RequestError("The translator timed out.", status=504),
        EngineError("The engine has stopped."),
        MemoryError(),
    ],
    ids=lambda fault: type(fault).__name__,
)
def test_no_fault_in_one_file_ends_the_run(folder, capsys, monkeypatch, fault):
    transcribe = Transcriber.transcribe

    def fail_on_b(transcriber, audio, **options):
        if str(audio).endswith("b.wav"):
            if isinstance(fault, EngineError):
                transcriber.close()  # so that the next file needs a new engine
            raise fault
        return transcribe(transcriber, audio, **options)

    monkeypatch.setattr(Transcriber, "transcribe", fail_on_b)
    assert run_on(folder) == (1, ["a", "c"])
    assert f"b.wav: {str(fault) or 'MemoryError'}" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [("--language", "xx"), ("--beam-size", "0")])
def test_a_fault_in_the_flags_ends_the_run_and_blames_no_file(folder, capsys, flags):
    assert run_on(folder, *flags) == (1, [])
    told = capsys.readouterr().err
    assert told.count("antiphon: ") == 1 and ".wav" not in told


@pytest.mark.skipif(sys.platform != "linux", reason="it needs pipes and links")
def test_odd_entries_of_a_folder_neither_end_nor_stall_the_run(folder, capsys, monkeypatch):
    os.mkfifo(folder / "pipe.wav")
    (folder / "loop.wav").symlink_to("loop.wav")
    (folder / "a").symlink_to("a")  # it has the stem of an output
    (folder / "b.wav").rename(folder / "bé.wav")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert run_on(folder, "x" * 300) == (1, ["a", "bé", "c"])
    told = capsys.readouterr().err
    assert all(f"{name}: " in told for name in ("pipe.wav", "loop.wav", "x" * 300))


def test_a_record_from_before_an_option_counts_as_made_with_its_default(days, tmp_path, capsys):
    _, first = days("mon")
    path = tmp_path / "o" / ledger.NAME
    line = json.loads(path.read_text())
    for name in ("languages", "language_detection", "temperature", "seed"):
        del line["settings"][name]
    path.write_text(json.dumps(line))
    assert days("mon") == (0, first) and "already done" in capsys.readouterr().err
    assert days("mon", "--language-detection", "utterance") == (1, first)
    assert "made with another --language-detection" in capsys.readouterr().err
