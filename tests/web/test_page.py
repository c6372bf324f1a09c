"""The frame around the views, and how its files are served."""

import httpx
import pytest
from playwright.sync_api import Error, expect

from tests import fakes
from tests.web.helpers import (
    FOREIGN_HOST,
    button,
    download,
    expect_words,
    start_listening,
    store_work,
)
from tests.web.microphone import SCRIPTED_MICROPHONE, feed_microphone, tones

KEY = "a key/with=odd,characters"


def test_files_are_served_with_their_types_and_revalidated(server):
    script = httpx.get(f"{server.url}/web/main.js")
    assert script.headers["content-type"].startswith("text/javascript")
    again = httpx.get(script.url, headers={"if-none-match": script.headers["etag"]})
    assert again.status_code == 304
    assert httpx.get(f"{server.url}/web/%2e%2e/pyproject.toml").status_code == 404


@pytest.mark.chromium  # Firefox reports the refusal as a fault of the page
def test_the_page_loads_nothing_from_elsewhere_and_no_string_can_become_markup(page, server):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    response = page.goto(server.url)
    assert "default-src 'none'" in response.headers["content-security-policy"]
    expect(page.get_by_role("contentinfo")).to_contain_text("whisper-tiny")
    assert [url for url in urls if not url.startswith(server.url)] == []
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>bold</b>'")


def test_every_view_is_reached_by_keyboard_has_named_controls_and_fits_a_phone(page, visit):
    page.set_viewport_size({"width": 320, "height": 568})
    panel = visit("transcribe")
    page.keyboard.press("Tab")
    for name in ("Talk", "Upload", "Chat", "Transcribe"):
        page.keyboard.press("ArrowRight")
        expect(page.get_by_role("tab", name=name, selected=True)).to_be_focused()
        expect(panel).to_have_accessible_name(name)
        for control in panel.locator(":is(button, select, textarea, input):visible").all():
            expect(control).not_to_have_accessible_name("")
            expect(control).to_be_in_viewport(ratio=0.99)
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        for label in panel.locator(".instructions span").all():
            expect(label).to_have_css("clip-path", "none")


def test_the_server_is_not_polled_from_a_hidden_tab(page, visit):
    page.clock.install()
    visit("chat")
    page.evaluate("""() => {
      window.polls = 0;
      window.fetch = () => new Promise(() => polls++);
      window.setHidden = (value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
      };
      setHidden(true);
    }""")
    page.clock.run_for(60_000)
    assert page.evaluate("polls") == 0
    assert page.evaluate("setHidden(false), polls") == 1


def test_an_insecure_origin_is_told_how_to_get_a_microphone(visit, server):
    url = server.url.replace("127.0.0.1", FOREIGN_HOST)
    advice = f"--allowed-origins '{url}'"
    panel = visit("transcribe", url, advice)
    expect(panel).to_contain_text("HTTPS or localhost")
    expect(button(panel, "Start listening")).to_be_disabled()

    button(visit("chat", url, advice), "Why is the sky blue?").click()
    expect(panel.get_by_role("alert")).to_contain_text(advice)


def test_a_key_is_asked_for_and_models_that_are_off_name_their_flag(page, visit):
    page.add_init_script(SCRIPTED_MICROPHONE)
    with fakes.serve("--api-key", KEY) as guarded:
        page.goto(guarded.url)
        for attempt, sentence in [("wrong", "needs an API key"), (KEY, "did not accept that key")]:
            expect(page.get_by_text(sentence)).to_be_visible()
            page.get_by_label("API key").fill(attempt)
            page.keyboard.press("Enter")
        expect(page.get_by_label("API key")).to_be_hidden()

        page.reload()
        for view, control in [("chat", "Send"), ("talk", "Start talking")]:
            panel = visit(view, guarded.url)
            expect(panel).to_contain_text("no chat model. Start it with --chat-model")
            expect(button(panel, control)).to_be_disabled()
        start_listening(visit("transcribe", guarded.url))
        feed_microphone(page, tones(0.6, "the lazy dog", 1.0))
        expect_words(panel, "the lazy dog")


def test_work_in_format_1_opens_and_what_was_unfinished_says_so(page, visit):
    words = [{"text": "Hello.", "start": 1, "end": 2}]
    line = {"id": 1, "role": "user", "status": "open", "start": 1, "words": words}
    store_work(page, "transcribe", entries=[line], fields={"language": "de"}, undos=[])
    panel = visit("transcribe")
    expect(panel.get_by_label("Language")).to_have_value("de")
    expect(page.get_by_role("contentinfo")).to_contain_text("stored in this tab")
    assert download(panel, "text")[1] == "Hello. [Cut off]\n"


def test_a_tab_that_cannot_keep_its_work_says_so_and_asks_before_it_is_left(page, visit):
    asks = "!dispatchEvent(new Event('beforeunload', { cancelable: true }))"
    panel = visit("chat")
    panel.get_by_label("Message").fill("A draft")
    assert not page.evaluate(asks)
    page.evaluate("Storage.prototype.setItem = () => { throw new Error('full'); }; null")
    assert page.evaluate(asks)
    expect(panel.get_by_text("cannot keep this work")).to_be_visible()


def test_a_voice_that_names_no_language_is_not_taken_for_a_server_that_is_down(visit, fake_url):
    voices = visit("talk", fake_url).get_by_label("Voice").locator("option")
    expect(voices).to_have_text(["Automatic voice", "hum (Unknown language)"])


def test_the_status_line_shows_a_download_and_the_page_does_not_wait_for_it(page, visit, fake_url):
    status = {"state": "downloading", "progress": 0.4, "message": "40%"}
    cards = [
        {"id": "a/tones", "kind": "speech", "languages": ["en"], "status": {"state": "ready"}},
        {"id": "kokoro", "kind": "voice", "status": status},
    ]
    page.route("**/v1/models", lambda route: route.fulfill(json={"data": cards}))
    page.route("**/v1/audio/voices", lambda _: None)  # it would wait for the download
    visit("upload", fake_url)
    strip = page.locator("#status")
    expect(strip).to_contain_text("kokoro (40% downloaded)")
    expect(strip).to_contain_text("Ready")
    status |= {"state": "failed", "progress": None}
    expect(strip).to_contain_text("kokoro (failed)")
