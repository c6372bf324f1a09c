"""The package as users get it, installed and run outside the checkout."""

import os
import subprocess
import sys

import httpx
import pytest
import soundfile

from tests import support

pytestmark = pytest.mark.slow

TEXT = "Please turn on the kitchen light."


def pip(*arguments, **env):
    subprocess.run(
        [sys.executable, "-m", "pip", "-q", *arguments], check=True, env=os.environ | env
    )


def exercise(site, folder, monkeypatch):
    """Serve from `site` alone, and return the server's log and its speech model's card."""
    monkeypatch.chdir(folder)
    soundfile.write("clip.wav", support.speak(TEXT), 16_000)
    flags = *support.NO_MODELS, "--speech-model", support.SPEECH_MODEL
    # With -S, no .pth file leads back to the checkout; dependencies come from our path.
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    env = {"PYTHONPATH": os.pathsep.join([str(site), *libraries])}
    with support.serve(*flags, env=env, python=[sys.executable, "-S"]) as server:
        assert "<script" in httpx.get(server.url).text
        assert httpx.get(f"{server.url}/web/main.js").is_success
        files = {"file": (folder / "clip.wav").read_bytes()}
        reply = httpx.post(f"{server.url}/v1/audio/transcriptions", files=files, timeout=60)
        assert support.words(reply.json()["text"]) == support.words(TEXT)
        return server.log, httpx.get(f"{server.url}/v1/models").json()["data"][0]


def test_a_wheel_built_from_the_sdist_serves_with_its_kernels(tmp_path, monkeypatch):
    subprocess.run(["git", "clone", "-q", support.ROOT, tmp_path / "clone"], check=True)
    subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, tmp_path / "clone"], check=True)
    pip("install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl"))
    _, card = exercise(tmp_path / "site", tmp_path, monkeypatch)
    assert card["kernels"] != "torch" and card["quantization"] == "int8"


def test_a_git_url_installs_without_a_compiler_and_serves_on_the_reference(tmp_path, monkeypatch):
    url = f"git+{support.ROOT.as_uri()}"
    pip(
        "install",
        "--no-deps",
        "--no-cache-dir",
        "--target",
        tmp_path / "site",
        url,
        CC="no-such-compiler",
    )
    log, card = exercise(tmp_path / "site", tmp_path, monkeypatch)
    assert card["kernels"] == "torch" and "C compiler" in log
