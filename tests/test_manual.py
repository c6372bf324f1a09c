"""The manual's links, paths and numbers, and the tables that `make bench` writes into it."""

import re

import pytest

from antiphon import Transcriber
from antiphon.asr.registry import FAMILIES, Family
from antiphon.asr.whisper.vocabulary import HINT_TOKENS
from antiphon.chat.conversation import MAX_MESSAGES, MAX_TOOLS
from antiphon.chat.grammars import MAX_CALLS, MAX_GRAMMAR_CHARACTERS
from antiphon.chat.params import MAX_CHOICES
from antiphon.cli.main import main
from antiphon.config.transcription import MAX_BEAMS
from antiphon.engine.messages import Load
from antiphon.runtime.streams import LiveStreams, slow_machine_warning
from benchmarks import manual
from tests.support import ROOT, speak

DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *DOCS.rglob("*.md"), ROOT / "examples/README.md"]
UNITS = {"": 1, " characters": 1, " s": 1, " h": 3600, " MiB": 2**20, " GiB": 2**30}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        yield (page.parent / path).resolve() if path else page, anchor


def prose(name):
    return " ".join((DOCS / name).read_text().split())


def test_every_link_leads_somewhere():
    broken = [
        (page, target, anchor)
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert set(DOCS.rglob("*.md")) - {target for target, _ in links(index)} == {index}


def test_every_source_file_that_a_page_names_exists():
    named = {
        path
        for page in DOCS.rglob("*.md")
        for path in re.findall(r"`([\w/]+\.(?:py|c|h))`", page.read_text())
    } - {"antiphon/asr/toy/recognizer.py"}  # which the reader of extending.md writes
    folders = ("antiphon", "tests", "benchmarks", "examples")
    files = [str(file) for folder in folders for file in (ROOT / folder).rglob("*.*")]
    files += map(str, ROOT.glob("*.py"))
    assert named
    assert {path for path in named if not any(f.endswith(f"/{path}") for f in files)} == set()


def test_the_limits_are_the_flags_defaults(capsys):
    with pytest.raises(SystemExit):
        main(["serve", "--help"])
    usage = " ".join(capsys.readouterr().out.split())
    rows = re.findall(
        rf"\| ([\d,]+)({'|'.join(UNITS)})(?:, [^|]*)? \| `(--[\w-]+)` \|", prose("limits.md")
    )
    assert len(rows) > 15
    for number, unit, flag in rows:
        default = re.search(rf"{flag} [A-Z_]+\b.*?\(default: (.*?)\)", usage)[1]
        assert int(number.replace(",", "")) * UNITS[unit] == float(default), flag


@pytest.mark.parametrize(
    ("page", "phrase"),
    [
        ("chat.md", f"Up to {MAX_CHOICES} choices"),
        ("chat.md", f"at most {MAX_CALLS} calls"),
        ("limits.md", f"| Messages | {MAX_MESSAGES:,},"),
        ("limits.md", f"| Tools | {MAX_TOOLS} |"),
        ("limits.md", f"| {MAX_GRAMMAR_CHARACTERS:,} characters"),
        ("speech-models.md", f"share {HINT_TOKENS} tokens"),
        ("uploads.md", f"beams (at most {MAX_BEAMS})"),
    ],
)
def test_a_fixed_limit_is_the_code_s(page, phrase):
    assert phrase in prose(page)


def test_a_model_is_called_slow_from_the_stated_share_on():
    share = int(re.search(r"would take (\d+)% of the machine", prose("speech-models.md"))[1]) / 100
    assert slow_machine_warning("parakeet", share) and not slow_machine_warning(
        "parakeet", share - 0.01
    )


def test_streams_are_admitted_as_stated():
    page = prose("limits.md")
    percent = int(re.search(r"would take (\d+)% of the engine", page)[1])
    assert LiveStreams(cost=0.00999).idle_capacity == percent
    fewest = int(re.search(r"always admits (\d+) streams if", page)[1])
    share = percent / 100
    for cost, admitted in (0.01, fewest), (share / fewest + 0.01, fewest - 1), (2, 1):
        streams = LiveStreams(cost)
        streams.learn(3600, 0, Load({}, 0, {"speech": 3600 * 5}))  # the machine has slowed down
        assert streams.idle_capacity == admitted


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
