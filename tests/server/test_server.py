"""How the process starts and ends, and its TLS."""

import asyncio
import contextlib
import json
import shutil
import signal
import socket
import subprocess
import sys
import time

import httpx
import psutil
import pytest
from websockets.exceptions import InvalidStatus

from antiphon.cli.main import main
from antiphon.errors import StartupError
from tests import fakes, support
from tests.media import sound_file
from tests.realtime.wire import COMPLETED, RATE, listening, session, turn
from tests.server.certificates import self_signed

TEXT = "Please turn on kitchen light."
ENDLESS = {"prompt": "Once", "max_tokens": 100_000, "ignore_eos": True}
SABOTAGED = """
import sys, time
from antiphon.cli.main import main
from antiphon.engine.core import EngineCore
EngineCore.step = lambda *_, **__: {}
sys.exit(main(sys.argv[3:]))
"""

LOADING = """
import sys, torch
from antiphon.cli.main import main
from antiphon.engine.core import EngineCore
def load(*_):
    print("loading", flush=True)
    while True:
        torch.ones(300, 300) @ torch.ones(300, 300)
EngineCore.__init__ = load
sys.exit(main(sys.argv[1:]))
"""


def eventually(check):
    deadline = time.monotonic() + 30
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.02)


async def last_words(call):
    heard = (await call.until(COMPLETED))[-1]["transcript"]
    await call.socket.wait_closed()
    return support.words(heard), call.socket.close_code


async def test_sigterm_lets_callers_go_on_until_its_time_is_up():
    speech = fakes.tones(0.3, TEXT, rate=RATE)
    with fakes.serve("--chat-model", fakes.chat_model(), "--drain-seconds", 6) as server:
        http = httpx.AsyncClient(base_url=server.url, timeout=60)
        async with http, session(server, "?intent=transcription") as call:
            whole, streamed = (
                asyncio.create_task(http.post("/v1/completions", json=ENDLESS | {"stream": stream}))
                for stream in (False, True)
            )
            await asyncio.to_thread(eventually, lambda: server.load()["running"] == 2)
            server.process.terminate()
            eventually(lambda: httpx.get(f"{server.url}/health").status_code == 503)

            late = await http.post("/v1/completions", json=ENDLESS)
            assert late.status_code == 503 and late.headers["retry-after"]
            with pytest.raises(InvalidStatus, match="503"):
                async with session(server):
                    pass

            await call.append(speech)  # and is never committed
            assert await last_words(call) == (support.words(TEXT), 1001)
            assert (await whole).status_code == 503
            *_, error, done = (await streamed).text.split("data: ")
            assert json.loads(error)["error"]["code"] == "server_shutting_down" and "DONE" in done
        assert server.process.wait(30) == 0 and "Traceback" not in server.log


@pytest.mark.slow
async def test_ctrl_c_skips_the_drain_and_leaves_nothing_behind():
    flags = ("--speech-model", support.SPEECH_MODEL, "--drain-seconds", 1000)
    with support.serve(*support.NO_MODELS, *flags, env={"ANTIPHON_MAX_LIVE_STREAMS": ""}) as server:
        assert server.load()["stream_capacity"] >= 4
        async with session(server, "?intent=transcription") as call:
            await call.append(turn("Please close the door.", pause=0))
            await call.caught_up()
            children = psutil.Process(server.process.pid).children(recursive=True)
            server.process.send_signal(signal.SIGINT)
            assert await last_words(call) == (support.words("Please close the door."), 1001)
        assert server.process.wait(30) == 130 and "Traceback" not in server.log
        assert not any(child.is_running() for child in children)


@pytest.mark.slow
async def test_audio_that_a_stop_leaves_unheard_is_reported_in_both_dialects():
    manual = listening(turn_detection=None)
    with fakes.serve("--drain-seconds", 0, "--enable-controls") as server:
        async with (
            session(server, "?intent=transcription", settings=manual) as call,
            session(server, strict=False) as vllm,
            httpx.AsyncClient(base_url=server.url) as http,
        ):
            await vllm.send("session.update", model="tones")
            (await http.post("/pause?mode=keep")).raise_for_status()
            for client in (call, vllm):
                await client.append(fakes.hum(TEXT, RATE))
                await client.send(
                    "input_audio_buffer.commit", **{"final": True} if client is vllm else {}
                )
            [*_, committed] = await call.until("input_audio_buffer.committed")
            server.process.terminate()

            *_, failed, error = await call.until("error")
            assert failed["type"].endswith(".failed") and failed["item_id"] == committed["item_id"]
            assert error["error"]["code"] == "server_shutting_down"
            assert (await vllm.until("error"))[-1]["code"] == "server_shutting_down"
        assert server.process.wait(30) == 0 and "Traceback" not in server.log


def test_a_drain_waits_until_a_background_response_can_be_fetched():
    flags = ("--chat-model", fakes.chat_model(), "--drain-seconds", 300)
    body = {"input": "Hi", "background": True, "max_output_tokens": 2000, "ignore_eos": True}
    with support.serve(*support.NO_MODELS, *flags) as server:
        url = f"{server.url}/v1/responses"
        url += "/" + httpx.post(url, json=body | {"temperature": 0}).json()["id"]
        server.process.terminate()
        eventually(lambda: httpx.get(url).json()["status"] not in ("queued", "in_progress"))
        assert httpx.get(url).json()["usage"]["output_tokens"] == 2000
        assert server.process.wait(30) == 0


@contextlib.contextmanager
def interrupted_while_loading(*arguments, cwd=None):
    """The block runs while models load. Ctrl-C must then end the command without a word."""
    command = [sys.executable, "-c", LOADING, *arguments]
    with subprocess.Popen(
        command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            assert b"loading\n" in process.stdout  # reads up to that line
            yield
            process.send_signal(signal.SIGINT)
            assert (process.wait(30), process.stdout.read()) == (130, b"")
        finally:
            process.kill()


@pytest.mark.slow
def test_while_models_load_the_port_is_closed_and_ctrl_c_is_quiet():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    with (
        interrupted_while_loading("serve", "--port", str(address[1])),
        pytest.raises(ConnectionRefusedError),
    ):
        socket.create_connection(address)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["transcribe a.wav", "run-batch -i in.jsonl -o out.jsonl"])
def test_ctrl_c_is_quiet_while_other_commands_load(tmp_path, command):
    line = {"custom_id": "a", "method": "POST", "url": "/v1/completions", "body": {"prompt": "A"}}
    (tmp_path / "in.jsonl").write_text(json.dumps(line))
    (tmp_path / "a.wav").write_bytes(sound_file(support.silence(1)))
    with interrupted_while_loading(*command.split(), cwd=tmp_path):
        pass


def test_a_failure_to_start_is_a_line_of_the_json_log():
    flags = "--log-format", "json", "--ssl-certfile", "missing.pem"
    done = subprocess.run([sys.executable, "-m", "antiphon", "serve", *flags], capture_output=True)
    *_, last = map(json.loads, done.stderr.splitlines())
    assert done.returncode == 1 and "missing.pem" in last["message"]


@pytest.mark.slow
@pytest.mark.parametrize(("step", "cause"), [("1 / 0", "died"), ("time.sleep(999)", "stuck")])
async def test_a_lost_engine_fails_its_callers_and_ends_the_process(step, cause):
    python = (sys.executable, "-c", SABOTAGED.format(step))
    flags = (*support.NO_MODELS, "--enable-controls", "--max-step-seconds", 0.5)
    with support.serve(*flags, python=python) as server:
        async with httpx.AsyncClient(base_url=server.url) as http, session(server) as call:
            reply = await http.get("/is_paused", timeout=30)
            assert reply.status_code == 503 and cause in reply.text
            assert (await http.get("/health")).status_code == 503
            await call.socket.wait_closed()
            assert call.socket.close_code == 1011
        assert server.process.wait(30) == 1 and cause in server.log


async def test_a_renewed_certificate_is_served_without_dropping_a_call(tmp_path):
    certificate, key, old = self_signed(tmp_path, "old")
    new_certificate, new_key, new = self_signed(tmp_path, "new")
    flags = ("--ssl-certfile", certificate, "--ssl-keyfile", key, "--drain-seconds", 1000)
    with support.serve(*support.NO_MODELS, *flags) as server:
        async with session(server, ssl=old) as call, httpx.AsyncClient(verify=old) as trusts_old:
            shutil.copy(new_certificate, certificate)
            eventually(lambda: "The old certificate stays" in server.log)
            assert (await trusts_old.get(f"{server.url}/health")).status_code == 200

            shutil.copy(new_key, key)
            eventually(lambda: "Loaded the new certificate" in server.log)
            async with session(server, ssl=new):
                server.process.terminate()
                await call.update(instructions="Still here.")
        assert server.process.wait(30) == 0  # as soon as the last caller has left


@pytest.mark.parametrize(("text", "cause"), [(None, "No such file"), ("junk", "PEM certificate")])
def test_a_bad_certificate_ends_in_one_line(tmp_path, capsys, text, cause):
    if text:
        (tmp_path / "a.pem").write_text(text)
    assert main(["serve", "--port", "0", "--ssl-certfile", str(tmp_path / "a.pem")]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line and "a.pem" in line


@pytest.mark.parametrize(
    ("flags", "refused"),
    [
        (["--host", "0.0.0.0"], True),
        (["--host", "0.0.0.0", "--api-key", "k"], False),
        (["--host", "0.0.0.0", "--allow-anonymous"], False),
        ([], False),
    ],
)
def test_listening_beyond_loopback_needs_a_key_or_a_flag(monkeypatch, capsys, flags, refused):
    def refuse(*_):
        raise StartupError("far enough")

    monkeypatch.setattr("antiphon.cli.serve._bind", refuse)
    assert main(["serve", *flags]) == 1
    assert ("--allow-anonymous" if refused else "far enough") in capsys.readouterr().err
