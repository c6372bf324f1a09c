import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.tts.clauses import Clauses

STORY = (
    "Once upon a time there lived a very patient lighthouse keeper who counted every single wave "
    "that reached the rocks below the tower and wrote the number down in a thick green book "
    "which nobody else was ever allowed to open until the winter when the great storm came."
)


def cut(*pieces, **options):
    cutter = Clauses(**options)
    return [clause for piece in pieces for clause in cutter.push(piece)] + cutter.flush()


def test_numbers_titles_and_initials_do_not_end_a_sentence():
    text = "Dr. J. Smith owes 3.5 or 1,000 dollars at 5 p.m. today. Pay up!"
    assert cut(text, opening=100) == [text.removesuffix(" Pay up!"), " Pay up!"]


def test_the_first_clause_is_short_and_later_ones_grow():
    clauses = cut(STORY)
    assert "".join(clauses) == STORY
    assert len(clauses[0]) < 30 < len(clauses[1]) < len(clauses[2])


def test_a_long_list_of_numbers_is_cut_between_them_before_the_voice_would_drop_any():
    numbers = ["777777"] * 80
    clauses = [clause.split() for clause in cut(" ".join(numbers))]
    assert [number for clause in clauses for number in clause] == numbers
    assert max(map(len, clauses)) < 16  # eSpeak stops within the seventeenth


def test_a_clause_is_given_as_soon_as_its_end_is_known():
    cutter = Clauses()
    assert cutter.push("Sure,") == []
    assert cutter.push(" I") == ["Sure,"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("# Plan\n- **Buy** _milk_ 🥛\n- `run` it 👨‍👩‍👧\n---\n", "Plan Buy milk run it"),
        (
            "See [the long user's guide book](https://example.org/a_b).",
            "See the long user's guide book.",
        ),
        ("Use the <think> tag. Then call me.", "Use the think tag. Then call me."),
        ("Buy <b>eggs</b><br>milk", "Buy eggs milk"),
        ("```python\nprint\n```\n| a | b |\n|---|---|", "print a b"),
        ("So 2 * 3 < 7 in snake_case, at -4 °C.", "So 2 * 3 < 7 in snake_case, at -4 °C."),
        ("The answer is therefore + 5 degrees.", "The answer is therefore + 5 degrees."),
        ("> Stop when the pressure > 5.\n+ Go", "Stop when the pressure > 5. Go"),
        ("[[ h ə ]] ...", "h ə ..."),
        ("🙂 ***", ""),
    ],
)
def test_only_what_can_be_said_is_kept(text, said):
    assert "".join(cut(text)) == said


def test_a_script_without_spaces_is_cut_at_its_own_stops():
    assert cut("你好。今天天气很好！") == ["你好。", "今天天气很好！"]
    assert max(map(len, cut("字" * 1000))) <= 200


@given(
    st.lists(st.sampled_from([*"ab .,\n*<>1", "<think>", "</think>", "Dr.", "word "])).map("".join)
)
def test_clauses_do_not_depend_on_how_the_text_arrives(text):
    assert cut(text) == cut(*text)


@given(st.text("abc1 .,?\n", max_size=400))
def test_no_letter_of_plain_text_is_lost(text):
    assert [*filter(str.isalnum, "".join(cut(text)))] == [*filter(str.isalnum, text)]
