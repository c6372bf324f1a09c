import re

from playwright.sync_api import expect

from tests import support
from tests.web.helpers import DELAY, button, download, expect_words, sent_events

WATCH = """() => {
  window.seen = { tentative: false, level: 0 };
  new MutationObserver(() => {
    const level = document.querySelector("#transcribe [role=meter]").ariaValueNow;
    seen.level = Math.max(seen.level, level);
    seen.tentative ||= Boolean(document.querySelector(".line .tentative")?.textContent);
  }).observe(document.body, { subtree: true, childList: true, attributes: true });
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
    assert sent[0]["session"]["audio"]["input"]["transcription"] == {"language": "en"}
    server.wait_until_idle()


def test_a_lost_connection_keeps_the_text_and_can_be_taken_up_again(page, visit, say, relay):
    say("Please close the door.")
    panel = visit("transcribe", relay.url)
    button(panel, "Start listening").click()
    expect(panel.locator(".latency")).to_have_text(re.compile(DELAY))

    relay.cut()
    expect(panel.get_by_role("alert")).to_contain_text("The connection to the server was lost")
    expect(page.get_by_role("status")).to_contain_text("No answer from the server")

    relay.mend()
    say("Thank you very much.")
    button(panel, "Try again").click()
    expect(panel.locator(".latency")).to_have_text([re.compile(DELAY)] * 2)
    expect(page.get_by_role("status")).to_have_text("Ready")
    text = download(panel, "text")[1]
    assert support.error_rate("please close the door thank you very much", text) == 0
    times = re.findall(r"[\d:.]{12}", download(panel, "VTT")[1])
    assert times == sorted(times) and times[2] > "00:00:02.000"


def test_a_denied_microphone_is_explained(page, visit):
    page.context.clear_permissions()
    panel = visit("transcribe")
    button(panel, "Start listening").click()
    expect(panel.get_by_role("alert")).to_contain_text("The microphone is blocked")

    page.context.grant_permissions(["microphone"])
    button(panel, "Try again").click()
    expect(panel.get_by_text("Listening", exact=True)).to_be_visible()
    expect(panel.get_by_role("alert")).to_be_empty()
