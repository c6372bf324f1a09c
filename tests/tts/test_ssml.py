import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.errors import RequestError
from antiphon.tts.ssml import SsmlBreak, SsmlReader, SsmlStyle


def read(*pieces):
    """Each break, and each run of text with its style if it has one."""
    reader, runs = SsmlReader("en_US"), []
    for part in [part for piece in pieces for part in reader.push(piece)] + reader.flush():
        if isinstance(part, SsmlBreak):
            runs.append(part.seconds)
        elif runs and isinstance(runs[-1], list) and runs[-1][1] == part.style:
            runs[-1][0] += part.text
        else:
            runs.append(list(part))
    plain = SsmlStyle()
    return [run[0] if isinstance(run, list) and run[1] == plain else run for run in runs]


@pytest.mark.parametrize(
    ("ssml", "parts"),
    [
        ('<?xml version="1.0"?><!-- a --><speak>A &amp; B\n&#233;</speak>', ["A & B é"]),
        (
            'a<break time="250ms"/>b<break strength="strong">c<break/>',
            ["a", 0.25, "b", 0.7, "c", 0.4],
        ),
        ("<s>a</s>b", [0, "a", 0, "b"]),
        ('<sub alias="World Wide Web">WWW</sub>!', ["World Wide Web!"]),
        ('<audio src="a.wav"><desc>A bell</desc>Ding</audio><mark name="m"/>', ["Ding"]),
        ('<say-as interpret-as="characters">ab 1</say-as>', ["A, B, 1"]),
        ('<say-as interpret-as="digits">1200</say-as>', ["1 2 0 0"]),
        ('<say-as interpret-as="cardinal">70023</say-as>', ["seventy thousand twenty-three"]),
        ('<say-as interpret-as="ordinal">3</say-as>', ["third"]),
        (
            '<voice name="v"><prosody rate="+50%">a</prosody><lang xml:lang="fr">b</lang></voice>c',
            [["a", SsmlStyle("v", None, 1.5)], ["b", SsmlStyle("v", "fr", 1)], "c"],
        ),
        ("<emphasis>AT&T</b> < 5", ["AT&T < 5"]),
    ],
)
def test_it_is_read_alike_whole_and_in_pieces(ssml, parts):
    assert read(ssml) == read(*ssml) == parts


@pytest.mark.parametrize(
    ("ssml", "cause"),
    [
        ('<break time="11s"/>', "11s"),
        ('<prosody rate="warp">', "warp"),
        ("Hi <break ti", "ends within"),
        ("<s>" * 100, "nests"),
        ('<a b="' + "c" * 5000, "2048 characters"),
        ('<say-as interpret-as="digits">' + "1" * 5000, "2048 characters"),
    ],
)
def test_what_cannot_be_read_is_named(ssml, cause):
    with pytest.raises(RequestError, match=cause):
        read(ssml)


PIECES = [*'<>/&;#="! 1é', "<![", "]]>", "<s>", "</s>", "</>", "<sub", "<break", ' xml:lang="']
PIECES += [' time="', '<say-as interpret-as="ordinal"', "</say-as>", "&#999999999"]


@given(st.lists(st.sampled_from(PIECES)))
def test_any_text_is_read_or_refused(pieces):
    with contextlib.suppress(RequestError):
        assert read(*pieces) == read("".join(pieces))
