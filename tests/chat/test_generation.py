import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon import SamplingParams
from antiphon.engine.messages import Tokens


def run(frontend, tokens, step=1, reason="length", **params):
    """Every output for an engine that says `tokens`, `step` of them at a time."""
    params = SamplingParams(max_tokens=None, output_kind="delta", **params)
    generation = frontend.prepare("id", "Hi", params)
    [command] = generation.commands
    news = [Tokens(command.id, tokens[at : at + step]) for at in range(0, len(tokens), step)]
    outputs = map(generation.update, [*news, Tokens(command.id, finish_reason=reason)])
    return [output.outputs[0] for output in outputs if output]


def joined(outputs):
    return "".join(output.text for output in outputs)


@given(st.text(st.characters(exclude_categories=["C"])), st.integers(1, 4))
def test_deltas_are_whole_characters_that_join_to_the_text(frontend, text, step):
    tokens = frontend.tokenizer.encode(text)
    assert joined(run(frontend, tokens, step)) == frontend.tokenizer.decode(tokens)


def test_a_broken_character_does_not_hold_back_what_follows(frontend):
    encode = frontend.tokenizer.encode
    outputs = run(frontend, encode("バ")[:1] + encode(" and more"))
    assert [output.text for output in outputs[:3]] == ["", "\ufffd and", " more"]


@given(
    st.text("ab é\n", max_size=30),
    st.lists(st.text("ab é\n", min_size=1, max_size=4), min_size=1, max_size=3),
    st.integers(1, 4),
    st.booleans(),
)
def test_text_ends_at_the_first_stop_string_however_tokens_cut_it(frontend, text, stop, step, keep):
    tokens = frontend.tokenizer.encode(text)
    outputs = run(frontend, tokens, step, stop=stop, include_stop_str_in_output=keep)
    last = outputs[-1]
    end = next((n for n in range(len(text) + 1) if text[:n].endswith(tuple(stop))), None)
    if end is None:
        assert (joined(outputs), last.finish_reason) == (text, "length")
    else:
        assert last.finish_reason == "stop"
        assert joined(outputs) + ("" if keep else last.stop_reason) == text[:end]


def test_only_what_may_start_a_stop_string_is_held_back(frontend):
    tokens = frontend.tokenizer.encode("one two three")
    outputs = run(frontend, tokens, stop="two thousand")
    assert [output.text for output in outputs] == ["one", " ", "two three", ""]


def test_tokens_after_a_stop_string_are_dropped(frontend):
    tokens = frontend.tokenizer.encode("one two three four")
    [output] = run(frontend, tokens, step=4, stop="two")
    assert output.token_ids == tokens[:2]


def test_a_stop_string_waits_for_min_tokens(frontend):
    tokens = frontend.tokenizer.encode("a. b. c. d.")
    assert joined(run(frontend, tokens, stop=".", min_tokens=3)) == "a. b"


@pytest.mark.parametrize(
    ("params", "text"),
    [({}, "ab"), ({"skip_special_tokens": False}, "a<|im_start|>b"), ({"detokenize": False}, "")],
)
def test_special_tokens_show_on_request_and_the_end_token_never(frontend, params, text):
    tokens = frontend.tokenizer.encode("a<|im_start|>b<|im_end|>")
    assert joined(run(frontend, tokens, reason="stop", **params)) == text


def test_a_token_beyond_the_tokenizer_has_no_text(frontend):
    assert joined(run(frontend, [49_199])) == ""


def test_choices_of_neighbouring_seeds_never_share_a_seed(frontend):
    requests = [frontend.prepare("id", "Hi", SamplingParams(n=8, seed=seed)) for seed in range(8)]
    assert len({c.sampling.seed for request in requests for c in request.commands}) == 64
