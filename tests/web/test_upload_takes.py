"""Upload's files, settings and notices, on the fake model."""

import re

import pytest
from playwright.sync_api import expect

from tests.chat.scripted_server import says, stalls_after
from tests.fakes import tones
from tests.media import sound_file
from tests.web.helpers import button, download, drop, option, store_work

FOX, LIGHT, DOG = "the quick brown fox", "please turn on kitchen light", "lazy dog"
JUNK = b"not a recording" * 99


def recording(*script):
    return sound_file(tones(0.3, *script, 0.3))


def lines(panel):
    return panel.locator(".line .words")


def choices(select):
    return select.locator("option:enabled")


@pytest.fixture
def panel(visit, fake_url):
    return visit("upload", fake_url)


@pytest.fixture
def posts(page):
    urls = []
    page.on("request", lambda request: "transcriptions" in request.url and urls.append(request.url))
    return urls


@pytest.mark.parametrize("written", [[], ["Der Fuchs."]])
def test_clear_during_a_transcription_frees_the_server_and_can_be_undone(
    page, panel, remote, written
):
    replies = iter([*map(says, written), stalls_after("Bitte")])
    remote.script = lambda _: next(replies)
    panel.get_by_label("Translation").select_option(label="Into German")
    drop(page, {"talk.wav": recording(FOX, 4.0, LIGHT)})
    while len(remote.requests) <= len(written):
        page.wait_for_timeout(20)
    expect(lines(panel)).to_have_text(written)
    button(panel, "Clear").click()
    expect(panel.get_by_text("Drop a recording here")).to_be_visible()
    assert remote.hung_up.wait(60)

    button(panel, "Undo").click()
    expect(panel).to_contain_text(re.compile("talk.wav.*Not finished", re.DOTALL))
    expect(lines(panel)).to_have_text([*written, ""])
    expect(panel.locator(".remark")).to_contain_text("Not transcribed")
    remote.script = lambda _: says("Das ist der ganze Satz.")
    button(panel, "Transcribe again").click()
    expect(lines(panel)).to_have_text(["Das ist der ganze Satz."] * 2)


def test_files_in_format_1_open_and_undo_passes_over_what_holds_nothing(page, visit, fake_url):
    hints = {"model": None, "language": None, "keywords": [], "to_language": "de", "diarize": False}
    file = {"name": "talk.wav", "size": 9, "modified": 1}
    take = {"id": 1, "status": "done", "file": file, "hints": hints, "duration": 2, "ms": 100}
    line = {"id": 2, "take": 1, "status": "done", "start": 0, "end": 1, "language": "en"}
    before, after = (
        line | {"source": " Hello.", "words": [{"text": text, "start": 0, "end": 1}]}
        for text in ("Hallo.", "Moin.")
    )
    undos = [{"label": "the correction", "entries": [before]}, {"label": "clearing", "entries": []}]
    store_work(page, "upload", entries=[take, after], fields={"take": 1}, undos=undos)
    panel = visit("upload", fake_url)
    assert download(panel, "text") == ("talk.de.txt", "Moin.\n[Said in English: Hello.]\n")
    button(panel, "Undo").click()
    expect(lines(panel)).to_have_text(["Hallo."])
    expect(button(panel, "Undo")).to_be_hidden()


@pytest.mark.chromium  # Firefox's driver gives two single clicks
def test_a_double_click_dismisses_one_notice_and_clears_one_transcript(page, panel):
    drop(page, {"fox.wav": recording(FOX), "dog.wav": recording(DOG), "a.wav": JUNK, "b.wav": JUNK})
    dismiss = button(panel, "Dismiss")
    expect(dismiss).to_have_count(2)
    dismiss.first.dblclick()
    expect(dismiss).to_have_count(1)
    button(panel, "Clear").dblclick()
    expect(lines(panel)).to_have_text([DOG])


def test_a_saved_translation_has_what_was_said_and_a_name_of_its_own(page, panel, remote):
    drop(page, {"talk.wav": recording(FOX)})
    expect(panel).to_contain_text("real time")
    assert download(panel, "text") == ("talk.txt", f"{FOX}\n")
    remote.script = lambda _: says("Der Fuchs.")
    panel.get_by_label("Translation").select_option(label="Into German")
    drop(page, {"talk.wav": recording(FOX)})
    expect(panel).to_contain_text("From English ·")
    assert download(panel, "text") == ("talk.de.txt", f"Der Fuchs.\n[Said in English: {FOX}]\n")
    name, subtitles = download(panel, "SRT")
    assert name == "talk.de.srt" and subtitles.endswith("\nDer Fuchs.\n\n")


def test_settings_are_for_the_next_file_until_the_shown_one_is_asked_for(page, panel, posts):
    drop(page, {"fox.wav": recording(FOX)})
    expect(panel).to_contain_text("real time")
    expect(button(panel, "Transcribe again")).to_be_hidden()
    panel.get_by_label("Language").select_option(label="English")
    drop(page, {"dog.wav": recording(DOG)})
    takes = panel.get_by_label("Transcripts")
    expect(choices(takes)).to_have_text(["1. fox.wav", "2. dog.wav, English"])
    assert len(posts) == 2

    takes.select_option(index=0)
    button(panel, "Transcribe again").click()
    expect(takes.locator(":checked")).to_have_text("3. fox.wav, English")
    expect(button(panel, "Transcribe again")).to_be_hidden()


def test_files_that_run_or_wait_keep_the_settings_that_they_were_chosen_with(page, panel):
    held = []
    page.route("**/v1/audio/transcriptions", lambda route: held.append(route), times=1)
    drop(page, {"fox.wav": recording(FOX), "dog.wav": recording(DOG)})
    panel.get_by_label("Language").select_option(label="English")
    while not held:
        page.wait_for_timeout(20)
    held[0].continue_()
    expect(choices(panel.get_by_label("Transcripts"))).to_have_text(["1. fox.wav", "2. dog.wav"])


def test_transcribing_again_takes_the_place_of_a_try_that_still_runs(page, panel, remote):
    remote.script = lambda _: stalls_after("Der")
    panel.get_by_label("Translation").select_option(label="Into German")
    drop(page, {"fox.wav": recording(FOX)})
    while not remote.requests:
        page.wait_for_timeout(20)
    panel.get_by_label("Translation").select_option(label="No translation")
    button(panel, "Transcribe again").click()
    expect(lines(panel)).to_have_text([FOX])
    expect(panel.get_by_label("Transcripts")).to_be_hidden()
    assert remote.hung_up.wait(60)


def test_the_first_good_file_is_shown_when_those_before_it_are_refused(page, panel):
    drop(page, {"earlier.wav": recording(LIGHT)})
    expect(panel).to_contain_text("real time")
    drop(page, {"junk.wav": JUNK, "fox.wav": recording(FOX), "dog.wav": recording(DOG)})
    expect(choices(panel.get_by_label("Transcripts")).last).to_have_text("3. dog.wav")
    expect(lines(panel)).to_have_text([FOX])
    expect(panel.get_by_role("alert")).to_contain_text("junk.wav")


@pytest.mark.chromium  # whose own protocol can drag a real folder
def test_a_dropped_folder_is_named_as_one(page, panel, tmp_path):
    (tmp_path / "calls").mkdir()
    (tmp_path / "fox.wav").write_bytes(recording(FOX))
    files = [str(tmp_path / name) for name in ("calls", "fox.wav")]
    browser = page.context.new_cdp_session(page)
    for type in ("dragEnter", "dragOver", "drop"):
        data = {"items": [], "files": files, "dragOperationsMask": 1}
        browser.send("Input.dispatchDragEvent", {"type": type, "x": 400, "y": 300, "data": data})
    expect(lines(panel)).to_have_text([FOX])
    expect(panel.get_by_role("alert")).to_contain_text("left out the folder calls")


def test_a_file_that_has_gone_is_not_blamed_on_the_connection(page, panel, tmp_path):
    (path := tmp_path / "fox.wav").write_bytes(recording(FOX))
    panel.locator("input[type=file]").set_input_files(path)
    expect(panel).to_contain_text("real time")
    path.unlink()
    panel.get_by_label("Language").select_option(label="English")
    button(panel, "Transcribe again").click()
    expect(panel.get_by_role("alert")).to_contain_text("fox.wav: The browser cannot read")
    expect(button(panel.get_by_role("alert"), "Choose a file")).to_be_visible()


@pytest.fixture
def two_models(page):
    cards = [
        {"id": "a/parakeet", "kind": "speech", "languages": ["en"], "to_languages": []},
        {"id": "b/whisper", "kind": "speech", "languages": ["en", "ja"], "to_languages": ["en"]},
    ]
    page.route("**/v1/models", lambda route: route.fulfill(json={"data": cards}))


def test_a_model_cannot_be_chosen_with_what_it_lacks(two_models, panel, visit, fake_url):
    language, target = panel.get_by_label("Language"), panel.get_by_label("Translation")
    model = option(panel, "Speech model")
    model.select_option(label="parakeet")
    expect(choices(target)).to_have_text(["No translation"])
    expect(target).to_contain_text("Into English (not with parakeet)")
    expect(choices(language)).to_have_text(["Any language", "English"])
    model.select_option(label="Automatic")
    target.select_option(label="Into English")
    expect(choices(model)).to_have_text(["Automatic", "whisper"])
    expect(model).to_contain_text("parakeet (cannot translate into English)")

    # In a session, any model translates what another has heard.
    panel = visit("transcribe", fake_url)
    expect(panel).to_have_accessible_name("Transcribe")
    option(panel, "Speech model").select_option(label="parakeet")
    expect(choices(target)).to_have_text(["No translation", "Into English"])
    expect(choices(language)).to_have_text(["Any language", "English"])


def test_a_stored_model_gives_way_to_a_translation_that_it_lacks(page, two_models, visit, fake_url):
    store_work(page, "upload", entries=[], fields={"model": "a/parakeet", "target": "en"}, undos=[])
    panel = visit("upload", fake_url)
    expect(panel.get_by_label("Translation")).to_have_value("en")
    expect(panel.get_by_label("Speech model")).to_have_value("")


@pytest.mark.parametrize(("width", "height"), [(320, 568), (360, 640), (640, 420)])
def test_refusals_leave_the_player_in_reach_and_can_be_dismissed(page, panel, width, height):
    page.set_viewport_size({"width": width, "height": height})
    drop(page, {"fox.wav": recording(FOX), **{f"junk {n}.wav": JUNK for n in range(3)}})
    notices = panel.get_by_role("alert").locator(".notice")
    expect(notices).to_have_count(3)
    panel.get_by_label("Language").select_option(label="English")
    expect(notices).to_contain_text(["junk 2", "junk 1", "junk 0"])
    for name in ("Play", "Another file", "Transcribe again"):
        expect(button(panel, name)).to_be_in_viewport(ratio=0.99)
    expect(button(notices.first, "Dismiss")).to_be_in_viewport(ratio=0.99)
    for _ in range(3):
        button(notices.last, "Dismiss").click()
    expect(panel.get_by_role("alert")).to_be_empty()
