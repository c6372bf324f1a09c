import base64
import contextlib
import json
from types import SimpleNamespace

import numpy as np
import pytest

from antiphon import Transcriber
from antiphon.audio.files import AudioArray
from antiphon.cli.main import main
from antiphon.cli.transcribe import ledger
from antiphon.config.engine import EngineArgs
from antiphon.config.models import SpeakerArgs
from antiphon.diarize.diarizer import Diarizer
from antiphon.diarize.models import SpeakerNetworks
from antiphon.errors import RequestError, StartupError
from tests import fakes
from tests.diarize.dialogue import LINES, dialogue, expected, runs
from tests.diarize.models import speaker_model
from tests.media import sound_file
from tests.support import SPEECH_MODEL, speak


def test_the_transcriber_names_speakers_in_recordings_and_live():
    with Transcriber(SPEECH_MODEL, speaker_model=speaker_model()) as transcriber:
        known = {"Ann": speak(LINES[2][1])}
        transcript = transcriber.transcribe(dialogue(), language="en", known_speakers=known)
        assert runs((word.speaker, word.text) for word in transcript.words) == expected("Ann", "A")
        assert {speaker for *_, speaker in transcript.turns} == {"Ann", "A"}
        call = np.stack([dialogue()[:48_000]] * 2, axis=1)
        apart = transcriber.transcribe(call, channels="separate", channel_names=["L", "R"])
        assert {word.speaker for word in apart.words} == {"L", "R"}
        events = transcriber.listen([dialogue(1)], language="en", diarize=True)
        said = [word for event in events for word in getattr(event, "words", ())]
        assert runs((word.speaker, word.text) for word in said) == expected()


def test_the_command_does_not_take_an_old_plain_output_for_a_diarised_one(tmp_path, capsys):
    (tmp_path / "talk.wav").write_bytes(sound_file(dialogue()))
    command = ["transcribe", str(tmp_path / "talk.wav"), "--model", SPEECH_MODEL, "--language=en"]
    assert main(command) == 0
    record = json.loads((tmp_path / ledger.NAME).read_text())
    del record["settings"]["diarize"]  # as before there was such a flag
    (tmp_path / ledger.NAME).write_text(json.dumps(record))
    assert main(command) == 0

    command += ["--diarize", "--speaker-model", speaker_model(), "--format", "txt,rttm"]
    assert main(command) == 1 and "another --diarize" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0
    lines = (tmp_path / "talk.txt").read_text().split("\n\n")
    assert runs(line.split(": ", 1) for line in lines) == expected()
    assert (tmp_path / "talk.rttm").read_text().startswith("SPEAKER talk 1 ")


def test_a_batch_s_line_gets_speakers(tmp_path):
    url = f"data:audio/wav;base64,{base64.b64encode(sound_file(dialogue())).decode()}"
    body = {"file_url": url, "response_format": "diarized_json", "language": "en"}
    line = {"custom_id": "a", "method": "POST", "url": "/v1/audio/transcriptions", "body": body}
    (tmp_path / "in").write_text(json.dumps(line))
    flags = "--speech-model", SPEECH_MODEL, "--speaker-model", speaker_model()
    assert main(["run-batch", "-i", f"{tmp_path}/in", "-o", f"{tmp_path}/out", *flags]) == 0
    segments = json.loads((tmp_path / "out").read_text())["response"]["body"]["segments"]
    assert runs((each["speaker"], each["text"]) for each in segments) == expected()


def test_off_refuses_and_eager_finds_a_wrong_model_at_the_start():
    with (
        fakes.runtime(diarization="off") as off,
        pytest.raises(RequestError, match="--diarization off"),
    ):
        off.diarizer.check()
    swapped = fakes.runtime(diarization="eager", segmentation_model=speaker_model())
    with pytest.raises(StartupError, match="not a model for --segmentation-model"), swapped:
        pass


async def test_a_recording_stands_aside_for_finals_but_not_for_ever(voice_detector):
    networks = SpeakerNetworks(SpeakerArgs(speaker_model=speaker_model()), EngineArgs())
    loaded = SimpleNamespace(use=lambda: contextlib.nullcontext(networks))
    diarizer = Diarizer(loaded, voice_detector)
    asked = []
    diarizer.must_wait = lambda: asked.append(None) is None
    live = await diarizer.live_phrases(speak("Hello there."), 0, urgent=True)
    assert live[0] and not asked
    assert len((await diarizer.phrases(AudioArray(speak("Hello there."))))[0]) == len(live[0])
    assert asked
    diarizer.close()
