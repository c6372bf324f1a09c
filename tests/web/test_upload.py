import re

import numpy as np
import soundfile
from playwright.sync_api import expect

from tests import support
from tests.diarize.dialogue import dialogue
from tests.media import sound_file
from tests.web.helpers import button, download, drop, expect_words, option

DOOR, THANKS = "Please close the door.", "Thank you very much."
ROUTE = "**/v1/audio/transcriptions"
EXPOSE_PLAYER = """Audio.prototype.play = function () {
  return HTMLMediaElement.prototype.play.call((window.player = this));
};"""


def spoken(text):
    return sound_file(support.speak(text))


def transcribed(page, panel, files):
    drop(page, files)
    expect(panel).to_contain_text("real time")


def test_a_dropped_file_is_transcribed_and_played_along_with_its_words(page, visit, say):
    recording = say("Good morning everyone.", 2.0, "Please close the door.")
    page.add_init_script(EXPOSE_PLAYER)
    panel = visit("chat")  # a drop anywhere leads to the view
    drop(page, {"<b>talk.wav": recording.read_bytes()})
    expect(panel).to_contain_text(re.compile("<b>talk.wav.*English.*real time", re.DOTALL))
    passages = panel.locator(".line .words")
    expect_words(passages.nth(0), "good morning everyone")
    expect_words(passages.nth(1), "please close the door")
    bars = panel.locator(".waveform path").first
    expect(bars).to_have_attribute("d", re.compile(r"V0\.00.*V1\.00.*V0\.00"))

    # A word that is clicked plays, and the key that pauses is at hand.
    panel.get_by_text("Good").click()
    expect(button(panel, "Pause")).to_be_visible()
    page.keyboard.press("Space")
    expect(button(panel, "Play")).to_be_visible()
    panel.get_by_role("slider").fill("0")
    page.evaluate("player.playbackRate = 0")  # so that it stays where a click has put it
    panel.get_by_text("close").click()
    expect(panel.locator(".lit")).to_have_text("close")
    assert 3.7 < float(panel.get_by_role("slider").input_value()) < 5.2
    page.evaluate("player.playbackRate = 1")
    expect(button(panel, "Play")).to_be_visible()  # again, at the end
    expect(panel.get_by_role("slider")).to_have_attribute(
        "aria-valuetext", re.compile(r"(.+) of \1")
    )
    panel.get_by_role("region").press("ArrowDown")
    expect(button(panel, "Go to 0:00")).to_be_focused()
    page.evaluate("player.playbackRate = 0")
    page.keyboard.press("Enter")
    expect(panel.locator(".lit")).to_have_text("Good")
    page.keyboard.press("Tab")
    expect(button(panel, "Another file")).to_be_focused()

    name, text = download(panel, "text", key="t")
    assert name.endswith("talk.txt") and text.splitlines() == passages.all_inner_texts()
    assert re.search(r"\n2\n00:00:0[34],\d{3} --> .*\nPlease", download(panel, "SRT")[1])


def test_a_translation_stands_beside_the_transcript(visit):
    clip = next(c for c in support.corpus("multilingual") if c["language"].startswith("de"))
    panel = visit("upload")
    panel.get_by_label("Language").select_option(label="German")
    panel.locator("input[type=file]").set_input_files(clip["path"])
    expect(panel).to_contain_text("German ·")
    german = panel.get_by_role("list").text_content()

    panel.get_by_label("Translation").select_option(label="Into English")
    button(panel, "Transcribe again").click()
    expect(panel).to_contain_text("From German ·")
    english = panel.get_by_role("list").text_content()
    assert support.error_rate(german, english) > 0.5
    assert {"the", "a", "is", "of", "to", "i"} & set(support.words(english))
    panel.get_by_label("Transcripts").select_option(index=0)
    expect(panel.get_by_role("list")).to_have_text(german)


def test_a_file_that_the_browser_cannot_play_is_still_transcribed(visit, tmp_path):
    soundfile.write(path := tmp_path / "old.aiff", support.speak("Please close the door."), 16_000)
    panel = visit("upload")
    panel.locator("input[type=file]").set_input_files(path)
    expect_words(panel.get_by_role("list"), "please close the door")
    expect(panel.get_by_text("This browser cannot play the file.")).to_be_visible()
    expect(panel.locator(".waveform path").first).to_have_attribute("d", re.compile(r"V1\.00"))


def test_a_refused_file_gets_the_reason_and_a_way_on(page, visit):
    panel = visit("upload")
    drop(page, {"notes.wav": b"not a recording" * 99})
    expect(panel.get_by_role("alert")).to_contain_text("audio")
    with page.expect_file_chooser():
        button(panel.get_by_role("alert"), "Choose a file").click()


def test_a_file_in_three_languages_is_written_and_labelled_in_each(page, visit):
    clips = {clip["language"]: clip["path"] for clip in support.corpus("multilingual")}
    sounds = [soundfile.read(clips[code], dtype="float32")[0] for code in ("de", "es", "fr")]
    panel = visit("upload")
    transcribed(page, panel, {"three.wav": sound_file(np.concatenate(sounds))})
    expect(panel).to_contain_text("German, Spanish, French ·")
    assert set(panel.locator(".language").all_text_contents()) == {"German", "Spanish", "French"}


def test_each_of_several_files_is_kept_through_a_picture_a_failure_and_a_reload(page, visit, relay):
    panel = visit("upload", relay.url)
    transcribed(page, panel, {"door.wav": spoken(DOOR), "thanks.wav": spoken(THANKS)})
    expect_words(
        panel.get_by_role("list"), "please close the door"
    )  # the second takes nothing over
    panel.get_by_label("Transcripts").select_option(label="2. thanks.wav")

    drop(page, {"cat.png": b"a picture"})
    expect(panel.get_by_role("alert")).to_contain_text("left out cat.png")
    relay.cut()
    # The relay still accepts a connection, so a part of the file might be sent before it closes.
    page.route("**/v1/audio/*", lambda route: route.abort("connectionrefused"))
    panel.get_by_label("Language").select_option(label="English")
    button(panel, "Transcribe again").click()
    button(panel, "Try again").click()
    expect(panel.get_by_role("alert")).to_contain_text("cannot be reached")
    expect_words(panel.get_by_role("list"), "thank you very much")

    relay.mend()
    page.unroute("**/v1/audio/*")
    page.reload()
    panel.get_by_label("Transcripts").select_option(label="1. door.wav")
    expect_words(panel.get_by_role("list"), "please close the door")
    expect(panel).to_contain_text("Choose it again to hear it")
    panel.get_by_label("Language").select_option(label="German")
    button(panel, "Transcribe again").click()
    expect(panel.get_by_role("alert")).to_contain_text("Choose the file again")
    button(panel, "Clear").click()
    expect_words(panel.get_by_role("list"), "thank you very much")
    button(panel, "Undo").click()
    expect_words(panel.get_by_role("list"), "please close the door")


def test_a_picture_that_is_dropped_on_chat_stays_there(page, visit):
    panel = visit("chat")
    drop(page, {"cat.png": b"a picture"})
    expect(panel.get_by_role("alert")).to_contain_text("cat.png")
    expect(panel).to_have_accessible_name("Chat")


def test_sending_shows_its_progress_and_a_stopped_file_says_what_it_lacks(
    page, visit, relay, tmp_path
):
    passage = np.concatenate([support.speak(DOOR, 48_000), support.silence(4, 48_000)])
    soundfile.write(path := tmp_path / "long.wav", np.tile(passage, 100), 48_000)
    panel = visit("upload", relay.url)
    relay.stall()
    panel.locator("input[type=file]").set_input_files(path)
    expect(panel).to_contain_text(re.compile(r"Sending… \d+%"))
    relay.mend()
    expect(panel.locator(".line").first).to_be_visible()
    page.keyboard.press("Escape")
    expect(panel).to_contain_text("Not finished")
    for format in ("text", "SRT"):
        assert re.search(
            r"\[Not transcribed: \d:\d\d\sto\s\d+:\d\d\]\s+$", download(panel, format)[1]
        )


def test_a_proxy_s_refusal_is_told_in_words(page, visit):
    page.route(ROUTE, lambda route: route.fulfill(status=413, body="<h1>nginx</h1>"))
    panel = visit("upload")
    drop(page, {"door.wav": spoken(DOOR)})
    expect(panel.get_by_role("alert")).to_contain_text("too large for the server")


def test_a_word_is_corrected_before_export_and_keeps_its_time(page, visit):
    panel = visit("upload")
    transcribed(page, panel, {"door.wav": spoken(DOOR)})
    before = download(panel, "SRT")[1]
    for text, key in (("shut", "Enter"), ("open", "Escape")):
        panel.locator(".word").nth(1).dispatch_event("dblclick")
        page.keyboard.type(text)
        page.keyboard.press(key)
    assert download(panel, "SRT")[1] == before.replace("close", "shut") != before
    button(panel, "Undo").click()
    assert download(panel, "SRT")[1] == before


def test_the_speakers_of_a_file_can_be_renamed_and_the_lit_word_is_followed(page, visit):
    page.set_viewport_size({"width": 360, "height": 640})
    panel = visit("upload")
    option(panel, "Tell speakers apart").check()
    page.keyboard.press("Escape")
    transcribed(page, panel, {"meeting.wav": sound_file(np.tile(dialogue(), 3))})
    button(panel, "Rename Speaker 2").first.click()
    page.keyboard.type("Bo\n")
    names = [line.partition(":")[0] for line in download(panel, "text")[1].splitlines()]
    assert names == ["Speaker 1", "Bo"] * 6

    button(panel, "Play").click()
    panel.get_by_role("slider").fill("20")
    expect(panel.locator(".lit")).to_be_in_viewport()
    page.get_by_role("tab", name="Chat").click()
    page.get_by_role("tab", name="Upload").click()
    expect(panel.locator(".lit")).to_be_in_viewport()
    page.set_viewport_size({"width": 640, "height": 500})
    expect(panel.locator(".lit")).to_be_in_viewport()
