import functools

import httpx
import openai
import pytest

from tests import support

FRANCE = "The capital of France is"
PARIS = 7042  # " Paris"

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the SDK's word on this route


@pytest.fixture
def complete(client):
    def complete(prompt=FRANCE, max_tokens=4, temperature=0, stream=False, **extras):
        create = functools.partial(client.completions.create, model=support.CHAT_MODEL)
        fields = {"max_tokens": max_tokens, "temperature": temperature, "stream": stream}
        return create(prompt=prompt, **fields, extra_body=extras)

    return complete


def test_sixteen_tokens_is_the_default(client):
    reply = client.completions.create(model="gpt-4o", prompt="a", extra_body={"ignore_eos": True})
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (16, "length")


def test_token_ids_go_in_and_out(complete):
    [text] = complete(return_token_ids=True).choices
    ids = text.prompt_token_ids
    assert text.token_ids[0] == PARIS
    choices = [*complete(ids).choices, *complete([ids, ids]).choices]
    assert [choice.text for choice in choices] == [text.text] * 3


def test_choices_are_numbered_prompt_by_prompt_whole_and_streamed(complete):
    fields = {"prompt": ["One, two,", FRANCE], "n": 2, "seed": 3, "temperature": 1, "echo": True}
    whole = complete(**fields)
    assert [choice.text[:3] for choice in whole.choices] == ["One", "One", "The", "The"]
    *chunks, last = complete(**fields, stream=True, stream_options={"include_usage": True})
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(delta.text for delta in own) == choice.text
    assert last.usage.total_tokens == whole.usage.total_tokens


def test_a_prompt_can_be_scored_without_generating(complete):
    reply = complete("A café バ", max_tokens=0, echo=True, logprobs=1)
    [choice] = reply.choices
    scores = choice.logprobs
    assert (choice.text, reply.usage.completion_tokens) == ("A café バ", 0)
    assert scores.token_logprobs[0] is None and all(s < 0 for s in scores.token_logprobs[1:])
    assert len(scores.tokens) == reply.usage.prompt_tokens
    assert scores.text_offset[:2] == [0, 1] and scores.text_offset[-1] == len("A café ")
    counted = {"stream": True, "stream_options": {"include_usage": True}}
    *_, last = complete("A café バ", max_tokens=0, echo=True, **counted)
    assert last.usage.completion_tokens == 0


def test_streamed_logprobs_are_those_of_the_whole(complete):
    whole = complete(logprobs=2, echo=True).choices[0].logprobs
    parts = [c.choices[0].logprobs for c in complete(logprobs=2, echo=True, stream=True)]
    assert [token for part in parts for token in part.tokens] == whole.tokens
    assert [offset for part in parts for offset in part.text_offset] == whole.text_offset
    assert len(whole.top_logprobs[-1]) == 2


@pytest.mark.parametrize("fields", [{"top_k": 1}, {"top_p": 0.001}, {"top_p": 0}, {"min_p": 1}])
def test_each_filter_can_narrow_sampling_to_greedy(complete, fields):
    assert complete(temperature=2, **fields).choices[0].text == complete().choices[0].text


@pytest.mark.parametrize(
    "fields", [{"frequency_penalty": 2}, {"presence_penalty": 2}, {"repetition_penalty": 5}]
)
def test_each_penalty_changes_a_repetitive_output(complete, fields):
    chant = functools.partial(complete, "ha ha ha ha", max_tokens=8)
    assert chant().choices[0].text.count("ha") > 1
    assert chant(**fields).choices[0].text != chant().choices[0].text


@pytest.mark.parametrize("fields", [{"bad_words": ["Paris"]}, {"logit_bias": {PARIS: -100}}])
def test_a_word_can_be_banned(complete, fields):
    assert "Paris" not in complete(**fields).choices[0].text


def test_only_allowed_tokens_are_chosen(complete):
    assert complete("a", allowed_token_ids=[PARIS]).choices[0].text == " Paris" * 4


def test_a_stop_token_ends_the_output_once_min_tokens_allows(complete):
    [choice] = complete(stop_token_ids=[PARIS]).choices
    assert (choice.text, choice.finish_reason, choice.stop_reason) == ("", "stop", PARIS)
    kept = complete(stop_token_ids=[PARIS], include_stop_str_in_output=True)
    assert kept.choices[0].text == " Paris"
    assert complete(stop_token_ids=[PARIS], min_tokens=2).usage.completion_tokens > 2


def test_a_prompt_can_be_cut_to_its_end(complete):
    reply = complete("word " * 9000 + FRANCE, truncate_prompt_tokens=5, max_tokens=1, echo=True)
    assert reply.choices[0].text.startswith(f" {FRANCE}") and reply.usage.prompt_tokens == 5


def test_output_follows_a_regex(complete):
    [choice] = complete(max_tokens=20, structured_outputs={"regex": "[0-9]{3}é"}).choices
    assert choice.text[:3].isdigit() and (choice.text[3:], choice.finish_reason) == ("é", "stop")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": ""}, "empty"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [-1]}, "token id -1"),
        ({"prompt": ["a", [2**70]]}, "token id"),
        ({"prompt": ["a"] * 9, "n": 128}, "1152 completions"),
        ({"prompt": ["a"] * 1024, "allowed_token_ids": [*range(4000)]}, "split the request"),
        ({"prompt": [5] * 1000, "n": 128, "echo": True, "logprobs": 20}, "split the request"),
        ({"max_tokens": 0}, "except with echo"),
        ({"suffix": "end"}, "suffix is not supported"),
        ({"best_of": 3}, "best_of is not supported"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(complete, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        complete(**fields)


def test_a_stream_is_data_lines_and_then_done(server):
    body = {"prompt": "a", "max_tokens": 2, "stream": True}
    reply = httpx.post(f"{server.url}/v1/completions", json=body)
    assert reply.headers["content-type"].startswith("text/event-stream")
    assert reply.text.startswith("data: {") and reply.text.endswith("}\n\ndata: [DONE]\n\n")
