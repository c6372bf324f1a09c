"""Upload on a server with --data-dir, on the fake model."""

import httpx
import pytest
from playwright.sync_api import expect

from tests import fakes
from tests.chat.scripted_server import says, scripted_server, stalls_after
from tests.transcript_jobs.support import Jobs, eventually, wav
from tests.web.helpers import button, drop

FOX, LIGHT, DOG = "the quick brown fox", "please turn on kitchen light", "lazy dog"
ASKS_BEFORE_LEAVING = "!dispatchEvent(new Event('beforeunload', { cancelable: true }))"


@pytest.fixture(scope="module")
def _storing(tmp_path_factory):
    flags = "--data-dir", tmp_path_factory.mktemp("data"), "--enable-controls"
    with (
        scripted_server() as remote,
        fakes.serve(*flags, "--chat-url", remote.url) as server,
        httpx.Client(base_url=server.url, timeout=60) as http,
    ):
        yield server.url, Jobs(http), remote


@pytest.fixture
def jobs(_storing):
    yield (jobs := _storing[1])
    jobs.http.post("/resume")
    for id in jobs.listed():
        jobs.call("DELETE", f"/{id}")


@pytest.fixture
def panel(visit, _storing, jobs):
    return visit("upload", _storing[0])


def lines(panel):
    return panel.locator(".line .words")


def in_a_new_tab(panel):
    """Closes the tab, and with it all that it kept for a reload."""
    page, url = panel.page.context.new_page(), panel.page.url
    panel.page.goto("about:blank")
    panel.page.close()
    page.goto(url)
    return page.get_by_role("tabpanel")


def test_closing_the_tab_loses_no_file_and_no_correction(page, panel, jobs):
    jobs.http.post("/pause")
    drop(page, {"fox.wav": wav(FOX, 4, LIGHT), "dog.wav": wav(DOG)})
    expect(panel).to_contain_text("You may close this tab")
    while page.evaluate(ASKS_BEFORE_LEAVING):  # until the second has been sent too
        page.wait_for_timeout(20)
    panel = in_a_new_tab(panel)
    expect(panel.get_by_label("Transcripts").locator("option")).to_have_count(2)
    jobs.http.post("/resume")
    expect(lines(panel)).to_have_text([DOG])
    button(panel, "Correct the line at 0:00").click()
    panel.get_by_label("Correction").fill("Lazy cat.")
    panel.get_by_label("Correction").press("Enter")

    panel = in_a_new_tab(panel)
    expect(lines(panel)).to_have_text(["Lazy cat."])
    panel.get_by_label("Transcripts").select_option(index=0)
    expect(lines(panel)).to_have_text([FOX, LIGHT])
    assert len(jobs.listed()) == 2


def test_a_reload_goes_on_where_the_lines_end(page, panel, jobs, _storing):
    remote = _storing[2]
    replies = iter([says("Der Fuchs."), stalls_after("Bitte")])
    remote.script = lambda _: next(replies, says("Das ist der ganze Satz."))
    panel.get_by_label("Translation").select_option(label="Into German")
    drop(page, {"talk.wav": wav(FOX, 4, LIGHT)})
    expect(lines(panel)).to_have_text(["Der Fuchs."])
    with page.expect_response("**/segments?skip=1"):
        page.reload()
    expect(panel).to_contain_text("% done")
    expect(lines(panel)).to_have_text(["Der Fuchs."])

    button(panel, "Stop").click()
    assert remote.hung_up.wait(60)
    expect(panel).to_contain_text("Not finished")
    eventually(lambda: not jobs.listed())


def test_clearing_or_a_failure_deletes_the_job(page, panel, jobs):
    drop(page, {"junk.wav": b"not a recording" * 99, "fox.wav": wav(FOX)})
    expect(panel.get_by_role("alert")).to_contain_text("junk.wav: The file is not audio")
    expect(panel).to_contain_text("real time")
    button(panel, "Clear").click()
    eventually(lambda: not jobs.listed())
    button(panel, "Undo").click()
    expect(lines(panel)).to_have_text([FOX])
    assert page.evaluate("localStorage.length") == 0
