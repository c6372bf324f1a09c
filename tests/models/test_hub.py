import shutil

import huggingface_hub
import pytest

from antiphon.errors import StartupError
from antiphon.models.files import hub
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


def test_a_whole_cache_that_another_program_filled_does_not_ask_the_hub(tmp_path, caplog):
    whole = hub.fetch(SPEECH_MODEL).parents[1]
    ignore = shutil.ignore_patterns("trees")
    shutil.copytree(whole, tmp_path / whole.name, symlinks=True, ignore=ignore)
    with caplog.at_level("INFO", "antiphon"):
        assert hub.fetch(SPEECH_MODEL, cache=str(tmp_path)).is_relative_to(tmp_path)
    assert "Fetching" not in caplog.text


@pytest.mark.slow
def test_a_mirror_that_lists_no_commit_is_read_by_its_branch(tmp_path, monkeypatch):
    list_tree = huggingface_hub.HfApi.list_repo_tree

    def list_branches(self, repo_id, *arguments, revision=None, **options):
        if revision not in (None, "main"):
            raise huggingface_hub.errors.OfflineModeIsEnabled
        return list_tree(self, repo_id, *arguments, revision=revision, **options)

    monkeypatch.setattr(huggingface_hub.HfApi, "list_repo_tree", list_branches)
    folder = hub.fetch(SPEECH_MODEL, cache=str(tmp_path), weights=False)
    assert (folder / "tokenizer.json").exists() and not (folder / "model.safetensors").exists()
