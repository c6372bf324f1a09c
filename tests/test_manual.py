"""The manual's links, and the tables that `make bench` writes into it."""

import re

from antiphon import Transcriber
from antiphon.asr.registry import FAMILIES, Family
from benchmarks import manual
from tests.support import ROOT, speak


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_a_run_replaces_the_last_one_s_table_and_keeps_the_prose():
    figures = [manual.Figure("Time", 200, "ms", 1000), manual.Figure("WER", 6.5, "%", 7)]
    page = "Before\n<!-- bench: a -->\nold\n<!-- end -->\nAfter"
    lines = manual.filled(page, {"a": manual.table(figures, "peer")}).splitlines()
    assert lines[4:] == [
        "| Time | 200 ms | 1,000 ms | 5.0 × |",
        "| WER | 6.50% | 7.00% |  |",
        "<!-- end -->",
        "After",
    ]


def test_the_guide_s_toy_recognizer_works(tmp_path, monkeypatch):
    toy = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)[1], toy)
    monkeypatch.setitem(FAMILIES, "toy", Family(toy["ToyWorker"], toy["ToyRecognizer"]))
    (tmp_path / "config.json").write_text('{"model_type": "toy"}')
    with Transcriber(tmp_path) as transcriber:
        assert transcriber.transcribe(speak("Good morning.")).text == "hello"
        assert list(transcriber.listen([speak("Good morning.")]))[-1].text == "hello"
