import json

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from antiphon import LLM, EngineArgs
from antiphon.engine.core import EngineCore
from antiphon.engine.messages import Abort, Urgency
from antiphon.engine.scheduling.scheduler import QUEUE_DELAY
from antiphon.errors import RequestError, StartupError
from antiphon.pooling import worker
from antiphon.pooling.config import read_pooler_config
from antiphon.pooling.frontend import PoolingFrontend, TokenizeOptions
from antiphon.pooling.pausing import Pausable
from antiphon.pooling.tasks import Input, batches
from tests.pooling.support import CLASSIFIER, DOCUMENTS, EMBEDDER, QUERY, RERANKER, TEXTS, reference


@given(st.lists(st.integers(1, 300), max_size=60))
def test_batches_hold_each_input_once_within_the_budget(lengths):
    groups = list(batches([Input([0] * n, [0] * n) for n in lengths], 256))
    assert sorted(index for group in groups for index in group) == list(range(len(lengths)))
    assert all(len(g) == 1 or len(g) * max(lengths[i] for i in g) <= 256 for g in groups)


@pytest.mark.parametrize("family", ["bert", "mpnet", "xlm-roberta"])
@torch.inference_mode()
def test_passes_that_pause_at_every_layer_and_interleave_give_the_plain_result(family):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(family, num_hidden_layers=3, vocab_size=9, **sizes)
    model = transformers.AutoModel.from_config(config).eval()
    prompts = torch.tensor([[2, 3, 4]]), torch.tensor([[5, 6]])
    expected = [model(input_ids=ids).last_hidden_state for ids in prompts]
    pausable = Pausable(model, seconds=0)
    passes = [pausable(input_ids=ids) for ids in prompts]
    for paused in passes * 2:
        next(paused)
    for paused, states in zip(passes, expected, strict=True):
        with pytest.raises(StopIteration) as end:
            next(paused)
        assert torch.equal(end.value.value.last_hidden_state, states)


def test_callers_share_a_batch_that_urgent_work_overtakes(monkeypatch):
    monkeypatch.setattr(worker, "_SLICE_SECONDS", 0)
    monkeypatch.setitem(QUEUE_DELAY, Urgency.BULK, 3600)  # so that a busy machine does not age it
    core = EngineCore(
        EngineArgs(), {"embedding": lambda a: worker.PoolingWorker("embedding", EMBEDDER, a)}
    )
    frontend = PoolingFrontend(core.describe()["embedding"], "embedding")

    def submit(text, urgency):
        [(_, job)] = frontend.jobs(frontend.tokenize([text], TokenizeOptions()), urgency)
        core.submit(job)
        return job.id

    first, leaver, second = (submit(text, Urgency.BULK) for text in ("One", "Two", "Three"))
    assert core.step(interrupted=lambda: True) == []
    core.submit(Abort(leaver))
    urgent, finished = submit("Now", Urgency.FINAL), []
    while core.busy:
        finished += filter(None, [[result.id for result in core.step()]])
    assert finished == [[urgent], [first, second]]
    assert core.load().idle


@pytest.mark.parametrize(
    ("kind", "files", "cause"),
    [
        ("embedding", {"modules.json": [{"type": "Dense", "path": ""}]}, "late interaction"),
        ("classify", {"config.json": {"architectures": ["BertModel"]}}, "sequence classifier"),
        ("rerank", {"config.json": {"architectures": ["XForSequenceClassification"]}}, "gives 2"),
        (
            "embedding",
            {"modules.json": [{"type": t, "path": ""} for t in ("Pooling", "Dense")]},
            "Dense",
        ),
        ("embedding", {"modules.json": [{"type": "Pooling", "path": ""}]}, "pools in a way"),
    ],
)
def test_a_model_that_would_give_wrong_numbers_is_refused(tmp_path, kind, files, cause):
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    with pytest.raises(StartupError, match=cause):
        read_pooler_config(kind, "it", tmp_path)


def test_an_llm_embeds_and_says_what_it_cannot_do():
    llm = LLM(EMBEDDER)
    vectors = [output.outputs.embedding for output in llm.embed(TEXTS, use_tqdm=False)]
    assert_allclose(vectors, [reference(EMBEDDER, text) for text in TEXTS], atol=1e-4)
    assert llm.score("A cat", "A cat", use_tqdm=False)[0].outputs.score == pytest.approx(1)
    with pytest.raises(RequestError, match="generates no text"):
        llm.generate("Hello")
    with pytest.raises(RequestError, match="not embedding"):
        llm.classify("Hello")


def test_an_llm_scores_and_classifies():
    scored = LLM(RERANKER, runner="pooling").score(QUERY, DOCUMENTS, use_tqdm=False)
    expected = [reference(RERANKER, QUERY, document)[0] for document in DOCUMENTS]
    assert_allclose([output.outputs.score for output in scored], expected, atol=2e-4)
    [classified] = LLM(CLASSIFIER).classify(TEXTS[0], use_tqdm=False)
    assert_allclose(classified.outputs.probs, reference(CLASSIFIER, TEXTS[0]).softmax(0), atol=1e-4)


def test_vllms_arguments_for_what_is_not_offered_are_refused_by_name():
    assert EngineArgs.from_keywords(enable_expert_parallel=False) == EngineArgs()
    with pytest.raises(StartupError, match="expert parallelism"):
        EngineArgs.from_keywords(enable_expert_parallel=True)
