from pathlib import Path

import pytest

from antiphon.cli.transcribe.outputs import find_recordings, name_outputs, write_atomically


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def names(files, given, folder="out"):
        for file in map(Path, files):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        recordings, _ = find_recordings([Path(path) for path in given])
        return list(map(str, name_outputs(recordings, folder and Path(folder)).values()))

    return names


def test_a_folder_is_mirrored_without_its_hidden_files_and_notes(names):
    files = ["in/a.b.WAV", "in/deep/c.m4a", "in/._a.wav", "in/notes.txt", "in/.trash/d.wav"]
    assert names(files, ["in", "in/deep/../a.b.WAV"]) == ["out/a.b", "out/deep/c"]
    assert names(files, ["in"], None) == ["in/a.b", "in/deep/c"]


def test_recordings_that_differ_in_suffix_keep_it_even_when_given_alone(names):
    assert names(["a.wav", "a.mp3"], ["a.wav", "a.mp3"]) == ["out/a.wav", "out/a.mp3"]
    assert names([], ["a.mp3"]) == ["out/a.mp3"]


def test_namesakes_from_two_folders_keep_their_folders(names):
    files = ["x/a.wav", "y/A.wav", "y/b.wav"]
    assert names(files, files) == names([], ["x", "y"]) == ["out/x/a", "out/y/A", "out/b"]


def test_no_output_falls_on_another_or_on_a_recording(names):
    files = ["a", "a.wav", "b.wav", "b.txt"]
    assert names(files, files, None) == ["a", "a-2", "b-2", "b.txt"]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_atomically(tmp_path / "a.txt", "old")
    with pytest.raises(UnicodeEncodeError):
        write_atomically(tmp_path / "a.txt", "new \ud800")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
