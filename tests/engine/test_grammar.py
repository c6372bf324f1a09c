import contextlib
import json
import pickle
import shutil
import time

import psutil
import pytest

from antiphon import EngineArgs, LLMEngine, SamplingParams
from antiphon.chat.grammars import compile_grammar
from antiphon.engine.structured import grammar
from antiphon.engine.structured.matcher import Matcher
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
# Its first masks are cheap. The one that looks past the letters x takes gigabytes.
EXPLOSIVE = f"start: T\nT: /{'x' * 40}/ " + "U " * 170 + "/b/\nU: /" + "(ab)*" * 170 + "/"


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


def add(engine, id, answer=None, *, max_tokens=100, priority=0):
    params = SamplingParams(temperature=0, max_tokens=max_tokens, structured_outputs=answer)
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
    assert set(outputs["bad"].text) == {"x"}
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


def test_a_token_costs_one_step_and_one_mask_of_bits(engine, patient, monkeypatch):
    add(engine, "counted", {"json": SCHEMA})
    received, receive = [], Fork.receive
    monkeypatch.setattr(Fork, "receive", lambda f: received.append(receive(f)) or received[-1])
    steps = []
    while engine.has_unfinished_requests():
        steps.append(engine.step())
    assert len(steps) == len(steps[-1][0].outputs[0].token_ids) == len(received) - 1
    assert max(len(pickle.dumps(message)) for message in received) < VOCABULARY / 8 + 200


def test_a_matcher_gives_the_forced_tokens_and_takes_them_at_once(engine):
    tokenizer = engine.frontend.tokenizer
    wanted = SamplingParams(structured_outputs={"regex": "The answer is (yes|no)"})
    compiled = compile_grammar(wanted.structured_outputs, tokenizer)
    with contextlib.closing(Matcher(tokenizer.matcher_server, compiled)) as matcher:
        matcher.advance(fast_forward=True)
        forced = matcher.receive().forced
        assert tokenizer.decode(forced) == "The answer is"
        matcher.advance([*forced, *tokenizer.encode(" no")])
        assert matcher.receive().complete
