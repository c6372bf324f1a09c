import shutil

import huggingface_hub
import pytest

from antiphon.errors import StartupError
from antiphon.models import hub
from tests.support import SPEECH_MODEL


@pytest.fixture(params=["ours", "another program's"])
def half_downloaded(request, tmp_path):
    """A cache with the settings and the weights, but neither tokenizer nor generation settings."""
    whole = hub.fetch(SPEECH_MODEL).parents[1]
    lost = ["tokenizer.json", "vocab.json", "generation_config.json"]
    lost += [] if request.param == "ours" else ["trees"]
    ignore = shutil.ignore_patterns(*lost)
    shutil.copytree(whole, tmp_path / whole.name, symlinks=True, ignore=ignore)
    return str(tmp_path)


@pytest.mark.slow
def test_a_half_downloaded_model_is_completed(half_downloaded):
    folder = hub.fetch(SPEECH_MODEL, cache=half_downloaded)
    assert (folder / "tokenizer.json").exists() and (folder / "generation_config.json").exists()


def test_a_half_downloaded_model_is_refused_without_a_network(half_downloaded, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(StartupError, match=r"cut short|lacks .*a tokenizer"):
        hub.fetch(SPEECH_MODEL, cache=half_downloaded)
