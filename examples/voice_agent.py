"""A voice agent with a tool, on OpenAI's SDK. It hears a question and writes reply.wav.

python examples/voice_agent.py ["What is the weather in Paris?"]
"""

import base64
import json
import os
import sys

import soundfile
from openai import OpenAI

BASE_URL = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
KEY = os.environ.get("OPENAI_API_KEY", "unused")
RATE = 24_000
WEATHER = {"Paris": "sunny, 24 degrees", "London": "raining, 12 degrees"}
TOOL = {
    "type": "function",
    "name": "get_weather",
    "description": "The weather in a city now.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "enum": list(WEATHER)}},
        "required": ["city"],
        "additionalProperties": False,
    },
}
SESSION = {
    "type": "realtime",
    "instructions": "Look the weather up, and tell it in one short sentence.",
    "audio": {"input": {"transcription": {"model": "whisper-1"}}},
    "tools": [TOOL],
    "tool_choice": "required",  # a model this small seldom thinks of the tool by itself
    "parallel_tool_calls": False,
    "max_output_tokens": 60,
}

client = OpenAI(base_url=BASE_URL, api_key=KEY)
# The server's own voice stands in for a microphone. The silence after it ends the turn.
question = sys.argv[1] if sys.argv[1:] else "What is the weather in Paris?"
speech = client.audio.speech.create(
    model="tts-1", voice="alloy", input=question, response_format="pcm"
)
microphone = speech.content + bytes(2 * RATE)

with (
    client.realtime.connect(model="gpt-realtime") as connection,
    soundfile.SoundFile("reply.wav", "w", RATE, channels=1) as loudspeaker,
):
    connection.session.update(session=SESSION)
    connection.input_audio_buffer.append(audio=base64.b64encode(microphone).decode())
    for event in connection:
        if event.type == "conversation.item.input_audio_transcription.completed":
            print("Caller:", event.transcript)
        elif event.type == "response.output_audio.delta":
            loudspeaker.buffer_write(base64.b64decode(event.delta), "int16")
        elif event.type == "response.output_audio_transcript.done":
            print("Agent:", event.transcript)
        elif event.type == "response.done":
            calls = [item for item in event.response.output if item.type == "function_call"]
            if not calls:
                break
            for call in calls:
                weather = WEATHER[json.loads(call.arguments)["city"]]
                print(f"Tool: {call.name}({call.arguments}) = {weather}")
                result = {"type": "function_call_output", "call_id": call.call_id}
                connection.conversation.item.create(item=result | {"output": weather})
            connection.response.create(response={"tool_choice": "none"})
        elif event.type == "error":
            sys.exit(event.error.message)
