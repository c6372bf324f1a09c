"""Ask the chat model with OpenAI's SDK, and print the reply as it is made.

python examples/streaming_chat.py ["What is the capital of France?"]
"""

import os
import sys

from openai import OpenAI

BASE_URL = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
KEY = os.environ.get("OPENAI_API_KEY", "unused")

client = OpenAI(base_url=BASE_URL, api_key=KEY)
question = sys.argv[1] if sys.argv[1:] else "What is the capital of France?"

for chunk in client.chat.completions.create(
    model="gpt-4o-mini",  # OpenAI's names mean whichever chat model is served
    messages=[{"role": "user", "content": question}],
    temperature=0,
    max_completion_tokens=200,
    stream=True,
):
    print(chunk.choices[0].delta.content or "", end="", flush=True)
print()
