import base64
import re

import soundfile
from playwright.sync_api import expect

from tests import support
from tests.web.helpers import button, download, expect_words

DROP = """([name, content]) => {
  const dataTransfer = new DataTransfer();
  const bytes = Uint8Array.from(atob(content), (character) => character.charCodeAt(0));
  dataTransfer.items.add(new File([bytes], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def drop(page, name, content):
    page.evaluate(DROP, [name, base64.b64encode(content).decode()])


def test_a_dropped_file_is_transcribed_and_played_along_with_its_words(page, visit, say):
    recording = say("Good morning everyone.", 2.0, "Please close the door.")
    panel = visit("chat")  # a drop anywhere leads to the view
    drop(page, "<b>talk.wav", recording.read_bytes())
    expect(panel).to_contain_text(re.compile("<b>talk.wav.*English.*real time", re.DOTALL))
    passages = panel.locator(".line .words")
    expect_words(passages.nth(0), "good morning everyone")
    expect_words(passages.nth(1), "please close the door")
    bars = panel.locator(".waveform path").first
    expect(bars).to_have_attribute("d", re.compile(r"V0\.00.*V1\.00.*V0\.00"))

    panel.get_by_text("close").click()
    expect(panel.locator(".lit")).to_have_text("close")
    assert 3.7 < float(panel.get_by_role("slider").input_value()) < 5.2
    button(panel, "Play").click()
    expect(button(panel, "Play")).to_be_visible()  # again, at the end
    expect(panel.get_by_role("slider")).to_have_attribute(
        "aria-valuetext", re.compile(r"(.+) of \1")
    )
    panel.get_by_role("button", name="Go to 0:00").press("Enter")
    expect(panel.locator(".lit")).to_have_text("Good")

    name, text = download(panel, "text")
    assert name.endswith("talk.txt") and text.splitlines() == passages.all_inner_texts()
    assert re.search(r"\n2\n00:00:0[34],\d{3} --> .*\nPlease", download(panel, "SRT")[1])


def test_ticking_translate_gives_the_file_in_english(visit):
    clip = next(c for c in support.corpus("multilingual") if c["language"].startswith("de"))
    panel = visit("upload")
    panel.get_by_label("Language").select_option(label="German")
    panel.locator("input[type=file]").set_input_files(clip["path"])
    expect(panel).to_contain_text("German ·")
    german = panel.get_by_role("list").text_content()

    panel.get_by_label("Translate to English").check()
    expect(panel).to_contain_text("From German ·")
    english = panel.get_by_role("list").text_content()
    assert support.error_rate(german, english) > 0.5
    assert {"the", "a", "is", "of", "to", "i"} & set(support.words(english))


def test_a_file_that_the_browser_cannot_play_is_still_transcribed(visit, tmp_path):
    soundfile.write(path := tmp_path / "old.aiff", support.speak("Please close the door."), 16_000)
    panel = visit("upload")
    panel.locator("input[type=file]").set_input_files(path)
    expect_words(panel.get_by_role("list"), "please close the door")
    expect(panel.get_by_text("This browser cannot play the file.")).to_be_visible()
    expect(panel.locator(".waveform path").first).to_have_attribute("d", re.compile(r"V1\.00"))


def test_a_refused_file_gets_the_reason_and_a_way_on(page, visit):
    panel = visit("upload")
    drop(page, "notes.wav", b"not a recording" * 99)
    expect(panel.get_by_role("alert")).to_contain_text("audio")
    with page.expect_file_chooser():
        button(panel, "Choose a file").click()
