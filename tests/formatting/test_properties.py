import itertools
import re

from hypothesis import example, given
from hypothesis import strategies as st

from antiphon.asr.live.events import Final, Partial, StreamConfig
from antiphon.asr.transcript import Word, text_of
from antiphon.config.transcription import SpeechOptions
from antiphon.formatting.formatter import WordFormatter, format_words
from antiphon.formatting.live import LiveFormatter
from tests.formatting.support import timed

DIGITS = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
VOCABULARY = """
    oh double twelve nineteen twenty forty-five hundred thousand million first second point and a
    half to or of at in the is dollars cents percent AM p.m. o'clock March may number phone card
    email dot com gmail Main Street days I A B K um 7 42 555 1984 $5 3.5 dash plus | cat
""".split()  # noqa: SIM905
WORDS = st.tuples(st.sampled_from(DIGITS + VOCABULARY), st.sampled_from(["", "", "", "", ",", "."]))
TEXTS = st.lists(WORDS, max_size=12).map(
    lambda words: " ".join(word + mark * (word[-1] not in "|.") for word, mark in words)
)
OPTIONS = st.builds(
    SpeechOptions,
    numbers=st.sampled_from(["written", "written", "spoken", "unchanged"]),
    remove_fillers=st.booleans(),
    redact=st.sampled_from([(), (), ("pci", "email_address"), ("numbers",)]),
    replace=st.sampled_from([(), ("cat=big dog", "gmail=")]),
) | st.builds(SpeechOptions, numerals=st.just(True))


@given(TEXTS, OPTIONS)
@example("hundred AM, oh oh", SpeechOptions(numerals=True))
@example("phone hundred oh 555", SpeechOptions(numerals=True))
@example("42 dollars dollars, $5 zero cents", SpeechOptions())
@example("zero hundred five. B hundred twelve six. A dash B K", SpeechOptions())
@example("555 seven nineteen six dash hundred nineteen", SpeechOptions())
@example("555. five may nineteen", SpeechOptions(redact="numbers"))
@example("$5 1984", SpeechOptions(numbers="spoken", redact="pci"))
@example("A A 7", SpeechOptions(numbers="spoken", remove_fillers=True))
@example("a gmail A", SpeechOptions(remove_fillers=True, replace="gmail="))
def test_a_second_pass_changes_nothing(text, options):
    once = format_words(timed(text), options)
    assert text_of(format_words(once, options)) == text_of(once)


@given(TEXTS, OPTIONS)
def test_times_stay_in_order_and_tokens_spell_the_words(text, options):
    words = format_words(said := timed(text), options)
    times = [time for word in words for time in (word.start, word.end)]
    assert times == sorted(times) and all(said[0].start <= t <= said[-1].end for t in times)
    assert all(b"".join(p.data for p in w.pieces).decode() == w.text for w in words)


@given(TEXTS, OPTIONS)
def test_words_that_come_one_by_one_give_the_same_text(text, options):
    formatter, words = WordFormatter(options), timed(text)
    parts = [formatter.feed([word]) for word in words] + [formatter.feed([], final=True)]
    assert list(itertools.chain(*parts)) == format_words(words, options)


def live(words, options, tentative=3):
    """The events of an utterance whose words become stable one by one."""
    formatter = LiveFormatter(StreamConfig(**options.speech_options))
    words = tuple(Word(w.text, w.pieces, w.start, w.end, language=w.language) for w in words)
    partials = [
        Partial(0, words[at : at + 1], words[at + 1 : at + 1 + tentative])
        for at in range(len(words))
    ]
    return [out for event in [*partials, Final(0, words, "en")] for out in formatter.process(event)]


@given(TEXTS, OPTIONS)
def test_deltas_join_to_the_final_which_is_the_upload_s_text(text, options):
    *partials, final = live(timed(text), options)
    deltas = "".join(text_of(partial.stable) for partial in partials)
    assert deltas == final.text == text_of(format_words(timed(text), options)).strip()


def test_only_a_number_is_held_back():
    events = live(timed("please send me twenty five dollars by Monday."), SpeechOptions())
    assert [text_of(partial.stable) for partial in events[:3]] == ["please", " send", " me"]
    assert (events[3].stable, text_of(events[3].tentative)) == ((), " $25 by")


@given(
    st.lists(
        st.tuples(
            st.integers(0, 9), st.booleans(), st.sampled_from([" ", " ", ", ", ". ", " um ", " | "])
        ),
        min_size=16,
        max_size=16,
    ),
    st.sampled_from(["written", "spoken", "unchanged"]),
)
def test_no_digit_of_a_card_appears_anywhere(digits, numbers):
    card = "".join(f"{digit if figure else DIGITS[digit]}{gap}" for digit, figure, gap in digits)
    said = timed(f"My card number is {card}and that is all.")
    options = SpeechOptions(redact="credit_card", numbers=numbers)
    *partials, final = live(said, options)
    shown = [*format_words(said, options), *final.words]
    shown += [word for partial in partials for word in partial.stable + partial.tentative]
    texts = text_of(shown) + b"".join(p.data for word in shown for p in word.pieces).decode()
    assert not re.search(rf"\d|{'|'.join(DIGITS)}", texts) and final.text.endswith("that is all.")
    secret = {w.pieces[0].token for w in said if re.search(rf"\d|{'|'.join(DIGITS)}", w.text)}
    assert not secret & {piece.token for word in shown for piece in word.pieces}
