"""Microphones that say what a test gives them, when it gives it."""

import base64
import json

import numpy as np

from tests import fakes

RATE, CHUNK = 24_000, 960  # as web/audio.js captures
# The page gets a port that only `feed_microphone` writes to.
SCRIPTED_MICROPHONE = """window.AudioWorkletNode &&= class extends AudioWorkletNode {
  port = (window.microphonePort = { addEventListener() {} });
};"""
# A call sends the microphone's stream itself. This one is silent but for `play_microphone`.
SCRIPTED_STREAM = """if (navigator.mediaDevices) navigator.mediaDevices.getUserMedia = async () => {
  const microphone = (window.microphoneNode = new AudioContext().createMediaStreamDestination());
  const hush = new ConstantSourceNode(microphone.context, { offset: 0 });
  hush.connect(microphone);
  hush.start();
  return microphone.stream;
};"""
_PLAY = """([json, rate]) => {
  const [{ context }, samples] = [microphoneNode, Float32Array.from(JSON.parse(json))];
  const buffer = context.createBuffer(1, samples.length, rate);
  buffer.copyToChannel(samples, 0);
  const source = new AudioBufferSourceNode(context, { buffer });
  source.connect(microphoneNode);
  source.start();
}"""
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


def play_microphone(page, samples):
    """Begins to play these samples into the `SCRIPTED_STREAM`, in real time."""
    page.evaluate(_PLAY, [json.dumps(samples.tolist()), RATE])


def feed_microphone(page, samples):
    """Gives the page all of these samples at once, padded to whole chunks."""
    rows = np.pad(samples, (0, -len(samples) % CHUNK)).reshape(-1, CHUNK)
    encoded = base64.b64encode((rows * 2**15).astype(np.int16).tobytes()).decode()
    page.evaluate(_FEED, [encoded, rows.std(axis=1).tolist()])
