import json
import os
import subprocess
import wave
from pathlib import Path

from tests.clients.fixtures import GERMAN, GREETING, RATE, STOPPED, running, speech


def test_the_openai_package_for_node_works_over_local_tls(tmp_path, monkeypatch):
    with wave.open(str(tmp_path / "clip.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(b"".join(speech("Please close the door.")))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with running("--tls") as antiphon:
        [authority] = tmp_path.rglob("authority.crt")
        command = [
            "node",
            Path(__file__).with_suffix(".js"),
            antiphon.base_url,
            tmp_path / "clip.wav",
        ]
        env = os.environ | {"NODE_EXTRA_CA_CERTS": str(authority)}
        got = json.loads(subprocess.check_output(command, env=env, timeout=150))
    assert got["upload"] == "Please close the door." and got["spoken"] == GREETING
    assert "(?!" in got["pattern"] and got["call"]["name"] == "send_mail"
    assert list(json.loads(got["call"]["arguments"])) == ["to"]
    assert got["counted"] == got["read"] and got["moderation"] == "not_supported"
    assert got["aloud"][0] == GREETING and got["aloud"][1] > RATE and got["again"] == STOPPED
    assert (got["translated"], got["notice"]) == (GERMAN, "voice_not_found")
