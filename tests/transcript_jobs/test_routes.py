import json
import re
from datetime import UTC, datetime

import numpy as np
import pytest

from tests import fakes, media
from tests.transcript_jobs.support import FOX, Decoder, Jobs, eventually, on_disk, serving, wav

CARD = "my card is four one one one two two two two three three three three four four four four"


@pytest.fixture(scope="module")
def decoder():
    return Decoder()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def jobs(folder, decoder):
    with serving(folder, decoder, named_key=["ann=a", "bob=b", "cy=c"]) as anonymous:
        yield Jobs(anonymous.http, "a")


def test_without_a_folder_each_route_names_the_flag():
    with fakes.client() as http:
        calls = [("POST", "/v2/upload"), ("POST", "/v2/transcript"), ("GET", "/v2/transcript")]
        calls += [("DELETE", "/v2/transcript/x"), ("GET", "/v2/transcript/x/srt")]
        for reply in (http.request(*call) for call in calls):
            assert (reply.status_code, "--data-dir" in reply.json()["error"]) == (404, True)


def test_a_job_gives_what_an_upload_gives(jobs):
    audio = wav(0.5, FOX, 4, "jumps over the lazy dog")
    done = jobs.transcribe(audio)
    asked = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}

    def upload(data):
        keyed = {"authorization": "Bearer a"}
        route = "/v1/audio/transcriptions"
        return jobs.http.post(route, files={"file": audio}, data=data, headers=keyed)

    direct = upload(asked).json()
    assert done["text"] == direct["text"] == f"{FOX} jumps over the lazy dog"
    assert [(w["text"], w["start"], w["confidence"]) for w in done["words"]] == [
        (w["word"], round(1000 * w["start"]), w["probability"]) for w in direct["words"]
    ]
    assert (done["audio_duration"], done["language_code"], done["progress"]) == (8, "en", 1)
    for format in ("srt", "vtt"):
        assert jobs.get(done["id"], f"/{format}").text == upload({"response_format": format}).text
    rest = jobs.get(done["id"], "/segments", skip=1).json()
    assert (rest["words"], len(rest["segments"])) == (direct["words"][4:], 1)
    for part in ("sentences", "paragraphs"):
        found = jobs.get(done["id"], f"/{part}").json()[part]
        assert [each["text"] for each in found] == [FOX, "jumps over the lazy dog"]
        assert [word for each in found for word in each["words"]] == done["words"]


@pytest.mark.parametrize("most", [10, 43, 60])
def test_no_caption_is_longer_than_asked(jobs, most):
    id = jobs.transcribe(wav(" ".join([FOX] * 6)))["id"]
    cues = jobs.get(id, "/srt", chars_per_caption=most).text.strip().split("\n\n")
    captions = [cue.split("\n", 2)[2] for cue in cues]
    assert most / 2 < max(map(len, captions)) <= most
    assert " ".join(captions).split() == FOX.split() * 6


def test_channels_are_speakers_with_numbers(jobs):
    left, right = fakes.tones(2, FOX), fakes.tones("lazy dog", 2.7)
    done = jobs.transcribe(media.sound_file(np.stack([left, right], 1)), multichannel=True)
    said = [(each["speaker"], each["channel"], each["text"]) for each in done["utterances"]]
    assert (said, done["audio_channels"]) == ([("2", "2", "lazy dog"), ("1", "1", FOX)], 2)


@pytest.mark.parametrize(
    ("said", "fields", "text"),
    [
        ("the um fox", {}, "the fox"),
        ("the um fox", {"disfluencies": True}, "the um fox"),
        (FOX, {"custom_spelling": [{"from": ["fox", "quick"], "to": "X"}]}, "the X brown X"),
        ("four five six seven", {}, "4567"),
        ("four five six seven", {"format_text": False}, "four five six seven"),
        (FOX, {"custom_spelling": [{"from": "fox", "to": "fox!"}], "punctuate": False}, FOX),
        (CARD, {"redact_pii_sub": "hash"}, "my card is ####"),
        (CARD, {"redact_pii_sub": "entity_name"}, "my card is [CREDIT_CARD_NUMBER]"),
    ],
)
@pytest.mark.usefixtures("more_words")
def test_the_text_is_written_as_asked(jobs, said, fields, text):
    if said == CARD:
        fields |= {"redact_pii": True, "redact_pii_policies": ["credit_card_number"]}
    done = jobs.transcribe(wav(said), **fields)
    assert done["text"] == " ".join(word["text"] for word in done["words"]) == text
    assert text in " ".join(jobs.get(done["id"], "/srt").text.split())


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"keyterms_prompt": ["Ann Lee"], "word_boost": ["Bo"]}, {"hotwords": "Ann Lee, Bo"}),
        ({"language_code": "en_us", "prompt": "Hi."}, {"language": "en", "prompt": "Hi."}),
        ({"speech_models": ["absent", "tones"]}, {"language_per_utterance": False}),
        (
            {
                "language_detection": True,
                "language_detection_options": {"expected_languages": ["en"], "code_switching": 1},
            },
            {"languages": ("en",), "language_per_utterance": True},
        ),
        (
            {"language_detection_options": {"expected_languages": ["en"], "code_switching": 1}},
            {"languages": ("en",), "language_per_utterance": True},
        ),
        (
            {"speech_models": ["universal-2"], "boost_param": "default", "summarization": False},
            {"hotwords": ""},
        ),
    ],
)
def test_fields_reach_the_recognizer(jobs, decoder, fields, options):
    assert jobs.transcribe(**fields)["text"] == FOX
    assert {name: getattr(decoder.options[-1], name) for name in options} == options


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        *(({name: True}, name) for name in ("auto_chapters", "filter_profanity", "made_up")),
        ({"redact_pii_audio": True}, "redact_pii_audio"),
        ({"audio_end_at": 5000}, "audio_end_at"),
        ({"boost_param": "high"}, "boost_param"),
        ({"language_detection_options": {"fallback_language": "de"}}, "fallback_language"),
        ({"redact_pii": True, "redact_pii_policies": ["person_name"]}, "person_name"),
        ({"redact_pii": True}, "redact_pii_policies"),
        ({"language_code": "xx"}, "'xx'"),
        ({"language_code": "en", "language_detection": True}, "language_code"),
        ({"speaker_labels": True}, "--diarization"),
        ({"speaker_labels": True, "multichannel": True}, "speaker_labels"),
        ({"speakers_expected": 2}, "speaker_labels"),
        ({"speech_models": ["absent"]}, "'absent'"),
        ({"webhook_url": "http://127.0.0.1:9/"}, "--webhook-hosts"),
        ({"audio_url": "http://127.0.0.1:9/a.wav"}, "--audio-url-hosts"),
        ({"audio_url": "file:///a.wav"}, "audio_url"),
        ({"audio_url": "https://antiphon.invalid/upload/../index.sqlite"}, "no such upload"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name_and_not_stored(jobs, fields, named):
    before, reply = jobs.listed(), jobs.order(**fields)
    assert reply.status_code in (400, 404) and named in reply.json()["error"]
    assert jobs.listed() == before


def test_a_file_that_is_no_audio_fails_its_job_and_is_deleted(jobs, folder):
    failed = jobs.transcribe(b"these bytes are no audio")
    assert (failed["status"], "not audio" in failed["error"]) == ("error", True)
    assert jobs.call("GET").json()["transcripts"][0]["error"] == failed["error"]
    assert "status is error" in jobs.get(failed["id"], "/srt").json()["error"]
    eventually(lambda: b"these bytes" not in on_disk(folder))


def test_a_key_sees_only_its_own(jobs):
    other, url = Jobs(jobs.http, "Bearer b"), jobs.upload(wav(FOX))
    assert "no such upload" in other.order(url).json()["error"]
    id = jobs.transcribe(url)["id"]
    calls = [("GET", f"/{id}{part}") for part in ("", "/srt", "/sentences", "/segments")]
    assert {other.call(*call).status_code for call in [*calls, ("DELETE", f"/{id}")]} == {404}
    assert (other.listed(), jobs.status(id)) == ([], "completed")
    refusal = Jobs(jobs.http, "wrong").get(id)
    assert (refusal.status_code, "API key" in refusal.json()["error"]) == (401, True)
    assert jobs.http.get("/v1/models", headers=jobs.headers).status_code == 401


def test_pages_go_back_in_time_and_survive_deletions(jobs):
    jobs = Jobs(jobs.http, "c")
    ids = [jobs.transcribe(b"bad" if n == 2 else None)["id"] for n in range(5)]
    assert jobs.listed() == ids[::-1]
    assert jobs.listed(after_id=ids[0], limit=2) == [ids[2], ids[1]]
    assert jobs.listed(status="error") == [ids[2]]
    day = jobs.get(ids[0]).json()["created"][:10]
    assert ids[0] in jobs.listed(created_on=day) and jobs.listed(created_on="2020-01-01") == []
    assert (datetime.now(UTC).date() - datetime.fromisoformat(day).date()).days in (0, 1)
    url, seen = "/v2/transcript?limit=2", []
    while url:
        page = jobs.http.get(url, headers=jobs.headers).json()
        for each in page["transcripts"]:
            seen.append(jobs.http.delete(each["resource_url"], headers=jobs.headers).json()["id"])
        url = page["page_details"]["prev_url"]
    assert (seen, jobs.listed()) == (ids[::-1], [])


def test_usage_is_counted_for_the_key(jobs):
    def read(series):
        text = jobs.http.get("/metrics", headers={"authorization": "Bearer a"}).text
        assert "bob" not in text
        found = re.search(rf"^antiphon:{re.escape(series)} (.*)", text, re.M)
        return float(found[1]) if found else 0

    seconds = 'key_audio_seconds_total{key_name="ann"}'
    before = read(seconds)
    jobs.transcribe(wav(FOX, 3.6))
    assert read(seconds) - before == pytest.approx(5)
    eventually(lambda: read('transcripts_ended_total{status="completed"}') and read("stored_bytes"))


def test_text_that_is_hard_to_encode_comes_back(jobs):
    body = json.dumps({"audio_url": jobs.upload(wav(FOX)), "prompt": "日本語\0"})
    assert jobs.ended(jobs.call("POST", content=body).json()["id"])["prompt"] == "日本語\0"


def test_a_page_reads_no_file_for_the_jobs_of_uploads(jobs, monkeypatch):
    done = jobs.transcribe()
    monkeypatch.setattr("antiphon.server.routes.assemblyai.transcripts._read", None)
    [listed] = jobs.call("GET", params={"limit": 1}).json()["transcripts"]
    assert listed.pop("resource_url").endswith(done["id"])
    assert "audio_url" in listed and listed.items() <= done.items()


def test_a_long_request_comes_back_whole(jobs):
    models = ["best", *["x" * 200] * 999]
    assert jobs.transcribe(speech_models=models)["speech_models"] == models
