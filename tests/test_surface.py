"""What users' programs rely on. `surface.json` may grow; nothing in it may go or change.

To add what is new, run `python -m tests.test_surface`.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import re
from pathlib import Path

import httpx
import pytest

import antiphon
from antiphon.cli.main import main
from tests import support

PINNED = Path(__file__).with_name("surface.json")


def parameters(name, function):
    """Each by its name, and by its place if a caller may give it so."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{name}({place}: {each.name})"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{name}({each.name}={'' if each.default is each.empty else '...'})"


def python():
    manual = "".join(page.read_text() for page in support.ROOT.glob("docs/**/*.md"))
    for name in antiphon.__all__:
        exported = getattr(antiphon, name)
        yield name
        yield from parameters(name, exported)
        if dataclasses.is_dataclass(exported):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(exported))
        for method, function in inspect.getmembers(exported, inspect.isroutine):
            if method[0] != "_" and re.search(rf"\b{method}\b", manual):
                kind = "async " * inspect.iscoroutinefunction(function)
                yield f"{kind}{name}.{method}"
                yield from (p for p in parameters(f"{name}.{method}", function) if "self" not in p)


def flags(*command):
    with contextlib.redirect_stdout(io.StringIO()) as page, pytest.raises(SystemExit):
        main([*command, "--help"])
    for line in re.findall(r"^  (-.*?)(?:  |$)", page.getvalue(), re.MULTILINE):
        yield from (" ".join([*command, flag]) for flag in re.findall(r"(?<!\S)--?[\w-]+", line))


def commands():
    for command in ("", "serve", "download", "transcribe", "run-batch"):
        yield from flags(*command.split())
    for load in ("live", "upload", "voice", "chat"):
        yield from flags("bench", load)


def routes():
    for route in antiphon.create_app(enable_controls=True, enable_lora=True).routes:
        if not route.path.startswith("/web/"):
            yield from (f"{method} {route.path}" for method in getattr(route, "methods", ["WS"]))


def metrics(server):
    return re.findall(
        r"^# TYPE (\S+(?<!_created) \w+)", httpx.get(f"{server.url}/metrics").text, re.M
    )


def missing(part, present):
    return sorted(set(json.loads(PINNED.read_text())[part]) - set(present))


@pytest.mark.parametrize("part", [python, commands, routes])
def test_nothing_has_gone(part):
    assert missing(part.__name__, part()) == []


def test_no_metric_has_gone(server):
    assert missing("metrics", metrics(server)) == []


def test_each_variable_that_the_manual_names_is_read(monkeypatch):
    pages = [support.ROOT / "README.md", *support.ROOT.glob("docs/**/*.md")]
    named = {name for page in pages for name in re.findall(r"ANTIPHON_(\w+)", page.read_text())}
    source = "".join(file.read_text() for file in support.ROOT.glob("antiphon/**/*.py"))
    options = {flag.removeprefix("serve --").replace("-", "_").upper() for flag in flags("serve")}
    assert {name for name in named - options if f"ANTIPHON_{name}" not in source} == {
        "TEST_EVERYTHING"
    }
    monkeypatch.setenv("ANTIPHON_MAX_NUM_SEQS", "0")
    with pytest.raises(ValueError, match="max_num_seqs"):
        antiphon.create_app()


if __name__ == "__main__":
    with support.serve(*support.SMALL_MODELS) as running:
        now = {part.__name__: part() for part in (python, commands, routes)}
        now["metrics"] = metrics(running)
    before = json.loads(PINNED.read_text())
    grown = {part: sorted({*names, *before.get(part, ())}) for part, names in now.items()}
    PINNED.write_text(json.dumps(grown, indent=0) + "\n")
