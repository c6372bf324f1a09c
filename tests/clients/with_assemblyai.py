"""The assemblyai package, with nothing changed but its address."""

import io
import wave

import assemblyai as aai
import pytest

from tests.clients.fixtures import RATE, running, speech

TEXT = "Good morning, and thank you for coming. The garden needs more water."


def recording(*channels):
    frames = (b"".join(frames) for frames in zip(*map(_samples, channels), strict=False))
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((len(channels), 2, RATE, 0, "NONE", ""))
        writer.writeframes(b"".join(frames))
    return file.getvalue()


def _samples(text):
    audio = b"".join(speech(text))
    return (audio[at : at + 2] for at in range(0, len(audio), 2))


@pytest.fixture(scope="module")
def transcriber(tmp_path_factory):
    flags = "--data-dir", str(tmp_path_factory.mktemp("data")), "--api-key", "key"
    with running(*flags, "--chat-model", "none", "--voice", "none") as antiphon:
        aai.settings.base_url = antiphon.base_url.removesuffix("/v1")
        aai.settings.api_key, aai.settings.polling_interval = "key", 0.05
        yield aai.Transcriber()


def test_a_transcript_with_all_its_parts(transcriber):
    config = aai.TranscriptionConfig(language_code="en_us", keyterms_prompt=["garden"])
    config.set_custom_spelling({"Yard": ["garden"]})
    config.set_redact_pii(policies=[aai.PIIRedactionPolicy.phone_number])
    done = transcriber.transcribe(recording(TEXT), config)
    assert done.status == aai.TranscriptStatus.completed and "Yard" in done.text
    assert " ".join(word.text for word in done.words) == done.text
    assert 0 < done.confidence <= 1 and done.words[-1].end <= 1000 * done.audio_duration
    for passages in (done.get_sentences(), done.get_paragraphs()):
        assert " ".join(each.text for each in passages) == done.text
    assert done.export_subtitles_srt(chars_per_caption=20).startswith("1\n00:00:0")
    assert done.export_subtitles_vtt().startswith("WEBVTT\n")
    assert aai.Transcript.get_by_id(done.id).text == done.text


def test_channels_and_the_detection_of_language(transcriber):
    config = aai.TranscriptionConfig(multichannel=True, language_detection=True)
    done = transcriber.transcribe(recording(TEXT, TEXT), config)
    assert {(each.speaker, each.channel) for each in done.utterances} == {("1", "1"), ("2", "2")}
    assert (done.language_code, done.json_response["audio_channels"]) == ("en", 2)
    assert done.config.multichannel


def test_jobs_are_listed_page_by_page_and_deleted(transcriber):
    failed = [transcriber.submit(b"no audio").wait_for_completion() for _ in range(3)]
    assert all("not audio" in each.error for each in failed)
    asked, seen = aai.ListTranscriptParameters(limit=2, status="error"), []
    while not seen or asked.before_id:
        page = transcriber.list_transcripts(asked)
        seen += [each.id for each in page.transcripts]
        asked.before_id = page.page_details.before_id_of_prev_url
    assert seen == [each.id for each in reversed(failed)]
    assert aai.Transcript.delete_by_id(seen[0]).text == "Deleted by user."
    with pytest.raises(aai.TranscriptError, match="no transcript"):
        aai.Transcript.get_by_id(seen[0])


def test_a_refusal_names_its_cause(transcriber):
    with pytest.raises(aai.TranscriptError, match="auto_chapters: This server does not offer"):
        transcriber.submit(b"unused", aai.TranscriptionConfig(auto_chapters=True))
    with pytest.raises(aai.TranscriptError, match="API key"):
        aai.Transcriber(api_key="wrong").submit(b"unused")
