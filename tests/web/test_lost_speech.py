"""Whatever befalls the connection, speech is transcribed once, or the page says that it was not."""

import re
import signal

import numpy as np
import pytest
from playwright.sync_api import expect

from tests import support
from tests.chat.scripted_server import stalls_after
from tests.web.helpers import DELAY, button, download, expect_words, start_listening
from tests.web.microphone import CHUNK, SCRIPTED_MICROPHONE, feed_microphone, tones

FIRST, SECOND, THIRD = "please turn on kitchen light", "the lazy dog", "quick fox"
LONG = "the quick brown fox jumps over the lazy dog"
SILENT_MS = 4000  # after which the page says that the server does not answer
KEEP_TRACK = """() => {
  const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  navigator.mediaDevices.getUserMedia = async (wanted) => (window.stream = await open(wanted));
}"""


@pytest.fixture
def server(fake_server, page):
    page.add_init_script(SCRIPTED_MICROPHONE)
    return fake_server


def start(visit, url):
    panel = visit("transcribe", url)
    panel.get_by_label("Language").select_option(label="English")
    start_listening(panel)
    return panel


def written(panel):
    expect(button(panel, "Start listening")).to_be_visible()
    return download(panel, "text")[1]


@pytest.mark.parametrize("is_cut", [False, True])
def test_all_that_was_said_in_a_stall_comes_after_stop(page, visit, relay, is_cut):
    page.clock.install()
    panel = start(visit, relay.url)
    relay.stall()
    feed_microphone(page, tones(0.6, FIRST, 0.9, SECOND, 0.9, THIRD, 0.3))
    button(panel, "Stop").dblclick()
    page.clock.fast_forward(SILENT_MS)
    expect(panel.get_by_role("alert")).to_contain_text("Nothing is being transcribed")
    if is_cut:
        relay.cut()
    relay.mend()
    assert support.words(written(panel)) == support.words(f"{FIRST} {SECOND} {THIRD}")
    expect(panel.get_by_role("alert")).to_be_empty()


def test_a_sentence_that_a_cut_falls_into_is_written_once(page, visit, relay):
    before, after = np.split(tones(0.6, FIRST, 3.0, LONG, 1.0), [190 * CHUNK])  # in a word
    panel = start(visit, relay.url)
    feed_microphone(page, before)
    expect_words(panel, "the quick brown")
    relay.cut()
    expect(panel.get_by_role("alert")).to_contain_text("speech are kept")
    feed_microphone(page, after)
    relay.mend()
    expect(panel.locator(".latency")).to_have_text([re.compile(DELAY)] * 2)
    button(panel, "Stop").click()
    assert support.words(written(panel)) == support.words(f"{FIRST} {LONG}")
    times = re.findall(r"[\d:.]{12}", download(panel, "VTT")[1])
    assert times == sorted(times) and times[2] > "00:00:02.000"


def test_a_hung_server_is_noticed_and_hears_it_all_when_it_wakes(page, visit, server):
    page.clock.install()
    panel = start(visit, server.url)
    server.process.send_signal(signal.SIGSTOP)
    try:
        feed_microphone(page, tones(0.6, FIRST, 1.0))
        page.clock.fast_forward(SILENT_MS)
        expect(panel.get_by_role("alert")).to_contain_text("Nothing is being transcribed")
        expect(panel.get_by_text("Listening", exact=True)).to_be_hidden()
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect_words(panel, FIRST)
    expect(panel.get_by_role("alert")).to_be_empty()


def test_speech_that_is_too_old_to_keep_or_is_given_up_leaves_a_marked_gap(page, visit, relay):
    def shorter(route):
        tape = route.fetch()
        route.fulfill(response=tape, body=tape.text().replace("120_000", "4000"))

    page.route("**/tape.js", shorter)
    panel = start(visit, relay.url)
    relay.cut()
    expect(panel.get_by_role("alert")).to_contain_text("speech are kept")
    feed_microphone(page, tones(FIRST, 4.0, SECOND, 1.0))
    relay.mend()
    expect(panel.locator(".latency")).to_have_count(1)
    relay.cut()
    feed_microphone(page, tones(2))
    button(panel, "Stop").click()
    button(panel, "Stop waiting").click()
    gap = r"\[Not transcribed: 0:\d\d to 0:\d\d\]\n"
    assert re.fullmatch(rf"{gap}{SECOND}\n{gap}", written(panel))


def test_an_unplugged_microphone_finishes_its_sentence(page, visit, relay):
    page.add_init_script(f"if (navigator.mediaDevices) ({KEEP_TRACK})()")
    panel = start(visit, relay.url)
    relay.stall()
    feed_microphone(page, tones(0.6, FIRST, 0.2))
    page.evaluate("stream.getTracks()[0].onended()")
    relay.mend()
    assert support.words(written(panel)) == support.words(FIRST)
    expect(panel.get_by_role("alert")).to_contain_text("microphone was disconnected")


def test_a_server_that_is_down_is_not_blamed_on_the_microphone(visit, relay):
    panel = visit("transcribe", relay.url)
    relay.cut()
    button(panel, "Start listening").click()
    expect(panel.get_by_role("alert")).to_contain_text("The server cannot be reached")


def test_stop_in_talk_keeps_the_last_sentence_and_asks_for_no_reply(page, visit, relay):
    panel = visit("talk", relay.url)
    start_listening(panel)
    relay.stall()
    feed_microphone(page, tones(0.6, FIRST, 0.1))
    page.keyboard.press("Escape")
    relay.mend()
    expect(button(panel, "Start talking")).to_be_visible()
    assert support.words(download(panel, "text")[1]) == support.words(f"You: {FIRST}")


def test_a_reload_in_an_outage_leaves_a_marked_gap(page, visit, relay):
    panel = start(visit, relay.url)
    relay.stall()
    feed_microphone(page, tones(0.6, FIRST))
    page.evaluate("dispatchEvent(new Event('pagehide'))")
    relay.mend()
    page.reload()
    assert written(panel).startswith("[Not transcribed: 0:0")


def test_clear_takes_what_was_said_before_it_in_a_cut_and_undo_has_it_once(page, visit, relay):
    before, after = np.split(tones(0.6, LONG, 0.2), [66 * CHUNK])
    panel = start(visit, relay.url)
    feed_microphone(page, before)
    expect_words(panel, "the quick")
    relay.cut()
    feed_microphone(page, after)
    button(panel, "Clear").click()
    relay.mend()
    button(panel, "Stop").click()
    expect(button(panel, "Start listening")).to_be_visible()
    expect(panel.get_by_role("listitem")).to_have_count(0)
    button(panel, "Undo").click()
    assert support.words(written(panel)) == support.words(LONG)


def test_a_translation_that_stalls_does_not_hold_stop_for_ever(page, visit, server, remote):
    remote.script = lambda _: stalls_after("Bitte")
    page.clock.install()
    panel = visit("transcribe", server.url)
    panel.get_by_label("Translation").select_option(label="Into German")
    start_listening(panel)
    feed_microphone(page, tones(0.6, FIRST, 1.0))
    expect(panel.locator(".language")).to_have_text("English")
    button(panel, "Stop").click()
    page.clock.fast_forward(SILENT_MS)
    button(panel, "Stop waiting").click()
    assert support.words(written(panel)) == support.words(f"{FIRST} [Not translated]")
