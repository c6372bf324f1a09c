"""Transcribe a file over the realtime socket in vLLM's dialect, as fast as the server takes it.

python examples/vllm_dialect.py [FILE]
"""

import base64
import json
import os
import sys
import threading
from pathlib import Path

import httpx2
import soundfile
import soxr
from websockets.sync.client import connect

BASE_URL = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
KEY = os.environ.get("OPENAI_API_KEY", "unused")
HEADERS = {"Authorization": f"Bearer {KEY}"}
RATE = 16_000  # the dialect has no other

path = sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("sample.wav")
samples, rate = soundfile.read(path, always_2d=True)
pcm = (soxr.resample(samples.mean(axis=1), rate, RATE).clip(-1, 1) * 32767).astype("<i2")
models = httpx2.get(f"{BASE_URL}/models", headers=HEADERS).raise_for_status().json()["data"]


def speak(socket):
    socket.send(json.dumps({"type": "session.update", "model": models[0]["id"]}))
    socket.send(json.dumps({"type": "input_audio_buffer.commit"}))  # here a commit starts a run
    for start in range(0, len(pcm), RATE):
        audio = base64.b64encode(pcm[start : start + RATE]).decode()
        socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
    socket.send(json.dumps({"type": "input_audio_buffer.commit", "final": True}))


with connect(f"{BASE_URL.replace('http', 'ws', 1)}/realtime", additional_headers=HEADERS) as socket:
    threading.Thread(target=speak, args=[socket], daemon=True).start()
    for event in map(json.loads, socket):
        if event["type"] == "transcription.delta":
            print(event["delta"], end="", flush=True)
        elif event["type"] == "transcription.done":
            print(f"\n{event['usage']['completion_tokens']} tokens")
            break
        elif event["type"] == "error":
            sys.exit(event["error"])
