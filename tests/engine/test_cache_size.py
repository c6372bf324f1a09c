import types

import pytest

from antiphon.config.engine import EngineArgs
from antiphon.engine import cache_size
from antiphon.engine.core import EngineCore
from antiphon.engine.text_worker import TextWorker
from antiphon.errors import StartupError
from tests.engine import toy
from tests.models.tiny import random_llama

GIB = 2**30
# Its context, the bytes of a token's cache, and those of its int8 weights.
QWEN3_4B = 262_144, 2 * 36 * 8 * 128 * 2, 5 * GIB
SMOLLM2_360M = 8192, 2 * 32 * 5 * 64 * 2, GIB // 2


@pytest.fixture
def fit(monkeypatch):
    def on_machine(memory, model, **options):
        process = types.SimpleNamespace(memory_info=lambda: types.SimpleNamespace(rss=GIB))
        monkeypatch.setattr(cache_size, "usable_memory", lambda: memory * GIB)
        monkeypatch.setattr(cache_size.psutil, "Process", lambda: process)
        return cache_size.fit_cache(EngineArgs(**options), *model, None)

    return on_machine


def test_a_long_context_is_cut_to_half_the_spare_memory_and_the_log_says_to_what(fit, caplog):
    size = fit(16, QWEN3_4B)
    assert size.length == 35_840 and "context of 35840 tokens" in caplog.text
    assert size.length <= 16 * size.blocks <= 5 * GIB / QWEN3_4B[1]
    assert size.prefix_blocks == size.blocks // 4


@pytest.mark.parametrize("memory", [1, 64])
def test_a_small_model_has_its_whole_context_on_any_machine(fit, memory, caplog):
    assert fit(memory, SMOLLM2_360M) == (8192, 512, 512)
    assert not caplog.text


def test_a_context_that_is_asked_for_may_take_all_the_spare_memory_but_no_more(fit):
    assert fit(16, QWEN3_4B, max_model_len=70_000).length == 70_000
    with pytest.raises(StartupError, match="lower max_model_len to 72816"):
        fit(16, QWEN3_4B, max_model_len=80_000)


def test_weights_beyond_the_memory_are_refused_before_they_are_read(fit):
    with pytest.raises(StartupError, match=r"take 5\.0 GiB.*has 4\.0 GiB"):
        fit(4, QWEN3_4B)


def test_a_cache_that_cannot_be_allocated_names_its_setting(tmp_path):
    random_llama(tmp_path)
    with pytest.raises(StartupError, match="lower kv_cache_memory_bytes"):
        EngineCore(EngineArgs(tmp_path, kv_cache_memory_bytes=2**50), {"chat": TextWorker})


def test_finished_prompts_take_no_more_than_their_share_but_a_long_one_has_every_block():
    core, worker = toy.toy_core(blocks=100, prefix_blocks=10, max_length=400)
    prompts = [[a, b, c] * 5 for a in range(3) for b in range(3) for c in range(3)]
    for prompt in prompts:
        toy.run(core, toy.generate("a", prompt, 1))
    assert len(worker.runner.cache) <= 10 * 4
    assert toy.run(core, toy.generate("a", prompts[-1], 1))["a"].cached_tokens == 12
    long = [1, 2] * 190
    assert toy.run(core, toy.generate("a", long, 5))["a"].tokens == toy.expected(long, 5)
