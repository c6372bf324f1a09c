"""Steps that several of the console's tests take, and a connection that can be cut."""

import contextlib
import json
import re
import socket
import socketserver
import threading

from playwright.sync_api import expect

FOREIGN_HOST = "console.test"  # loopback, under a name that the browser does not trust
DELAY = r"\d+ ms|\d+\.\d s"


def button(panel, name):
    return panel.get_by_role("button", name=name, exact=True)


def expect_words(locator, text):
    """Waits for these words in this order, whatever their case and punctuation."""
    expect(locator).to_contain_text(re.compile(r"\W+".join(text.split()), re.IGNORECASE))


def download(panel, name):
    with panel.page.expect_download() as started:
        button(panel, f"Download {name}").click()
    return started.value.suggested_filename, started.value.path().read_text()


def sent_events(page):
    """A list that gathers what the page sends over its sockets, apart from the audio."""
    events = []

    def record(frame):
        if (event := json.loads(frame))["type"] != "input_audio_buffer.append":
            events.append(event)

    page.on("websocket", lambda socket: socket.on("framesent", record))
    return events


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to a server on loopback, until it is cut."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._target = ("127.0.0.1", int(url.rpartition(":")[2]))
        self._connections = []
        self._is_cut = False
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def cut(self):
        self._is_cut = True
        for connection in self._connections:
            _hang_up(connection)

    def mend(self):
        self._is_cut = False

    def close(self):
        self.cut()
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        self._connections.append(client)
        if not self._is_cut:
            with socket.create_connection(self._target) as upstream:
                threading.Thread(target=_pump, args=[upstream, client], daemon=True).start()
                _pump(client, upstream)


def _pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
    _hang_up(sink)


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
