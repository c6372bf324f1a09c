import contextlib
import json
import pickle
import shutil
import time

import psutil
import pytest

from antiphon import EngineArgs, LLMEngine, SamplingParams
from antiphon.engine.scheduling.model_scheduler import ModelScheduler
from antiphon.engine.structured import grammar
from antiphon.errors import RequestError
from antiphon.isolation.fork_server import Fork
from antiphon.models.files import hub
from tests.models.tiny import TOKENIZER_FILES, random_llama
from tests.support import CHAT_MODEL

VOCABULARY, ROWS = 49_152, 2
SCHEMA = {
    "type": "object",
    "properties": {"city_name": {"type": "string", "maxLength": 4}, "dry": {"type": "boolean"}},
    "required": ["city_name", "dry"],
    "additionalProperties": False,
}
ORDER = {
    "type": "object",
    "properties": {name: {"enum": [1, 2]} for name in ("espresso_shots", "sugars", "cups")},
    "required": ["espresso_shots", "sugars", "cups"],
    "additionalProperties": False,
}
LONG = "(The next digit is [0-9]\\. ){4}"
# Its first masks are cheap. The one that looks past the letters x takes gigabytes.
EXPLOSIVE = f"start: T\nT: /[0-9][0-9]{'x' * 40}/ " + "U " * 170 + "/b/\nU: /" + "(ab)*" * 170 + "/"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    random_llama(folder, vocab_size=VOCABULARY, hidden_size=16)
    for name in TOKENIZER_FILES:
        shutil.copy(hub.fetch(CHAT_MODEL, weights=False) / name, folder)
    return LLMEngine(EngineArgs(str(folder), max_num_seqs=ROWS, quantization=None))


@pytest.fixture
def patient(monkeypatch):
    """The engine waits for each mask, so that steps are the same on a busy machine."""
    monkeypatch.setattr(grammar, "_WAIT_SECONDS", 60)


def add(engine, id, answer=None, *, priority=0, **sampling):
    sampling = {"temperature": 0, "max_tokens": 100, "structured_outputs": answer} | sampling
    params = SamplingParams(**sampling)
    engine.add_request(id, "Hi", params, priority=priority)


def finish(engine, *ids):
    """Steps until each of `ids` has its output."""
    results = {}
    while not results.keys() >= set(ids):
        results |= {out.request_id: out.outputs[0] for out in engine.step() if out.finished}
    return [results[id] for id in ids]


def begin(engine, id):
    while id not in [output.request_id for output in engine.step()]:
        pass


def forks(count):
    """The matchers' processes, once there are so many."""
    deadline = time.monotonic() + 30
    while True:
        with contextlib.suppress(psutil.NoSuchProcess):
            servers = [p for p in psutil.Process().children() if "llguidance" in str(p.cmdline())]
            if len(found := [fork for server in servers for fork in server.children()]) == count:
                return found
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_grammar_that_explodes_in_mid_output_fails_alone(engine):
    add(engine, "bad", {"grammar": EXPLOSIVE})
    add(engine, "good", {"json": SCHEMA})
    outputs, errors = {}, []
    while engine.has_unfinished_requests():
        try:
            outputs |= {out.request_id: out.outputs[0] for out in engine.step()}
        except RequestError as error:
            errors.append(error)
    [error] = errors
    assert error.status == 400 and "cannot be held to its grammar: it is too large" in str(error)
    assert outputs["bad"].text.isdigit()
    assert json.loads(outputs["good"].text).keys() == SCHEMA["properties"].keys()
    forks(0)


def test_a_matcher_that_stalls_holds_up_no_other_request(engine):
    add(engine, "slow", {"json": SCHEMA})
    begin(engine, "slow")
    [fork] = forks(1)
    fork.suspend()
    try:
        add(engine, "other", {"json": SCHEMA})
        add(engine, "plain", max_tokens=5)
        other, _ = finish(engine, "other", "plain")
    finally:
        fork.resume()
    [slow] = finish(engine, "slow")
    assert slow.token_ids == other.token_ids and slow.finish_reason == "stop"


def test_matchers_are_as_few_as_rows_and_one_that_gave_way_goes_on_where_it_was(engine, patient):
    ids = ["early", *map(str, range(2 * ROWS))]
    add(engine, "early", {"json": SCHEMA}, priority=1)
    begin(engine, "early")
    [first] = forks(1)
    for id in ids[1:]:
        add(engine, id, {"json": SCHEMA})
    begin(engine, str(ROWS - 1))
    first.wait(30)
    forks(ROWS)
    assert len({output.text for output in finish(engine, *ids)}) == 1


def test_a_request_that_is_aborted_ends_its_matcher(engine):
    add(engine, "left", {"json": SCHEMA})
    begin(engine, "left")
    forks(1)
    engine.abort_request("left")
    forks(0)


@pytest.mark.parametrize(("digits", "reason"), [(3, "stop"), (4, "length")])
def test_the_last_token_that_is_allowed_may_complete_the_grammar(engine, digits, reason):
    add(engine, "digits", {"regex": f"[0-9]{{{digits}}}"}, max_tokens=3)
    [output] = finish(engine, "digits")
    assert len(output.text) == 3 and output.finish_reason == reason


def count_steps(engine):
    """The one request's choices, and the steps that they took."""
    steps = []
    while engine.has_unfinished_requests():
        steps.append(engine.step())
    return steps[-1][-1].outputs, len(steps)


def test_a_free_token_costs_one_step_and_one_mask_of_bits(engine, patient, monkeypatch):
    add(engine, "counted", {"regex": "[0-9]{9}"})
    received, receive = [], Fork.receive
    monkeypatch.setattr(Fork, "receive", lambda f: received.append(receive(f)) or received[-1])
    [output], steps = count_steps(engine)
    assert steps == len(output.token_ids) == len(received) - 1
    assert max(len(pickle.dumps(message)) for message in received) < VOCABULARY / 8 + 200


@pytest.mark.parametrize(
    ("answer", "choices"),
    [
        ({"json": ORDER}, 3),
        ({"regex": "[0-9] is the answer, said Zoë (咖啡)"}, 1),
        ({"choice": ["Nothing is left to choose."]}, 1),
        ({"grammar": 'start: "Look it up: " <|im_start|> "shelf " /[0-9]/ <|im_start|> "end"'}, 1),
    ],
)
def test_fixed_text_has_its_usual_tokens_and_costs_no_step(engine, patient, answer, choices):
    add(engine, "fixed", answer, skip_special_tokens=False)
    [output], steps = count_steps(engine)
    assert steps == choices and output.finish_reason == "stop"
    assert output.token_ids == engine.frontend.tokenizer.encode(output.text)


@pytest.mark.parametrize("favoured", [" cats", " cat"])
def test_a_token_that_could_reach_beyond_the_fixed_text_is_the_models_choice(
    engine, patient, favoured
):
    [token] = engine.frontend.tokenizer.encode(favoured)
    add(engine, "open", {"regex": "Two cat(s| 1)"}, logit_bias={token: 100})
    [output], _ = count_steps(engine)
    assert output.token_ids[1] == token


def test_an_output_is_the_same_with_scores_in_a_crowd_and_in_short_steps(engine, monkeypatch):
    def choices(**more):
        sampling = {"temperature": 1, "top_k": 20, "seed": 3, "n": 3, "frequency_penalty": 1}
        add(engine, "sampled", {"json": SCHEMA}, **sampling, **more)
        return [choice.token_ids for choice in count_steps(engine)[0]]

    alone = choices()
    assert len(set(map(tuple, alone))) == 3 and choices(logprobs=1) == alone
    monkeypatch.setattr(ModelScheduler, "_draft", lambda *_, **__: [])
    assert choices() == alone


def test_a_jump_survives_preemption(engine, patient):
    add(engine, "whole", {"regex": LONG})
    [whole], _ = count_steps(engine)
    add(engine, "preempted", {"regex": LONG}, priority=1)
    begin(engine, "preempted")
    for row in range(ROWS):
        add(engine, str(row), max_tokens=3)
    assert finish(engine, "preempted", *map(str, range(ROWS)))[0].token_ids == whole.token_ids


def test_forced_tokens_have_the_logprobs_that_they_would_have_in_a_prompt(engine):
    add(engine, "scored", {"json": ORDER}, logprobs=0)
    [output] = finish(engine, "scored")
    prompt = [*engine.frontend.tokenizer.encode("Hi"), *output.token_ids]
    params = SamplingParams(max_tokens=1, prompt_logprobs=0)
    engine.add_request("prompt", {"prompt_token_ids": prompt}, params)
    [scored] = engine.step()
    expected = scored.prompt_logprobs[1:]
    for token, own, other in zip(output.token_ids, output.logprobs, expected, strict=True):
        assert own[token].logprob == pytest.approx(other[token].logprob, abs=1e-3)


@pytest.mark.parametrize("logprobs", [None, 0])
@pytest.mark.parametrize(
    ("limit", "ending", "tokens", "reason"),
    [
        ({"max_tokens": 1}, "One", 1, "length"),
        ({"max_tokens": 6}, " red hen", 6, "length"),
        ({"max_tokens": 8}, " hen went home", 8, "stop"),
        ({"stop": " went"}, " red hen", 7, "stop"),
    ],
)
def test_limits_end_an_output_within_a_jump(engine, logprobs, limit, ending, tokens, reason):
    add(engine, "cut", {"regex": "One day [0-9] red hen went home"}, logprobs=logprobs, **limit)
    [output] = finish(engine, "cut")
    assert output.text.endswith(ending) and output.finish_reason == reason
    assert len(output.token_ids) == tokens


@pytest.mark.parametrize("rule", ["bad_words", "logit_bias"])
def test_fixed_text_is_spelt_otherwise_where_the_request_avoids_its_token(engine, rule):
    [hen] = engine.frontend.tokenizer.encode(" hen")
    value = {"bad_words": ["hen"], "logit_bias": {hen: -100}}[rule]
    add(engine, "spelt", {"choice": ["a hen"]}, **{rule: value})
    [output] = finish(engine, "spelt")
    assert output.text == "a hen" and hen not in output.token_ids


def test_fixed_text_without_end_is_taken_a_jump_at_a_time(engine, patient):
    add(engine, "endless", {"regex": "(and so on, ){1000000000}"}, max_tokens=100)
    [output], steps = count_steps(engine)
    assert output.text.startswith("and so on, " * 10) and len(output.token_ids) == 100
    assert steps < 30
