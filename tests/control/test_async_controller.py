"""Pausing requests that are under way, through `AsyncLLM`."""

import asyncio

import pytest

from antiphon import AsyncEngineArgs, AsyncLLM, SamplingParams, StreamingInput
from tests import training
from tests.training import PROMPT, small_llama

LONG, ENDLESS = 1_000, 16_000  # tokens; even on a busy machine, a pause comes before either ends


@pytest.fixture
def llm(tmp_path):
    folder = training.save(small_llama(0), tmp_path / "base")
    llm = AsyncLLM.from_engine_args(AsyncEngineArgs(folder, quantization="none"))
    yield llm
    llm.shutdown()


def params(tokens, **more):
    return SamplingParams(max_tokens=tokens, ignore_eos=True, seed=1, logprobs=0, **more)


async def last(outputs):
    async for output in outputs:
        if output.finished:
            return output


async def begun(llm, id, tokens, **more):
    """A request that has made a token."""
    outputs = llm.generate(PROMPT, params(tokens, **more), id)
    await anext(outputs)
    return outputs


async def queued(llm, id):
    task = asyncio.create_task(last(llm.generate(PROMPT, params(3), id)))
    await asyncio.wait([task], timeout=0.3)
    return task


async def push(llm, model, folder, version):
    await llm.start_weight_update()
    await llm.update_weights({"path": training.save(model, folder)})
    await llm.finish_weight_update(version)


async def test_abort_returns_partial_outputs_and_a_second_pause_spares_the_queue(llm):
    running = await begun(llm, "running", ENDLESS, n=2)
    await llm.pause_generation()
    choices = (await last(running)).outputs
    assert [choice.finish_reason for choice in choices] == ["abort", "abort"]
    assert 0 < len(choices[0].token_ids) < ENDLESS

    waiting = await queued(llm, "waiting")
    await llm.pause_generation()
    assert await llm.is_paused() and not waiting.done()
    await asyncio.gather(llm.resume_generation(), llm.resume_generation())
    assert (await waiting).outputs[0].finish_reason == "length"
    assert not await llm.is_paused()


@pytest.mark.parametrize("how", [{"mode": "wait"}, {"wait_for_inflight_requests": True}])
async def test_wait_lets_running_requests_end_and_holds_new_ones(llm, how):
    running = await begun(llm, "running", 100)
    await llm.pause_generation(**how)
    waiting = await queued(llm, "waiting")
    assert (await last(running)).outputs[0].finish_reason == "length"
    assert not waiting.done()
    await llm.resume_generation()
    assert (await waiting).num_cached_tokens == 0


async def test_a_pause_that_waits_ends_when_it_is_overtaken(llm):
    running = await begun(llm, "running", ENDLESS)
    pausing = asyncio.create_task(llm.pause_generation(mode="wait"))
    await asyncio.sleep(0)
    await llm.resume_generation()
    with pytest.raises(ValueError, match="resumed before it had paused"):
        await pausing
    await asyncio.gather(llm.pause_generation(mode="wait"), llm.pause_generation(mode="abort"))
    assert (await last(running)).outputs[0].finish_reason == "abort"


@pytest.mark.parametrize(("how", "cached"), [("abort", 32), ("keep", 32), ("cleared", 0)])
async def test_only_a_pause_that_clears_the_cache_clears_it(llm, how, cached):
    await last(llm.generate(PROMPT, params(1), "first"))
    options = {"abort": {"clear_cache": False}, "keep": {"mode": "keep"}}.get(how, {})
    await llm.pause_generation(**options)
    await llm.resume_generation()
    assert (await last(llm.generate(PROMPT, params(1), "second"))).num_cached_tokens == cached


async def test_a_kept_request_goes_on_exactly_where_it_stopped(llm):
    alone = await last(llm.generate(PROMPT, params(LONG), "alone"))
    kept = await begun(llm, "kept", LONG)
    await llm.pause_generation(mode="keep")
    assert await llm.reset_prefix_cache() is False  # it is indeed under way
    await llm.resume_generation()
    assert (await last(kept)).outputs[0].token_ids == alone.outputs[0].token_ids


async def test_a_kept_request_computes_its_cache_again_and_says_which_weights_made_what(
    llm, tmp_path
):
    models = {"default": small_llama(0), "new": small_llama(1)}
    kept = await begun(llm, "kept", LONG)
    await llm.pause_generation(mode="keep")
    await push(llm, models["new"], tmp_path / "new", "new")
    await llm.resume_generation()

    [choice] = (await last(kept)).outputs
    (_, _, switch), _ = choice.weight_versions
    assert choice.weight_versions == [("default", 0, switch), ("new", switch, LONG)]
    served = [at[t].logprob for t, at in zip(choice.token_ids, choice.logprobs, strict=True)]
    for version, start, end in choice.weight_versions:
        expected = training.logprobs(models[version], PROMPT, choice.token_ids)
        assert served[start:end] == pytest.approx(expected[start:end], abs=1e-3)


async def test_versions_count_across_the_inputs_of_a_stream(llm):
    async def inputs():
        yield StreamingInput(PROMPT)
        await llm.update_weight_version("renamed")
        yield StreamingInput(PROMPT)

    output = await last(llm.generate(inputs(), params(3), "stream"))
    assert output.outputs[0].weight_versions == [("default", 0, 3), ("renamed", 3, 6)]


async def test_resetting_the_prefix_cache_reports_its_true_outcome(llm):
    running = await begun(llm, "running", ENDLESS)
    assert await llm.reset_prefix_cache() is False
    assert (await last(llm.generate(PROMPT, params(1), "before"))).num_cached_tokens == 32
    await llm.pause_generation(mode="keep")
    assert await llm.reset_prefix_cache(reset_running_requests=True) is True
    await llm.abort("running")
    await llm.resume_generation()
    assert (await last(running)).outputs[0].finish_reason == "abort"
    assert (await last(llm.generate(PROMPT, params(1), "after"))).num_cached_tokens == 0
