"""Known voices, with stand-ins for the two networks, to which each loudness is a speaker."""

import base64
import json
import logging
import stat
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon import Transcriber
from antiphon.audio import pcm
from antiphon.cli.main import main
from antiphon.cli.transcribe import command as transcribe_command
from antiphon.cli.transcribe.speakers_file import SpeakersFile
from antiphon.diarize import models
from antiphon.diarize.models import HOP, LEAD
from antiphon.diarize.prints import KnownVoices, VoicePrint
from antiphon.diarize.voices import SpeakerEmbedding
from antiphon.errors import RequestError, StartupError
from tests import fakes
from tests.media import sound_file
from tests.realtime.wire import COMPLETED, RATE, listening

ANN, BO, CY = 1, 2, 3
TEXT = "the quick brown fox jumps over lazy dog please turn on kitchen light"
# Both as version 1 wrote them. They must always open.
PRINT_1 = "voiceprint.v1.0123456789ab.QEoAPACwAAAAAAA9AAAAAAAAAAA.900d704c"
FILE_1 = f"""# Antiphon speakers file version 1
# Each line has a name and then a voice print. Edit the names.
Speaker 1\t{PRINT_1}\tmonday.wav
"""


class Embedder(models.Embedder):
    id, size = "0123456789ab", 8

    def __init__(self, *_):
        pass

    def __call__(self, samples):
        return np.eye(self.size, dtype="f4")[round(10 * np.abs(samples).max())]


class Segmenter(models.Segmenter):
    def __init__(self, *_):
        pass

    def __call__(self, samples):
        frames = samples[LEAD : LEAD + max(0, len(samples) - LEAD) // HOP * HOP].reshape(-1, HOP)
        return np.outer(np.abs(frames).max(axis=1) > 0.02, [1, 0, 0]).astype("f4")


@pytest.fixture(autouse=True)
def networks(monkeypatch, fake_models):
    monkeypatch.setattr(models, "fetch_model", lambda *_: Path(__file__))
    monkeypatch.setattr(models, "Segmenter", Segmenter)
    monkeypatch.setattr(models, "Embedder", Embedder)


@pytest.fixture
def http():
    with fakes.client() as client:
        yield client


def talk(*speakers, rate=16_000, text=TEXT):
    return np.concatenate([who / 3 * fakes.tones(0.2, text, 1.2, rate=rate) for who in speakers])


def post(http, samples, known=(), **fields):
    fields |= {"known_speaker_names[]": [name for name, _ in known]}
    fields |= {"known_speaker_references[]": [reference for _, reference in known]}
    return http.post("/v1/audio/transcriptions", files={"file": sound_file(samples)}, data=fields)


def prints_of(http, *speakers):
    return list(post(http, talk(*speakers), voice_prints="true").json()["voice_prints"].values())


def speakers_in(reply):
    return list(dict.fromkeys(each["speaker"] for each in reply.json()["segments"]))


def test_version_1_of_the_print_and_of_the_file_still_name_their_speaker(http, tmp_path):
    model, (vector, seconds, narrowband) = VoicePrint.decode(PRINT_1)
    assert (model, seconds, narrowband) == ("0123456789ab", 12.5, 1.0)
    assert vector.tolist() == [-0.125, 0, 0, 1.25, 0, 0, 0, 0]
    (tmp_path / "file").write_text(FILE_1)
    known = SpeakersFile(tmp_path / "file").speakers()
    assert speakers_in(post(http, talk(ANN, CY), known)) == ["A", "Speaker 1"]


@given(st.integers(0, len(PRINT_1) - 1), st.sampled_from(["", "x", "0", "=", "é"]))
def test_any_changed_character_is_noticed(at, new):
    if (text := PRINT_1[:at] + new + PRINT_1[at + 1 :]) != PRINT_1:
        with pytest.raises(ValueError, match=r"damaged|version 0|not a voice print"):
            VoicePrint.decode(text)


def test_a_print_from_one_upload_names_its_speaker_in_another(http, caplog):
    caplog.set_level(logging.DEBUG, "antiphon")
    ann, bo = prints_of(http, ANN, BO)
    reply = post(http, talk(CY, BO), [("Ann", ann), ("Li, Bo", bo)])
    assert speakers_in(reply) == ["A", "Li, Bo"] and "voice_prints" not in reply.json()
    assert speakers_in(post(http, talk(BO), diarize="true")) == ["A"]  # the server kept nothing
    stream = post(http, talk(CY, BO), [("Bo", bo)], voice_prints="true", stream="true").text
    [done] = [json.loads(line[6:]) for line in stream.splitlines() if "text.done" in line]
    assert list(done["voice_prints"]) == ["A", "Bo"]
    assert "voiceprint" not in caplog.text


def test_a_batch_takes_prints_and_returns_them(tmp_path):
    audio = base64.b64encode(sound_file(talk(CY, BO))).decode()
    body = {"file_url": f"data:audio/wav;base64,{audio}", "voice_prints": True}
    body |= {"known_speaker_names": ["Li, Ann"], "known_speaker_references": [PRINT_1]}
    line = {"custom_id": "a", "method": "POST", "url": "/v1/audio/transcriptions", "body": body}
    (source := tmp_path / "in.jsonl").write_text(json.dumps(line))
    paths = "-i", str(source), "-o", str(results := tmp_path / "out.jsonl")
    with fakes.installed():
        assert main(["run-batch", *paths, "--speech-model", fakes.speech_model()]) == 0
    prints = json.loads(results.read_text())["response"]["body"]["voice_prints"]
    assert list(prints) == ["Li, Ann", "A"] and all(map(VoicePrint.decode, prints.values()))


def test_samples_and_prints_mix_and_a_name_may_have_several(http):
    ann, bo = prints_of(http, ANN, BO)
    sample = f"data:audio/wav;base64,{base64.b64encode(sound_file(talk(CY))).decode()}"
    known = [("Ann", ann), ("Cy", sample), ("Ann", bo)]
    assert speakers_in(post(http, talk(CY, BO), known)) == ["Cy", "Ann"]


def test_separate_channels_give_prints_and_are_named_by_them(http):
    call, fields = np.stack([talk(ANN), talk(BO)], axis=1), {"channels": "separate"}
    prints = post(http, call, voice_prints="true", **fields).json()["voice_prints"]
    reply = post(http, call[:, ::-1], [("Ann", prints["A"])], voice_prints="true", **fields)
    assert reply.json()["voice_prints"] == {"A": prints["B"], "Ann": prints["A"]}


def voice(*vector, narrowband=0.0):
    return SpeakerEmbedding(np.array(vector, "f4"), 1e4, narrowband)


def test_a_name_goes_to_one_voice_and_a_telephone_asks_for_a_closer_match():
    known = KnownVoices(["Ann"], [voice(1, 0, narrowband=1.0)])
    assert known.identify([voice(0.8, 0.6), voice(0.96, 0.28)]) == [None, 0]
    assert known.identify([voice(0.6, 0.8)]) == [0]
    assert known.identify([voice(0.6, 0.8, narrowband=1.0)]) == [None]


@pytest.mark.parametrize("stream", ["false", "true"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PRINT_1[:-20], "damaged"),
        (PRINT_1.replace(".v1.", ".v2."), "of version 2"),
        (VoicePrint("f" * 12, voice(*range(8))).encode(), f"speaker model {'f' * 12}"),
        (VoicePrint(Embedder.id, voice(1, 0)).encode(), "speaker model"),
        (VoicePrint(Embedder.id, voice(*[np.nan] * 8)).encode(), "damaged"),
    ],
    ids=range(5),
)
def test_a_bad_print_is_refused_with_its_cause_and_is_not_quoted(http, text, cause, stream):
    reply = post(http, talk(ANN), [("Ann", text)], stream=stream)
    assert reply.status_code == 400 and "'Ann'" in reply.text and cause in reply.text
    assert "voiceprint" not in reply.text


def test_a_format_without_room_for_prints_refuses_them(http):
    reply = post(http, talk(ANN), voice_prints="true", response_format="srt")
    assert reply.json()["error"]["param"] == "voice_prints"


def update(socket, **transcription):
    socket.send_json({"type": "session.update", "session": listening(transcription=transcription)})
    return until(socket, "session.updated", "error")


def until(socket, *types):
    while (event := socket.receive_json())["type"] not in types:
        pass
    return event


def said(socket, who):
    audio = base64.b64encode(pcm.encode(talk(who, rate=RATE), "pcm")).decode()
    socket.send_json({"type": "input_audio_buffer.append", "audio": audio})
    return until(socket, COMPLETED, "error")


def test_a_session_names_known_voices_and_may_learn_of_more(http):
    ann, bo = prints_of(http, ANN, BO)
    with http.websocket_connect("/v1/realtime?intent=transcription") as socket:
        update(socket, known_speaker_names=["Li, Ann"], known_speaker_references=[ann])
        assert [said(socket, who)["speaker"] for who in (ANN, BO, ANN)] == [
            "Li, Ann",
            "A",
            "Li, Ann",
        ]
        refused = update(socket, known_speaker_references=[ann[:-1]])
        assert "damaged" in refused["error"]["message"]
        assert "voice_prints" in update(socket, voice_prints=True)["error"]["message"]
        update(socket, known_speaker_names=["Ann", "Bo"], known_speaker_references=[ann, bo])
        assert [said(socket, who)["speaker"] for who in (BO, CY)] == ["Bo", "B"]


def test_a_session_refuses_another_model_s_print_before_and_after_the_model_loads(http):
    other = VoicePrint("f" * 12, voice(*range(8))).encode()
    known = {"known_speaker_names": ["Ann"], "known_speaker_references": [other]}
    with http.websocket_connect("/v1/realtime?intent=transcription") as socket:
        update(socket, **known)
        assert "speaker model ffff" in said(socket, ANN)["error"]["message"]
        assert until(socket, COMPLETED)["transcript"] == TEXT
        assert "speaker model ffff" in update(socket, **known)["error"]["message"]


def test_after_an_eager_start_a_session_refuses_another_model_s_print_at_once():
    other = VoicePrint("f" * 12, voice(*range(8))).encode()
    with (
        fakes.client(diarization="eager") as http,
        http.websocket_connect("/v1/realtime?intent=transcription") as socket,
    ):
        refused = update(socket, known_speaker_names=["Ann"], known_speaker_references=[other])
    assert "speaker model ffff" in refused["error"]["message"]


def test_the_transcriber_takes_prints_for_recordings_and_live():
    with Transcriber(fakes.speech_model()) as transcriber:
        first = transcriber.transcribe(talk(ANN, BO), voice_prints=True)
        known = {"Bo": first.voice_prints["B"]}
        assert "voiceprint" not in repr(first)
        assert transcriber.transcribe(talk(BO), known_speakers=known).words[0].speaker == "Bo"
        *_, final = transcriber.listen([talk(BO)], known_speakers=known)
        assert final.words[0].speaker == "Bo"
        with pytest.raises(RequestError, match="not a voice print"):
            next(transcriber.listen([talk(BO)], known_speakers={"Bo": talk(BO)}))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Runs the command on some recordings, and gives its status and each one's speakers."""
    monkeypatch.chdir(tmp_path)

    def run(*flags, **recordings):
        for name, samples in recordings.items():
            (tmp_path / f"{name}.wav").write_bytes(sound_file(samples))
        model = "--model", str(fakes.speech_model())
        status = main(
            ["transcribe", ".", *model, "--speakers-file=voices", "--format=json", *flags]
        )
        outputs = {p.stem: json.loads(p.read_text()) for p in tmp_path.glob("*.json")}
        assert not any("voice_prints" in output for output in outputs.values())
        return status, {
            name: list(dict.fromkeys(each["speaker"] for each in output["segments"]))
            for name, output in outputs.items()
        }

    return run


def test_a_name_holds_across_a_folder_and_a_new_name_outdates_only_its_own(
    folder, tmp_path, capsys
):
    done = {"a": ["Speaker 1", "Speaker 2"], "b": ["Speaker 2", "A"]}
    brief = np.append(talk(BO), talk(CY, text=TEXT[:39]))
    assert folder(a=talk(ANN, BO), b=brief) == (0, done)

    file = tmp_path / "voices"
    file.chmod(0o600)
    done["c"] = ["Speaker 3", "Speaker 2"]
    assert folder(c=talk(CY, BO)) == folder() == (0, done)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    file.write_text(file.read_text().replace("Speaker 1", "Åsa"), "utf-16")
    capsys.readouterr()
    assert folder(d=talk(4, ANN)) == (1, done | {"d": ["Speaker 4", "Åsa"]})
    errors = capsys.readouterr().err
    assert "a.json was made with another --speakers-file" in errors and "3 done, 1 failed" in errors
    assert folder("--overwrite")[1]["a"] == ["Åsa", "Speaker 2"]
    assert len(SpeakersFile(file).speakers()) == 4


def test_an_interrupted_run_gives_the_same_names_again(folder, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(transcribe_command, "write_atomically", None)
        assert folder(a=talk(ANN, BO)) == (1, {})
    saved = (tmp_path / "voices").read_text()
    assert folder() == (0, {"a": ["Speaker 1", "Speaker 2"]})
    assert (tmp_path / "voices").read_text() == saved


def test_a_sample_s_name_goes_into_the_file(folder, tmp_path):
    (tmp_path / "sample").write_bytes(sound_file(talk(BO)))
    assert folder('--known-speaker=#1 "Bo"=sample', a=talk(BO)) == (0, {"a": ['#1 "Bo"']})
    assert [name for name, _ in SpeakersFile(tmp_path / "voices").speakers()] == ['#1 "Bo"']


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (f"\ufeffLi, Ann  {PRINT_1}\r\n\r\n", "Li, Ann"),
        (f'"# Notes, mine",,\n"Li, ""Ann""","{PRINT_1}","a.wav"\n,,\n', 'Li, "Ann"'),
        (f"# Bo\t{PRINT_1}\nAnn;{PRINT_1};a.wav", "Ann"),
        (f"Ann = {PRINT_1}", "Ann"),
    ],
    ids=range(4),
)
def test_the_file_opens_as_editors_and_spreadsheets_save_it(tmp_path, text, name):
    (tmp_path / "file").write_bytes(text.encode())
    assert SpeakersFile(tmp_path / "file").speakers() == [(name, PRINT_1)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (FILE_1.replace("version 1", "version 2").encode(), "line 1: The file is of version 2"),
        (FILE_1.replace("QEo", "QE\no").encode(), "line 3: The voice print is damaged"),
        (FILE_1.replace("Speaker 1", "").encode(), "line 3: Put a name"),
        (FILE_1.replace("Speaker", "Åsa").encode("cp1252"), "save it as UTF-8"),
        (b"Shopping list", "line 1: It has no voice print"),
        (f"Monday.M4A\t{PRINT_1}\tAnn".encode(), "line 1: A note comes before"),
        (f"Ann,monday.wav,{PRINT_1}".encode(), "line 1: A note comes before"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_read_is_named_and_left_alone(tmp_path, data, cause):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(StartupError, match=cause):
        SpeakersFile(tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == data
