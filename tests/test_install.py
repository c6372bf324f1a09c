"""The package as users get it, installed and run outside the checkout."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tomllib

import httpx
import pytest
import soundfile
import yaml

from antiphon.kernels import cpu
from tests import support

pytestmark = pytest.mark.slow

TEXT = "Please turn on the kitchen light."
LIBRARIES = [path for path in sys.path if path.endswith("site-packages")]
NO_COMPILER = {"CC": "no-such-compiler"}


def pip(*arguments, **env):
    subprocess.run(
        [sys.executable, "-m", "pip", "-q", *arguments], check=True, env=os.environ | env
    )


def only_from(site):
    """With -S, no .pth file leads back to the checkout; dependencies come from our path."""
    return {"PYTHONPATH": os.pathsep.join([str(site), *LIBRARIES])}


def exercise(folder, monkeypatch, **how):
    """Serve outside the checkout, and return the server's log and its speech model's card."""
    monkeypatch.chdir(folder)
    soundfile.write("clip.wav", support.speak(TEXT), 16_000)
    flags = *support.NO_MODELS, "--speech-model", support.SPEECH_MODEL
    with support.serve(*flags, **how) as server:
        assert "<script" in httpx.get(server.url).text
        assert httpx.get(f"{server.url}/web/main.js").is_success
        files = {"file": (folder / "clip.wav").read_bytes()}
        reply = httpx.post(f"{server.url}/v1/audio/transcriptions", files=files, timeout=60)
        assert support.words(reply.json()["text"]) == support.words(TEXT)
        return server.log, httpx.get(f"{server.url}/v1/models").json()["data"][0]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    subprocess.run(["git", "clone", "-q", support.ROOT, folder], check=True)
    return folder


def test_no_wheel_is_made_if_any_kernels_fail_to_build(clone):
    make = ["make", "wheel", f"PYTHON={sys.executable}", "CC=false"]
    done = subprocess.run(make, cwd=clone, capture_output=True, text=True)
    assert done.returncode and "building 'antiphon.kernels._portable'" in done.stdout
    assert not list(clone.glob("dist/*.whl"))


def test_the_wheel_has_all_kernels_and_runs_the_fastest_with_no_compiler(
    clone, tmp_path, monkeypatch
):
    """It is built from the sdist, so that has all its files too. No other test compiles."""
    subprocess.run(["make", "wheel", f"PYTHON={sys.executable}"], cwd=clone, check=True)
    [wheel] = clone.glob("dist/*.whl")
    assert re.search(rf"-cp311-abi3-(manylinux|macosx)[\d_]+{platform.machine()}\b", wheel.name)

    site, no_programs = tmp_path / "site", {"PATH": str(tmp_path / "nothing")}
    pip("install", "--no-deps", "--target", site, wheel, **no_programs)
    assert (site / "antiphon/asr/primer.flac").is_file()
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        built = {path.name[1:].split(".")[0] for path in site.glob("antiphon/kernels/*.so")}
        assert built == set(cpu.INSTRUCTION_SETS) - {"neon", "i8mm"}

    env = only_from(site) | no_programs
    _, card = exercise(tmp_path, monkeypatch, env=env, python=[sys.executable, "-S"])
    assert card["kernels"] == cpu.supported()[0] and card["quantization"] == "int8"


def test_uv_installs_a_git_url_as_a_tool_even_without_a_compiler(tmp_path, monkeypatch):
    """The dependencies are ours, since uv would download torch's CUDA build."""
    project = tomllib.loads((support.ROOT / "pyproject.toml").read_text())["project"]
    names = [re.match(r"[\w-]+", each)[0] for each in project["dependencies"]]
    (tmp_path / "excludes.txt").write_text("\n".join(names))
    command = [sys.executable, "-m", "uv", "tool", "install", "--no-cache"]
    command += ["--python", sys.executable, "--excludes", tmp_path / "excludes.txt"]
    places = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    url = f"git+{support.ROOT.as_uri()}"
    subprocess.run([*command, url], check=True, env=os.environ | places | NO_COMPILER)
    [site] = tmp_path.glob("tools/antiphon/lib/*/site-packages")
    (site / "dependencies.pth").write_text("\n".join(LIBRARIES))

    monkeypatch.delenv("PYTHONPATH", raising=False)
    assert "serve" in subprocess.check_output([tmp_path / "bin/antiphon", "--help"], text=True)
    log, card = exercise(tmp_path, monkeypatch, python=[tmp_path / "tools/antiphon/bin/python"])
    assert card["kernels"] == "torch" and "C compiler" in log


def test_the_image_s_files_install_and_serve_as_a_pod_would_run_them(tmp_path, monkeypatch):
    source, root = tmp_path / "source", support.ROOT
    source.mkdir()
    for name in re.findall(r"^!(.+)", (root / ".dockerignore").read_text(), re.M):
        if (root / name).is_dir():
            shutil.copytree(root / name, source / name, ignore=shutil.ignore_patterns("*.so"))
        else:
            shutil.copy(root / name, source)
    pip("install", "--no-deps", "--target", tmp_path / "site", source, **NO_COMPILER)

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
