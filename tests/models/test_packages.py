"""Packages come by name through the real pip and npm, from the mirror that the user has set."""

import functools
import hashlib
import http.server
import io
import json
import os
import re
import shutil
import tarfile
import threading
import zipfile

import pytest

from antiphon.errors import StartupError
from antiphon.models.files.packages import Package, fetch_or_unpack
from tests import support


def publish_wheel(root, url):
    (folder := root / "tiny-model").mkdir()
    with zipfile.ZipFile(path := folder / "tiny_model-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("../deep/model.onnx", "weights")
        about = "Metadata-Version: 2.1\nName: tiny-model\nVersion: 1.0\nRequires-Dist: absent\n"
        wheel.writestr("tiny_model-1.0.dist-info/METADATA", about)
        wheel.writestr("tiny_model-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    return "tiny-model==1.0", path


def publish_tarball(root, url):
    about = {"name": "tiny-model", "version": "1.0.0", "scripts": {"prepack": "exit 1"}}
    with tarfile.open(path := root / "tiny-model.tgz", "w:gz") as tarball:
        for name, text in {"package.json": json.dumps(about), "deep/model.onnx": "weights"}.items():
            (member := tarfile.TarInfo(f"package/{name}")).size = len(text)
            tarball.addfile(member, io.BytesIO(text.encode()))
    versions = {"1.0.0": about | {"dist": {"tarball": f"{url}/{path.name}"}}}
    (root / "tiny-model").write_text(json.dumps({"name": "tiny-model", "versions": versions}))
    return "tiny-model@1.0.0", path


@pytest.fixture(params=["pip", "npm"])
def package(request, tmp_path, monkeypatch):
    if request.param == "npm" and not shutil.which("npm"):
        support.unavailable("needs npm")
    (root := tmp_path / "mirror").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for name in [name for name in os.environ if name.lower().startswith(("pip_", "npm_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", url)
        monkeypatch.setenv("npm_config_registry", url)
        monkeypatch.setenv("npm_config_cache", str(tmp_path / "npm"))
        name, path = (publish_wheel if request.param == "pip" else publish_tarball)(root, url)
        yield Package(request.param, name, hashlib.sha256(path.read_bytes()).hexdigest(), "*.onnx")
        server.shutdown()


def refuse():
    raise StartupError("the hub refuses")


def test_the_hub_comes_first_and_a_package_is_fetched_once(package, tmp_path):
    cache = str(tmp_path / "cache")
    assert fetch_or_unpack(lambda: tmp_path, package, cache) == tmp_path
    folder = fetch_or_unpack(refuse, package, cache)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"model.onnx": "weights"}
    shutil.rmtree(tmp_path / "mirror")
    assert fetch_or_unpack(refuse, package, cache) == folder


@pytest.mark.parametrize("package", ["pip"], indirect=True)
def test_a_package_that_has_changed_is_refused(package, tmp_path):
    with pytest.raises(StartupError, match=r"the hub refuses.*checksum"):
        fetch_or_unpack(refuse, package._replace(sha256="0" * 64), str(tmp_path / "cache"))
    assert not (tmp_path / "cache").exists()


def test_a_mirror_that_lacks_the_package_is_one_clear_line(package, tmp_path):
    shutil.rmtree(tmp_path / "mirror")
    with pytest.raises(StartupError, match=r"^the hub refuses.*tiny-model.*(404|not find).*$"):
        fetch_or_unpack(refuse, package, str(tmp_path / "cache"))


def test_a_missing_client_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(StartupError, match="npm is not installed"):
        fetch_or_unpack(refuse, Package("npm", "tiny-model@1.0.0", "0" * 64, "*"), str(tmp_path))


def test_the_source_holds_no_address_of_a_package_registry():
    address = re.compile(r"https?://[^/\s]*(pypi|pythonhosted|npmjs)")
    sources = support.ROOT.glob("antiphon/**/*.py")
    assert [path.name for path in sources if address.search(path.read_text())] == []
