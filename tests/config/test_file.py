"""`--config FILE`, and the order of `--help`."""

import re

import pytest

from antiphon.cli import serve
from antiphon.cli.main import main
from antiphon.cli.main_model import settings_of
from tests.support import CHAT_MODEL, SPEECH_MODEL

FILE = """# Café
port: 9001
max_num_seqs: 7
api-key: [010, "-b"]
default-language: no
enable-prefix-caching: false
default-chat-template-kwargs:
  enable_thinking: false
"""


@pytest.fixture
def start(tmp_path, monkeypatch, capsys):
    """The settings that a file and some flags give, or else the error."""
    found = []
    monkeypatch.setattr(serve, "run", lambda args: found.append(settings_of(args)) or 0)

    def start(text, *flags, encoding="utf-8"):
        (tmp_path / "c.yaml").write_text(text, encoding=encoding)
        failed = main(["serve", *flags, "--config", str(tmp_path / "c.yaml")])
        return capsys.readouterr().err if failed else found[-1]

    return start


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_sets_flags_of_every_shape_however_it_was_saved(start, encoding, newline):
    given = start(FILE.replace("\n", newline), encoding=encoding)
    assert (given.port, given.engine.max_num_seqs, given.api_key) == (9001, 7, ("010", "-b"))
    assert given.speech.default_language == "no" and not given.engine.enable_prefix_caching
    assert given.chat.default_chat_template_kwargs == {"enable_thinking": False}


def test_a_flag_wins_over_the_file_and_the_file_over_a_variable(start, monkeypatch):
    monkeypatch.setenv("ANTIPHON_MAX_NUM_SEQS", "3")
    monkeypatch.setenv("ANTIPHON_MAX_SESSIONS", "4")
    given = start(FILE, "--port", "8000", "--api-key", "c")
    assert (given.port, given.api_key) == (8000, ("c",))
    assert (given.engine.max_num_seqs, given.sessions.max_sessions) == (7, 4)
    assert start("model: tiny").speech.speech_model == SPEECH_MODEL
    assert start("model: tiny", CHAT_MODEL).chat_model == CHAT_MODEL
    assert not start("model: tiny", "--speech-model", "none").has_speech
    assert not start("enable-log-requests: true", "--disable-log-requests").engine.logs_requests
    assert not start("disable-log-requests: no", "--no-enable-log-requests").engine.logs_requests


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("por: 1", "por is no setting"),
        ("max_num_seqs: 1\nmax-num-seqs: 2", "max-num-seqs is repeated"),
        ("api-key:", "api-key needs a value"),
        ("api-key: []", "api-key needs a value"),
        ("port: [1, 2]", "port needs a value"),
        ("tls: maybe", "tls must be true or false"),
        ("api-key: [a, null]", "api-key needs a value"),
        ("api-key: ${KEY}", "none is expanded"),
        ("port: abc", "c.yaml: argument --port"),
        ("- port", "lines such as"),
        ("port: [", "line 1"),
        ("cpu-offload-gb: 4", "cpu_offload_gb cannot be used"),
    ],
)
def test_a_mistake_is_named(start, text, cause):
    assert cause in start(text)


def test_help_shows_the_common_flags_before_the_groups(capsys):
    with pytest.raises(SystemExit):
        main(["serve", "--help"])
    page = capsys.readouterr().out
    common, *groups = re.split(r"^\w.*:$", page.partition("\noptions:")[2], flags=re.M)
    assert "--speech-model" in common and "--ray-address" not in common and len(groups) > 8
