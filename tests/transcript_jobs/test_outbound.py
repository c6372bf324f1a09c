"""Every request here goes to a server that the test has started on loopback."""

import json
import logging
import socket
import ssl
import threading

import pytest
import trustme

from antiphon.config.storage import HostRule, StorageArgs
from antiphon.errors import StartupError
from antiphon.runtime.transcript_jobs import outbound, webhooks
from tests.transcript_jobs.support import (
    FOX,
    Decoder,
    eventually,
    on_disk,
    other_server,
    serving,
    wav,
)

SECRET = {"webhook_auth_header_name": "X-Secret", "webhook_auth_header_value": "open sesame"}


def files(path):
    if path.startswith("/to/"):
        return 307, {"location": path.removeprefix("/to/")}, b""
    if path == "/loop":
        return 302, {"location": "/loop"}, b""
    return {"/fox": (200, {}, wav(FOX)), "/big": (200, {}, bytes(10**6))}.get(path, (404, {}, b""))


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """The names that were looked up. Each has the address of loopback."""
    asked, real = [], socket.getaddrinfo

    def resolve(host, *more, **named):
        asked.append(host)
        return real("127.0.0.1", *more, **named)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return asked


def test_audio_comes_only_from_listed_hosts_also_after_a_redirect(tmp_path, lookups):
    with other_server(files) as listed, other_server(files) as other:
        port = listed.server_port
        hosts = [listed.host, f"*.lan.test:{port}=127.0.0.0/8", "public.test"]
        with serving(tmp_path, audio_url_hosts=hosts, max_upload_bytes=10**5) as jobs:
            url = f"http://{listed.host}"
            for good in (
                f"{url}/fox",
                f"{url}/to//fox",
                f"{url}/to/http://nas.lan.test:{port}/fox",
            ):
                assert jobs.transcribe(good)["text"] == FOX
            # Its name was looked up once, and the connection went to that very address.
            assert lookups.count("nas.lan.test") == 1
            assert listed.seen[-1].headers["host"] == f"nas.lan.test:{port}"
            for bad, cause in {
                f"{url}/to/http://{other.host}/fox": "does not list 127.0.0.1",
                f"{url}/to/http://unlisted.test:{port}/fox": "does not list unlisted.test",
                f"{url}/to/http://public.test:{other.server_port}/fox": "HOST=NETWORK",
                f"http://public.test:{other.server_port}/fox": "HOST=NETWORK",
                f"{url}/to/ftp://{listed.host}/fox": "no http or https URL",
                f"{url}/loop": "redirects more than 5",
                f"{url}/absent": "status 404",
                f"{url}/big": "--max-upload-bytes",
            }.items():
                assert cause in jobs.transcribe(bad)["error"]
            page = jobs.call("GET", params={"status": "completed"}).json()["transcripts"]
            assert page[0]["audio_url"] == good
            zoned = jobs.order(f"http://[::1%.lan.test]:{port}/fox")  # an address, and no name
            assert "no http or https URL" in zoned.json()["error"]
            assert "--webhook-hosts" in jobs.order(good, webhook_url=url).json()["error"]
            assert not other.seen and "unlisted.test" not in lookups
            eventually(lambda: b"RIFF" not in on_disk(tmp_path))


def test_a_certificate_is_checked_against_the_name(tmp_path, monkeypatch):
    authority, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("right.test").configure_cert(
        tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    )
    authority.configure_trust(trusting)
    monkeypatch.setattr(outbound, "_tls_context", lambda: trusting)
    with (
        other_server(files, tls) as server,
        serving(tmp_path, audio_url_hosts=["*.test=127.0.0.1"]) as jobs,
    ):
        assert jobs.transcribe(f"https://right.test:{server.server_port}/fox")["text"] == FOX
        wrong = jobs.transcribe(f"https://wrong.test:{server.server_port}/fox")
        assert "CERTIFICATE_VERIFY_FAILED" in wrong["error"]


def test_a_download_is_tried_again_but_not_made_twice(tmp_path):
    answers = [(200, {}, wav(FOX)), (502, {}, b"")]
    with other_server(lambda _: answers.pop()) as server:
        with serving(tmp_path, decoder := Decoder(0), audio_url_hosts=[server.host]) as jobs:
            id = jobs.submit(f"http://{server.host}/fox")
            eventually(lambda: decoder.open)
        with serving(tmp_path, audio_url_hosts=[server.host]) as jobs:
            assert (jobs.ended(id)["text"], len(server.seen)) == (FOX, 2)


@pytest.mark.parametrize(
    ("rule", "allowed", "refused"),
    [
        ("a.test", "93.184.216.34 2606:2800::1", "127.0.0.1 10.0.0.1 169.254.0.1 224.0.0.1 ::1"),
        ("*", "64:ff9b::5db8:d822", "::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 100.64.0.1 ::"),
        ("a.test=10.0.0.0/8", "10.1.2.3", "192.168.0.1 93.184.216.34"),
        ("localhost:80", "127.0.0.1 ::1", "10.0.0.1"),
        ("[0::1]:80", "::1", "127.0.0.1"),
    ],
)
def test_a_rule_allows_public_addresses_or_those_that_it_names(rule, allowed, refused):
    parsed = HostRule.parse("--flag", rule)
    assert list(filter(parsed.allows, f"{allowed} {refused}".split())) == allowed.split()


@pytest.mark.parametrize("rule", ["https://a.test", "a.test=lan", ""])
def test_a_rule_that_cannot_be_read_stops_the_start(rule):
    with pytest.raises(StartupError, match="--webhook-hosts takes HOST"):
        StorageArgs(data_dir="unused", webhook_hosts=(rule,))


def test_a_webhook_is_retried_across_a_restart_and_its_secret_stays_one(
    tmp_path, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG, "antiphon")
    monkeypatch.setattr(webhooks, "RETRY_SECONDS", [0.05] * 10_000)
    status = [500]
    with other_server(lambda _: (*status, {}, b"")) as server:
        with serving(tmp_path, webhook_hosts=[server.host]) as jobs:
            shown = jobs.order(webhook_url=f"http://{server.host}/hook?n=1", **SECRET)
            id = shown.json()["id"]
            eventually(
                lambda: jobs.get(id).json()["webhook_status_code"] == 500 and server.seen[1:]
            )
        status[0] = 204
        with serving(tmp_path, webhook_hosts=[server.host]) as jobs:
            eventually(lambda: jobs.get(id).json()["webhook_status_code"] == 204)
            eventually(lambda: b"sesame" not in on_disk(tmp_path))
            assert jobs.get(id).json()["webhook_auth"] is True
            assert "sesame" not in shown.text + jobs.get(id).text + caplog.text
    last = server.seen[-1]
    assert (last.path, last.headers["x-secret"]) == ("/hook?n=1", "open sesame")
    assert json.loads(last.body) == {"transcript_id": id, "status": "completed"}


def test_a_webhook_does_not_wait_for_another_that_gets_no_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(webhooks, "_TIMEOUT_SECONDS", 600)
    asked, answers = threading.Event(), threading.Event()

    def answer(path):
        if path == "/slow":
            asked.set()
            answers.wait()
        return 200, {}, b""

    with other_server(answer) as server, serving(tmp_path, webhook_hosts=[server.host]) as jobs:
        try:
            slow = jobs.submit(webhook_url=f"http://{server.host}/slow")
            eventually(asked.is_set)
            quick = jobs.submit(webhook_url=f"http://{server.host}/quick")
            eventually(lambda: jobs.get(quick).json()["webhook_status_code"])
        finally:
            answers.set()
        eventually(lambda: jobs.get(slow).json()["webhook_status_code"])
    assert [each.path for each in server.seen] == ["/quick", "/slow"]


def test_a_webhook_s_secret_follows_no_redirect_to_another_origin(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(webhooks, "RETRY_SECONDS", [0.0, 0.0])
    with (
        other_server(files) as first,
        other_server(files) as second,
        serving(tmp_path, webhook_hosts=[first.host, second.host]) as jobs,
    ):
        url = f"http://{first.host}/to/http://{second.host}/absent"
        jobs.submit(b"no audio", webhook_url=url, **SECRET)
        eventually(lambda: "abandoned" in caplog.text)
        for name, value in (("Host", "a.test"), ("X-Secret", "open\r\nsesame"), ("X", "")):
            header = dict(zip(SECRET, (name, value), strict=True))
            refusal = jobs.order(webhook_url=url, **header).json()["error"]
            assert refusal.startswith("webhook_auth_header_") and "sesame" not in refusal
    assert [each.headers["x-secret"] for each in first.seen] == ["open sesame"] * 3
    assert [each.headers["x-secret"] for each in second.seen] == [None] * 3
    assert json.loads(second.seen[0].body)["status"] == "error"
