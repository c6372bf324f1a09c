"""Deepgram's protocol on the wire. tests/clients has its real clients."""

import hashlib
import io
import json

import av
import httpx
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from antiphon.audio import opus, pcm
from tests import support
from tests.support import silence, speak

DOOR, WINDOW = "Please close the door.", "The window is open."
RAW = "encoding=linear16&sample_rate=16000"


def listen(server, query, **options):
    url = f"{server.url.replace('http', 'ws')}/v1/listen?language=en&{query}"
    return connect(url, max_queue=None, **options)


def post(server, query, body):
    return httpx.post(f"{server.url}/v1/listen?language=en&{query}", content=body, timeout=120)


def send(socket, data, size=3001):
    for at in range(0, len(data), size):
        socket.send(data[at : at + size])


def until(socket, wanted):
    events = [json.loads(socket.recv(60))]
    while not wanted(events[-1]):
        events.append(json.loads(socket.recv(60)))
    return events


def closed(socket):
    socket.send('{"type": "CloseStream"}')
    return [json.loads(event) for event in socket]


def best(event):
    return event["channel"]["alternatives"][0]


def finals(events):
    return [best(e)["transcript"] for e in events if e.get("is_final") and best(e)["words"]]


def spaced(*texts, rate=16_000):
    return np.concatenate([x for text in texts for x in (speak(text, rate), silence(1.5, rate))])


def stereo():
    left, right = spaced(DOOR), np.concatenate([silence(0.5), speak(WINDOW)])
    return np.stack([left, np.pad(right, (0, len(left) - len(right)))], 1)


def packed(samples, format, codec, rate=48_000):
    """As a live recorder writes it: without a length or an index."""
    file, layout = io.BytesIO(), "mono" if samples.ndim == 1 else "stereo"
    with av.open(file, "w", format, options={"live": "1"} if format == "webm" else {}) as container:
        stream = container.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
        frame.sample_rate = 16_000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def test_a_stream_gets_events_words_and_metadata(server):
    audio = pcm.encode(spaced(DOOR, WINDOW))
    query = f"{RAW}&model=nova-3&punctuate=true&vad_events=true&utterance_end_ms=1000&tag=a"
    with listen(server, f"{query}&interim_results=true&keyterm=door&keywords=window:2") as socket:
        send(socket, audio)
        socket.send('{"type": "KeepAlive"}')
        events = closed(socket)
    settled = [e for e in events if e.get("is_final", True)]
    assert [e["type"] for e in settled] == ["SpeechStarted", "Results", "UtteranceEnd"] * 2 + [
        "Metadata"
    ]
    assert list(map(support.words, finals(events))) == list(map(support.words, (DOOR, WINDOW)))
    first, second, metadata = settled[1], settled[4], settled[-1]
    assert first["speech_final"] and not first["from_finalize"] and first["channel_index"] == [0, 1]
    assert second["start"] == pytest.approx(first["start"] + first["duration"], abs=0.002)
    words = best(second)["words"]
    assert [w["word"] for w in words] == support.words(WINDOW)
    assert words[0]["start"] == pytest.approx(len(spaced(DOOR)) / 16_000, abs=0.3)
    assert words[-1]["end"] == settled[5]["last_word_end"] and 0.3 < words[1]["confidence"] <= 1
    assert metadata["sha256"] == hashlib.sha256(audio).hexdigest() and metadata["tags"] == ["a"]
    assert metadata["duration"] == pytest.approx(len(audio) / 32_000, abs=0.01)


def test_interim_results_come_while_the_speech_goes_on(server):
    with listen(server, f"{RAW}&interim_results=true") as socket:
        send(
            socket, pcm.encode(speak("The morning train leaves at seven from the station")[:-8000])
        )
        [interim] = until(socket, lambda event: event["type"] == "Results")
    assert not interim["is_final"] and best(interim)["transcript"].startswith("the")


@pytest.mark.parametrize(
    ("endpointing", "expected"),
    [("25", [True, True]), ("false", [False, False]), ("2500", [False, False, True])],
)
def test_endpointing_decides_which_result_ends_a_speech(server, endpointing, expected):
    with listen(server, f"{RAW}&endpointing={endpointing}") as socket:
        send(socket, pcm.encode(np.concatenate([spaced(DOOR, WINDOW), silence(2)])))
        assert [event["speech_final"] for event in closed(socket)[:-1]] == expected


def test_finalize_is_always_answered(server):
    with listen(server, RAW) as socket:
        for audio, text in ((speak(DOOR), "please close the door"), (silence(0), "")):
            send(socket, pcm.encode(audio))
            socket.send('{"type": "Finalize"}')
            assert best(until(socket, lambda e: e["from_finalize"])[-1])["transcript"] == text


def test_configure_and_bad_messages_leave_the_stream_open(server):
    messages = {
        '{"type": "Configure", "keyterms": ["door"]}': "ConfigureSuccess",
        '{"type": "Configure", "features": {"sentiment": true}}': "ConfigureFailure",
        '{"type": "Dance", "not": "CloseStream"}': "Error",
        '{"type": "CloseStream"': "Error",
    }
    audio = packed(spaced(DOOR), "webm", "libopus")
    with listen(server, "", subprotocols=["token", "any"]) as socket:
        send(socket, audio[:3000])
        for message, answer in messages.items():
            socket.send(message)
            assert json.loads(socket.recv(60))["type"] == answer
        send(socket, audio[3000:])
        socket.send(b"")
        assert finals(map(json.loads, socket)) == ["please close the door"]
        assert socket.subprotocol == "token"


@pytest.mark.parametrize(
    ("query", "encode"),
    [
        ("encoding=mulaw&sample_rate=8000", lambda: pcm.encode(spaced(DOOR, rate=8000), "pcmu")),
        ("encoding=alaw&sample_rate=8000", lambda: pcm.encode(spaced(DOOR, rate=8000), "pcma")),
        ("encoding=linear32&sample_rate=48000", lambda: spaced(DOOR, rate=48_000).tobytes()),
        (f"{RAW}&channels=2", lambda: pcm.encode(np.stack([0 * spaced(DOOR), spaced(DOOR)], 1))),
        ("", lambda: packed(spaced(DOOR), "webm", "libopus")),
        ("encoding=opus", lambda: packed(np.pad(spaced(DOOR), (0, 32_000)), "ogg", "libopus")),
    ],
)
def test_each_encoding_is_heard_live_and_whole(server, query, encode):
    with listen(server, query) as socket:
        send(socket, encode())
        assert finals(until(socket, lambda e: e["is_final"])) == ["please close the door"]
    [channel] = post(server, query, encode()).json()["results"]["channels"]
    assert channel["alternatives"][0]["transcript"] == "please close the door"


@pytest.mark.parametrize("how", ["a file each", "a short header", "one byte first"])
def test_containers_are_heard_as_recorders_cut_them(server, how):
    first, *rest = parts = np.array_split(spaced(DOOR), 6)
    webm = packed(spaced(DOOR), "webm", "libopus")
    messages = {
        "a file each": [packed(part, "wav", "pcm_s16le", 44_100) for part in parts],
        "a short header": [packed(first, "wav", "pcm_s16le", 16_000), *map(pcm.encode, rest)],
        "one byte first": [webm[:1], webm[1:]],
    }
    with listen(server, RAW) as socket:
        for message in messages[how]:
            socket.send(message)
        events = closed(socket)
    assert finals(events) == ["please close the door"]
    assert events[-1]["duration"] == pytest.approx(len(spaced(DOOR)) / 16_000, abs=0.03)


def test_bare_opus_packets_are_heard(server):
    audio, encoder = pcm.encode(spaced(DOOR)), opus.PacketEncoder(16_000)
    with listen(server, "encoding=opus&sample_rate=48000") as socket:
        for at in range(0, len(audio) - 640, 640):
            socket.send(bytes(encoder.encode(audio[at : at + 640])))
        assert finals(closed(socket)) == ["please close the door"]


@pytest.mark.parametrize("contained", [False, True])
def test_channels_are_heard_apart(server, contained):
    audio = packed(stereo(), "flac", "flac", 16_000) if contained else pcm.encode(stereo())
    query = "multichannel=true" + ("" if contained else f"&{RAW}&channels=2")
    expected = ["please close the door", "the window is open"]
    with listen(server, query) as socket:
        send(socket, audio)
        events = closed(socket)
    assert [finals(e for e in events if e.get("channel_index") == [n, 2]) for n in (0, 1)] == [
        [text] for text in expected
    ]
    whole = post(server, f"{query}&utterances=true", audio).json()
    assert [(u["channel"], u["transcript"]) for u in whole["results"]["utterances"]] == list(
        enumerate(expected)
    )
    assert whole["metadata"]["channels"] == events[-1]["channels"] == 2


@pytest.mark.parametrize("sound_first", [False, True])
def test_a_broken_container_ends_its_stream_and_loses_no_word(server, sound_first):
    events, noise = [], np.random.default_rng(0).bytes(2**20)
    with listen(server, "") as socket, pytest.raises(ConnectionClosed) as closing:
        socket.send(packed(speak(DOOR), "webm", "libopus") * sound_first + noise)
        while True:
            events.append(json.loads(socket.recv(60)))
    assert (closing.value.rcvd.code, closing.value.rcvd.reason) == (1008, "DATA-0000")
    assert finals(events) == ["please close the door"] * sound_first
    assert "cannot be decoded" in events[-2]["description"]
    server.wait_until_idle()


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ("encoding=g729&sample_rate=8000", 400, "encoding"),
        ("encoding=linear16", 400, "sample_rate"),
        ("redact=pii", 400, "redact"),
        ("profanity_filter=true&language=cy", 400, "profanity_filter"),
        ("keywords=door:-2", 400, "keywords"),
        ("endpointing=soon", 400, "endpointing"),
        ("language=xx", 400, "language"),
        ("model=other%0D%0Aé", 404, "other"),
    ],
)
def test_what_cannot_be_done_is_refused_in_deepgram_s_shape(server, query, status, cause):
    with pytest.raises(InvalidStatus) as refusal:
        listen(server, query)
    denial, reply = refusal.value.response, post(server, query, b"")
    assert denial.status_code == reply.status_code == status and cause in denial.headers["dg-error"]
    assert cause in reply.json()["err_msg"] and reply.json()["request_id"]


def test_a_recording_has_paragraphs_and_a_detected_language(server):
    audio = packed(np.concatenate([spaced(DOOR), silence(1), spaced(WINDOW)]), "wav", "pcm_s16le")
    reply = post(server, "smart_format=true&detect_language=true&extra=a:b", audio).json()
    [channel] = reply["results"]["channels"]
    [said] = channel["alternatives"]
    assert channel["detected_language"] == "en" and reply["metadata"]["extra"] == {"a": "b"}
    assert [each["num_words"] for each in said["paragraphs"]["paragraphs"]] == [4, 4]
    assert said["words"][0]["punctuated_word"] == "Please"


def test_a_url_and_what_is_no_recording_are_refused(server):
    fetched = httpx.post(f"{server.url}/v1/listen", json={"url": f"{server.url}/a.wav"})
    assert fetched.status_code == 400 and "fetches nothing" in fetched.json()["err_msg"]
    assert post(server, "", b"no sound").json()["err_code"] == "INVALID_AUDIO"
