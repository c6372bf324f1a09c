import pytest
import transformers

from antiphon.chat.frontend import Frontend
from antiphon.chat.parser import MARKERS
from antiphon.config.engine import EngineArgs
from antiphon.models.files import hub
from tests.support import CHAT_MODEL


def _frontend(folder):
    facts = {"max_model_len": 2048, "vocab_size": 49_200, "eos_tokens": [2]}
    return Frontend(facts | {"folder": folder, "tokenizer_folder": folder}, EngineArgs())


@pytest.fixture(scope="session")
def frontend():
    """The small model's own tokenizer and template, with no engine behind them."""
    return _frontend(hub.fetch(CHAT_MODEL, weights=False))


@pytest.fixture(scope="session")
def marked_frontend(tmp_path_factory):
    """The same, but with a token for each tag, as Qwen has."""
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub.fetch(CHAT_MODEL, weights=False))
    tokenizer.add_tokens(list(MARKERS), special_tokens=True)
    tokenizer.save_pretrained(folder)
    return _frontend(folder)
