"""The options and limits of /v1/listen that need no real model."""

import contextlib
import dataclasses
import io
import wave

import numpy as np
import pytest
from starlette.testclient import WebSocketDenialResponse

from antiphon.audio import pcm
from tests import fakes
from tests.server.routes.test_listen import RAW, best
from tests.server.test_access import bearer

SPANISH = ["qué", "mierda", "negro"]


class BilingualWorker(fakes.ToneWorker):
    def describe(self):
        return super().describe() | {"languages": ["en", "es"]}


class Bilingual(fakes.ToneRecognizer):
    detects = True

    async def decode(self, stretch, options, prior):
        hypothesis = await super().decode(stretch, options, prior)
        spanish = float(any(word.text.strip() in SPANISH for word in hypothesis.words))
        return dataclasses.replace(hypothesis, language_probs={"es": spanish, "en": 1 - spanish})


@pytest.fixture
def http(monkeypatch):
    monkeypatch.setattr(fakes, "WORDS", [*fakes.WORDS, "fucking", *SPANISH])
    spec = fakes.ModelSpec("speech", "tones", lambda _: BilingualWorker("tones"), Bilingual)
    with fakes.client(spec) as http:
        yield http


def said(*texts):
    return pcm.encode(np.concatenate([np.pad(fakes.hum(text), (0, 32_000)) for text in texts]))


def wav(audio=b"", channels=1):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((channels, 2, 16_000, 0, "NONE", ""))
        writer.writeframes(audio)
    return file.getvalue()


def streamed(http, query, audio, utterances=0, **options):
    """Ends the stream once so many utterances have come. Returns all events and the close code."""
    with http.websocket_connect(f"/v1/listen?{query}", **options) as socket:
        socket.send_bytes(audio)
        events = [socket.receive_json() for _ in range(utterances)]
        socket.send_json({"type": "CloseStream"})
        while not events or events[-1]["type"] != "Metadata":
            events.append(socket.receive_json())
        return events, socket.receive()["code"]


def uploaded(http, query, audio):
    reply = http.post(f"/v1/listen?{query}", content=audio)
    assert reply.status_code == 200, reply.text
    return reply.json()


def final_results(events):
    return [best(event) for event in events if event.get("is_final") and best(event)["words"]]


def test_profanity_is_masked_in_every_field_of_an_upload(http):
    audio, query = said("the fucking dog", "qué mierda negro"), f"{RAW}&language=multi"
    query += "&smart_format=true&utterances=true&profanity_filter="
    assert "fucking" in str(uploaded(http, f"{query}false", audio))
    results = uploaded(http, f"{query}true", audio)["results"]
    [whole] = results["channels"][0]["alternatives"]
    assert whole["transcript"] == "the ******* dog qué ****** negro"
    for field in ("word", "punctuated_word"):
        assert [word[field] for word in whole["words"]] == whole["transcript"].split()
    assert results["utterances"] and whole["paragraphs"]["paragraphs"]
    assert "fucking" not in str(results) and "mierda" not in str(results)


def test_profanity_is_masked_in_final_results(http):
    audio = said("the fucking dog", "qué mierda negro")
    results = final_results(streamed(http, f"{RAW}&profanity_filter=true", audio, 2)[0])
    assert [each["transcript"] for each in results] == ["the ******* dog", "qué ****** negro"]
    assert [each["words"][1]["word"] for each in results] == ["*******", "******"]


def test_an_interim_result_is_masked_before_its_language_is_known(http):
    query = f"{RAW}&language=multi&interim_results=true&profanity_filter=true"
    with http.websocket_connect(f"/v1/listen?{query}") as socket:
        socket.send_bytes(said("the dog"))
        while not socket.receive_json()["is_final"]:
            pass
        socket.send_bytes(pcm.encode(fakes.hum("mierda qué negro qué negro qué")))
        interim = socket.receive_json()
    assert not interim["is_final"] and best(interim)["transcript"].startswith("******")


def test_with_multi_each_word_has_its_language(http):
    audio, query = said("the dog", "qué negro qué"), f"{RAW}&language=multi"
    [whole] = uploaded(http, query, audio)["results"]["channels"][0]["alternatives"]
    live = final_results(streamed(http, query, audio, 2)[0])
    for results in ([whole], live):
        languages = [word["language"] for each in results for word in each["words"]]
        assert languages == ["en", "en", "es", "es", "es"]
    assert whole["languages"] == ["es", "en"]  # the one with the most words comes first
    assert [each["languages"] for each in live] == [["en"], ["es"]]
    assert "language" not in str(uploaded(http, RAW, audio)["results"])


@pytest.mark.parametrize(
    "audio", [wav(channels=2), wav(channels=2)[:40] + b"\xff" * 4], ids=["sized", "unsized"]
)
@pytest.mark.parametrize(("query", "channels"), [("diarize=false", 1), ("multichannel=true", 2)])
def test_a_wav_with_no_samples_is_an_empty_transcript(http, audio, query, channels):
    reply = uploaded(http, f"{query}&smart_format=true&utterances=true", audio)
    assert (reply["metadata"]["duration"], reply["metadata"]["channels"]) == (0, channels)
    texts = [each["alternatives"][0]["transcript"] for each in reply["results"]["channels"]]
    assert texts == [""] * channels
    events, code = streamed(http, query, audio)
    assert code == 1000 and not final_results(events) and events[-1]["duration"] == 0


def test_a_wav_that_only_looks_empty_is_not_taken_for_silence(http):
    for audio in (wav() + said("the dog"), wav() + wav(said("the dog"))):
        [channel] = uploaded(http, "", audio)["results"]["channels"]
        assert channel["alternatives"][0]["transcript"] == "the dog"
    for damaged in (wav(said("the dog"))[:44], wav()[:30], b""):
        assert http.post("/v1/listen", content=damaged).status_code == 400


def channels_of(count):
    return np.repeat(np.frombuffer(said("fox"), "<i2"), count).tobytes()


def apart(count):
    return f"{RAW}&multichannel=true&channels={count}"


KEYED = {"headers": bearer("sk-ann")}


def limited(**options):
    return fakes.client(named_key=["ann=sk-ann"], **options)


@pytest.mark.parametrize(
    ("limit", "flag"),
    [
        ({"max_sessions_per_key": ["5"]}, "--max-sessions-per-key"),
        ({"max_live_streams": 5}, "--max-live-streams"),
    ],
)
def test_channels_that_can_never_fit_are_refused_for_good(limit, flag):
    with limited(**limit) as http:
        with pytest.raises(WebSocketDenialResponse) as denial:
            streamed(http, apart(6), channels_of(6), **KEYED)
        assert denial.value.status_code == 400 and "retry-after" not in denial.value.headers
        events, code = streamed(http, "multichannel=true", wav(channels_of(6), 6), **KEYED)
        assert code == 1008
        for message in (denial.value.json()["err_msg"], events[0]["description"]):
            assert "6 channels" in message and flag in message and "again" not in message

        assert len(final_results(streamed(http, apart(5), channels_of(5), 5, **KEYED)[0])) == 5
        mixed = streamed(http, f"{RAW}&channels=6", channels_of(6), 1, **KEYED)[0]
        assert len(final_results(mixed)) == 1


def test_each_channel_holds_one_of_its_key_s_sessions_until_the_socket_closes():
    with limited(max_sessions_per_key=["3"]) as http:
        with http.websocket_connect(f"/v1/listen?{apart(2)}", **KEYED) as first:
            first.send_bytes(channels_of(2))
            assert len(final_results([first.receive_json() for _ in range(2)])) == 2
            events, code = streamed(http, apart(2), channels_of(2), **KEYED)
            [error] = [event for event in events if event["type"] == "Error"]
            assert code == 1013 and "--max-sessions-per-key" in error["description"]
            with contextlib.ExitStack() as stack, pytest.raises(WebSocketDenialResponse) as denial:
                for _ in range(2):
                    stack.enter_context(http.websocket_connect(f"/v1/listen?{RAW}", **KEYED))
            assert denial.value.status_code == 429
        assert len(final_results(streamed(http, apart(3), channels_of(3), 3, **KEYED)[0])) == 3
