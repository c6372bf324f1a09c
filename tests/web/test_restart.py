"""A server that stops ends the open utterance wherever it is. The next one hears it whole."""

import contextlib
import json

import numpy as np
import pytest
from playwright.sync_api import expect

from tests import fakes
from tests.chat.scripted_server import says
from tests.web.helpers import Relay, button, download, start_listening
from tests.web.microphone import CHUNK, SCRIPTED_MICROPHONE, feed_microphone, tones

FIRST, SECOND = "please turn on kitchen light", "the quick brown fox jumps over the lazy dog"
HEARD = "conversation.item.input_audio_transcription"


@pytest.fixture(autouse=True)
def _microphone(page):
    page.add_init_script(SCRIPTED_MICROPHONE)


def start(visit, url, view="transcribe"):
    panel = visit(view, url)
    start_listening(panel)
    return panel


def serve_again(server, *flags):
    return fakes.serve("--port", server.url.rpartition(":")[2], *flags)


def stopped_text(panel):
    button(panel, "Stop").click()
    expect(button(panel, "Stop")).to_be_hidden()
    return download(panel, "text")[1]


def test_a_sentence_that_a_restart_falls_into_is_written_once_and_whole(page, visit):
    before, after = np.split(tones(0.5, FIRST, 1.0, SECOND, 1.0), [137 * CHUNK])  # in a word
    with fakes.serve() as server:
        panel = start(visit, server.url)
        feed_microphone(page, before)
        expect(panel).to_contain_text("the quick")
    expect(panel.get_by_role("alert")).to_contain_text("speech are kept")
    meanwhile = download(panel, "text")[1]
    feed_microphone(page, after)
    with serve_again(server):
        assert stopped_text(panel) == f"{FIRST}\n{SECOND}\n"
    assert meanwhile.endswith(" [Not finished]\n")


def test_the_last_guess_of_a_server_that_stays_away_is_kept_as_cut_off(page, visit):
    with fakes.serve() as server:
        panel = start(visit, server.url)
        feed_microphone(page, tones(0.5, "the quick brown fox jumps over"))
        expect(panel).to_contain_text("the quick")
    expect(panel.get_by_role("alert")).to_contain_text("speech are kept")
    feed_microphone(page, tones("the lazy dog"))
    button(panel, "Stop").click()
    button(panel, "Stop waiting").click()
    cut, gap = download(panel, "text")[1].splitlines()
    assert cut == "the quick brown fox jumps over [Cut off]"
    assert gap == "[Not transcribed: 0:02 to 0:03]"


def test_talk_answers_only_the_whole_sentence_after_a_restart(page, visit, remote):
    remote.script = lambda _: says("lazy dog")
    before, after = np.split(tones(0.5, SECOND, 1.0), [66 * CHUNK])
    with fakes.serve("--chat-url", remote.url) as server:
        panel = start(visit, server.url, "talk")
        feed_microphone(page, before)
        expect(panel).to_contain_text("the quick")
    expect(panel.get_by_role("alert")).to_contain_text("speech are kept")
    remote.requests.clear()
    with serve_again(server, "--chat-url", remote.url):
        expect(panel.get_by_text("Listening", exact=True)).to_be_visible()
        feed_microphone(page, after)
        expect(panel.locator(".turn .words")).to_have_text([SECOND, "lazy dog"])
        stopped_text(panel)
    asked = {m["content"] for r in remote.requests for m in r["messages"] if m["role"] == "user"}
    assert asked == {SECOND}


@contextlib.contextmanager
def first_connection_scripted(page):
    """Gives a function that sends events over the first connection. Later ones are real."""
    page.evaluate("""() => {
      const Real = WebSocket;
      window.WebSocket = class {
        static OPEN = (this.prototype.readyState = 1);
        bufferedAmount = 0;
        constructor() {
          [window.WebSocket, window.scripted] = [Real, this];
          setTimeout(() => this.onopen());
        }
        send() {}
        close() {}
      };
    }""")
    yield lambda **event: page.evaluate("data => scripted.onmessage({ data })", json.dumps(event))
    page.evaluate("scripted.onclose()")


@pytest.mark.parametrize("has_paused", [False, True])
def test_speech_that_a_stopping_server_gave_up_on_is_heard_again(page, visit, fake_url, has_paused):
    panel = visit("transcribe", fake_url)
    with first_connection_scripted(page) as send:
        button(panel, "Start listening").click()
        expect(panel.get_by_text("Listening", exact=True)).to_be_visible()
        feed_microphone(page, tones(0.5, FIRST, 1.0))
        send(type="input_audio_buffer.speech_started", item_id="a", audio_start_ms=200)
        words = [{"text": " please", "start": 0.5, "end": 0.8}]
        send(type="antiphon.caption", item_id="a", stable=words, tentative=[], final=False)
        send(type="antiphon.mark", name="960")
        if has_paused:
            send(type="input_audio_buffer.speech_stopped", item_id="a", audio_end_ms=2750)
            send(type="input_audio_buffer.committed", item_id="a")
        error = {"code": "server_shutting_down", "message": "The server is shutting down."}
        send(type=f"{HEARD}.failed", item_id="a", error=error)
        send(type="error", error=error)
    assert stopped_text(panel) == f"{FIRST}\n"


def test_a_failure_of_a_server_that_goes_on_is_told_and_holds_nothing_up(
    page, visit, fake_url, remote
):
    remote.script = lambda _: (400, {"error": {"message": "No."}})
    panel = visit("transcribe", fake_url)
    panel.get_by_label("Translation").select_option(label="Into German")
    start(visit, fake_url)
    feed_microphone(page, tones(0.5, FIRST))
    assert stopped_text(panel) == f"{FIRST} [Not translated]\n"
    expect(panel.get_by_role("alert")).to_contain_text("could not be translated")


def test_a_cut_just_after_clear_repeats_nothing_that_was_cleared(page, visit, fake_url):
    with contextlib.closing(Relay(fake_url)) as relay:
        panel = start(visit, relay.url)
        feed_microphone(page, tones(0.64, FIRST)[:-CHUNK])  # to just short of a regular mark
        expect(panel).to_contain_text("please turn")
        button(panel, "Clear").click()
        feed_microphone(page, tones(0.04))
        button(panel, "Undo").click()
        expect(panel.locator(".latency")).to_have_count(1)
        relay.cut()
        feed_microphone(page, tones(0.5, SECOND, 1.0))
        relay.mend()
        assert stopped_text(panel) == f"{FIRST}\n{SECOND}\n"
