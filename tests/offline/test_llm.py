import logging

import numpy as np
import pytest

from antiphon import LLM, CompletionOutput, RequestOutput, SamplingParams
from tests.chat.support import user
from tests.support import CHAT_MODEL

GREEDY = SamplingParams(temperature=0, max_tokens=4)
FRANCE = "The capital of France is"


@pytest.fixture(scope="module")
def llm():
    with pytest.warns(UserWarning, match="enable_sleep_mode"):
        return LLM(CHAT_MODEL, max_model_len=128, enable_sleep_mode=True)


def run(engine):
    outputs = []
    while engine.has_unfinished_requests():
        outputs += engine.step()
    return outputs


def test_results_come_in_the_order_of_the_prompts_each_with_its_own_params(llm):
    params = [SamplingParams(max_tokens=count, ignore_eos=True) for count in (6, 1, 3)]
    outputs = llm.generate(["a", "b", "c"], params, use_tqdm=False)
    assert [(o.prompt, len(o.outputs[0].token_ids)) for o in outputs] == [
        ("a", 6),
        ("b", 1),
        ("c", 3),
    ]
    assert all(o.finished and o.outputs[0].finished() for o in outputs)


def test_every_form_of_a_prompt_gives_the_same_output(llm):
    ids = llm.get_tokenizer().encode(FRANCE)
    forms = [FRANCE, ids, np.array(ids), {"prompt": FRANCE}, {"prompt_token_ids": ids}]
    outputs = [llm.generate(form, GREEDY, use_tqdm=False) for form in forms]
    outputs += [[output] for output in llm.generate(forms, GREEDY, use_tqdm=False)]
    [text] = {output.outputs[0].text for [output] in outputs}
    assert text.startswith(" Paris")
    assert llm.generate([]) == []


def test_chat_takes_one_conversation_or_many(llm):
    question = [user("What is the capital of France?")]
    params = SamplingParams(temperature=0, max_tokens=10)
    [one] = llm.chat(question, params, use_tqdm=False)
    many = llm.chat([[user("Hi")], question], params, use_tqdm=False)
    assert "Paris" in one.outputs[0].text
    assert many[1].outputs[0].text == one.outputs[0].text


def test_logprobs_of_a_reply_are_those_of_the_same_tokens_as_a_prompt(llm):
    [first] = llm.generate(FRANCE, SamplingParams(seed=1, max_tokens=3, logprobs=2), False)
    [reply] = first.outputs
    whole = first.prompt_token_ids + reply.token_ids
    [second] = llm.generate(whole, SamplingParams(max_tokens=1, prompt_logprobs=0), False)
    assert second.prompt_logprobs[0] is None and len(second.prompt_logprobs) == len(whole)
    scored = zip(reply.token_ids, second.prompt_logprobs[-3:], strict=True)
    total = sum(at[token].logprob for token, at in scored)
    assert reply.cumulative_logprob == pytest.approx(total, abs=0.01)
    assert reply.logprobs[0][llm.get_tokenizer().encode(" Paris")[0]].decoded_token == " Paris"


def test_metrics_are_in_order(llm):
    metrics = llm.generate(FRANCE, GREEDY, use_tqdm=False)[0].metrics
    assert metrics.arrival_time <= metrics.first_token_time <= metrics.finished_time
    assert metrics.time_in_queue >= 0


def test_there_is_a_progress_bar_unless_refused_and_no_other_noise(llm, capsys, caplog):
    caplog.set_level(logging.INFO, "antiphon")
    llm.generate(["a", "b"], GREEDY, use_tqdm=False)
    assert capsys.readouterr().err == caplog.text == ""
    llm.generate(["a", "b"], GREEDY)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("prompts", "params", "cause"),
    [
        (["a", "word " * 200], GREEDY, "128 tokens.*201 tokens"),
        (["a", ""], GREEDY, "empty"),
        (["a", [10**6]], GREEDY, "token id 1000000"),
        (["a", 1.5], GREEDY, "A prompt is text"),
        (["a", {"prompt": "b", "multi_modal_data": {}}], GREEDY, "multi_modal_data"),
        (["a", "b"], [GREEDY], "2 prompts but 1"),
    ],
)
def test_a_bad_batch_is_refused_and_leaves_nothing_behind(llm, prompts, params, cause):
    with pytest.raises(ValueError, match=cause):
        llm.generate(prompts, params, use_tqdm=False)
    assert not llm.llm_engine.has_unfinished_requests()


@pytest.mark.parametrize(
    "fields",
    [{"temperature": float("nan")}, {"top_p": 0}, {"n": 0}, {"max_tokens": 1.5}, {"best_of": 2}],
)
def test_a_bad_sampling_value_is_named(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        SamplingParams(**fields)


def test_reprs_are_readable():
    output = RequestOutput("7", "Hi", [1], [CompletionOutput(0, "Yo", [2])], False)
    assert "CompletionOutput(index=0, text='Yo', token_ids=[2], finish_reason=None" in repr(output)
    assert repr(GREEDY) == "SamplingParams(temperature=0.0, max_tokens=4)"


def test_stepping_yields_growing_outputs_and_none_for_an_aborted_request(llm):
    engine = llm.llm_engine
    for id in ("kept", "dropped"):
        engine.add_request(id, FRANCE, GREEDY)
    with pytest.raises(ValueError, match="already running"):
        engine.add_request("kept", FRANCE, GREEDY)
    engine.abort_request(["dropped", "unknown"])
    *earlier, last = run(engine)
    assert earlier and last.finished
    for output in earlier:
        assert output.request_id == "kept" and not output.finished
        assert last.outputs[0].text.startswith(output.outputs[0].text)


def test_the_deltas_of_several_choices_join_to_their_texts(llm):
    fields = {"n": 3, "seed": 5, "max_tokens": 8, "stop": "e"}
    llm.llm_engine.add_request("id", "Once", SamplingParams(**fields, output_kind="delta"))
    deltas = [choice for output in run(llm.llm_engine) for choice in output.outputs]
    [whole] = llm.generate("Once", SamplingParams(**fields), use_tqdm=False)
    assert [choice.index for choice in whole.outputs] == [0, 1, 2]
    for choice in whole.outputs:
        assert "".join(d.text for d in deltas if d.index == choice.index) == choice.text


def test_a_request_that_the_engine_fails_on_costs_no_other_its_output(llm):
    engine = llm.llm_engine
    [token] = llm.get_tokenizer().encode("cat")
    impossible = SamplingParams(allowed_token_ids=[token], bad_words=["cat"])
    engine.add_request("bad", "a", impossible)
    engine.add_request("good", FRANCE, GREEDY)
    with pytest.raises(ValueError, match="No token can come next"):
        run(engine)
    assert run(engine)[-1].outputs[0].text.startswith(" Paris")

    with pytest.raises(ValueError, match="No token can come next"):
        llm.generate(["a", "b"], impossible, use_tqdm=False)
    assert not engine.has_unfinished_requests()
