"""The options through every interface, on the fakes."""

import base64
import json
import logging
import re

import pytest
from starlette.testclient import WebSocketDenialResponse

from antiphon import Transcriber
from antiphon.audio import pcm
from antiphon.cli.main import main
from antiphon.cli.transcribe import ledger
from tests import fakes
from tests.server.routes.test_listen import RAW, best
from tests.server.routes.test_listen_options import streamed, wav

NUMBERS = "zero one two three five seven eight nine twenty dollars um"
PHONE = "please", 0.2, "seven one five", 0.9, "one three nine", 1.6, "zero seven eight seven", 3.5
SECRET = re.compile(r"715|139|0787|seven|nine|eight|zero")


@pytest.fixture(autouse=True)
def vocabulary(monkeypatch):
    monkeypatch.setattr(fakes, "WORDS", [*fakes.WORDS, *NUMBERS.split()])


@pytest.fixture(scope="module")
def http():
    with fakes.client() as http:
        yield http


def sound(*script):
    return pcm.encode(fakes.tones(*script))


def upload(http, *script, **fields):
    files = {"file": wav(sound(*script))}
    return http.post("/v1/audio/transcriptions", data=fields, files=files)


def session(http, *script, include=(), **transcription):
    """All the events of a transcription session with server VAD."""
    audio = {"format": {"type": "audio/pcm", "rate": 16_000}, "transcription": transcription}
    settings = {"type": "transcription", "audio": {"input": audio}, "include": list(include)}
    with http.websocket_connect("/v1/realtime?intent=transcription") as socket:
        socket.send_json({"type": "session.update", "session": settings})
        data = base64.b64encode(sound(*script)).decode()
        socket.send_json({"type": "input_audio_buffer.append", "audio": data})
        socket.send_json({"type": "antiphon.mark", "name": "end"})
        return list(iter(lambda: (e := socket.receive_json()).get("name") or e, "end"))


def each(events, field):
    return [event[field] for event in events if field in event]


def test_an_upload_has_figures_unless_it_asks_otherwise(http):
    said = "um the fox twenty five dollars", 4, "two dog"
    assert upload(http, *said).json()["text"] == "um the fox $25 two dog"
    assert upload(http, *said, numbers="unchanged").json()["text"] == " ".join(said[::2])
    options = {"numerals": True, "remove_fillers": True, "replace": ["fox=cat, too", "dog=pig"]}
    assert upload(http, *said, **options).json()["text"] == "the cat, too $25 2 pig"
    listed = json.dumps([{"from": "The Fox", "to": "Reynard"}])
    assert upload(http, *said, replace=listed).json()["text"] == "um Reynard $25 two dog"


def test_a_number_is_whole_though_the_recording_is_cut_within_it(http):
    fields = {"chunking_strategy": '{"silence_duration_ms": 600}', "stream": True}
    lines = upload(http, *PHONE, **fields).text.splitlines()
    frames = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    assert "".join(each(frames, "delta")) == frames[-1]["text"] == "please 715-139-0787"


@pytest.mark.parametrize("format", ["json", "text", "verbose_json", "srt", "vtt"])
def test_no_format_shows_what_is_redacted(http, format, caplog):
    caplog.set_level(logging.DEBUG, "antiphon")
    fields = {"include": "logprobs"} if "json" in format else {}
    fields |= {"timestamp_granularities": "word"} if format == "verbose_json" else {}
    reply = upload(http, *PHONE, redact="phone_number", response_format=format, **fields)
    assert "please [PHONE_NUMBER]" in reply.text
    assert not re.search(r"715-|seven|nine|eight|zero", reply.text + caplog.text)
    if format == "verbose_json":
        assert reply.json()["segments"][0]["tokens"] == [fakes.WORDS.index("please")]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"redact_pii": True}, "redact_pii"),
        ({"redact": "pii"}, "redact"),
        ({"redact": "pci", "to_language": "en"}, "redact"),
        ({"replace": "cat"}, "replace"),
        ({"numbers": "roman"}, "numbers"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(http, fields, param):
    assert upload(http, "fox", **fields).json()["error"]["param"] == param
    listed = {name: [value] if name == "redact" else value for name, value in fields.items()}
    [error] = each(session(http, 0.1, **listed), "error")
    assert param in error["message"]


@pytest.mark.parametrize("url", ["/v1/realtime?redact=pci", f"/v1/listen?{RAW}&redact_pii=true"])
def test_redaction_is_not_ignored_where_it_does_not_belong(http, url):
    with pytest.raises(WebSocketDenialResponse) as refusal, http.websocket_connect(url):
        pass
    assert "redact" in refusal.value.text


def test_a_chat_refuses_redaction_since_its_audio_gets_none(http):
    body = {"messages": [{"role": "user", "content": "Hello"}], "redact": ["pci"]}
    reply = http.post("/v1/chat/completions", json=body)
    assert reply.status_code == 400 and "redact is not supported" in reply.text


def test_a_short_pause_ends_a_turn_but_not_within_a_number(http):
    events = session(http, "the fox", 0.9, *PHONE, "twenty", 0.8, "five dollars", 0.9, "dog", 1)
    finals = ["the fox", "please 715-139-0787", "$25", "dog"]
    assert each(events, "transcript") == finals
    assert "".join(each(events, "delta")) == "".join(finals)
    assert len(each(session(http, *PHONE, numbers="unchanged"), "transcript")) == 3


def test_no_event_of_a_session_shows_what_is_redacted(http):
    include = "antiphon.captions", "item.input_audio_transcription.logprobs"
    events = session(http, *PHONE, include=include, redact=["phone_number"])
    assert each(events, "transcript") == ["please [PHONE_NUMBER]"]
    shown = [each(events, field) for field in ("delta", "stable", "tentative")]
    tokens = [each(logprobs, "token") for logprobs in each(events, "logprobs")]
    assert not SECRET.search(json.dumps([shown, tokens]))


def test_vllm_s_deltas_join_to_its_text(http):
    with http.websocket_connect("/v1/realtime") as socket:
        socket.send_json({"type": "session.update", "model": "tones", "replace": {"fox": "cat"}})
        data = base64.b64encode(sound("fox twenty", 2, "five dollars")).decode()
        socket.send_json({"type": "input_audio_buffer.append", "audio": data})
        socket.send_json({"type": "input_audio_buffer.commit", "final": True})
        events = [socket.receive_json()]
        while "text" not in events[-1]:
            events.append(socket.receive_json())
    assert "".join(each(events, "delta")) == events[-1]["text"] == "cat $25"


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("", "two fox twenty five dollars"),
        ("smart_format=true", "two fox $25"),
        ("numerals=true", "2 fox 25 dollars"),
        ("smart_format=true&numerals=true", "2 fox $25"),
        ("replace=fox:Big%20Cat&replace=two&replace=Dollars:x", "Big Cat twenty five dollars"),
        ("redact=true", "two fox [MONEY_1]"),
        ("redact=aggressive_numbers&punctuate=true", "[REDACTED] fox [MONEY_1]"),
    ],
)
def test_deepgram_s_parameters(http, query, text):
    audio = sound("two fox twenty five dollars", 1)
    reply = http.post(f"/v1/listen?{query}", content=wav(audio)).json()
    assert reply["results"]["channels"][0]["alternatives"][0]["transcript"] == text
    assert best(streamed(http, f"{RAW}&{query}", audio, 1)[0][0])["transcript"] == text


def test_deepgram_s_placeholders_are_numbered_in_final_results(http):
    query = f"{RAW}&redact=phone_number&interim_results=true"
    events, _ = streamed(http, query, sound(*PHONE, *PHONE))
    results = [event for event in events if event["type"] == "Results"]
    finals = [best(each)["transcript"] for each in results if each["is_final"]]
    assert finals == ["please [PHONE_NUMBER_1]", "please [PHONE_NUMBER_2]"]
    interim = " ".join(best(each)["transcript"] for each in results if not each["is_final"])
    assert set(interim.split()) == {"please", "[REDACTED]"}
    with pytest.raises(WebSocketDenialResponse):
        streamed(http, f"{RAW}&redact=pii", b"")


def test_deepgram_s_no_delay_and_its_switch_for_numerals(http):
    events, _ = streamed(http, f"{RAW}&smart_format=true&no_delay=true", sound(*PHONE))
    assert [best(each)["transcript"] for each in events[:-1]] == ["please 715", "139", "0787"]
    with http.websocket_connect(f"/v1/listen?{RAW}") as socket:
        for numerals, text in ((True, "2"), (False, "two")):
            socket.send_json({"type": "Configure", "features": {"numerals": numerals}})
            assert socket.receive_json()["type"] == "ConfigureSuccess"
            socket.send_bytes(sound("two", 1))
            assert best(socket.receive_json())["transcript"] == text


def test_python_keeps_no_redacted_word():
    with fakes.installed(), Transcriber(fakes.speech_model()) as transcriber:
        transcript = transcriber.transcribe(fakes.tones(*PHONE), redact="phone_number")
        *_, final = transcriber.listen([fakes.tones(*PHONE)], replace={"please": "Call"})
    assert transcript.text == "please [PHONE_NUMBER]" and final.text == "Call 715-139-0787"
    assert not any(word.decode.words for word in transcript.words)


def test_the_command_takes_an_earlier_release_s_output_as_done(tmp_path, capsys):
    (recording := tmp_path / "call.wav").write_bytes(wav(sound(*PHONE)))

    def run(*flags):
        with fakes.installed():
            return main(["transcribe", str(recording), "--model", fakes.speech_model(), *flags])

    assert run("--numbers", "unchanged") == 0
    earlier, record = (tmp_path / "call.txt").read_text(), tmp_path / ledger.NAME
    line = json.loads(record.read_text())
    for name in ("numbers", "numerals", "replace", "redact", "remove_fillers", "paragraph_times"):
        del line["settings"][name]
    record.write_text(json.dumps(line))
    assert run() == run("--numbers", "unchanged") == 0
    assert run("--redact", "pci") == 1 and "another --redact" in capsys.readouterr().err
    assert (tmp_path / "call.txt").read_text() == earlier
    assert run("--overwrite", "--paragraph-times", "--replace", "please=Call") == 0
    assert (tmp_path / "call.txt").read_text() == "[00:00:00] Call 715-139-0787\n"
