"""What Upload shows of a scripted reply, and how its lines are edited."""

import json

import pytest
from playwright.sync_api import expect

from tests import support
from tests.media import sound_file
from tests.web.helpers import button, download, drop

SECONDS = 40


def segment(start, text, **more):
    return {"start": start, "end": start + 3, "text": f" {text}", "language": "en", **more}


@pytest.fixture
def transcribe(page, visit, fake_url):
    """Opens Upload with a file whose reply has these segments, and these marks at its end."""

    def transcribe(*segments, **marks):
        frames = [
            {
                "type": "transcript.text.delta",
                "delta": each["text"],
                "segments": [each],
                "words": [
                    {"word": word, "start": each["start"] + at / 2, "end": each["end"]}
                    for at, word in enumerate(each["text"].split())
                ],
                "seconds_done": each["end"],
                "duration": SECONDS,
            }
            for each in segments
        ]
        frames.append({"type": "transcript.text.done", "duration": SECONDS, **marks})
        body = "".join(f"data: {data}\n\n" for data in (*map(json.dumps, frames), "[DONE]"))
        reply = {"body": body, "content_type": "text/event-stream"}
        page.route("**/v1/audio/transcriptions", lambda route: route.fulfill(**reply))
        panel = visit("upload", fake_url)
        drop(page, {"talk.wav": sound_file(support.silence(SECONDS, 8000), 8000)})
        expect(button(panel, "Another file")).to_be_visible()
        return panel

    return transcribe


@pytest.fixture
def meeting(transcribe):
    texts = "Good morning.", "Hello there.", "Shall we begin?", "Yes, please."
    return transcribe(*(segment(4 * n, text, speaker="AB"[n % 2]) for n, text in enumerate(texts)))


def test_sound_without_speech_is_marked_in_its_place_and_can_be_played(page, transcribe):
    spans = [{"start": 0.0, "end": 5.0}, {"start": 12.0, "end": 31.5}]
    panel = transcribe(segment(6, "A song."), segment(33, "Thank you."), untranscribed=spans)
    marks = "Not transcribed: 0:00 to 0:05", "Not transcribed: 0:12 to 0:31"
    expect(panel.locator(".line")).to_contain_text([marks[0], "A song.", marks[1], "Thank you."])
    expect(panel.locator(".line").nth(2)).to_contain_text("music or singing")
    expect(panel.locator(".file")).to_contain_text("2 parts not transcribed · English")
    button(panel, "Go to 0:12").click()
    button(panel, "Pause").click()
    assert 12 <= float(panel.get_by_role("slider").input_value()) < 31.5
    assert f"\n00:00:12,000 --> 00:00:19,000\n[{marks[1]}]\n" in download(panel, "SRT")[1]
    page.reload()
    assert download(panel, "text")[1] == f"[{marks[0]}]\nA song.\n[{marks[1]}]\nThank you.\n"


def test_a_file_of_nothing_but_music_says_so(transcribe):
    panel = transcribe(untranscribed=[{"start": 0.0, "end": 40.0}])
    expect(panel.locator(".remark")).to_have_text("Not transcribed: 0:00 to 0:40")
    expect(panel.locator(".file")).to_contain_text("No speech was found")


@pytest.mark.parametrize("flag", [{"untranslated": True}, {}])
def test_a_line_that_stayed_as_spoken_is_marked(transcribe, flag):
    segments = segment(0.1, "Good day."), segment(3.1, "Wie geht's?", **flag), segment(6.1, "Well.")
    panel = transcribe(*segments, untranslated=[{"start": 3.1, "end": 6.1}])
    expect(panel.locator(".line:has(.remark) .words")).to_have_text(["Wie geht's?"])
    expect(panel.locator(".file")).to_contain_text("1 line not translated")
    assert download(panel, "text")[1] == "Good day.\nWie geht's? [Not translated]\nWell.\n"


def test_one_click_leads_from_one_field_to_the_next(page, meeting):
    button(meeting, "Rename Speaker 1").first.click()
    page.keyboard.type("Ann")
    button(meeting, "Rename Speaker 2").last.click()
    expect(meeting.locator(".line").last.get_by_label("Name", exact=True)).to_be_focused()
    page.keyboard.type("Bo")
    button(meeting, "Correct the line at 0:12").click()
    meeting.get_by_label("Correction").fill("No.")
    button(meeting, "Rename Ann").first.click()
    page.keyboard.type("Anna\n")
    text = "Anna: Good morning.\nBo: Hello there.\nAnna: Shall we begin?\nBo: No.\n"
    assert download(meeting, "text")[1] == text


def test_a_click_on_a_download_saves_the_open_correction_first(meeting):
    button(meeting, "Correct the line at 0:00").click()
    meeting.get_by_label("Correction").fill("Good evening.")
    assert download(meeting, "text")[1].startswith("Speaker 1: Good evening.\n")


def test_a_click_on_a_word_plays_it_though_it_ends_a_renaming(page, meeting):
    button(meeting, "Rename Speaker 1").first.click()
    page.keyboard.type("Ann")
    meeting.get_by_text("Shall").click()
    expect(button(meeting, "Rename Ann")).to_have_count(2)
    assert float(meeting.get_by_role("slider").input_value()) >= 8


def test_the_keyboard_keeps_its_line_through_corrections_renamings_and_undo(page, meeting):
    correct = button(meeting, "Correct the line at 0:08")
    for text, key in (("Never.", "Escape"), ("Shall we start?", "Enter")):
        correct.press("Enter")
        meeting.get_by_label("Correction").fill(text)
        page.keyboard.press(key)
        expect(correct).to_be_focused()
    expect(meeting.locator(".line").nth(2)).to_contain_text("Shall we start?")
    page.keyboard.press("Control+z")
    expect(meeting.locator(".line").nth(2)).to_contain_text("Shall we begin?")
    expect(correct).to_be_focused()

    page.keyboard.press("ArrowUp")
    page.keyboard.press("Enter")
    page.keyboard.type("Ann\n")
    expect(button(meeting, "Rename Ann").last).to_be_focused()
