import pytest

from tests import fakes


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr("antiphon.runtime.transcript_jobs.queue._FIRST_DELAY", 0.002)
    monkeypatch.setattr("antiphon.runtime.transcript_jobs.job._FULL_SECONDS", 0.01)


@pytest.fixture
def more_words(monkeypatch):
    more = "one two three four five six seven eight nine um my card is"
    monkeypatch.setattr(fakes, "WORDS", [*fakes.WORDS, *more.split()])
