"""Send a recording at speaking pace, and print its words as they are recognised.

python examples/stream_file.py [FILE]
"""

import asyncio
import base64
import json
import os
import sys
import time
from pathlib import Path

import soundfile
import soxr
from websockets.asyncio.client import connect

BASE_URL = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
KEY = os.environ.get("OPENAI_API_KEY", "unused")
RATE = 24_000
CHUNK = RATE // 10


async def speak(socket, path):
    samples, rate = soundfile.read(path, always_2d=True)
    pcm = (soxr.resample(samples.mean(axis=1), rate, RATE).clip(-1, 1) * 32767).astype("<i2")
    began = time.monotonic()
    for start in range(0, len(pcm), CHUNK):
        await asyncio.sleep(began + (start + CHUNK) / RATE - time.monotonic())
        audio = base64.b64encode(pcm[start : start + CHUNK]).decode()
        await socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
    await socket.send(json.dumps({"type": "input_audio_buffer.commit"}))


async def main(path):
    url = f"{BASE_URL.replace('http', 'ws', 1)}/realtime?intent=transcription"
    async with connect(url, additional_headers={"Authorization": f"Bearer {KEY}"}) as socket:
        # Without turn detection, the whole recording is one utterance, which the commit ends.
        session = {"type": "transcription", "audio": {"input": {"turn_detection": None}}}
        await socket.send(json.dumps({"type": "session.update", "session": session}))
        await asyncio.gather(speak(socket, path), show(socket))


async def show(socket):
    async for message in socket:
        event = json.loads(message)
        if event["type"] == "conversation.item.input_audio_transcription.delta":
            print(event["delta"], end="", flush=True)
        elif event["type"] == "conversation.item.input_audio_transcription.completed":
            print(f"\nFinal: {event['transcript']}")
            return
        elif "error" in event:
            raise RuntimeError(event["error"]["message"])


asyncio.run(main(sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("sample.wav")))
