"""A fine-tune that names its language, and that kept its teacher's alignment heads."""

import json

import httpx
import pytest

from antiphon import Transcriber
from antiphon.errors import StartupError
from antiphon.models.files import hub
from tests import support
from tests.media import sound_file
from tests.realtime import wire

TEXT = "Please remember to close the window."


@pytest.fixture(scope="module")
def fine_tune(tmp_path_factory):
    folder = tmp_path_factory.mktemp("german")
    for file in hub.fetch(support.SPEECH_MODEL).iterdir():
        (folder / file.name).symlink_to(file)
    path = folder / "generation_config.json"
    settings = json.loads(path.read_text()) | {"language": "<|de|>", "alignment_heads": [[25, 6]]}
    path.unlink()
    path.write_text(json.dumps(settings))
    return folder


def test_its_language_holds_unless_a_caller_names_one_or_asks_for_detection(fine_tune):
    with Transcriber(fine_tune) as transcriber:
        assert transcriber.transcribe(support.speak(TEXT)).language == "de"
        for asked in ({"language": "auto"}, {"language": "en"}, {"languages": ["en", "fr"]}):
            transcript = transcriber.transcribe(support.speak(TEXT), **asked)
            assert support.words(transcript.text) == support.words(TEXT)
            assert transcript.words[-1].start > 1


def test_the_setting_overrules_the_model_and_is_checked_at_the_start(fine_tune):
    with Transcriber(fine_tune, default_language="auto") as transcriber:
        assert transcriber.transcribe(support.speak(TEXT)).language == "en"
    with pytest.raises(StartupError, match=r"--default-language.*Klingon"):
        Transcriber(fine_tune, default_language="Klingon")


async def test_the_flag_reaches_uploads_and_both_dialects():
    flags = "--speech-model", support.SPEECH_MODEL, "--default-language", "Russian"
    with support.serve(*support.NO_MODELS, *flags) as server:
        async with httpx.AsyncClient(base_url=server.url, timeout=60) as http:
            files = {"file": sound_file(support.speak(TEXT))}
            upload = (await http.post("/v1/audio/transcriptions", files=files)).json()
        assert upload["languages"] == [{"code": "ru"}]

        async with wire.session(server, "?intent=transcription") as client:
            await client.append(wire.turn(TEXT))
            assert (await client.until(wire.COMPLETED))[-1]["languages"] == [{"code": "ru"}]

        async def vllm_text(**settings):
            async with wire.session(server, strict=False) as client:
                await client.send("session.update", model="tiny", **settings)
                await client.append(support.speak(TEXT))
                await client.send("input_audio_buffer.commit", final=True)
                return (await client.until("transcription.done"))[-1]["text"]

        assert await vllm_text() == await vllm_text(language="ru") != await vllm_text(language="en")
