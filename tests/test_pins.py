"""The pins and the build on machines other than this one, checked without installing anything."""

import _osx_support
import platform
import re
import runpy
import subprocess
import sys
import tomllib

import pytest
import setuptools

from tests.support import ROOT

PLATFORMS = ("x86_64-manylinux_2_31", "aarch64-manylinux_2_31", "aarch64-apple-darwin")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHONS = re.findall(r"Python :: (3\.\d+)", "\n".join(PROJECT["classifiers"]))


def pins(text):
    return {line.partition(" ;")[0] for line in text.splitlines()}


@pytest.mark.slow
@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("machine", PLATFORMS)
def test_the_pins_resolve_to_wheels_and_leave_nothing_unpinned(machine, python, monkeypatch):
    """uv reads none of pip's settings, so a torch that lies on this disk cannot hide a conflict."""
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "14.0")
    command = f"""uv pip compile pyproject.toml --extra test --extra lint --only-binary :all:
        --constraint constraints.txt --python-platform {machine} --python-version {python}
        --no-annotate --no-header --no-python-downloads --quiet"""
    run = [sys.executable, "-m", *command.split()]
    resolved = subprocess.run(run, cwd=ROOT, capture_output=True, text=True)
    assert resolved.returncode == 0, resolved.stderr
    assert "torch==" in resolved.stdout
    assert pins(resolved.stdout) <= pins((ROOT / "constraints.txt").read_text())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's torch brings CUDA")
@pytest.mark.parametrize("has_driver", [False, True])
def test_only_a_machine_with_a_gpu_is_sent_to_pypi_for_torch(has_driver, tmp_path):
    for program in ("make", "uname"):
        (tmp_path / program).symlink_to(f"/usr/bin/{program}")
    if has_driver:
        (tmp_path / "nvidia-smi").touch(0o755)
    dry_run = ["make", "--dry-run", "--always-make", "run"]
    plan = subprocess.check_output(dry_run, cwd=ROOT, env={"PATH": str(tmp_path)}, text=True)
    assert ("whl/cpu torch" in plan) != has_driver


def extensions_on(system, machine, monkeypatch):
    given = {}
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(setuptools, "setup", given.update)
    runpy.run_path("setup.py")
    return {extension.name.rpartition("_")[2]: extension for extension in given["ext_modules"]}


@pytest.mark.parametrize(("machine", "fastest"), [("arm64", "neon"), ("x86_64", "avx2")])
def test_a_universal_python_on_a_mac_builds_for_its_own_processor(machine, fastest, monkeypatch):
    extension = extensions_on("darwin", machine, monkeypatch)[fastest]
    for flags in (extension.extra_compile_args, extension.extra_link_args):
        compiler = _osx_support.compiler_fixup(["cc", "-arch", "arm64", "-arch", "x86_64"], flags)
        assert re.findall(r"-arch (\w+)", " ".join(compiler + flags)) == [machine]


def test_windows_is_sent_to_wsl_before_anything_is_installed(monkeypatch):
    with pytest.raises(SystemExit, match="WSL"):
        extensions_on("win32", "AMD64", monkeypatch)
