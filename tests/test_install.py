"""The package as users get it, installed and run outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys

import httpx
import pytest
import soundfile
import yaml

from tests import support

pytestmark = pytest.mark.slow

TEXT = "Please turn on the kitchen light."


def pip(*arguments, **env):
    subprocess.run(
        [sys.executable, "-m", "pip", "-q", *arguments], check=True, env=os.environ | env
    )


def only_from(site):
    """With -S, no .pth file leads back to the checkout; dependencies come from our path."""
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    return {"PYTHONPATH": os.pathsep.join([str(site), *libraries])}


def exercise(site, folder, monkeypatch):
    """Serve from `site` alone, and return the server's log and its speech model's card."""
    monkeypatch.chdir(folder)
    soundfile.write("clip.wav", support.speak(TEXT), 16_000)
    flags = *support.NO_MODELS, "--speech-model", support.SPEECH_MODEL
    with support.serve(*flags, env=only_from(site), python=[sys.executable, "-S"]) as server:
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


def test_the_image_s_files_install_and_serve_as_a_pod_would_run_them(tmp_path, monkeypatch):
    source, root = tmp_path / "source", support.ROOT
    source.mkdir()
    for name in re.findall(r"^!(.+)", (root / ".dockerignore").read_text(), re.M):
        if (root / name).is_dir():
            shutil.copytree(root / name, source / name, ignore=shutil.ignore_patterns("*.so"))
        else:
            shutil.copy(root / name, source)
    pip("install", "--no-deps", "--target", tmp_path / "site", source)

    _, deployment, _ = yaml.safe_load_all((root / "examples/kubernetes.yaml").read_text())
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    command, *flags = container["args"]
    env = {variable["name"]: "secret" for variable in container["env"]}
    env |= {"ANTIPHON_PORT": "tcp://10.0.0.1:8000", "ANTIPHON_SERVICE_HOST": "10.0.0.1"}
    dockerfile = (root / "Dockerfile").read_text().replace("\\\n", "")
    _, *check = json.loads(re.search(r"HEALTHCHECK .* CMD (.*)", dockerfile)[1])

    def is_healthy(url):
        asked = [part.replace("http://127.0.0.1:8000", url) for part in check]
        return subprocess.run([sys.executable, *asked], capture_output=True).returncode == 0

    monkeypatch.chdir(tmp_path)
    env |= only_from(tmp_path / "site")
    with support.serve(*support.NO_MODELS, *flags, env=env, python=[sys.executable, "-S"]) as pod:
        assert command == "serve" and is_healthy(pod.url)
        assert httpx.get(pod.url + container["readinessProbe"]["httpGet"]["path"]).is_success
        assert httpx.get(f"{pod.url}/v1/models").status_code == 401
    assert not is_healthy(pod.url)
