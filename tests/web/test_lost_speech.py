"""Whatever befalls the connection, speech is transcribed once, or the page says that it was not."""

import re
import signal

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from tests import support
from tests.chat.scripted_server import stalls_after
from tests.web.fake_server import RATE, SCRIPTED_MICROPHONE, feed_microphone
from tests.web.helpers import DELAY, button, download, expect_words, until_captured

FIRST, SECOND, THIRD = "Please close the door.", "Thank you very much.", "Good morning everyone."
KEEP_TRACK = """() => {
  const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  navigator.mediaDevices.getUserMedia = async (wanted) => (window.stream = await open(wanted));
}"""


def start(visit, url):
    panel = visit("transcribe", url)
    panel.get_by_label("Language").select_option(label="English")
    button(panel, "Start listening").click()
    expect(panel.get_by_text("Listening", exact=True)).to_be_visible()
    return panel


def written(panel):
    expect(button(panel, "Start listening")).to_be_visible()
    return download(panel, "text")[1]


@pytest.mark.parametrize("is_cut", [False, True])
def test_all_that_was_said_in_a_stall_comes_after_stop(page, visit, say, relay, is_cut):
    seconds = soundfile.info(say(FIRST, 0.9, SECOND, 0.9, THIRD)).duration
    panel = start(visit, relay.url)
    relay.stall()
    until_captured(page, seconds + 0.3)
    button(panel, "Stop").dblclick()
    expect(panel.get_by_role("alert")).to_contain_text("Nothing is being transcribed")
    if is_cut:
        relay.cut()
    relay.mend()
    assert support.words(written(panel)) == support.words(f"{FIRST} {SECOND} {THIRD}")
    expect(panel.get_by_role("alert")).to_be_empty()


def test_a_sentence_that_a_cut_falls_into_is_written_once(page, visit, say, relay):
    long = "The weather is very nice in the garden today and the children are playing outside."
    say(FIRST, 0.9, long)
    panel = start(visit, relay.url)
    expect_words(panel, "the weather is")
    relay.cut()
    expect(panel.get_by_role("alert")).to_contain_text("speech are kept")
    relay.mend()
    expect(panel.locator(".latency")).to_have_text([re.compile(DELAY)] * 2)
    button(panel, "Stop").click()
    assert support.words(written(panel)) == support.words(f"{FIRST} {long}")
    times = re.findall(r"[\d:.]{12}", download(panel, "VTT")[1])
    assert times == sorted(times) and times[2] > "00:00:02.000"


def test_a_hung_server_is_noticed_and_hears_it_all_when_it_wakes(page, visit, say, server):
    say(FIRST)
    panel = start(visit, server.url)
    server.process.send_signal(signal.SIGSTOP)
    try:
        expect(panel.get_by_role("alert")).to_contain_text("Nothing is being transcribed")
        expect(panel.get_by_text("Listening", exact=True)).to_be_hidden()
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect_words(panel, "please close the door")
    expect(panel.get_by_role("alert")).to_be_empty()


def test_speech_that_is_too_old_to_keep_or_is_given_up_leaves_a_marked_gap(page, visit, relay):
    def shorter(route):
        tape = route.fetch()
        route.fulfill(response=tape, body=tape.text().replace("120_000", "4000"))

    page.route("**/tape.js", shorter)
    page.add_init_script(SCRIPTED_MICROPHONE)  # so that nothing is said before the cut
    panel = start(visit, relay.url)
    relay.cut()
    expect(panel.get_by_role("alert")).to_contain_text("speech are kept")
    for text, pause in ((FIRST, 4.0), (SECOND, 1.0)):
        feed_microphone(page, np.append(support.speak(text, RATE), support.silence(pause, RATE)))
    relay.mend()
    expect(panel.locator(".latency")).to_have_count(1)
    relay.cut()
    feed_microphone(page, support.silence(2, RATE))
    button(panel, "Stop").click()
    button(panel, "Stop waiting").click()
    gap = r"\[Not transcribed: 0:\d\d to 0:\d\d\]\n"
    assert re.fullmatch(rf"{gap}Thank you very much\.\n{gap}", written(panel))


def test_an_unplugged_microphone_finishes_its_sentence(page, visit, say, relay):
    page.add_init_script(f"if (navigator.mediaDevices) ({KEEP_TRACK})()")
    seconds = soundfile.info(say(FIRST)).duration
    panel = start(visit, relay.url)
    relay.stall()
    until_captured(page, seconds + 0.2)
    page.evaluate("stream.getTracks()[0].onended()")
    relay.mend()
    assert support.words(written(panel)) == support.words(FIRST)
    expect(panel.get_by_role("alert")).to_contain_text("microphone was disconnected")


def test_a_server_that_is_down_is_not_blamed_on_the_microphone(visit, relay):
    panel = visit("transcribe", relay.url)
    relay.cut()
    button(panel, "Start listening").click()
    expect(panel.get_by_role("alert")).to_contain_text("The server cannot be reached")


def test_stop_in_talk_keeps_the_last_sentence_and_asks_for_no_reply(page, visit, say, relay):
    seconds = soundfile.info(say(FIRST)).duration
    panel = visit("talk", relay.url)
    button(panel, "Start talking").click()
    expect(panel.get_by_text("Listening", exact=True)).to_be_visible()
    relay.stall()
    until_captured(page, seconds + 0.1)
    page.keyboard.press("Escape")
    relay.mend()
    expect(button(panel, "Start talking")).to_be_visible()
    assert support.words(download(panel, "text")[1]) == support.words(f"You: {FIRST}")


def test_a_reload_in_an_outage_leaves_a_marked_gap(page, visit, say, relay):
    say(FIRST)
    panel = start(visit, relay.url)
    relay.stall()
    until_captured(page, 2.5)
    page.evaluate("dispatchEvent(new Event('pagehide'))")
    relay.mend()
    page.reload()
    assert written(panel).startswith("[Not transcribed: 0:0")


def test_clear_takes_what_was_said_before_it_in_a_cut_and_undo_has_it_once(page, visit, say, relay):
    long = "The weather is very nice in the garden today and the children are playing outside."
    seconds = soundfile.info(say(long)).duration
    panel = start(visit, relay.url)
    expect_words(panel, "the weather")
    relay.cut()
    until_captured(page, seconds + 0.2)
    button(panel, "Clear").click()
    relay.mend()
    button(panel, "Stop").click()
    expect(button(panel, "Start listening")).to_be_visible()
    expect(panel.get_by_role("listitem")).to_have_count(0)
    button(panel, "Undo").click()
    assert support.words(written(panel)) == support.words(long)


def test_a_translation_that_stalls_does_not_hold_stop_for_ever(visit, say, scripted):
    scripted[1].script = lambda _: stalls_after("Bitte")
    say(FIRST)
    panel = visit("transcribe", scripted[0].url)
    panel.get_by_label("Translation").select_option(label="Into German")
    button(panel, "Start listening").click()
    expect(panel.locator(".language")).to_have_text("English")
    button(panel, "Stop").click()
    button(panel, "Stop waiting").click()
    assert support.words(written(panel)) == support.words(f"{FIRST} [Not translated]")
