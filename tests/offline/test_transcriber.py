import threading

import numpy as np
import pytest

from antiphon import Transcriber
from antiphon.asr.live.events import Final
from antiphon.audio import pcm
from antiphon.errors import RequestError
from tests import support
from tests.media import sound_file
from tests.support import silence, speak, words

FIRST, SECOND = "Please remember to close the window.", "The weather is lovely today."


@pytest.fixture(scope="module")
def transcriber():
    with Transcriber(support.SPEECH_MODEL) as loaded:
        yield loaded


def test_a_path_bytes_and_an_array_give_the_same_words(transcriber, tmp_path):
    path = tmp_path / "speech"
    path.write_bytes(sound_file(speak(FIRST)))
    for audio in (path, str(path), path.read_bytes(), speak(FIRST)):
        assert words(transcriber.transcribe(audio).text) == words(FIRST)
    transcript = transcriber.transcribe(speak(FIRST, 44_100), sample_rate=44_100)
    assert (words(transcript.text), transcript.language) == (words(FIRST), "en")
    assert 0 <= transcript.words[0].start < transcript.words[-1].start < transcript.duration


async def test_it_works_inside_a_running_loop_and_reports_progress(transcriber):
    reports = []
    samples = np.append(speak(FIRST), silence(20))
    transcript = transcriber.transcribe(samples, progress=lambda *report: reports.append(report))
    assert reports[0] == (0, transcript.duration)
    assert reports[-1] == (transcript.duration, transcript.duration)


def test_bad_input_is_explained_and_does_no_harm(transcriber):
    with pytest.raises(FileNotFoundError):
        transcriber.transcribe("no such file.wav")
    with pytest.raises(RequestError, match="not audio"):
        transcriber.transcribe(b"words, not sound")
    with pytest.raises(RequestError, match="listen"):
        transcriber.transcribe(iter([silence(1)]))
    with pytest.raises(RequestError, match="transcribe"):
        next(transcriber.listen(silence(1)))
    assert transcriber.transcribe(silence(0)).text == ""


def test_live_chunks_give_a_final_for_each_utterance(transcriber):
    data = pcm.encode(
        np.concatenate([speak(FIRST, 24_000), silence(1.5, 24_000), speak(SECOND, 24_000)])
    )
    chunks = (data[at : at + 3_333] for at in range(0, len(data), 3_333))
    events = transcriber.listen(chunks, sample_rate=24_000, language="en")
    finals = [words(event.text) for event in events if isinstance(event, Final)]
    assert finals == [words(FIRST), words(SECOND)]


def test_listening_ends_with_its_source_and_passes_on_its_failure(transcriber):
    def unplugged():
        yield silence(0.1)
        raise OSError("unplugged")

    assert list(transcriber.listen([])) == list(transcriber.listen([silence(1)])) == []
    with pytest.raises(OSError, match="unplugged"):
        list(transcriber.listen(unplugged()))


def test_a_listener_that_leaves_stops_the_work_on_its_audio(transcriber):
    long = (pcm.encode(speak(FIRST)) + bytes(32_000)) * 500
    events = transcriber.listen([long], language="en")
    next(events)
    feeders = [thread for thread in threading.enumerate() if thread.name == "live-chunks"]
    events.close()
    for feeder in feeders:
        feeder.join(10)
    assert feeders
    assert not any(feeder.is_alive() for feeder in feeders)


def test_the_chat_model_s_limit_on_logprobs_does_not_hinder_beams():
    with Transcriber(support.SPEECH_MODEL, max_logprobs=5) as transcriber:
        assert words(transcriber.transcribe(speak(FIRST), beam_size=5).text) == words(FIRST)
