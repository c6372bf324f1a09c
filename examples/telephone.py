"""A telephone call: G.711 µ-law in frames of 20 ms, both ways. The answer goes to call.wav.

python examples/telephone.py [FILE]
"""

import base64
import contextlib
import io
import itertools
import json
import os
import sys
import threading
import time
from pathlib import Path

import soundfile
import soxr
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

BASE_URL = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
KEY = os.environ.get("OPENAI_API_KEY", "unused")
RATE = 8000
FRAME = RATE // 50  # a sample is a byte
SILENCE = b"\xff"
ULAW = {"format": "RAW", "subtype": "ULAW", "samplerate": RATE}
SESSION = {
    "type": "realtime",
    "instructions": "You answer the telephone. Reply in one short sentence.",
    "max_output_tokens": 40,
    "audio": {
        "input": {
            "format": {"type": "audio/pcmu"},
            "transcription": {"model": "whisper-1"},
            "turn_detection": {"type": "server_vad", "silence_duration_ms": 1200},
        },
        "output": {"format": {"type": "audio/pcmu"}},
    },
}

# A gateway would hand over these bytes ready made, and take the answer's as they come.
path = sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("sample.wav")
samples, rate = soundfile.read(path, always_2d=True)
caller, answer = io.BytesIO(), io.BytesIO()
soundfile.write(caller, soxr.resample(samples.mean(axis=1), rate, RATE).clip(-1, 1), **ULAW)
caller.seek(0)


def line(socket):
    """A line is never quiet: after the caller's words it carries frames of silence."""
    began = time.monotonic()
    with contextlib.suppress(ConnectionClosed):
        for count in itertools.count(1):
            audio = base64.b64encode(caller.read(FRAME).ljust(FRAME, SILENCE)).decode()
            socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
            time.sleep(max(0, began + count * FRAME / RATE - time.monotonic()))


url = f"{BASE_URL.replace('http', 'ws', 1)}/realtime"
with connect(url, additional_headers={"Authorization": f"Bearer {KEY}"}) as socket:
    socket.send(json.dumps({"type": "session.update", "session": SESSION}))
    threading.Thread(target=line, args=[socket], daemon=True).start()
    for event in map(json.loads, socket):
        if event["type"] == "conversation.item.input_audio_transcription.completed":
            print("Caller:", event["transcript"])
        elif event["type"] == "response.output_audio.delta":
            answer.write(base64.b64decode(event["delta"]))
        elif event["type"] == "response.output_audio_transcript.done":
            print("Agent:", event["transcript"])
        elif event["type"] == "response.done" and event["response"]["status"] != "cancelled":
            break
        elif "error" in event:
            sys.exit(event["error"]["message"])

answer.seek(0)
soundfile.write("call.wav", *soundfile.read(answer, channels=1, **ULAW))
