"""The real Parakeet, with whisper-base behind it, on a real server."""

import httpx
import numpy as np
import openai
import pytest
import soxr

from antiphon.audio.files import AudioFile
from antiphon.config.models import SpeechArgs
from tests import support
from tests.media import sound_file
from tests.realtime import wire
from tests.support import speak, words

pytestmark = pytest.mark.slow

PARAKEET, WHISPER = SpeechArgs().models
LIBRISPEECH = "librispeech-clean", "librispeech-other"
FOX = "The quick brown fox jumps over the lazy dog."


@pytest.fixture(scope="module")
def server():
    flags = "--chat-model", "none", "--chat-url", "http://127.0.0.1:1/v1", "--voice", "none"
    flags += "--translation-languages", "none", "--speech-model", f"{PARAKEET},{WHISPER}"
    with support.serve(*flags, "--enable-controls") as running:
        yield running


def upload(client, samples, model="whisper-1", **fields):
    file = samples if hasattr(samples, "suffix") else ("a.wav", sound_file(samples))
    return client.audio.transcriptions.create(file=file, model=model, **fields)


def recording(language):
    return next(c for c in support.corpus("multilingual") if c["language"] == language)["path"]


def test_the_start_names_both_models(server):
    assert all(f"  Speech model     {name}, on " in server.log for name in (PARAKEET, WHISPER))


def test_an_upload_has_words_times_and_the_model_s_name(client, server):
    audio = np.concatenate([support.silence(2), speak(FOX)])
    heard = upload(client, audio, response_format="verbose_json", timestamp_granularities=["word"])
    assert (words(heard.text), heard.model) == (words(FOX), PARAKEET)
    assert heard.words[0].start == pytest.approx(2, abs=0.3)
    assert heard.words[-1].end == pytest.approx(heard.duration, abs=0.6)
    counted = f'antiphon:transcribed_words_total{{model_name="{PARAKEET}"}} '
    assert float(httpx.get(f"{server.url}/metrics").text.split(counted)[1].split()[0]) >= 9


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": "srt"},
        {"temperature": 0.2, "prompt": "A tale of animals.", "include": ["logprobs"]},
        {"extra_body": {"use_beam_search": True, "n": 3, "length_penalty": 0.5}},
        {"extra_body": {"repetition_penalty": 1.1}},
    ],
)
def test_whisper_s_options_still_work(client, fields):
    assert "quick brown fox" in str(upload(client, speak(FOX), **fields)).lower()


def test_the_deltas_of_a_long_file_join_to_its_text(client):
    *deltas, done = upload(client, np.concatenate([speak(FOX)] * 14), stream=True)
    assert "".join(each.delta for each in deltas) == done.text
    assert words(done.text) == words(FOX) * 14


@pytest.mark.filterwarnings("ignore:deprecated")  # the SDK's word on translations
def test_each_job_goes_to_the_model_that_can_do_it(client):
    assert upload(client, recording("de")).model == PARAKEET
    assert upload(client, recording("de"), WHISPER).model == WHISPER
    japanese = upload(client, recording("ja"))
    assert japanese.model == WHISPER and not any(c.isascii() and c.isalpha() for c in japanese.text)
    translate = client.audio.translations.create
    assert "the" in words(translate(file=recording("de"), model="whisper-1").text)
    with pytest.raises(openai.BadRequestError, match=r"cannot translate.*--chat-url"):
        translate(file=recording("de"), model=PARAKEET)


def test_a_hotword_is_spelled_as_it_was_given(client):
    clip = next(c for c in support.corpus(*LIBRISPEECH) if "COMRADE OSSIPON " in c["text"])["path"]
    assert "Ossipon" not in upload(client, clip).text
    assert "Ossipon" in upload(client, clip, extra_body={"hotwords": "Ossipon, Grafana"}).text


def test_dictation_takes_spoken_marks_and_writes_figures(client):
    audio = speak("It costs twenty five dollars. New paragraph. Thank you, period.")
    text = upload(client, audio, extra_body={"dictation": True}).text
    assert text == "It costs $25.\n\nThank you."


def test_no_phrase_is_lost_from_speech_that_is_cut_tightly(client):
    """Parakeet by itself gives no word for many such excerpts of this reader."""
    clips = sorted(
        (c for c in support.corpus(*LIBRISPEECH) if "777-126732" in str(c["path"])),
        key=lambda c: c["path"],
    )[30:42]
    sounds = []
    for clip in clips:
        with clip["path"].open("rb") as file:
            samples = np.concatenate(list(AudioFile(file).blocks()))
        first, *_, last = np.flatnonzero(np.abs(samples) > np.abs(samples).max() / 20)
        sounds.append(samples[first:last])
    heard = [upload(client, np.concatenate(sounds[i : i + 3])).text for i in range(0, 12, 3)]
    assert support.error_rate(" ".join(c["text"] for c in clips), " ".join(heard)) < 0.15


async def test_a_long_turn_is_heard_live_and_its_state_is_freed(server):
    async with wire.session(server, "?intent=transcription") as client:
        await client.append(wire.turn(" ".join([FOX[:-1] + ", and"] * 3 + [FOX])))
        events = await client.until(wire.COMPLETED)
    assert words(events[-1]["transcript"]).count("fox") == 4 and events[-1]["model"] == PARAKEET
    server.wait_until_idle()


@pytest.mark.parametrize("text", ["Please turn it up.", "I think that I can do it.", "Yes."])
async def test_a_quick_last_word_is_kept_at_a_commit(server, text):
    samples = speak(text)
    async with wire.session(server, strict=False) as client:
        await client.send("session.update", model=PARAKEET)
        await client.append(samples[: np.flatnonzero(np.abs(samples) > 0.02)[-1]])
        await client.send("input_audio_buffer.commit", final=True)
        assert words((await client.until("transcription.done"))[-1]["text"]) == words(text)


@pytest.mark.parametrize("level", [1, 2])
def test_it_hears_the_same_after_a_sleep(client, server, level):
    before = upload(client, speak(FOX), include=["logprobs"])
    for path in (f"/sleep?level={level}", "/wake_up"):
        httpx.post(server.url + path, timeout=300).raise_for_status()
    assert upload(client, speak(FOX), include=["logprobs"]) == before


@pytest.mark.parametrize(
    ("name", "asked", "ending"),
    [
        ("slow-digits", "Can you repeat that ZIP code?", "70023"),
        ("surname", "How can I help you?", "rodriguez i would like to schedule an appointment"),
    ],
)
async def test_semantic_vad_takes_a_slow_answer_whole(name, asked, ending, server):
    samples = np.concatenate([support.recording(f"faults/{name}.flac"), support.silence(5)])
    turns = {"type": "semantic_vad", "create_response": False}
    settings = wire.listening(turn_detection=turns, transcription={"language": "en"})
    async with wire.session(server, "?model=gpt-realtime", settings=settings) as client:
        content = [{"type": "output_text", "text": asked}]
        item = {"type": "message", "role": "assistant", "content": content}
        await client.send("conversation.item.create", item=item)
        await client.append(soxr.resample(samples, 16_000, wire.RATE))
        text = (await client.until(wire.COMPLETED))[-1]["transcript"]
    assert " ".join(words(text)).endswith(ending)
