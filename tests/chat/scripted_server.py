"""A chat completions server whose replies are written beforehand. It needs only Python itself."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def says(text):
    first, *rest = text.split(" ")
    return [chunk(content=first), *(chunk(content=f" {word}") for word in rest), chunk("stop")]


def calls(name, arguments):
    opening = {"index": 0, "id": f"call_{time.monotonic_ns()}", "function": {"name": name}}
    rest = {"index": 0, "function": {"arguments": json.dumps(arguments)}}
    return [chunk(tool_calls=[opening]), chunk(tool_calls=[rest]), chunk("tool_calls")]


def stalls_after(text):
    """Says `text`, and then holds the reply open until the caller hangs up."""
    yield from says(f"{text} ")[:-1]
    while True:
        time.sleep(0.05)
        yield chunk()


class ScriptedServer(ThreadingHTTPServer):
    """`script` maps a request's body to chunks (objects or raw text), or to (status, body)."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = lambda body: says("Hello.")
        self.requests = []
        self.keys = []
        self.hung_up = threading.Event()


@contextlib.contextmanager
def scripted_server():
    with ScriptedServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(body)
        self.server.keys.append(self.headers["authorization"])
        known = self.path == "/v1/chat/completions"
        reply = self.server.script(body) if known else (404, "no such route")
        self.send_response(reply[0] if isinstance(reply, tuple) else 200)
        self.end_headers()
        try:
            if isinstance(reply, tuple):
                self.wfile.write(json.dumps(reply[1]).encode())
                return
            for piece in reply:
                frame = piece if isinstance(piece, str) else f"data: {json.dumps(piece)}\n\n"
                self.wfile.write(frame.encode())
            self.wfile.write(b"data: [DONE]\n\n")
        except OSError:
            self.server.hung_up.set()

    def log_message(self, *_):
        pass
