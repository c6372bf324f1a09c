"""A model hub on loopback with one file, whose download a test can hold up or break."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import huggingface_hub
from huggingface_hub import constants

REPOSITORY, FILE, SIZE = "makers/large", "weights.bin", 2**20
_COMMIT, _ETAG = "a" * 40, "b" * 40


class Hub(ThreadingHTTPServer):
    """It sends half of the file, and the rest once it is `released`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.released, self.status, self.downloads = threading.Event(), 200, 0


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        headers = {"etag": _ETAG, "x-repo-commit": _COMMIT, "content-length": SIZE}
        self._begin(headers if self.server.status == 200 else {"content-length": 0})

    def do_GET(self):
        if "/resolve/" in self.path and self.server.status == 200:
            self.server.downloads += 1
            self.do_HEAD()
            self.wfile.write(bytes(SIZE // 2))
            self.server.released.wait()
            with contextlib.suppress(OSError):
                self.wfile.write(bytes(SIZE // 2))
            return
        tree = [{"type": "file", "path": FILE, "size": SIZE, "oid": _ETAG}]
        info = {"id": REPOSITORY, "sha": _COMMIT, "siblings": [{"rfilename": FILE}]}
        body = json.dumps(tree if "/tree/" in self.path else info).encode()
        self._begin({"content-type": "application/json", "content-length": len(body)})
        self.wfile.write(body)

    def _begin(self, headers):
        self.send_response(self.server.status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def running():
    with Hub() as hub:
        url = f"http://127.0.0.1:{hub.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        patched = {"ENDPOINT": url, "HUGGINGFACE_CO_URL_TEMPLATE": template}
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        with (
            mock.patch.multiple(constants, DOWNLOAD_CHUNK_SIZE=SIZE // 8, **patched),
            mock.patch.object(huggingface_hub.hf_api.api, "endpoint", url),
        ):
            try:
                yield hub
            finally:
                hub.released.set()
                hub.shutdown()
