import os
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from antiphon.cli.main import main
from antiphon.config import flags
from antiphon.config.models import SpeechArgs
from antiphon.config.settings import Settings
from antiphon.errors import RequestError, StartupError
from antiphon.models.files import hub
from antiphon.runtime.catalog import Catalog, ServedModel
from tests import support


@pytest.fixture
def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def last_words(capsys, *flags):
    assert main(["serve", "--port", "0", *support.NO_MODELS, *flags]) == 1
    [line] = capsys.readouterr().err.splitlines()
    return line


def test_a_taken_port_ends_in_one_line(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = last_words(capsys, "--port", str(taken.getsockname()[1]))
    assert "in use" in line and "--port" in line


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--speech-model", "./no/such/folder"], "neither a folder nor a hub id"),
        (["--speech-model", support.CHAT_MODEL], "must be a Whisper"),
        (["--quantization", "awq"], "choose from auto, int8, int4, none"),
    ],
)
def test_a_bad_setting_ends_in_one_line(capsys, flags, cause):
    assert cause in last_words(capsys, *flags)


def test_flags_are_also_variables(capsys, monkeypatch):
    monkeypatch.setenv("ANTIPHON_MAX_NUM_SEQS", "0")
    assert "max_num_seqs must be at least 1" in last_words(capsys)


def test_a_bad_variable_stops_only_a_command_that_would_use_it(capsys, monkeypatch):
    monkeypatch.setenv("ANTIPHON_MAX_NUM_SEQS", "many")
    assert "ANTIPHON_MAX_NUM_SEQS cannot be 'many'" in last_words(capsys)
    assert main(["download", *support.NO_MODELS, "--max-num-seqs", "2"]) == 0
    with pytest.raises(SystemExit, match="0"):
        main(["serve", "--help"])


def test_the_address_that_kubernetes_gives_a_service_of_our_name_is_no_port(monkeypatch):
    monkeypatch.setenv("ANTIPHON_PORT", "tcp://10.0.0.1:9000")
    assert main(["download", *support.NO_MODELS]) == 0
    assert flags.with_variables(Settings, {}) == {}
    monkeypatch.setenv("ANTIPHON_PORT", "9000")
    assert flags.with_variables(Settings, {}) == {"port": 9000}


def test_the_start_tells_its_progress_with_times_and_then_names_each_model(server):
    first, *rest = server.log.splitlines()
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d+ INFO Antiphon \S+ is starting", first)
    for name in (support.SPEECH_MODEL, support.CHAT_MODEL, support.VOICE):
        loaded, welcomed = [line for line in rest if name in line and "Fetching" not in line][:2]
        assert " INFO Loaded " in loaded and " model " in welcomed
    assert re.search(r"Chat model +\S+, on cpu, \w+ kernels, 8192 tokens", server.log)


@pytest.mark.parametrize("flag", ["api-key", "admin-key"])
def test_an_empty_key_is_refused_as_it_would_let_everyone_in(capsys, monkeypatch, flag):
    assert f"--{flag} cannot be empty" in last_words(capsys, f"--{flag}", "")
    monkeypatch.setenv(f"ANTIPHON_{flag.replace('-', '_').upper()}", "new,")
    assert f"--{flag} cannot be empty" in last_words(capsys)
    monkeypatch.setenv(f"ANTIPHON_{flag.replace('-', '_').upper()}", "")
    assert "is set but empty" in last_words(capsys)


@pytest.mark.slow
def test_without_a_network_only_a_cached_model_starts(closed_port):
    hub.fetch(support.SPEECH_MODEL)
    offline = {"HF_ENDPOINT": f"http://127.0.0.1:{closed_port}"}
    command = [sys.executable, "-m", "antiphon", "serve", "--port", "0", *support.NO_MODELS]
    failed = subprocess.run(
        [*command, "--speech-model", "some/whisper"],
        env=os.environ | offline,
        capture_output=True,
        text=True,
    )
    [line] = [line for line in failed.stderr.splitlines() if " INFO " not in line]
    assert failed.returncode == 1 and "some/whisper" in line and "network" in line

    with support.serve(
        *support.NO_MODELS, "--speech-model", support.SPEECH_MODEL, env=offline
    ) as server:
        assert httpx.get(f"{server.url}/health").status_code == 200
        reply = httpx.post(f"{server.url}/v1/completions", json={"prompt": "Hi"})
        assert reply.status_code == 404 and "--chat-model" in reply.text
        server.process.send_signal(signal.SIGINT)
        server.process.wait(30)
        assert "Traceback" not in server.log


def test_a_crash_of_the_process_leaves_a_trace_in_the_log():
    code = "import os, resource, sys; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); "
    code += "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    with support.serve(*support.NO_MODELS, python=(sys.executable, "-c", code)) as server:
        server.process.send_signal(signal.SIGSEGV)
        assert server.process.wait(60) == -signal.SIGSEGV
        assert "Segmentation fault" in server.log and "serve.py" in server.log


def test_help_does_not_load_torch():
    program = "import sys, antiphon.cli.main as c; c._parser(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_models_are_listed_with_the_speech_model_first(client):
    assert [model.id for model in client.models.list()][:2] == [
        support.SPEECH_MODEL,
        support.CHAT_MODEL,
    ]
    assert client.models.retrieve("whisper-1").id == support.SPEECH_MODEL


def test_a_model_is_found_by_id_alias_or_the_name_at_openai():
    served = [ServedModel("a/b", "speech", "speech"), ServedModel("c/d", "chat", "chat")]
    catalog = Catalog(served, ["any", "mine=c/d"])
    for name in (None, "a/b", "any", "gpt-4o-transcribe"):
        assert catalog.resolve(["speech"], name).id == "a/b"
    assert {catalog.resolve(["chat"], name).id for name in ("any", "mine", "gpt-4o")} == {"c/d"}
    with pytest.raises(RequestError, match=r"a/b.*c/d.*--model-alias"):
        catalog.resolve(["speech"], "mine")
    with pytest.raises(StartupError, match="names no served model"):
        Catalog(served[:1], ["mine=c/d"])


@pytest.mark.parametrize(
    ("typed", "id"),
    [
        ("large-v3", "openai/whisper-large-v3"),
        ("turbo", "openai/whisper-large-v3-turbo"),
        ("tiny.en", "openai/whisper-tiny.en"),
        ("distil-large-v3", "distil-whisper/distil-large-v3"),
        ("Systran/faster-whisper-small", "openai/whisper-small"),
        ("Systran/faster-distil-whisper-small.en", "distil-whisper/distil-small.en"),
        ("someone/large-v3", "someone/large-v3"),
        ("medium", "medium"),  # a folder of that name comes first
    ],
)
def test_faster_whisper_s_names_stand_for_the_originals(typed, id, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "medium").mkdir()
    assert SpeechArgs(speech_model=typed).speech_model == id
    assert Catalog([ServedModel(id, "speech", "speech")], []).find(["speech"], typed)
