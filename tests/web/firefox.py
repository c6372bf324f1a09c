"""An ordinary Firefox, which Playwright drives over WebDriver BiDi."""

import base64
import os
import shutil
import tempfile
from pathlib import Path

from tests import support

CHOSEN = os.environ.get("TEST_BROWSER") == "firefox"
_DOWNLOADS = tempfile.TemporaryDirectory()
_PREFERENCES = {
    "media.autoplay.default": 0,
    "media.cubeb.force_mock_context": True,  # a sound card
    "media.navigator.permission.disabled": True,
    "media.navigator.streams.fake": True,
    "network.dns.forceResolve": "127.0.0.1",
    "network.proxy.type": 0,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
}
# Firefox's own fake microphone only hums.
_MICROPHONE = """if (navigator.mediaDevices) {
  const [Context, open] = [AudioContext, navigator.mediaDevices.getUserMedia];
  const start = AudioBufferSourceNode.prototype.start;
  navigator.mediaDevices.getUserMedia = async (wanted) => {
    await open.call(navigator.mediaDevices, wanted);
    const context = new Context();
    const bytes = Uint8Array.from(atob(await readRecording()), (each) => each.charCodeAt(0));
    const source = context.createBufferSource();
    const [hush, output] = [context.createConstantSource(), context.createMediaStreamDestination()];
    [source.buffer, hush.offset.value] = [await context.decodeAudioData(bytes.buffer), 0];
    for (const node of [source, hush]) node.connect(output);
    hush.start();
    start.call(source);
    return output.stream;
  };
}"""


def launch(playwright):
    if not (path := shutil.which("firefox") or shutil.which("firefox-esr")):
        support.unavailable("needs Firefox on the PATH")
    options = {"executable_path": path, "firefox_user_prefs": _PREFERENCES}
    return playwright.firefox.launch(
        channel="moz-firefox", downloads_path=_DOWNLOADS.name, **options
    )


def give_microphone(page, recording):
    page.expose_function("readRecording", lambda: base64.b64encode(recording.read_bytes()).decode())
    page.add_init_script(_MICROPHONE)


def downloaded(page):
    """The name and text of the next file. Playwright is not told of one that a page has made."""
    for _ in range(1200):
        files = list(Path(_DOWNLOADS.name).iterdir())
        if len(files) == 1 and files[0].suffix != ".part" and (text := files[0].read_text()):
            files[0].unlink()
            return files[0].name, text
        page.wait_for_timeout(50)
    raise TimeoutError("nothing was downloaded")
