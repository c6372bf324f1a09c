import contextlib
import shutil

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from tests import fakes, support
from tests.chat.scripted_server import says, scripted_server
from tests.diarize.models import speaker_model
from tests.web import firefox
from tests.web.helpers import FOREIGN_HOST, Relay

RATE = 48_000
PATIENCE_MS = 60_000  # for a busy machine; nothing waits this long when all is well
# Chromium draws parts of each window as pages, which takes more work than most tests. The others
# are from Playwright's own list, which this one replaces.
UNWANTED_FEATURES = """InitialWebUI PreloadTopChromeWebUI SpareRendererForSitePerProcess
    WebUIOmniboxAimPopup WebUIOmniboxFullPopup WebUIOmniboxPopup WebUIReloadButton
    AimEnabled AvoidCorsURLLoaderRestartOnRedirect AvoidUnnecessaryBeforeUnloadCheckSync
    BlockOriginHeaderModificationOnRedirect DestroyProfileOnBrowserClose DialMediaRouteProvider
    GlobalMediaControls HttpsUpgrades LensOverlay MediaRouter NetworkTimeServiceQuerying
    OptimizationHints PaintHolding ThirdPartyStoragePartitioning Translate"""

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
def recording(tmp_path_factory):
    """The file that the browser takes for its microphone. It reads it anew at each opening."""
    return tmp_path_factory.mktemp("web") / "microphone.wav"


@pytest.fixture
def say(recording):
    """Sets what the browser's microphone will hear, in real time: texts, and pauses in seconds."""

    def say(*script):
        parts = [
            support.speak(part, RATE) if isinstance(part, str) else support.silence(part, RATE)
            for part in (0.6, *script)
        ]
        soundfile.write(recording, np.concatenate(parts), RATE)
        return recording

    say()
    return say


# Not for the session: while Playwright runs, its event loop keeps asynchronous tests from theirs.
@pytest.fixture(scope="package")
def browser(recording):
    if firefox.CHOSEN:
        with sync_playwright() as playwright:
            yield firefox.launch(playwright)
        return
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        support.unavailable("needs Chromium on the PATH")
    flags = [
        "--disable-background-networking",
        f"--disable-features={','.join(UNWANTED_FEATURES.split())}",
        f"--host-resolver-rules=MAP {FOREIGN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
        "--deny-permission-prompts",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={recording}%noloop",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser, say, recording):
    """Fails its test if a script throws or the Content-Security-Policy has to step in."""
    faults = []
    allowed = {"permissions": ["microphone", "clipboard-read", "clipboard-write"]}
    options = {} if firefox.CHOSEN else allowed
    with browser.new_context(**options, viewport={"width": 900, "height": 640}) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        if firefox.CHOSEN:
            firefox.give_microphone(page, recording)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []


@pytest.fixture
def visit(page, request):
    """Opens a view of the console, and gives its panel once the server has answered.

    Only a visit without a `url` loads the real models.
    """

    def visit(view, url=None, state="Ready"):
        page.goto(f"{url or request.getfixturevalue('server').url}/#/{view}")
        expect(page.get_by_role("status")).to_contain_text(state)
        return page.get_by_role("tabpanel")

    return visit


@pytest.fixture
def relay(server):
    with contextlib.closing(Relay(server.url)) as relay:
        yield relay


@pytest.fixture(scope="package")
def server():
    """The real models, with one that tells speakers apart."""
    with support.serve(*support.SMALL_MODELS, "--speaker-model", speaker_model()) as running:
        yield running


@pytest.fixture(scope="package")
def _fakes():
    with scripted_server() as remote, fakes.serve("--chat-url", remote.url) as running:
        yield running, remote


@pytest.fixture
def remote(_fakes):
    """The scripted server that writes the replies and translations of `fake_server`."""
    _fakes[1].requests.clear()
    _fakes[1].hung_up.clear()
    _fakes[1].script = lambda _: says("All right.")
    return _fakes[1]


@pytest.fixture
def fake_server(_fakes, remote):
    """A server whose speech model hears the tones of tests/fakes.py."""
    return _fakes[0]


@pytest.fixture
def fake_url(fake_server):
    return fake_server.url
