"""Steps that several of the console's tests take, and a connection that can be stalled and cut."""

import base64
import contextlib
import functools
import json
import mimetypes
import re
import socket
import socketserver
import threading

from playwright.sync_api import expect

from tests.web import firefox

FOREIGN_HOST = "console.test"  # loopback, under a name that the browser does not trust
DELAY = r"\d+ ms|\d+\.\d s"
_RECORD_FRAMES = """{
  const send = WebSocket.prototype.send;
  WebSocket.prototype.send = function (frame) {
    send.call(this, frame);
    if (!frame.includes(".append")) recordFrame(frame);
  };
}"""
_DROP = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, type, content] of files) {
    const bytes = Uint8Array.from(atob(content), (character) => character.charCodeAt(0));
    dataTransfer.items.add(new File([bytes], name, { type }));
  }
  const event = new Event("drop", { bubbles: true });
  document.body.dispatchEvent(Object.assign(event, { dataTransfer }));
}"""


def drop(page, files):
    encoded = [
        (n, mimetypes.guess_type(n)[0] or "", base64.b64encode(c).decode())
        for n, c in files.items()
    ]
    page.evaluate(_DROP, encoded)


def store_work(page, view, **work):
    """Puts a view's work in the tab's storage, in format 1, before the page opens."""
    key, value = json.dumps(f"antiphon.work.1.{view}"), json.dumps(json.dumps(work))
    page.add_init_script(f"if (location.host) sessionStorage.setItem({key}, {value})")


def option(panel, label):
    """A field under Options."""
    if not panel.locator("details[open]").count():
        panel.get_by_text("Options").click()
    return panel.get_by_label(label)


def button(panel, name):
    return panel.get_by_role("button", name=name, exact=True)


def start_listening(panel):
    panel.locator(".record").click()
    expect(panel.get_by_text("Listening", exact=True)).to_be_visible()


def expect_words(locator, text):
    """Waits for these words in this order, whatever their case and punctuation."""
    expect(locator).to_contain_text(re.compile(r"\W+".join(text.split()), re.IGNORECASE))


def download(panel, name, key=None):
    """By its button, or by its key."""
    press = (
        functools.partial(panel.page.keyboard.press, key)
        if key
        else button(panel, f"Download {name}").click
    )
    if firefox.CHOSEN:
        press()
        return firefox.downloaded(panel.page)
    with panel.page.expect_download() as started:
        press()
    return started.value.suggested_filename, started.value.path().read_text()


def sent_events(page):
    """A list that gathers what the page sends over its sockets, apart from audio and marks."""
    events = []

    def record(frame):
        if (event := json.loads(frame))["type"] != "antiphon.mark":
            events.append(event)

    page.expose_function("recordFrame", record)
    page.add_init_script(_RECORD_FRAMES)
    return events


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to a server on loopback, until it is stalled or cut."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._target = ("127.0.0.1", int(url.rpartition(":")[2]))
        self._connections = []
        self._is_cut, self._flows = False, threading.Event()
        self.mend()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def stall(self):
        self._flows.clear()

    def cut(self):
        self._is_cut = True
        for connection in self._connections:
            _hang_up(connection)
        self._flows.set()

    def mend(self):
        self._is_cut = False
        self._flows.set()

    def close(self):
        self.cut()
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        self._connections.append(client)
        if not self._is_cut:
            with socket.create_connection(self._target) as upstream:
                threading.Thread(target=self._pump, args=[upstream, client], daemon=True).start()
                self._pump(client, upstream)

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                self._flows.wait()
                sink.sendall(data)
        _hang_up(sink)


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
