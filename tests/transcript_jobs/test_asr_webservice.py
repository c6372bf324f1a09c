"""These requests are those that Bazarr and Speakr make."""

import numpy as np
import pytest

from antiphon.audio import pcm
from antiphon.audio.turns import SpeakerTurn
from antiphon.diarize.diarizer import Diarization, Diarizer
from tests import fakes
from tests.transcript_jobs.support import FOX, Decoder, wav

SCRIPT = (1, FOX, 4, "lazy dog")
BAZARR = {"task": "transcribe", "language": "en", "encode": "false", "video_file": "/tv/a.mkv"}


@pytest.fixture(scope="module")
def decoder():
    return Decoder()


@pytest.fixture(scope="module")
def http(decoder):
    with fakes.client(decoder.spec, api_key="a:key", max_upload_seconds=300) as client:
        yield client


def post(http, path, audio, **query):
    return http.post(path, params=query, files={"audio_file": audio}, auth=("any", "a:key"))


def test_bazarr_gets_subtitles_for_bare_samples(http):
    reply = post(http, "/asr", pcm.encode(fakes.tones(*SCRIPT)), **BAZARR, output="srt")
    cues = [cue.split("\n") for cue in reply.text.strip().split("\n\n")]
    assert [(number, times[:8], text) for number, times, text in cues] == [
        ("1", "00:00:01", FOX),
        ("2", "00:00:06", "lazy dog"),
    ]


def test_the_language_is_judged_by_the_first_words_however_late(http, decoder):
    before, film = decoder.started, fakes.tones(40, *[f"{FOX} " * 4, 3.5] * 20)
    found = post(http, "/detect-language", pcm.encode(film), encode="false").json()
    assert found == {"detected_language": "english", "language_code": "en", "confidence": 1.0}
    assert decoder.started - before < 20
    silent = post(http, "/detect-language", wav(2)).json()
    assert silent["language_code"] == "und"


def test_speakr_gets_segments_with_whisperx_s_speakers(http, decoder, monkeypatch):
    async def nothing(_):
        pass

    async def turns(_):
        return [SpeakerTurn(0, 3, 1), SpeakerTurn(5, 8, 0)]

    monkeypatch.setattr(Diarizer, "load", nothing)
    monkeypatch.setattr(Diarization, "turns", turns)
    speakr = {"encode": True, "task": "transcribe", "output": "json", "min_speakers": 2}
    speakr |= {"initial_prompt": "Hi.", "hotwords": "Ann, Bo", "word_timestamps": True}
    for diarize, speakers in ((True, ["SPEAKER_00", "SPEAKER_01"]), (False, [None, None])):
        asked = speakr | {"diarize": diarize, "enable_diarization": diarize}
        reply = post(http, "/asr", ("ä b.wav", wav(*SCRIPT), "audio/wav"), **asked)
        body = reply.json()
        assert (body["text"], body["language"]) == (f"{FOX} lazy dog", "en")
        assert [each.get("speaker") for each in body["segments"]] == speakers
        assert [word["word"] for word in body["segments"][1]["words"]] == ["lazy", "dog"]
    assert reply.headers["content-disposition"] == 'attachment; filename="%C3%A4%20b.wav.json"'
    assert (decoder.options[-1].prompt, decoder.options[-1].hotwords) == ("Hi.", "Ann, Bo")


def test_the_other_formats(http):
    assert post(http, "/asr", wav(*SCRIPT)).text == f"{FOX}\nlazy dog\n"
    assert post(http, "/asr", wav(*SCRIPT), output="vtt").text.startswith("WEBVTT\n\n00:00:01")
    rows = [
        row.split("\t") for row in post(http, "/asr", wav(*SCRIPT), output="tsv").text.splitlines()
    ]
    assert (rows[0], rows[2][2]) == (["start", "end", "text"], "lazy dog")
    assert np.allclose([int(rows[1][0]), int(rows[2][0])], [1000, 6400], atol=20)


def test_what_cannot_be_done_is_refused_by_name(http):
    for reply, named in (
        (post(http, "/asr", wav(FOX), return_speaker_embeddings=True), "speaker_embeddings"),
        (post(http, "/asr", wav(FOX), output="doc"), "output"),
        (post(http, "/asr", bytes(10**7), encode=False), "--max-upload-seconds"),
        (http.post("/asr", files={"file": b"x"}, auth=("", "a:key")), "`audio_file`"),
    ):
        assert reply.is_client_error and named in reply.json()["error"]["message"]


def test_a_key_in_the_url_opens_these_two_routes_alone(http):
    assert http.post("/asr", files={"audio_file": wav(FOX)}).status_code == 401
    assert http.post("/asr", files={"audio_file": wav(FOX)}, auth=("a", "b")).status_code == 401
    assert http.get("/v1/models", auth=("any", "a:key")).status_code == 401
