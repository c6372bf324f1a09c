"""A client of the transcript routes, and a recognizer that a test can watch and hold up."""

import asyncio
import contextlib
import dataclasses
import http.server
import threading
import time
import zlib

from antiphon.asr.transcript import Piece
from antiphon.runtime.specs import ModelSpec
from tests import fakes, media

FOX = "the quick brown fox"
RESULT = ("status", "error", "text", "words", "utterances", "confidence", "audio_duration")


def wav(*script):
    return media.sound_file(fakes.tones(*script))


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def on_disk(folder):
    """The names and the bytes of all in the folder."""
    while True:
        with contextlib.suppress(FileNotFoundError):  # the server has just deleted one
            paths = list(folder.rglob("*"))
            names = repr([path.name for path in paths]).encode()
            return names + b"".join(p.read_bytes() for p in paths if p.is_file())


class Jobs:
    """Calls the routes as AssemblyAI's SDK does, with the bare key."""

    def __init__(self, http, key=None):
        self.http, self.headers = http, {"authorization": key} if key else {}

    def call(self, method, path="", **more):
        return self.http.request(method, f"/v2/transcript{path}", headers=self.headers, **more)

    def upload(self, audio):
        reply = self.http.post("/v2/upload", content=audio, headers=self.headers)
        assert reply.status_code == 200, reply.text
        return reply.json()["upload_url"]

    def order(self, audio=None, **fields):
        audio = wav(FOX) if audio is None else audio
        url = audio if isinstance(audio, str) else self.upload(audio)
        return self.call("POST", json={"audio_url": url, **fields})

    def submit(self, audio=None, **fields):
        reply = self.order(audio, **fields)
        assert reply.status_code == 200, reply.text
        return reply.json()["id"]

    def get(self, id, part="", **query):
        return self.call("GET", f"/{id}{part}", params=query)

    def status(self, id):
        return self.get(id).json()["status"]

    def ended(self, id):
        eventually(lambda: self.status(id) in ("completed", "error"))
        return self.get(id).json()

    def result(self, id):
        return {name: value for name, value in self.ended(id).items() if name in RESULT}

    def transcribe(self, audio=None, **fields):
        return self.ended(self.submit(audio, **fields))

    def listed(self, **query):
        return [each["id"] for each in self.call("GET", params=query).json()["transcripts"]]


class Decoder:
    """The tone recognizer, whose confidence tells of all the context that it was given."""

    def __init__(self, allowed=10**9):
        self.allowed, self.started, self.open, self.options = allowed, 0, 0, []
        self.failures = []
        outer = self

        class Watched(fakes.ToneRecognizer):
            uses_context = True

            async def decode(self, stretch, options, prior):
                outer.started, outer.open = (number := outer.started) + 1, outer.open + 1
                outer.options.append(options)
                try:
                    while number >= outer.allowed:  # noqa: ASYNC110
                        await asyncio.sleep(0.01)
                    if outer.failures:
                        raise outer.failures.pop()
                    return _marked(await super().decode(stretch, options, prior), prior)
                finally:
                    outer.open -= 1

        self.recognizer = Watched
        self.spec = ModelSpec("speech", "tones", lambda _: fakes.ToneWorker("tones"), Watched)

    def release(self):
        self.allowed = 10**9


def _marked(found, prior):
    told = prior.context.before.tobytes() + prior.context.after.tobytes()
    logprob = -(zlib.crc32(told + repr(prior.language).encode()) % 100) / 1000
    words = (
        dataclasses.replace(word, pieces=(Piece(*word.pieces[0][:2], logprob),))
        for word in found.words
    )
    return dataclasses.replace(found, words=tuple(words))


@contextlib.contextmanager
def serving(folder, decoder=None, **options):
    options = {"diarization": "off", "data_dir": str(folder)} | options
    with fakes.client((decoder or Decoder()).spec, **options) as http:
        yield Jobs(http)


@contextlib.contextmanager
def other_server(answer, tls=None):
    """A server on loopback. `answer` turns a path into a status, headers and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, headers, body = answer(self.path)
            server.seen.append(self)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.seen, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
