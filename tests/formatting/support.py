from antiphon.asr.segments import TimedWord
from antiphon.asr.transcript import Hypothesis, Piece, text_of
from antiphon.config.transcription import SpeechOptions
from antiphon.formatting.formatter import format_words


def timed(text, language="en"):
    """A word each second. "|" is a long silence, and "A:" names the speaker from there on."""
    decode, words, now, speaker = Hypothesis((), language), [], 0, None
    for word in text.split():
        if word == "|":
            now += 5
        elif word in ("A:", "B:"):
            speaker = word[0]
        else:
            piece = Piece(len(words), f" {word}".encode(), -0.1)
            words.append(TimedWord(f" {word}", now, now := now + 1, (piece,), decode, "", speaker))
    return words


def formatted(text, language="en", **options):
    return text_of(format_words(timed(text, language), SpeechOptions(**options))).strip()


def cases(table):
    """Each line is what was said, and after " > " what is written, unless that is the same."""
    lines = [line.split(" > ") for line in table.strip().splitlines()]
    return [(line[0], line[-1]) for line in lines]


def mistakes(table, language="en", **options):
    """The lines that come out otherwise, at once or on a second pass."""
    return [
        f"{text} > {result}"
        for said, written in cases(table)
        for text in {said: None, written: None}
        if (result := formatted(text, language, **options)) != written
    ]
