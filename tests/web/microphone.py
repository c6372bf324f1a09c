"""A microphone that takes no real time."""

import base64

import numpy as np

from tests import fakes

RATE, CHUNK = 24_000, 960  # as web/audio.js captures
# The page gets a port that only `feed_microphone` writes to.
SCRIPTED_MICROPHONE = """window.AudioWorkletNode &&= class extends AudioWorkletNode {
  port = (window.microphonePort = { addEventListener() {} });
};"""
_FEED = """([encoded, levels]) => {
  const all = new Int16Array(Uint8Array.from(atob(encoded), (each) => each.charCodeAt(0)).buffer);
  const size = all.length / levels.length;
  for (const [index, level] of levels.entries()) {
    const samples = all.slice(index * size, (index + 1) * size);
    microphonePort.onmessage({ data: { samples, level } });
  }
}"""


def tones(*script):
    return fakes.tones(*script, rate=RATE)


def feed_microphone(page, samples):
    """Gives the page all of these samples at once, padded to whole chunks."""
    rows = np.pad(samples, (0, -len(samples) % CHUNK)).reshape(-1, CHUNK)
    encoded = base64.b64encode((rows * 2**15).astype(np.int16).tobytes()).decode()
    page.evaluate(_FEED, [encoded, rows.std(axis=1).tolist()])
