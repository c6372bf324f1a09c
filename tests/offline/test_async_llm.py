import asyncio
import contextlib
import logging

import pytest

from antiphon import AsyncEngineArgs, AsyncLLM, SamplingParams, StreamingInput
from tests.support import CHAT_MODEL

GREEDY = SamplingParams(temperature=0, max_tokens=4)
ENDLESS = SamplingParams(max_tokens=None, ignore_eos=True)
STORY = "Once upon a time, in a small village by the sea, there lived an old fisherman who had"


@pytest.fixture(scope="module")
def llm():
    args = AsyncEngineArgs(
        CHAT_MODEL, enable_prefix_caching=False, disable_log_requests=False, max_log_len=6
    )
    running = AsyncLLM.from_engine_args(args)
    yield running
    running.shutdown()


async def collect(outputs):
    return [output async for output in outputs]


async def inputs(*chunks, then=None):
    for chunk in chunks:
        yield chunk if isinstance(chunk, StreamingInput) else StreamingInput(chunk)
    if then:
        await then()


async def test_concurrent_requests_each_get_what_they_get_alone(llm):
    async def text(prompt):
        return (await collect(llm.generate(prompt, GREEDY, prompt)))[-1].outputs[0].text

    prompts = ["One, two,", "The sky is", "def main("]
    assert await asyncio.gather(*map(text, prompts)) == [await text(p) for p in prompts]


async def test_an_abort_ends_every_choice_with_its_output_so_far(llm):
    outputs = llm.generate("Hi", SamplingParams(n=2, max_tokens=None, ignore_eos=True), "id")
    await anext(outputs)
    with pytest.raises(ValueError, match="already running"):
        await anext(llm.generate("Hi", GREEDY, "id"))
    await llm.abort("id")
    last = (await collect(outputs))[-1]
    assert last.finished and last.outputs[0].token_ids
    assert [choice.finish_reason for choice in last.outputs] == ["abort", "abort"]


async def test_an_abort_is_not_lost_while_the_prompt_is_still_being_read(llm):
    task = asyncio.create_task(collect(llm.generate("Hi", ENDLESS, "early")))
    await asyncio.sleep(0)
    await llm.abort("early")
    assert (await task)[-1].outputs[0].finish_reason == "abort"


async def test_closing_a_stream_frees_its_id(llm):
    for _ in range(2):
        async with contextlib.aclosing(llm.generate("Hi", ENDLESS, "again")) as outputs:
            assert not (await anext(outputs)).finished


async def test_an_id_is_free_with_its_last_output_though_the_stream_is_still_open(llm):
    first = llm.generate("Hi", SamplingParams(max_tokens=1), "same")
    assert (await anext(first)).finished
    second = llm.generate("Hi", ENDLESS, "same")
    await anext(second)
    await first.aclose()
    await llm.abort("same")
    assert (await collect(second))[-1].outputs[0].finish_reason == "abort"


async def test_logged_prompts_are_cut_and_stay_on_one_line(llm, caplog):
    caplog.set_level(logging.INFO, "antiphon")
    await collect(llm.generate("Dear\ndiary, a secret", GREEDY, "id"))
    assert r"Request 'id': prompt 'Dear\nd'," in caplog.text


async def test_streaming_input_extends_one_request_and_keeps_its_cache(llm):
    more = StreamingInput(" a boat named", SamplingParams(temperature=0, max_tokens=2))
    outputs = await collect(llm.generate(inputs(STORY, more), GREEDY, "id"))
    assert [output.finished for output in outputs].index(True) == len(outputs) - 1

    encode, last = llm.get_tokenizer().encode, outputs[-1]
    said = last.outputs[0].token_ids
    assert last.prompt_token_ids == encode(STORY) + said[:3] + encode(more.prompt)
    assert last.num_cached_tokens >= 16
    alone = await collect(llm.generate(last.prompt_token_ids, more.sampling_params, "alone"))
    assert said[4:] == alone[-1].outputs[0].token_ids


async def test_an_input_s_exception_reaches_the_consumer(llm):
    async def fail():
        raise KeyError("microphone")

    with pytest.raises(KeyError, match="microphone"):
        await collect(llm.generate(inputs("Hi", then=fail), GREEDY, "id"))


async def test_an_abort_ends_the_wait_for_more_input(llm):
    async def stall():
        await llm.abort("id")
        await asyncio.Event().wait()

    last = (await collect(llm.generate(inputs("Hi", then=stall), GREEDY, "id")))[-1]
    assert last.finished and last.outputs[0].finish_reason == "abort"


async def test_no_input_at_all_finishes_with_no_output(llm):
    [last] = await collect(llm.generate(inputs(), GREEDY, "id"))
    assert last.finished and last.outputs[0].text == ""


@pytest.mark.parametrize("fields", [{"n": 2}, {"stop": "."}, {"output_kind": "final_only"}])
async def test_streaming_input_refuses_what_it_cannot_extend(llm, fields):
    with pytest.raises(ValueError, match="Streaming input cannot"):
        await collect(llm.generate(inputs("Hi"), SamplingParams(**fields), "id"))
