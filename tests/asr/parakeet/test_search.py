"""The search over a head whose scores are written out, frame by frame."""

import collections
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from antiphon.asr.parakeet.phrases import near_misses, with_phrases
from antiphon.asr.parakeet.search import Search, advance, search_expected
from antiphon.asr.parakeet.symbols import symbol_terms, with_symbols, without_next_symbol
from antiphon.asr.parakeet.tasks import DecodeTask, Rules
from antiphon.asr.parakeet.terms import terms_of, with_given_case, with_terms
from antiphon.asr.parakeet.vocabulary import Pieces
from antiphon.asr.transcript import Piece, Word
from antiphon.models.device.platform import choose_platform
from antiphon.models.parakeet.model import Head
from tests import fakes
from tests.asr.scripted import stretch_of, written
from tests.models.tiny import PIECES, random_parakeet


class WrittenOut(Head):
    def project(self, encoded):
        return encoded


HEAD = WrittenOut(choose_platform("cpu"), len(PIECES) + 1, blank=len(PIECES))


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    random_parakeet(folder := tmp_path_factory.mktemp("parakeet"))
    pieces = Pieces(folder)
    pieces.count = lambda word: len(word) - 1  # its tokenizer cannot encode
    return pieces


def scores(*frames):
    """Each frame is a piece, or some pieces with their logits."""
    frames = [{frame: 0} if isinstance(frame, str) else frame for frame in frames]
    return torch.tensor([[f.get(piece, -30.0) for piece in [*PIECES, "blank"]] for f in frames])


def text(pieces, frames, hotwords="", prompt="", cuts=(), **rules):
    rules = Rules(terms=terms_of(hotwords, prompt), **rules)
    search = Search(HEAD, pieces, rules, torch.zeros(1))
    for end in (*sorted(cuts), None):
        collections.deque(advance(HEAD, [(search, frames[:end])]))
    words = with_terms(*map(pieces.words, search.result[:2]), rules.terms, pieces)
    return "".join(word.text for word in words).strip()


@pytest.mark.parametrize(
    ("rival", "hints", "heard"),
    [
        (-2, {}, "abcca."),
        (-2, {"hotwords": "ABcda"}, "ABcda."),
        (-2, {"prompt": "We met Abcda."}, "Abcda."),
        (-2, {"hotwords": "abcdab"}, "abcca."),
        (-12, {"hotwords": "abcda"}, "abcca."),
    ],
    ids=["none", "hotword", "prompt", "only its start", "far from the sound"],
)
def test_a_term_wins_only_where_the_whole_of_it_is_nearly_heard(pieces, rival, hints, heard):
    assert text(pieces, scores("▁ab", "c", {"c": 0, "d": rival}, "a", "."), **hints) == heard


@given(seed=st.integers(0, 999), blank=st.floats(0, 6))
def test_a_term_never_adds_a_word(pieces, seed, blank):
    frames = 2 * torch.randn(12, len(PIECES) + 1, generator=torch.manual_seed(seed))
    frames[:, -1] += blank
    plain, hinted = (text(pieces, frames, hotwords) for hotwords in ("", "abcdabcd, abcd, abc"))
    assert len(hinted.split()) <= len(plain.split()) or len(hinted) <= len(plain) + 2
    assert bool(hinted) == bool(plain)


def test_a_term_that_nearly_fits_a_silence_is_not_written(pieces):
    faint = [{"blank": 0, piece: -1} for piece in ("▁ab", "c", "d", "a")]
    assert text(pieces, scores("▁a", *faint * 3), hotwords="abcda") == "a"


def test_an_alphabet_can_be_ruled_out(pieces):
    frames = scores({"▁д": 0, "▁a": -3}, ".")
    assert text(pieces, frames) == "д."
    assert text(pieces, frames, alphabets=frozenset(["LATIN"])) == "a."


@given(seed=st.integers(0, 99), cuts=st.lists(st.integers(0, 20)), beams=st.integers(1, 4))
def test_it_does_not_matter_how_the_frames_arrive(pieces, seed, cuts, beams):
    frames = 3 * torch.randn(20, len(PIECES) + 1, generator=torch.manual_seed(seed))
    how = {"hotwords": "abcd, cab", "beams": beams}
    assert text(pieces, frames, cuts=cuts, **how) == text(pieces, frames, **how)


@pytest.mark.parametrize("field", ["hotwords", "prompt"])
def test_everyday_words_keep_their_case(field):
    terms = terms_of(**{"hotwords": "", "prompt": "", field: "New York, IT, US, Post Office, AT&T"})
    words = [
        Word(t, (Piece(1, t.encode(), -0.01),)) for t in (" It", " is", " new", " at", " office")
    ]
    assert list(with_given_case(tuple(words), terms)) == words and terms[-1].spelling == "AT&T"


def test_the_terms_of_any_text_are_bounded():
    terms = terms_of("x" * 99 + " " + " ".join(f"w{i}" for i in range(5_000)), "")
    assert [term.spelling for term in terms] == [f"w{i}" for i in range(1_000)]


@pytest.mark.parametrize(("biased", "taken"), [("any one", False), ("ten one", True)])
def test_a_word_is_split_only_into_terms(biased, taken):
    plain, terms = written("anyone", -2), terms_of("one, ten", "")
    words = with_terms(plain, written(biased), terms, SimpleNamespace(count=lambda _: 1))
    assert "".join(word.text for word in words).strip() == (biased if taken else "anyone")


@pytest.mark.parametrize(
    ("plain", "logprob", "taken"),
    [("full of disgust", 0, False), ("full of disgust", -1, True), ("fulfil", 0, True)],
)
def test_a_rare_term_only_respells_words_that_are_certain(plain, logprob, taken):
    terms, pieces = terms_of("fulfill", ""), SimpleNamespace(count=lambda _: 4)
    words = with_terms(written(plain, logprob), written("fulfill"), terms, pieces)
    assert "".join(word.text for word in words).strip() == ("fulfill" if taken else plain)


def phrased(pieces, frames, *phrases, hotwords=""):
    """Return the text, and whether it took a biased search."""
    task = DecodeTask(None, Rules(terms=terms_of(hotwords, "")), phrases=phrases)
    search = Search(HEAD, pieces, task.rules, torch.zeros(1))
    collections.deque(advance(HEAD, [(search, frames)]))
    steps = search_expected(HEAD, pieces, [(task, search.result, frames)], torch.zeros(1))
    with pytest.raises(StopIteration) as done:
        while True:
            next(steps)
    plain, _, biased = map(pieces.words, done.value.value[0])
    words = with_phrases(plain, biased, phrases, task.rules.terms)
    return "".join(word.text for word in words).strip(), bool(biased)


@pytest.mark.parametrize(
    ("rival", "phrase", "hotwords", "expected"),
    [
        (-3, "abc abcda", "", ("a abc abcda. a", True)),
        (-3, "abcda", "", ("a abc abcda. a", True)),
        (-5, "abc abcda", "", ("a abc abcda. a", True)),
        (-5, "abcda", "", ("a abc abcca. a", False)),
        (-3, "abcda", "abcca", ("a abc abcca. a", True)),
        (-3, "abcca", "", ("a abc abcca. a", False)),
        (-3, "abcc", "", ("a abc abcca. a", False)),
        (-3, "dddd", "", ("a abc abcca. a", False)),
    ],
    ids=["phrase", "word", "long", "short", "keyword first", "right", "inflected", "unlike"],
)
def test_a_phrase_mends_only_a_near_miss(pieces, rival, phrase, hotwords, expected):
    pause = ["blank"] * 8
    said = "▁a", *pause, "▁ab", "c", "▁ab", "c", {"c": 0, "d": rival}, "a", ".", *pause, "▁a"
    assert phrased(pieces, scores(*said), phrase, hotwords=hotwords) == expected


def test_a_phrase_that_the_sound_does_not_support_is_not_written(pieces):
    frames = scores("▁ab", "c", {"c": 0, "a": -1}, "a")
    assert phrased(pieces, frames, "abcda") == ("abcca", True)


@pytest.mark.parametrize(
    ("said", "missed"),
    [
        ("a light rose, please", ["light roast"]),
        ("a doubleshot", ["double shot"]),
        ("with no milk", []),
        ("with oat milk", []),
        ("two lattes", []),
        ("a 12 shot", []),
    ],
)
def test_other_words_beside_a_phrase_s_own_are_no_near_miss(said, missed):
    phrases = "light roast", "double shot", "soy milk", "latte"
    assert [miss.phrase for miss in near_misses(written(said, -0.2), phrases)] == missed


@pytest.mark.parametrize(
    ("answer", "plain", "biased", "pace", "mended"),
    [
        ("digits", "Full, five.", "Four, five.", 0.35, "Four, five."),
        ("digits", "Pero tu nine", "Zero two nine", 0.35, "Zero two nine"),
        ("spelling", "E Dze six", "E D Z E six", 0.35, "E D Z E six"),
        ("spelling", "Dana, D A", "D A N A, D A", 0.08, "Dana, D A"),
        ("digits", "six sorry", "six three", 0.35, None),
        ("digits", "Wait.", "Eight.", 0.35, None),
        ("digits", "let me find it", "let me five it", 0.35, None),
        ("spelling", "B as in boy", "B as in B O", 0.35, None),
        ("yes_no", "Less.", "Yes.", 0.35, None),
        ("fact", "Full.", "Four.", 0.35, None),
    ],
)
def test_only_a_stray_word_in_a_code_becomes_symbols(answer, plain, biased, pace, mended):
    words = with_symbols(written(plain), written(biased, pace=pace), answer)
    assert "".join(word.text for word in words).strip() == (mended or plain)
    assert bool(symbol_terms(written(plain), answer)) == bool(mended)


@pytest.mark.parametrize(
    ("answer", "sound", "logprob", "kept"),
    [
        ("digits", ["the"], -0.4, 1),
        ("digits", ["the"], -0.01, 2),
        ("digits", ["the fox"], -0.4, 2),
        ("any", ["the"], -0.4, 2),
    ],
)
def test_a_digit_that_the_model_counts_on_to_is_dropped(answer, sound, logprob, kept):
    stretch = stretch_of(fakes.tones(*sound, 0.3))
    assert len(without_next_symbol(written("five six", logprob), stretch, answer)) == kept


@pytest.mark.parametrize(("plain", "mended"), [("This", "Yes"), ("No", "No"), ("This one", None)])
def test_only_a_lone_unsure_word_becomes_a_yes(plain, mended):
    words = with_symbols(written(plain, -1), written("Yes"), "yes_no")
    assert "".join(word.text for word in words).strip() == (mended or plain)
