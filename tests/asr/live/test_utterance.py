import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.asr.joining import aligned_prefix_length
from antiphon.asr.live.utterance import Utterance
from antiphon.asr.transcript import Word

FIRST = "my grandmother kept a small garden behind the old house"
SECOND = "every morning she walked down to the river with buckets"
THIRD = "when summer ended we helped her gather everything into baskets"


def words(text):
    return tuple(Word(f" {word}", ()) for word in text.split())


def text_of(words):
    return "".join(word.text for word in words)


@pytest.mark.parametrize(
    ("known", "decoded", "count"),
    [
        ("", "a b", 0),
        ("the cat", "The cat, sat", 2),
        ("the cap", "the cat sat", 2),
        ("some one came", "someone came home", 2),
        ("someone came", "some one came home", 3),
        ("no no", "no no no no", 2),
        ("well um I", "well I think", 2),
        (f"{FIRST} {SECOND}", f"{SECOND} {THIRD}", 10),
        (SECOND, f"{FIRST} {SECOND} {THIRD}", 20),
        (f"{FIRST} {SECOND}", FIRST, 10),
    ],
)
def test_known_words_are_found_in_a_decode_that_differs(known, decoded, count):
    assert aligned_prefix_length(words(known), words(decoded)) == count


@given(st.lists(st.integers(1, 6), min_size=1, max_size=20), st.integers(0, 3), st.booleans())
def test_stable_words_only_append_and_cover_the_utterance_across_overlaps(steps, carried, revise):
    said = words(" ".join(f"w{index * 7919:x}" for index in range(sum(steps))))
    utterance, given_out, start, end = Utterance(revise=revise), (), 0, 0
    for tick, step in enumerate(steps):
        end += step
        stable, tentative = utterance.update(said[start:end], tick * 8_000)
        given_out += stable
        assert text_of(given_out + tentative) == text_of(said[:end]).lstrip()
        if end - start > 35:  # a full window, whose last words are left to the next
            given_out += utterance.settle(said[start : end - 4], carried)
            start = end - 4 - carried
    given_out += utterance.settle(said[start:])
    assert text_of(given_out) == text_of(utterance.preview(())) == text_of(said).lstrip()


@pytest.mark.parametrize(
    ("revise", "final"), [(True, "I scream for it"), (False, "Ice cream for it")]
)
def test_a_final_corrects_stable_words_only_where_it_may(revise, final):
    utterance = Utterance(revise=revise)
    utterance.update(words("Ice cream four it"), 0)
    assert text_of(utterance.update(words("Ice cream four it"), 16_000)[0]) == "Ice cream"
    assert text_of(utterance.settle(words("I scream for it"))) == " for it"
    assert text_of(utterance.preview(())) == final


@pytest.mark.parametrize("standing", [0, 1])
def test_no_word_is_stable_on_one_decode_however_many_follow_it(standing):
    utterance = Utterance(revise=True, stable_after=standing)
    assert utterance.update(words(FIRST), 0)[0] == ()
    stable, _ = utterance.update(words(f"{FIRST} {f'{SECOND} ' * 10}"), 16_000)
    assert text_of(stable) == FIRST
