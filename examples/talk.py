"""Talk to a voice agent through your microphone and loudspeaker. Ctrl-C hangs up.

make talk    # or: python examples/talk.py ["You are a cheerful tour guide."]

The agent is that of cafe.yaml, which takes an order, unless you give instructions or a running
server lacks it. A server is started if none is running. This needs SoX (rec and play), or ALSA's
arecord and aplay.
"""

import base64
import contextlib
import json
import os
import queue
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx2
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

BASE_URL = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
HEADERS = {"Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY', 'unused')}"}
CAFE, INSTRUCTIONS = Path(__file__).with_name("cafe.yaml"), " ".join(sys.argv[1:])
SOX = [
    "-q",
    "--buffer",
    "960",
    "-t",
    "raw",
    "-e",
    "signed",
    "-b",
    "16",
    "-r",
    "24000",
    "-c",
    "1",
    "-",
]
ALSA = ["-q", "--buffer-time", "100000", "-t", "raw", "-f", "S16_LE", "-r", "24000", "-c", "1"]
BYTES_PER_SECOND, FRAME = 48_000, 960  # a frame is 20 ms
SESSION = {
    "type": "realtime",
    "audio": {
        "input": {
            "transcription": {},
            "turn_detection": {"type": "semantic_vad"},
            "noise_reduction": {"type": "near_field"},
            "echo_cancellation": True,  # the microphone hears the loudspeaker
        }
    },
}


class Loudspeaker:
    """Feeds the player at speaking pace, so that little is left in it when the user cuts in."""

    def __init__(self, player):
        self.player, self.frames = player, queue.SimpleQueue()
        self.item, self.played = None, 0  # the latest reply, and how many of its bytes
        threading.Thread(target=self.feed, daemon=True).start()

    def play(self, item, pcm):
        if item != self.item:
            self.item, self.played = item, 0
        for start in range(0, len(pcm), FRAME):
            self.frames.put(pcm[start : start + FRAME])

    def stop(self):
        """Whether anything was left unplayed."""
        cut = not self.frames.empty()
        with contextlib.suppress(queue.Empty):
            while True:
                self.frames.get_nowait()
        return cut

    def feed(self):
        due = time.monotonic()
        with contextlib.suppress(OSError, ValueError):  # the player has been closed
            while True:
                frame = bytes(FRAME)
                with contextlib.suppress(queue.Empty):
                    frame = self.frames.get_nowait()
                    self.played += len(frame)
                self.player.stdin.write(frame)
                due += len(frame) / BYTES_PER_SECOND
                time.sleep(max(0, due - time.monotonic()))


def send(socket, type, **fields):
    socket.send(json.dumps({"type": type, **fields}))


def capture(recorder, socket):
    with contextlib.suppress(ConnectionClosed, ValueError):
        while pcm := recorder.stdout.read(FRAME):
            send(socket, "input_audio_buffer.append", audio=base64.b64encode(pcm).decode())
    socket.close()


def converse(socket, loudspeaker):
    for event in map(json.loads, socket):
        if event["type"] == "response.output_audio.delta":
            loudspeaker.play(event["item_id"], base64.b64decode(event["delta"]))
        elif event["type"] == "input_audio_buffer.speech_started" and loudspeaker.stop():
            heard = {"audio_end_ms": 1000 * loudspeaker.played // BYTES_PER_SECOND}
            send(socket, "conversation.item.truncate", item_id=loudspeaker.item, **heard)
        elif event["type"] == "conversation.item.input_audio_transcription.completed":
            print("You:", event["transcript"], flush=True)
        elif event["type"] == "response.output_audio_transcript.done":
            print("Agent:", event["transcript"], flush=True)
        elif event["type"] == "response.output_item.done" and event["item"].get("output"):
            print("Tool:", event["item"]["output"], flush=True)
        elif event["type"] == "error":
            sys.exit(event["error"]["message"])


def is_up():
    try:
        return httpx2.get(f"{BASE_URL}/models").status_code < 500
    except httpx2.TransportError:
        return False


def chosen_agent():
    """Return the settings that choose the cafe's agent, or else those that describe another."""
    agents = httpx2.get(f"{BASE_URL}/realtime/agents", headers=HEADERS, timeout=60).json()
    if not INSTRUCTIONS and any(agent["id"] == CAFE.stem for agent in agents.get("data", [])):
        return {"prompt": {"id": CAFE.stem}}
    return {"instructions": INSTRUCTIONS or "You are a friendly assistant. Answer briefly."}


def started(stack, *command, **options):
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.terminate)
    return process


if shutil.which("rec"):
    record, play = ["rec", *SOX], ["play", *SOX]
elif shutil.which("arecord"):
    record, play = ["arecord", *ALSA], ["aplay", *ALSA]
else:
    sys.exit("Install SoX (apt install sox, or brew install sox), or use the console in a browser.")

with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
    if not is_up() and "OPENAI_BASE_URL" not in os.environ:
        flags = [] if INSTRUCTIONS else ["--agent", CAFE]
        server = started(stack, sys.executable, "-m", "antiphon", "serve", *flags)
        while not is_up():
            if server.poll() is not None:
                sys.exit("The server did not start.")
            time.sleep(0.5)
    url = f"{BASE_URL.replace('http', 'ws', 1)}/realtime?model=gpt-realtime"
    socket = stack.enter_context(connect(url, additional_headers=HEADERS))
    send(socket, "session.update", session=SESSION | chosen_agent())
    loudspeaker = Loudspeaker(started(stack, *play, stdin=subprocess.PIPE, bufsize=0))
    recorder = started(stack, *record, stdout=subprocess.PIPE)
    threading.Thread(target=capture, args=[recorder, socket], daemon=True).start()
    print("Say something.", flush=True)
    converse(socket, loudspeaker)
    if recorder.poll():
        sys.exit(f"{record[0]} failed. Is a microphone connected?")
