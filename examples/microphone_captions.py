"""Live captions in a terminal, from 16-bit mono PCM at 16 kHz on standard input.

arecord -q -t raw -f S16_LE -r 16000 -c 1 | python examples/microphone_captions.py    # ALSA
rec -q -t raw -e signed -b 16 -r 16000 -c 1 - | python examples/microphone_captions.py  # SoX
"""

import base64
import contextlib
import json
import os
import shutil
import sys
import threading

from websockets.sync.client import connect

BASE_URL = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
KEY = os.environ.get("OPENAI_API_KEY", "unused")
SESSION = {
    "type": "transcription",
    "include": ["antiphon.captions"],
    "audio": {"input": {"format": {"type": "audio/pcm", "rate": 16_000}}},
}
ERASE, FAINT, PLAIN = "\r\033[K", "\033[2m", "\033[0m"


def capture(socket):
    while pcm := os.read(sys.stdin.fileno(), 3200):
        audio = base64.b64encode(pcm).decode()
        socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
    # The first commit ends the last utterance. The second is refused, which marks the end.
    socket.send(json.dumps({"type": "input_audio_buffer.commit"}))
    socket.send(json.dumps({"type": "input_audio_buffer.commit", "event_id": "end"}))


def show(socket):
    stable, ended = {}, False  # the text so far of each unfinished utterance
    while stable or not ended:
        event = json.loads(socket.recv())
        if event["type"] == "input_audio_buffer.committed":
            stable.setdefault(event["item_id"], "")
        elif event["type"] == "antiphon.caption" and event["final"]:
            del stable[event["item_id"]]
            print(ERASE + text_of(event["stable"]), flush=True)
        elif event["type"] == "antiphon.caption":
            id = event["item_id"]
            stable[id] = stable.get(id, "") + text_of(event["stable"])
            draw(stable[id], text_of(event["tentative"]))
        elif error := event.get("error"):
            if error["code"] != "input_audio_buffer_commit_empty":
                sys.exit(error["message"])
            ended = error.get("event_id") == "end"


def text_of(words):
    return "".join(word["text"] for word in words)


def draw(solid, faint):
    """Only the end of a long line, since one that wraps cannot be erased."""
    excess = max(0, len(solid + faint) + 1 - shutil.get_terminal_size().columns)
    solid, faint = solid[excess:], faint[max(0, excess - len(solid)) :]
    print(ERASE + solid + FAINT + faint + PLAIN, end="", flush=True)


url = f"{BASE_URL.replace('http', 'ws', 1)}/realtime?intent=transcription"
with connect(url, additional_headers={"Authorization": f"Bearer {KEY}"}) as socket:
    socket.send(json.dumps({"type": "session.update", "session": SESSION}))
    threading.Thread(target=capture, args=[socket], daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        show(socket)
