import base64
import itertools
import json
import re
from collections import Counter

import httpx
import numpy as np
import openai
import pytest
from openai.types.audio import TranscriptionDiarized, TranscriptionTextSegmentEvent
from websockets.sync.client import connect

from tests import support
from tests.diarize.dialogue import HER, HIM, LINES, dialogue, expected, runs
from tests.media import sound_file
from tests.support import silence, speak, words

MODEL = "gpt-4o-transcribe-diarize"


def post(server, samples, **fields):
    url, files = f"{server.url}/v1/audio/transcriptions", {"file": ("a b.wav", sound_file(samples))}
    return httpx.post(url, files=files, data={"language": "en"} | fields, timeout=120)


def diarized(client, samples, **fields):
    file, format = sound_file(samples), "diarized_json"
    return client.audio.transcriptions.create(
        model=MODEL, file=file, response_format=format, language="en", **fields
    )


def reference(samples):
    return f"data:audio/wav;base64,{base64.b64encode(sound_file(samples)).decode()}"


def call():
    """He starts while she is still speaking."""
    her, him = speak(LINES[0][1]), np.append(silence(1), speak(LINES[1][1], voice=HIM))
    return np.stack([np.pad(her, (0, len(him) - len(her))), him], axis=1)


def test_the_sdk_gets_the_speakers_and_the_same_words_whole_or_streamed(server, client):
    whole = diarized(client, dialogue(), chunking_strategy="auto")
    TranscriptionDiarized.model_validate(whole.model_dump(), strict=True)
    assert runs((each.speaker, each.text) for each in whole.segments) == expected()
    assert whole.text == post(server, dialogue()).json()["text"]

    events = list(diarized(client, dialogue(), stream=True))
    segments = [event for event in events if isinstance(event, TranscriptionTextSegmentEvent)]
    deltas = [event for event in events if event.type == "transcript.text.delta" and event.delta]
    assert [(s.id, s.speaker, s.start, s.text) for s in segments] == [
        (s.id, s.speaker, s.start, s.text) for s in whole.segments
    ]
    assert [delta.segment_id for delta in deltas] == [segment.id for segment in segments]
    assert "".join(delta.delta for delta in deltas) == events[-1].text == whole.text


@pytest.mark.parametrize(
    ("format", "pattern"),
    [
        ("text", r"^(\w): (.*)"),
        ("srt", r"(?s)^([AB]): (.*?)(?=^[AB]: |\Z)"),
        ("vtt", r"(?s)\n<v (\w)>(.*?)\n\n"),
    ],
)
def test_text_and_subtitles_name_the_speakers(server, format, pattern):
    text = post(server, dialogue(), diarize="true", response_format=format).text
    text = re.sub(r"(?m)^\d+\n.* --> .*\n", "", text)  # SubRip's numbers and times
    assert runs(re.findall(pattern, text, re.M)) == expected()


def test_verbose_json_has_speakers_only_on_request(server):
    fields = {"response_format": "verbose_json", "timestamp_granularities": "word"}
    reply = post(server, dialogue(), diarize="true", **fields).json()
    assert runs((word["speaker"], word["word"]) for word in reply["words"]) == expected()
    assert runs((each["speaker"], each["text"]) for each in reply["segments"]) == expected()
    assert "speaker" not in post(server, dialogue(), **fields).text


def test_rttm_has_each_turn_where_it_is(server):
    lines = post(server, dialogue(1), response_format="rttm").text.splitlines()
    turns = [re.fullmatch(r"SPEAKER a_b 1 (\S+) (\S+) <NA> <NA> (\w) <NA> <NA>", x) for x in lines]
    starts = np.cumsum([0] + [len(speak(text, 16_000, v)) / 16_000 + 1 for v, text in LINES[:-1]])
    assert [turn[3] for turn in turns] == list("ABAB")
    assert [float(turn[1]) for turn in turns] == pytest.approx(starts, abs=0.4)


def test_a_known_voice_gets_its_name_as_text_and_a_stranger_a_letter(server, client):
    his = speak("This is what my voice sounds like when I read from a book. " * 3, voice=HIM)
    known = {"known_speaker_names": ["Li, <b>-->"], "known_speaker_references": [reference(his)]}
    assert len(known["known_speaker_references"][0]) > 2**18  # more than other fields may have
    reply = diarized(client, dialogue(), **known)
    assert runs((s.speaker, s.text) for s in reply.segments) == expected(him="Li, <b>-->")
    vtt = post(server, dialogue(), response_format="vtt", **known).text
    assert "<v Li, &lt;b&gt;--&gt;>" in vtt


def test_a_voice_print_names_its_speaker_in_other_words(client):
    first = speak("This is what my voice sounds like when I read from a book.", voice=HIM)
    prints = diarized(client, first, extra_body={"voice_prints": True}).voice_prints
    known = {"known_speaker_names": ["Bo"], "known_speaker_references": [prints["A"]]}
    reply = diarized(client, dialogue(), **known)
    assert runs((s.speaker, s.text) for s in reply.segments) == expected(him="Bo")


def test_an_absent_speaker_s_name_is_given_to_nobody(client):
    known = {"known_speaker_references": [reference(speak(LINES[1][1], voice=HIM))]}
    reply = diarized(client, speak(LINES[0][1]), known_speaker_names=["A"], **known)
    assert {segment.speaker for segment in reply.segments} == {"B"}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        (reference(silence(3)), "'Ann' cannot be used. It holds no speech"),
        (reference(silence(61)), "over 60 s"),
        ("data:audio/wav;base64,AAAA", "not audio"),
        ("file:///etc/hostname", "data URL"),
    ],
    ids=range(4),
)
def test_a_useless_reference_is_a_400(client, sample, cause, stream):
    known = {"known_speaker_names": ["Ann"], "known_speaker_references": [sample]}
    with pytest.raises(openai.BadRequestError, match=cause):
        diarized(client, silence(1), stream=stream, **known)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"known_speaker_names": "Ann"}, "needs one"),
        ({"known_speaker_names": "A\nB", "channels": "separate"}, "in a line"),
        (
            {"known_speaker_names": ["Ann", "Bo"], "channels": "separate"},
            "more names than channels",
        ),
        ({"known_speaker_names": ["", "Bo"], "channels": "separate"}, "1 to 64"),
        ({"known_speaker_names": ["Bo", "Bo"], "channels": "separate"}, "the same"),
        ({"min_speakers": "3", "max_speakers": "2"}, "more than max_speakers"),
        ({"max_speakers": "2", "channels": "separate"}, "each channel"),
        ({"response_format": "rttm", "stream": "true"}, "RTTM comes whole"),
        ({"known_speaker_references": ["A" * 2**23] * 3}, "over 16 MiB"),
        ({"prompt": "A" * 2**19}, "256KB"),
    ],
    ids=range(10),
)
def test_fields_that_do_not_fit_are_a_400(server, fields, cause):
    reply = post(server, silence(1), **fields)
    assert reply.status_code == 400 and cause in reply.text


def test_silence_has_no_speaker_and_one_word_has_one(client):
    assert diarized(client, silence(3)).segments == diarized(client, silence(0.01)).segments == []
    assert [segment.speaker for segment in diarized(client, speak("Hello.")).segments] == ["A"]


def test_the_most_speakers_is_a_bound(client):
    reply = diarized(client, dialogue(), extra_body={"max_speakers": 1})
    assert {segment.speaker for segment in reply.segments} == {"A"}


def test_two_at_once_on_two_channels_are_both_heard_whole(server):
    names = {"channels": "separate", "known_speaker_names": "Agent"}
    reply = post(server, call(), **names).json()
    said = {"Agent": [], "A": []}
    for segment in reply["segments"]:
        said[segment["speaker"]] += words(segment["text"])
    assert list(said.values()) == [words(LINES[0][1]), words(LINES[1][1])]
    streamed = post(server, call(), stream="true", response_format="vtt", **names).text
    assert re.search("<v Agent>[Gg]ood morning", streamed) and "<v A>It is" in streamed


def test_a_missing_model_is_named_with_its_flag_and_calls_do_without(tmp_path):
    flags = "--speech-model", support.SPEECH_MODEL, "--speaker-model", tmp_path / "absent"
    with support.serve(*support.NO_MODELS, *flags) as server:
        assert len(post(server, call(), channels="separate").json()["segments"]) > 1
        assert "tell speakers apart" not in server.log
        reply = post(server, speak(LINES[0][1], voice=HER), diarize="true", stream="true")
        assert reply.status_code == 503 and re.search("absent.*--speaker-model", reply.text)


@pytest.mark.slow
def test_real_readers_are_told_apart_and_music_is_nobody(server, client):
    from benchmarks import speakers

    noises = support.corpus("nonspeech")
    for mix in speakers.mixes([2, 4, 6], seed=5):
        reply = diarized(client, mix.samples)
        pairs = [(mix.at(s.start, s.end), s.speaker) for s in reply.segments for _ in s.text]
        assert len({label for _, label in pairs}) == len(set(mix.speakers))
        assert speakers.rightly_given(Counter(pairs)) >= 0.97 * len(pairs)
    for noise in noises:
        url, files = f"{server.url}/v1/audio/transcriptions", {"file": noise["path"].read_bytes()}
        rttm = httpx.post(url, files=files, data={"response_format": "rttm"}, timeout=120)
        assert rttm.raise_for_status().text == "", noise["path"].name


def test_deepgram_s_route_numbers_the_speakers_live_and_whole(server):
    def turns(words):
        return [speaker for speaker, _ in itertools.groupby(word["speaker"] for word in words)]

    url, file = f"{server.url}/v1/listen?language=en&diarize=true", sound_file(dialogue())
    whole = httpx.post(f"{url}&paragraphs=true", content=file, timeout=120).json()
    [said] = whole["results"]["channels"][0]["alternatives"]
    with connect(url.replace("http", "ws"), max_queue=None) as socket:
        socket.send(file)
        socket.send('{"type": "CloseStream"}')
        *results, _ = map(json.loads, socket)
    live = [word for each in results for word in each["channel"]["alternatives"][0]["words"]]
    assert turns(said["words"])[:3] == turns(live)[:3] == [0, 1, 0]
    assert "Speaker 1: " in said["paragraphs"]["transcript"]
