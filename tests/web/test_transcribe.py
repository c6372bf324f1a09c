import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.chat.scripted_server import says
from tests.diarize.dialogue import dialogue
from tests.web.helpers import (
    DELAY,
    button,
    download,
    expect_words,
    option,
    sent_events,
    start_listening,
)
from tests.web.microphone import CHUNK, RATE, SCRIPTED_MICROPHONE, feed_microphone, tones

WATCH = """() => {
  window.seen = { tentative: false, level: 0 };
  new MutationObserver(() => {
    const level = document.querySelector("#transcribe [role=meter]").ariaValueNow;
    seen.level = Math.max(seen.level, level);
    seen.tentative ||= Boolean(document.querySelector(".line .tentative")?.textContent);
  }).observe(document.body, { subtree: true, childList: true, attributes: true });
}"""
# The browser scrolls back as the sheet grows, and tells of it only after the list has grown too.
GROW_SHEET_THEN_LIST = """async (sheet, withinAFrame) => {
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const list = sheet.querySelector("ol");
  sheet.style.marginTop = "100px";
  list.style.minHeight = "2000px";
  for (let count = 0; count < 3; count++) await frame();
  sheet.style.marginTop = "0";
  if (withinAFrame) sheet.getBoundingClientRect(); // which forces a layout
  else await frame();
  list.style.minHeight = "3000px";
  for (let count = 0; count < 3; count++) await frame();
  return sheet.scrollHeight - sheet.scrollTop - sheet.clientHeight;
}"""
ODD_DEVICE = """window.AudioContext = class extends AudioContext {
  constructor(options) { super({ sampleRate: 88200, ...options }); }
};"""


def test_speech_becomes_lines_that_can_be_copied_and_downloaded(page, visit, say):
    say("The weather is very nice in the garden today.", 1.0, "Please close the door.")
    panel = visit("transcribe")
    page.evaluate(WATCH)
    button(panel, "Start listening").click()

    lines = panel.get_by_role("listitem")
    expect(lines.locator(".latency")).to_have_text([re.compile(DELAY)] * 2)
    expect(page.get_by_role("contentinfo")).to_contain_text("1 live")
    button(panel, "Stop").click()
    expect(button(panel, "Start listening")).to_be_visible()
    expect_words(lines.nth(0).locator(".stable"), "the weather is very nice in the garden today")
    expect_words(lines.nth(1).locator(".stable"), "please close the door")
    seen = page.evaluate("seen")
    assert seen["tentative"] and seen["level"] > 30

    first, second = lines.locator(".words").all_text_contents()
    button(panel, "Copy").click()
    expect(button(panel, "Copied")).to_be_attached()
    assert page.evaluate("navigator.clipboard.readText()") == f"{first}\n{second}"
    assert download(panel, "text") == ("transcript.txt", f"{first}\n{second}\n")
    _, subtitles = download(panel, "SRT")
    starts = [float(f"{s}.{ms}") for s, ms in re.findall(r"00:00:(\d\d),(\d{3}) -->", subtitles)]
    assert starts[0] + 2 < starts[-1]
    assert subtitles.endswith(f"\n{second}\n\n")
    assert download(panel, "VTT")[1].startswith("WEBVTT\n\n00:00:0")

    button(panel, "Clear").click()
    expect(lines).to_have_count(0)


def test_stopping_in_mid_speech_finishes_the_line_at_any_device_rate(page, visit, say, server):
    say("Good morning everyone, " + "and welcome to the house by the river, " * 4)
    page.add_init_script(ODD_DEVICE)
    sent = sent_events(page)
    panel = visit("transcribe")
    panel.get_by_label("Language").select_option(label="English")
    button(panel, "Start listening").click()
    expect_words(panel, "good morning everyone")
    button(panel, "Stop").click()

    expect(button(panel, "Start listening")).to_be_visible()
    expect(panel.locator(".latency").last).to_have_text(re.compile(DELAY))
    expect(panel.locator(".line .tentative").last).to_be_empty()
    assert sent[0]["session"]["audio"]["input"]["transcription"]["language"] == "en"
    server.wait_until_idle()


def test_clearing_in_mid_sentence_holds_and_can_be_undone_after_a_reload(page, visit, fake_url):
    sentence = tones(0.6, "the quick brown fox jumps over please turn on kitchen light", 1.0)
    before, after = np.split(sentence, [66 * CHUNK])
    page.add_init_script(SCRIPTED_MICROPHONE)
    panel = visit("transcribe", fake_url)
    panel.get_by_label("Language").select_option(label="English")
    start_listening(panel)
    feed_microphone(page, before)
    expect_words(panel, "the quick")
    button(panel, "Clear").click()
    feed_microphone(page, after)
    expect(panel.locator(".latency")).to_have_count(1)
    button(panel, "Stop").click()
    expect(button(panel, "Start listening")).to_be_visible()
    after = panel.get_by_role("list").text_content()
    assert "light" in after and "quick" not in after

    page.reload()
    expect(panel.get_by_label("Language")).to_have_value("en")
    expect(panel.get_by_role("list")).to_have_text(after)
    button(panel, "Undo").click()
    assert re.search(r"(?s)quick.*light", download(panel, "text")[1])


def test_speakers_have_colours_and_names_that_reach_the_downloads(page, visit):
    page.add_init_script(SCRIPTED_MICROPHONE)
    panel = visit("transcribe")
    option(panel, "Tell speakers apart").check()
    start_listening(panel)
    feed_microphone(page, np.concatenate([tones(0.6), dialogue(pause=0.8, rate=RATE), tones(1)]))
    button(panel, "Rename Speaker 1").first.click()
    panel.get_by_label("Name", exact=True).fill("<Ann>")
    panel.page.keyboard.press("Enter")
    expect(panel.locator(".speaker")).to_have_text(["<Ann>", "Speaker 2"] * 2)
    colours = panel.locator(".speaker").evaluate_all("s => s.map(e => getComputedStyle(e).color)")
    assert colours[0] == colours[2] != colours[1]
    assert re.match(r"<Ann>: Good morning.*\nSpeaker 2: It is", download(panel, "text")[1])
    assert "<v &lt;Ann&gt;>Good" in download(panel, "VTT")[1]


def test_a_press_stays_with_its_button_when_new_lines_move_it(page, visit, fake_url):
    page.add_init_script(SCRIPTED_MICROPHONE)
    panel = visit("transcribe", fake_url)
    start_listening(panel)
    feed_microphone(page, tones(0.6, "please", 1.0))
    first, field = panel.locator(".line").first, panel.get_by_label("Correction")
    correct = first.locator(".correct")

    correct.hover()
    page.mouse.down()
    page.mouse.move(5, 5)  # a press that is dragged away does not count
    page.mouse.up()
    expect(field).to_have_count(0)

    correct.hover()
    page.mouse.down()
    feed_microphone(page, tones(*["light", 1.0] * 10))
    expect(panel.locator(".line.done")).to_have_count(11)
    expect(first).not_to_be_in_viewport()
    page.mouse.up()
    expect(field).to_be_in_viewport()

    feed_microphone(page, tones("dog", 1.0))
    expect(panel.locator(".line.done")).to_have_count(12)
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    expect(field).to_be_in_viewport()


@pytest.mark.parametrize("within_a_frame", [True, False])
def test_the_end_is_still_followed_when_a_notice_gives_its_room_back(
    page, visit, fake_url, within_a_frame
):
    page.add_init_script(SCRIPTED_MICROPHONE)
    panel = visit("transcribe", fake_url)
    start_listening(panel)
    feed_microphone(page, tones(0.6, "please", 1.0))
    expect(panel.locator(".line.done")).to_have_count(1)
    assert panel.locator(".sheet").evaluate(GROW_SHEET_THEN_LIST, within_a_frame) <= 1


def test_captions_are_translated_with_the_chosen_model_and_vocabulary(
    page, visit, fake_url, remote
):
    remote.script = lambda _: says("Bitte schalten Sie das Küchenlicht ein.")
    page.add_init_script(SCRIPTED_MICROPHONE)
    sent = sent_events(page)
    panel = visit("transcribe", fake_url)
    panel.get_by_label("Translation").select_option(label="Into German")
    option(panel, "Speech model").select_option(label="tones")
    option(panel, "Vocabulary").fill("door, Grafana")
    page.keyboard.press("Escape")
    expect(panel.get_by_label("Vocabulary")).to_be_hidden()
    start_listening(panel)
    feed_microphone(page, tones(0.6, "please turn on kitchen light", 1.0))
    expect_words(panel.locator(".source"), "please turn on kitchen light")
    expect(panel.locator(".language")).to_have_text("English")
    assert download(panel, "SRT")[1].endswith("\nBitte schalten Sie das Küchenlicht ein.\n\n")
    name, text = download(panel, "text")
    assert name == "translation.txt"
    assert re.fullmatch(r"Bitte .*\n\[Said in English: please turn on kitchen light\]\n", text)
    hints = sent[0]["session"]["audio"]["input"]["transcription"]
    assert (hints["model"], hints["keywords"]) == ("tones", ["door", "Grafana"])


@pytest.mark.chromium  # whose permissions can change
def test_a_denied_microphone_is_explained(page, visit):
    page.context.clear_permissions()
    panel = visit("transcribe")
    button(panel, "Start listening").click()
    expect(panel.get_by_role("alert")).to_contain_text("The microphone is blocked")

    page.context.grant_permissions(["microphone"])
    button(panel, "Try again").click()
    expect(panel.get_by_text("Listening", exact=True)).to_be_visible()
    expect(panel.get_by_role("alert")).to_be_empty()
