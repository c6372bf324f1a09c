"""Upload a recording with OpenAI's SDK, and print its text as it is decoded.

python examples/sse_transcription.py [FILE]
"""

import os
import sys
from pathlib import Path

from openai import OpenAI

BASE_URL = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
KEY = os.environ.get("OPENAI_API_KEY", "unused")

client = OpenAI(base_url=BASE_URL, api_key=KEY)
path = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("sample.wav")

with path.open("rb") as file:
    for event in client.audio.transcriptions.create(model="whisper-1", file=file, stream=True):
        if event.type == "transcript.text.delta":
            print(event.delta, end="", flush=True)
print()
