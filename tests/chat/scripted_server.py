"""A chat completions server whose replies are written beforehand. It needs only Python itself."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROBE = [{"role": "user", "content": "Reply with the word OK and nothing else."}]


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
    """`script` maps a request's body to chunks (objects or raw text), to (status, body) with any
    headers as a third, or to None, which hangs up. `probe_script` answers Antiphon's own probes.
    """

    request_queue_size = 128  # with the usual 5, a burst of connections waits for TCP's retries

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = lambda body: says("Hello.")
        self.probe_script = lambda body: says("OK")
        self.requests = []
        self.probes = []
        self.keeps_alive = False
        self.ports = []  # from which the requests came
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


@contextlib.contextmanager
def storyteller(story, otherwise):
    """A server with a long reply for whoever asks for a story, and a short one for the rest."""
    with scripted_server() as server:
        server.script = lambda body: says(
            story if "story" in body["messages"][-1]["content"] else otherwise
        )
        yield server


def _frames(reply):
    for piece in reply:
        yield (piece if isinstance(piece, str) else f"data: {json.dumps(piece)}\n\n").encode()
    yield b"data: [DONE]\n\n"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        if not (sent := self.rfile.read(int(self.headers["content-length"]))):
            return  # the caller hung up after its headers
        body = json.loads(sent)
        server, is_probe = self.server, body["messages"] == PROBE
        (server.probes if is_probe else server.requests).append(body)
        if not is_probe:
            server.keys.append(self.headers["authorization"])
            server.ports.append(self.client_address[1])
        script = server.probe_script if is_probe else server.script
        reply = script(body) if self.path == "/v1/chat/completions" else (404, "no such route")
        self.close_connection = True
        if reply is None:
            return
        status, headers, frames = 200, {}, _frames(reply)
        if isinstance(reply, tuple):
            status, headers, frames = reply[0], dict(*reply[2:]), [json.dumps(reply[1]).encode()]
        if server.keeps_alive:
            self.protocol_version, frames = "HTTP/1.1", list(frames)
            headers |= {"connection": "keep-alive", "content-length": sum(map(len, frames))}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        try:
            self.end_headers()
            for frame in frames:
                self.wfile.write(frame)
        except OSError:
            if not is_probe:
                server.hung_up.set()

    def log_message(self, *_):
        pass
