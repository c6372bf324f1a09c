import concurrent.futures
import contextlib
import json
import os
import re
import socket
import time
from pathlib import Path

import httpx
import numpy as np
import openai
import pytest
import soundfile
import soxr

from tests import support
from tests.media import muxed, sound_file, tune, with_tracks
from tests.support import error_rate, silence, speak, words

SENTENCE = (
    "The weather is lovely today, so we will walk to the river and have lunch under the trees."
)
OTHER = "Please remember to close the window."
TIMED = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}


def wav(*parts):
    return sound_file(np.concatenate([speak(p) if isinstance(p, str) else p for p in parts]))


def seconds(text):
    return len(speak(text)) / 16_000


@pytest.fixture
def transcribe(client):
    def transcribe(data, **fields):
        file = ("notes.txt", data, "text/plain")  # neither name nor type may matter
        return client.audio.transcriptions.create(model="whisper-1", file=file, **fields)

    return transcribe


def post(server, data, route="transcriptions", **fields):
    url = f"{server.url}/v1/audio/{route}"
    return httpx.post(url, files={"file": data}, data=fields, timeout=120)


def frames(response):
    *lines, last = filter(None, response.text.split("\n"))
    assert last == "data: [DONE]"
    return [json.loads(line.removeprefix("data: ")) for line in lines]


def start_upload(server, data, sent=1.0, **fields):
    """A socket on which this share of an upload has been sent."""
    url = httpx.URL(f"{server.url}/v1/audio/transcriptions")
    request = httpx.Request("POST", url, files={"file": data}, data=fields)
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    body = request.read()
    connection = socket.create_connection((url.host, url.port), timeout=60)
    connection.sendall(f"POST {url.path} HTTP/1.1\r\n{head}\r\n".encode())
    connection.sendall(body[: round(sent * len(body))])
    return connection


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def spooled(server):
    """The server's open files that have no name."""
    folder = Path(f"/proc/{server.process.pid}/fd")
    if not folder.exists():
        support.unavailable("needs /proc")
    targets = []
    for file in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):  # it was closed meanwhile
            targets.append(os.path.realpath(file))
    return [target for target in targets if target.endswith("(deleted)")]


def test_every_format_gives_the_same_words(transcribe):
    data = wav(SENTENCE)
    plain, verbose = transcribe(data), transcribe(data, **TIMED)
    assert error_rate(SENTENCE, plain.text) < 0.1
    assert (plain.usage.type, plain.usage.seconds) == ("duration", np.ceil(seconds(SENTENCE)))
    assert (verbose.language, plain.languages[0].code) == ("english", "en")
    assert verbose.duration == pytest.approx(seconds(SENTENCE), abs=0.001)
    type(verbose).model_validate(verbose.to_dict())
    assert (
        verbose.text == plain.text == "".join(segment.text for segment in verbose.segments).strip()
    )
    assert " ".join(word.word for word in verbose.words) == plain.text
    assert transcribe(data, response_format="text") == f"{plain.text}\n"
    for format in ("srt", "vtt"):
        subtitles = transcribe(data, response_format=format)
        assert re.sub(r"WEBVTT|(\d+\n)?.* --> .*", "", subtitles).split() == plain.text.split()
        *_, done = transcribe(data, response_format=format, stream=True)
        assert done.text == subtitles


def test_the_manual_s_recipe_for_long_jobs_works(client, tmp_path, monkeypatch):
    manual = (support.ROOT / "docs/uploads.md").read_text()
    recipe = re.search(r"outlast a time-out.*?```python\n(.*?)```", manual, re.S)[1]
    monkeypatch.chdir(tmp_path)
    Path("talk.m4a").write_bytes(muxed(speak(OTHER), 16_000, "ipod", "aac"))
    exec(recipe, names := {"client": client})
    assert re.fullmatch(r"1\n00:.* --> .*\n.*close the window.*\n\n", names["subtitles"])


def test_a_stream_satisfies_openai_s_sdk(transcribe):
    data = wav(SENTENCE)
    *deltas, done = transcribe(data, stream=True, include=["logprobs"])
    assert {event.type for event in deltas} == {"transcript.text.delta"}
    assert done.type == "transcript.text.done"
    assert "".join(event.delta for event in deltas) == done.text == transcribe(data).text
    assert [p.token for event in deltas for p in event.logprobs] == [p.token for p in done.logprobs]
    assert done.usage.output_tokens == len(done.logprobs)
    type(done).model_validate(done.to_dict())


@pytest.mark.parametrize("route", ["transcription", "translation"])
def test_a_stream_satisfies_vllm_s_clients(server, route):
    usage = {"stream_include_usage": "True", "stream_continuous_usage_stats": "true"}
    *chunks, last, bill = frames(post(server, wav(OTHER), f"{route}s", stream="True", **usage))
    assert error_rate(OTHER, "".join(c["choices"][0]["delta"]["content"] for c in chunks)) < 0.2
    assert not any(chunk["choices"][0].get("finish_reason") for chunk in chunks)
    assert {chunk["object"] for chunk in chunks} == {f"{route}.chunk"}
    assert last["choices"][0]["finish_reason"] == "stop"
    assert bill["choices"] == []
    assert bill["usage"]["completion_tokens"] == chunks[-1]["usage"]["completion_tokens"] > 0


def test_a_verbose_stream_tells_progress_and_times(server):
    data = wav(OTHER, silence(5), OTHER)
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    whole = post(server, data, **fields).json()
    *deltas, done = frames(post(server, data, stream="true", **fields))
    streamed = [(word["word"], word["start"]) for frame in deltas for word in frame["words"]]
    assert streamed == [(word["word"], word["start"]) for word in whole["words"]]
    assert [segment["id"] for frame in deltas for segment in frame["segments"]] == [0, 1]
    progress = [frame["seconds_done"] for frame in deltas]
    assert progress == sorted(progress)
    assert progress[-1] == deltas[0]["duration"] == done["duration"] == whole["duration"]


def test_silence_noise_and_music_give_no_text(transcribe):
    noise = np.random.default_rng(0).normal(0, 0.003, 160_000)
    for data in (wav(silence(10), noise), wav(tune(12)), wav(silence(1 / 16_000))):
        assert transcribe(data).text == ""
    assert transcribe(wav(silence(1)), **TIMED).segments == []


def test_real_music_and_noise_give_no_text(transcribe):
    said = {
        line["path"].name: transcribe(line["path"].read_bytes()).text
        for line in support.corpus("nonspeech")
    }
    assert not any(said.values()), said


def test_speech_around_a_tune_is_kept_and_the_tune_is_not(transcribe):
    reply = transcribe(wav(tune(35), SENTENCE, tune(40), OTHER), **TIMED)
    assert error_rate(f"{SENTENCE} {OTHER}", reply.text) < 0.1
    assert reply.language == "english"
    assert reply.segments[-1].start == pytest.approx(75 + seconds(SENTENCE), abs=0.5)


def test_quiet_speech_is_kept_also_beside_loud_speech(transcribe):
    quiet = speak(SENTENCE) * 10 ** (-30 / 20)
    assert error_rate(SENTENCE, transcribe(wav(quiet)).text) < 0.1
    both = transcribe(wav(OTHER, silence(0.5), quiet)).text
    assert error_rate(f"{OTHER} {SENTENCE}", both) < 0.15


@pytest.mark.slow
@pytest.mark.parametrize(("first", "seconds"), [(11, 40), (21, 45)])
def test_unbroken_counting_has_each_number_once(transcribe, first, seconds):
    count = range(first, first + 44)
    names = np.concatenate(
        [speak(", ".join(map(str, count[i : i + 11]))) for i in range(0, 44, 11)]
    )
    assert len(names) > seconds * 16_000
    prompt = f"{first - 3}, {first - 2}, {first - 1},"
    text = transcribe(wav(names), language="en", prompt=prompt).text
    assert list(map(int, re.findall(r"\d+", text))) == list(count)


def test_times_keep_the_silences_of_the_recording(transcribe):
    reply = transcribe(wav(silence(300), OTHER, silence(5), OTHER, silence(2), SENTENCE), **TIMED)
    starts = 300 + np.cumsum([0, seconds(OTHER) + 5, seconds(OTHER) + 2])
    first, second, third, *_ = reply.segments
    assert [first.start, second.start, third.start] == pytest.approx(starts, abs=0.3)
    assert [first.end, second.end] == pytest.approx(starts[:2] + seconds(OTHER), abs=0.5)
    times = [time for word in reply.words for time in (word.start, word.end)]
    assert times == sorted(times)


def test_a_browser_s_recording_and_opposed_channels_give_the_same_words(transcribe):
    webm = muxed(speak(OTHER, 48_000), 48_000, "webm", "libopus", piped=True)
    opposed = sound_file(np.outer(speak(OTHER, 44_100), [1, -1]), 44_100)
    assert words(transcribe(webm).text) == words(transcribe(opposed).text) == words(OTHER)


@pytest.mark.parametrize("language", ["en-US", "English", "EN", "auto", ""])
def test_a_language_may_be_spelt_in_many_ways(server, language):
    assert post(server, wav(OTHER), language=language).json()["languages"] == [{"code": "en"}]


def test_detection_keeps_within_the_languages_given(transcribe):
    assert transcribe(wav(OTHER), languages=["de", "French"]).languages[0].code in ("de", "fr")


@pytest.mark.filterwarnings("ignore:deprecated")
def test_real_speech_is_translated_and_its_languages_told_apart(client, transcribe):
    line = next(line for line in support.corpus("multilingual") if line["language"] == "es")
    english = client.audio.translations.create(model="whisper-1", file=line["path"]).text
    assert len({"the", "to", "that", "of", "in"} & set(words(english))) >= 2
    spanish, rate = soundfile.read(line["path"], dtype="float32")
    mixed = wav(SENTENCE, silence(1), soxr.resample(spanish, rate, 16_000))
    each = transcribe(mixed, languages=["en", "es"], extra_body={"language_detection": "utterance"})
    assert [language.code for language in each.languages] == ["en", "es"]


def test_hints_steer_the_spelling_and_cannot_overflow(transcribe):
    data = wav("My name is Katherine Smith.")
    assert "Kathryn" not in transcribe(data).text
    assert "Kathryn" in transcribe(data, prompt="This is Kathryn Smith. Hello, Kathryn.").text
    assert "Kathryn" in transcribe(data, keywords=["Kathryn Smith", "Kathryn"]).text
    long = " ".join(f"item{number}" for number in range(600))
    assert "name" in transcribe(data, prompt=long, extra_body={"hotwords": long}).text


def test_sampling_follows_its_seed_and_its_limits(transcribe):
    def sampled(**fields):
        return transcribe(wav(SENTENCE), language="en", temperature=2, extra_body=fields).text

    few = {"max_completion_tokens": 8}
    assert sampled(seed=1, **few) == sampled(seed=1, **few) != sampled(seed=2, **few)
    assert words(sampled(top_k=1, max_completion_tokens=3)) == words(SENTENCE)[:3]


def test_logprobs_spell_the_text(transcribe):
    reply = transcribe(wav(OTHER), include=["logprobs"])
    assert "".join(entry.token for entry in reply.logprobs).strip() == reply.text
    assert all(-5 < entry.logprob <= 0 for entry in reply.logprobs)


def test_beam_search_finds_the_words(transcribe):
    def searched(width):
        return transcribe(wav(OTHER), extra_body={"use_beam_search": True, "n": width}).text

    assert searched(1) == transcribe(wav(OTHER)).text
    assert words(searched(4)) == words(OTHER)


def test_callers_at_once_get_what_each_gets_alone(transcribe):
    files = [wav(SENTENCE), wav(OTHER), wav(OTHER, SENTENCE)]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        together = [reply.text for reply in pool.map(transcribe, files)]
    assert together == [transcribe(file).text for file in files]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("channels", "both"),
        ("max_speakers", "0"),
        ("response_format", "pdf"),
        ("to_language", "de"),
        ("language", "klingon"),
        ("languages", "en,xx"),
        ("temperature", "nan"),
        ("n", "3"),
        ("timestamp_granularities", "word"),
        ("known_speaker_references", "ann.wav"),
        ("stream_include_usage", "true"),
    ],
)
def test_what_cannot_be_done_is_a_400_that_names_the_field(server, field, value):
    response = post(server, wav(silence(1)), **{field: value})
    assert (response.status_code, response.json()["error"]["param"]) == (400, field)


@pytest.mark.parametrize("stream", [False, True])
def test_a_file_that_is_not_audio_is_a_400_also_in_a_stream(transcribe, stream):
    with pytest.raises(openai.BadRequestError, match="not audio"):
        transcribe(np.random.default_rng(0).bytes(5_000), stream=stream)


def test_half_a_file_is_transcribed_only_for_one_who_knows_it(server):
    data = sound_file(np.concatenate([speak(OTHER), silence(0.5), speak(SENTENCE)]), format="FLAC")
    half = data[: len(data) // 2]
    assert post(server, half).json()["error"]["code"] == "damaged_audio"
    assert words(post(server, half, allow_damaged=True).json()["text"])[:6] == words(OTHER)


def test_a_speaker_on_each_track_is_heard_once_the_caller_has_said_so(server):
    late = np.concatenate([silence(seconds(OTHER) + 0.5), speak(SENTENCE)])
    data = with_tracks((speak(OTHER), {}), (late, {}))
    assert "audio_track" in post(server, data).json()["error"]["message"]
    for track, text in (("1", OTHER), ("all", f"{OTHER} {SENTENCE}")):
        assert error_rate(text, post(server, data, audio_track=track).json()["text"]) < 0.1


def test_a_request_without_a_proper_form_or_model_is_told_so(server):
    url = f"{server.url}/v1/audio/transcriptions"
    broken = {"content-type": "multipart/form-data; boundary=x"}
    assert "multipart" in httpx.post(url, json={}).json()["error"]["message"]
    assert httpx.post(url, content=b"nonsense", headers=broken).status_code == 400
    assert httpx.post(url, files={"audio": b"x"}).json()["error"]["param"] == "file"
    assert post(server, b"x", model="other").status_code == 404


@pytest.mark.parametrize("stream", ["false", "true"])
def test_a_caller_that_hangs_up_frees_its_work_and_its_file(server, stream):
    data = sound_file(np.tile(np.append(speak(SENTENCE), speak(OTHER)), 150))
    server.wait_until_idle()
    before = server.load()["models"]["speech"]["generated_tokens"]
    with start_upload(server, data, stream=stream):
        eventually(lambda: not server.load()["idle"])
        assert spooled(server)
    eventually(lambda: not spooled(server))
    server.wait_until_idle()
    assert server.load()["models"]["speech"]["generated_tokens"] - before < 1_500  # of some 4,000


def test_an_upload_broken_off_halfway_leaves_no_file(server):
    logged = len(server.log)
    with start_upload(server, bytes(2**23), sent=0.5):
        eventually(lambda: spooled(server))
    eventually(lambda: not spooled(server))
    assert "Traceback" not in server.log[logged:]


def test_subtitles_take_their_rules_from_fields(server):
    rules = {"response_format": "srt", "max_line_width": 20, "max_line_count": 1}
    blocks = post(server, wav(SENTENCE), **rules).text.strip().split("\n\n")
    lines = [line for block in blocks for line in block.split("\n")[2:]]
    assert len(lines) == len(blocks) > 4 and max(map(len, lines)) <= 20
    refusal = post(server, wav(OTHER), max_line_count=0)
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "max_line_count")
