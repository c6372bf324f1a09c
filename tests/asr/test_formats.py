import dataclasses
import html
import itertools
import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.asr.output.cue_rules import CueRules
from antiphon.asr.output.paragraphs import plain_text
from antiphon.asr.output.subtitles import SubtitleWriter
from antiphon.asr.output.subtitles import subtitles as write
from antiphon.asr.segments import Transcript, segments_of, to_timed_words
from antiphon.asr.transcript import Hypothesis, Piece, Word

NEWS = """Good evening. The council voted late on Monday to close the old harbour bridge to all
traffic for at least a year, after engineers working for Mr. Okafor found deep cracks in two of its
piers. Why? Rust. The mayor, Dr. Lena J. Marsh, said that a ferry would run every ten minutes from
the U.S. consulate steps, and that buses would be free until the work is done. Not so. That was the
answer from shopkeepers on the north bank, who say that they were told nothing at all. More
at ten."""


def transcript(timed, speech=()):
    words = tuple(Word(text, (Piece(1, b"", -0.1),), start, end) for text, start, end in timed)
    duration = timed[-1][2] + 5
    placed = to_timed_words(
        Hypothesis(words, "en"),
        SimpleNamespace(start=0, end=duration, speech=lambda: speech, seam=None),
    )
    return Transcript(tuple(segments_of(placed)), "en", duration)


def said(text, start=0.0):
    return [(f" {w}", start + i / 2, start + (i + 1) / 2) for i, w in enumerate(text.split(" "))]


def read_out(text, speed=21, pause=0.4):
    """At so many characters a second, with a pause after each sentence."""
    timed, now = [], 1.0
    for word in text.split():
        timed.append((f" {word}", now, now := now + (len(word) + 1) / speed))
        now += pause * (word[-1] in ".?" and len(word) > 4)
    return timed


def subtitles(spoken, format, **rules):
    return write(spoken, format, CueRules(**rules))


def cues(file):
    """Each as its start, its end and its lines."""
    clock = r"(\d+):(\d\d):(\d\d[,.]\d{3})"
    found = []
    for block in file.removeprefix("WEBVTT\n\n").split("\n\n")[:-1]:
        *times, text = re.fullmatch(rf"(?:\d+\n)?{clock} --> {clock}\n(.+)", block, re.S).groups()
        h, m, s, end_h, end_m, end_s = (float(part.replace(",", ".")) for part in times)
        found.append((3600 * h + 60 * m + s, 3600 * end_h + 60 * end_m + end_s, text.split("\n")))
    return found


def test_subtitles_have_the_usual_shape_also_after_an_hour():
    spoken = transcript(said("Hello there.") + said("Bye.", 3_725.25))
    assert subtitles(spoken, "srt") == (
        "1\n00:00:00,000 --> 00:00:01,000\nHello there.\n\n"
        "2\n01:02:05,250 --> 01:02:06,250\nBye.\n\n"
    )
    assert subtitles(spoken, "vtt").startswith("WEBVTT\n\n00:00:00.000 --> 00:00:01.000\n")
    assert subtitles(Transcript((), None, 1.0), "vtt") == "WEBVTT\n\n"


def test_markup_and_timings_in_the_words_stay_text():
    text = "<b>bold</b> & {\\an8}\n\n2 --> 3"
    spoken = transcript(said(text))
    [(_, _, [srt])], [(_, _, [vtt])] = (cues(subtitles(spoken, f)) for f in ("srt", "vtt"))
    assert not re.search(r"</?b|{\\|-->", srt + vtt.replace("{\\", ""))
    assert srt.replace("\u2060", "") == html.unescape(vtt) == " ".join(text.split())


def test_a_quick_newsreader_s_cues_can_be_read_and_break_where_the_sense_does():
    timed = read_out(NEWS)
    found = cues(subtitles(transcript(timed), "srt"))
    spoken = iter(timed)
    for start, end, lines in found:
        text = " ".join(lines)
        assert end - start >= max(1, len(text) / 20) - 0.002
        assert not any(line.endswith(("Mr.", "Dr.", " J.", "U.S.")) for line in lines)
        assert not text.endswith((" the", " a", " of", " to"))
        words = list(itertools.islice(spoken, len(text.split())))
        assert abs(start - words[0][1]) <= 0.501 and end >= words[-1][2] - 0.501
    assert found and next(spoken, None) is None


def test_speech_that_is_too_fast_leaves_no_cue_shorter_than_its_own_words():
    spoken = transcript(read_out(NEWS, pause=0))
    spoken = Transcript(spoken.segments, "en", spoken.words[-1].end)
    found = cues(subtitles(spoken, "srt", max_characters_per_second=10))
    assert " ".join(line for *_, lines in found for line in lines) == spoken.text
    for start, end, lines in found:
        assert len(" ".join(lines)) / (end - start) <= 21.1


def test_a_title_at_the_end_of_a_stretch_stays_with_its_name():
    first, second = transcript(said("We asked Mr.")), transcript(said("Smith.", 1.5))
    joined = Transcript(first.segments + second.segments, "en", 9)
    assert [lines for *_, lines in cues(subtitles(joined, "srt"))] == [["We asked Mr. Smith."]]


def test_a_long_file_comes_in_parts_and_is_the_same_as_a_whole_one():
    spoken, writer = transcript(read_out(f"{NEWS} " * 4)), SubtitleWriter("srt", CueRules())
    parts = [*(writer.push([s]) for s in spoken.segments), writer.flush(spoken.duration)]
    assert "".join(parts) == subtitles(spoken, "srt") and len(list(filter(None, parts))) > 2


def test_segments_end_with_sentences_and_long_pauses_but_not_with_titles():
    spoken = transcript(said("Ask Mr. Smith. He") + said("knows", 4.5) + said("or did", 9))
    assert [s.text for s in spoken.segments] == [" Ask Mr. Smith.", " He knows", " or did"]


def dialogue(*turns):
    """Each turn is a speaker, a start and a text."""
    segments = [
        segment
        for speaker, start, text in turns
        for segment in segments_of(
            [dataclasses.replace(w, speaker=speaker) for w in transcript(said(text, start)).words]
        )
    ]
    return Transcript(tuple(sorted(segments, key=lambda segment: segment.start)), "en", 99)


def test_plain_text_has_a_paragraph_for_each_turn_and_keeps_sentences_whole():
    spoken = dialogue(
        ("Ann", 61, "Yes. It is on Main,"),
        ("Bo", 64, "Okay."),
        ("Ann", 65, "Street."),
        ("Bo", 70, "Thanks."),
    )
    assert plain_text(spoken) == "Ann: Yes. It is on Main, Street.\n\nBo: Okay. Thanks.\n"
    assert plain_text(spoken, times=True).startswith("[00:01:01] Ann: Yes.")
    alone = transcript(said("One. Two,") + said("three.", 5) + said("Four.", 9))
    assert plain_text(alone) == "One.\nTwo, three.\nFour.\n"
    assert plain_text(alone, times=True) == "[00:00:00] One. Two, three.\n\n[00:00:09] Four.\n"


@pytest.mark.parametrize("reply", [9, 50])
def test_a_speaker_is_named_when_they_change_and_the_name_fits_the_line(reply):
    spoken = dialogue(("Mrs. Okafor", 0, " ".join(NEWS.split())), ("Bo", reply, "Is it so?"))
    found = [lines for *_, lines in cues(subtitles(spoken, "srt"))]
    names = [name for lines in found for name in re.findall("^(Mrs. Okafor|Bo): ", lines[0])]
    assert names == ["Mrs. Okafor", "Bo", "Mrs. Okafor"][: 3 if reply == 9 else 2]
    assert len(found) > 5 and max(len(line) for lines in found for line in lines) <= 42


def test_a_word_gets_no_cue_of_its_own_after_a_short_pause():
    spoken = transcript(said("I live on Main") + said("Street.", 3.3) + said("Yes.", 4.2))
    assert all(" " in " ".join(lines) for *_, lines in cues(subtitles(spoken, "srt")))


def test_a_word_does_not_reach_into_the_silence_beside_it():
    spoken = transcript([(" one", 0, 4), (" two", 4, 9)], speech=[(2.06, 3), (8.06, 8.5)])
    assert [(round(w.start, 2), w.end) for w in spoken.words] == [(2, 3), (8, 8.5)]


def test_a_word_whose_comma_took_its_time_gets_it_back():
    spoken = transcript([(" 22,", 1, 1), (" 23", 2, 2.5)], speech=[(1, 1.6), (2, 2.5)])
    assert [(word.start, word.end) for word in spoken.words] == [(1, 1.6), (2, 2.5)]


@given(
    st.lists(
        st.tuples(
            st.from_regex(r" [A-Za-z]{1,14}[,.?]?|[好我们]{1,2}。?", fullmatch=True),
            st.sampled_from([0, 0, 0, 0.3, 2]),
            st.sampled_from([0, 0.2, 0.6, 9]),
        ),
        min_size=1,
        max_size=50,
    ),
    st.sampled_from(["srt", "vtt"]),
    st.sampled_from([(42, 2, 7), (42, 2, 7), (16, 1, 2), (20, 4, 12)]),
)
def test_cues_are_readable_in_order_and_hold_every_word(words, format, limits):
    width, count, longest = limits
    timed, now = [], 0.0
    for text, pause, seconds in words:
        timed.append((text, now + pause, now := now + pause + seconds))
    spoken = transcript(timed)
    rules = {"max_line_width": width, "max_line_count": count, "max_cue_seconds": longest}
    found = cues(subtitles(spoken, format, **rules))
    shown = "".join(line for *_, lines in found for line in lines)
    assert shown.replace(" ", "") == spoken.text.replace(" ", "")
    assert all(0 < end - start <= longest + 0.001 for start, end, _ in found)
    assert all(len(lines) <= count and max(map(len, lines)) <= width for *_, lines in found)
    assert all(one[1] <= following[0] for one, following in itertools.pairwise(found))
