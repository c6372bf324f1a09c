"""The real server on fake models in this process, and a microphone that takes no real time."""

import contextlib
import json
import signal
import socket
import threading
import time

import numpy as np

from antiphon.server.app import assemble
from antiphon.server.lifecycle import Server
from tests import fakes

RATE, CHUNK = 24_000, 960  # as web/audio.js captures
# The page gets a port that only `feed_microphone` writes to.
SCRIPTED_MICROPHONE = """window.AudioWorkletNode &&= class extends AudioWorkletNode {
  port = (window.microphonePort = { addEventListener() {} });
};"""
_FEED = """(chunks) => {
  for (const [samples, level] of chunks)
    microphonePort.onmessage({ data: { samples: Int16Array.from(samples), level } });
}"""


@contextlib.contextmanager
def serve_fakes(port=0, **options):
    """Gives the server's URL, and stops the server as Ctrl-C does."""
    with fakes.runtime(**options) as runtime, socket.create_server(("127.0.0.1", port)) as listener:
        server = Server(assemble(runtime.settings, runtime), runtime, None)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        while not server.started:
            assert thread.is_alive()
            time.sleep(0.01)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.handle_exit(signal.SIGINT, None)
            thread.join()


def tones(*script, rate=RATE):
    """The sound of texts in the fake model's words, and of pauses in seconds."""
    return np.concatenate(
        [
            fakes.hum(part, rate) if isinstance(part, str) else np.zeros(round(part * rate))
            for part in script
        ]
    )


def feed_microphone(page, samples):
    """Gives the page all of these samples at once, padded to whole chunks."""
    rows = np.pad(samples, (0, -len(samples) % CHUNK)).reshape(-1, CHUNK)
    chunks = [[(row * 2**15).astype(int).tolist(), float(row.std())] for row in rows]
    page.evaluate(f"(json) => ({_FEED})(JSON.parse(json))", json.dumps(chunks))
