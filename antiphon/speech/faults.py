"""The ways in which Whisper goes wrong: it loops, stops early, and makes words out of noise."""

import dataclasses
import zlib

from antiphon.speech.transcript import Hypothesis, bare

RECOVERED_TOKENS = 4  # that a second try must add to replace a decode that may have stopped early

_LOOP_COMPRESSION = 2.4  # Whisper's authors call text that compresses better than this a loop
_TOKENS_A_SECOND = 7  # but people repeat themselves too, and rarely faster than this
_IDEOGRAPHS = "\u2e80"  # alphabets come before it
_SAID_TO_SILENCE = {"you", "thanksforwatching", "thankyouforwatching"}


def compression_ratio(text: str) -> float:
    data = text.encode()
    return len(data) / len(zlib.compress(data))


def loops(hypothesis: Hypothesis) -> bool:
    if hypothesis.finish_reason == "repetition":
        return True
    hurried = len(hypothesis.tokens) > _TOKENS_A_SECOND * hypothesis.seconds
    return hurried and compression_ratio(_narrowed(hypothesis.text)) > _LOOP_COMPRESSION


def _narrowed(text: str) -> str:
    """With a byte for each letter. In UTF-8, any Hindi or Thai compresses as well as a loop."""
    return "".join(chr(ord(c) % 128) if c < _IDEOGRAPHS else c for c in text)


def without_loop(hypothesis: Hypothesis) -> Hypothesis:
    """If it loops, the words up to the end of the loop's first round."""
    if not loops(hypothesis):
        return hypothesis
    texts = [word.text for word in hypothesis.words[:-1]]  # the last may be broken off
    end = len(texts)
    for period in range(1, len(texts) // 2 + 1):
        first = len(texts)
        while first > period and texts[first - 1] == texts[first - 1 - period]:
            first -= 1
        if len(texts) - first >= period:
            end = min(end, first)
    return dataclasses.replace(hypothesis, words=hypothesis.words[:end], finish_reason="stop")


def is_invented(hypothesis: Hypothesis, *, certain_voice: bool) -> bool:
    """Whether this is what Whisper makes of a sound that only passed for a voice."""
    letters = bare(hypothesis.text)
    if not letters or certain_voice:
        return not letters
    # Whisper's authors draw the second line at -1, but a lone real word can score that low.
    doubted = hypothesis.no_speech_prob > 0.6 and hypothesis.avg_logprob < -1.2
    return doubted or letters in _SAID_TO_SILENCE or hypothesis.no_speech_prob > 0.85
