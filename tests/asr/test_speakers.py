import itertools
import re

from hypothesis import given
from hypothesis import strategies as st

from antiphon.asr.output.cue_rules import CueRules
from antiphon.asr.output.subtitles import SubtitleWriter, subtitles
from antiphon.asr.segments import Segment, TimedWord, Transcript
from antiphon.asr.speakers import Labels, assign_speakers, letter_label, speakers_of
from antiphon.asr.transcript import Word
from antiphon.audio.turns import SpeakerTurn

times = st.floats(0, 60)
spans = st.tuples(times, st.floats(0, 8)).map(lambda span: (span[0], sum(span)))
any_turns = st.lists(st.builds(lambda span, who: SpeakerTurn(*span, who), spans, st.integers(0, 3)))
any_words = st.lists(
    st.builds(
        lambda text, span: Word(text, (), *span), st.sampled_from([" a", " B.", " c,"]), spans
    )
).map(lambda words: sorted(words, key=lambda word: word.start))


def said(text, start=0.0):
    pairs = enumerate(text.split())
    return [Word(f" {word}", (), start + i / 4, start + (i + 1) / 4) for i, word in pairs]


@given(any_words, any_turns)
def test_every_word_stays_as_it_is_and_gets_one_of_the_speakers(words, turns):
    speakers = speakers_of(words, turns)
    assert set(speakers) <= ({turn.speaker for turn in turns} or {None})
    labelled = assign_speakers(words, turns, Labels())
    assert [(w.text, w.start, w.end) for w in labelled] == [(w.text, w.start, w.end) for w in words]
    order = list(dict.fromkeys(word.speaker for word in labelled))
    assert order == list("ABCD")[: len(order)]


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(3, 9)), min_size=1, max_size=8),
    st.floats(-0.25, 0.25),
)
def test_sentences_go_whole_to_their_speakers_though_the_clocks_differ(sentences, error):
    words, turns, truth = [], [], []
    for speaker, count in sentences:
        own = said(f"So {'on ' * (count - 2)}then.", len(words) / 4)
        turns.append(SpeakerTurn(own[0].start + error, own[-1].end + error, speaker))
        words, truth = words + own, truth + [speaker] * count
    assert speakers_of(words, turns) == truth


def test_a_murmur_takes_no_word_but_an_interruption_takes_the_rest():
    words = said("I was going to say that no you were not")
    assert set(speakers_of(words, [SpeakerTurn(0, 2.5, 0), SpeakerTurn(0.5, 1.2, 1)])) == {0}
    turns = [SpeakerTurn(0, 1.5, 0), SpeakerTurn(1.5, 2.5, 1)]
    assert speakers_of(words, turns) == [0] * 6 + [1] * 4


def test_letters_go_on_after_z_and_avoid_names():
    assert list(map(letter_label, (0, 25, 26, 27))) == ["A", "Z", "AA", "AB"]
    assert list(map(Labels(["B"]), (7, 0, 3, 7))) == ["A", "B", "C", "A"]


@given(st.lists(st.tuples(st.booleans(), st.floats(0, 4), st.integers(1, 40)), max_size=8))
def test_cues_of_overlapping_channels_are_in_order_and_near_their_speech(sentences):
    segments, free, numbers = [], {"A--": 0.0, "B": 0.0}, itertools.count()
    for is_first, pause, count in sentences:
        speaker = "A--" if is_first else "B"
        own = said(" ".join(f"w{next(numbers)}" for _ in range(count)), free[speaker] + pause)
        timed = (TimedWord(w.text, w.start, w.end, (), None, speaker=speaker) for w in own)
        segments.append(Segment(tuple(timed)))
        free[speaker] = own[-1].end
    segments.sort(key=lambda segment: segment.start)
    transcript = Transcript(tuple(segments), "en", max(free.values()) + 1)
    spoken = {word.text.strip(): word for word in transcript.words}

    vtt, writer = subtitles(transcript, "vtt", CueRules()), SubtitleWriter("vtt", CueRules())
    pushed = writer.push([]) + "".join(writer.push([segment]) for segment in segments)
    assert pushed + writer.flush(transcript.duration) == vtt
    cues = re.findall(r"(?s)00:(\d\d):([\d.]+) --> \S+\n<v (\S+) ?>(.*?)\n\n", vtt)
    starts = [60 * int(minutes) + float(seconds) for minutes, seconds, *_ in cues]
    assert starts == sorted(starts) and vtt.count("-->") == len(cues)
    assert sorted(word for *_, text in cues for word in text.split()) == sorted(spoken)
    for start, (*_, speaker, text) in zip(starts, cues, strict=True):
        assert {spoken[word].speaker for word in text.split()} == {speaker}
        assert abs(start - spoken[text.split()[0]].start) < 1.01


def test_a_speaker_s_cue_does_not_reach_back_into_their_own_last_one():
    spoken = [("A", "A rather long sentence is said here very fast.", 0), ("B", "Hm.", 1)]
    spoken += [("A", "Yes.", 2.3), ("B", "No.", 2.6)]
    segments = [
        Segment(
            tuple(TimedWord(w.text, w.start, w.end, (), None, speaker=who) for w in said(*rest))
        )
        for who, *rest in spoken
    ]
    vtt = subtitles(Transcript(tuple(segments), "en", 9), "vtt", CueRules())
    (_, first_end), (second_start, _) = re.findall(r"(\S+) --> (\S+)\n<v A>", vtt)
    assert first_end <= second_start
