"""The configuration in docs/deployment.md, run by a real nginx."""

import os
import re
import shutil
import socket
import subprocess
import time
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from tests import support
from tests.media import sound_file
from tests.realtime.wire import COMPLETED, session, turn
from tests.server.certificates import self_signed

TEXT = "Please close the door."


@pytest.fixture(scope="module")
def proxy(server, tmp_path_factory):
    if not (nginx := shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")):
        support.unavailable("needs nginx")
    folder = tmp_path_factory.mktemp("nginx")
    certificate, key, trust = self_signed(folder, "proxy")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    [site] = re.findall(
        r"```nginx\n(.*?)```", (support.ROOT / "docs/deployment.md").read_text(), re.S
    )
    for written, here in {
        "listen 443": f"listen {address}",
        "http://127.0.0.1:8000": server.url,
        "/etc/ssl/speech/fullchain.pem": str(certificate),
        "/etc/ssl/speech/privkey.pem": str(key),
    }.items():
        assert written in site
        site = site.replace(written, here)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}}\n"
        f"http {{ access_log off; {scratch}\n{site}}}"
    )
    with subprocess.Popen([nginx, "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
        try:
            while not (folder / "pid").exists():
                assert process.poll() is None
                time.sleep(0.02)
            url = f"https://{address}"
            with httpx.Client(base_url=url, verify=trust, timeout=120) as http:
                socket_url = f"wss://{address}/v1/realtime"
                yield SimpleNamespace(http=http, url=url, socket_url=socket_url, trust=trust)
        finally:
            process.terminate()


async def test_the_console_can_talk_through_it(proxy):
    async with session(proxy, "?intent=transcription", ssl=proxy.trust, origin=proxy.url) as call:
        await call.append(turn(TEXT))
        heard = (await call.until(COMPLETED))[-1]["transcript"]
    assert support.words(heard) == support.words(TEXT)


def test_events_come_while_they_are_made_and_a_hang_up_gets_through(proxy, server):
    body = {"prompt": "Once", "max_tokens": 4000, "ignore_eos": True, "stream": True}
    with proxy.http.stream("POST", "/v1/completions", json=body) as reply:
        lines = reply.iter_lines()
        assert next(lines).startswith("data: ") and server.load()["running"] == 1
    server.wait_until_idle()


def test_an_upload_may_be_larger_than_nginx_allows_by_default(proxy):
    file = sound_file(np.concatenate([support.speak(TEXT), support.silence(40)]))
    reply = proxy.http.post("/v1/audio/transcriptions", files={"file": file})
    assert len(file) > 2**20 and support.words(reply.json()["text"]) == support.words(TEXT)
