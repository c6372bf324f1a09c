"""Detects Whisper's hallucinations: loops, and words made out of noise."""

import dataclasses
from collections.abc import Sequence

from antiphon.asr.transcript import (
    Hypothesis,
    Word,
    compression_ratio,
    mean_logprob,
    normalize,
    normalize_each,
)

_LOOP_COMPRESSION = 2.4  # Whisper's authors call text that compresses better than this a loop
_TOKENS_PER_SECOND = 7  # but people repeat themselves too, and rarely faster than this
_LONG_PHRASE = 12  # words
_IDEOGRAPHS = "\u2e80"  # alphabets come before it
_NEVER = 1e-6  # a probability of no speech that only a model without that sense gives a faint voice
_SAID_TO_SILENCE = {"you", "thanksforwatching", "thankyouforwatching"}


def is_looping(hypothesis: Hypothesis) -> bool:
    if hypothesis.finish_reason == "repetition":
        return True
    too_fast = len(hypothesis.tokens) > _TOKENS_PER_SECOND * hypothesis.seconds
    return too_fast and (
        compression_ratio(_one_byte_letters(hypothesis.text)) > _LOOP_COMPRESSION
        or before_repetition(hypothesis.words, _LONG_PHRASE) < len(hypothesis.words)
    )


def before_repetition(words: Sequence[Word], length: int) -> int:
    """Return how many words come before the first repeat of a phrase of this length."""
    texts, seen = normalize_each(words), set()
    for index in range(len(words) - length + 1):
        if (phrase := tuple(texts[index : index + length])) in seen:
            return index
        seen.add(phrase)
    return len(words)


def _one_byte_letters(text: str) -> str:
    """Map each letter to a byte. In UTF-8, any Hindi or Thai compresses as well as a loop."""
    return "".join(chr(ord(c) % 128) if c < _IDEOGRAPHS else c for c in text)


def without_loop(hypothesis: Hypothesis) -> Hypothesis:
    """Cut a looping hypothesis at the end of the loop's first round."""
    if not is_looping(hypothesis):
        return hypothesis
    texts = [word.text for word in hypothesis.words[:-1]]  # the last may be broken off
    end = before_repetition(hypothesis.words[:-1], _LONG_PHRASE)  # its rounds may vary
    for period in range(1, len(texts) // 2 + 1):
        first = len(texts)
        while first > period and texts[first - 1] == texts[first - 1 - period]:
            first -= 1
        if len(texts) - first >= period:
            end = min(end, first)
    return dataclasses.replace(hypothesis, words=hypothesis.words[:end], finish_reason="stop")


def is_hallucination(hypothesis: Hypothesis, *, certain_voice: bool) -> bool:
    """Return whether this is what Whisper makes of a sound that only passed for a voice."""
    letters = normalize(hypothesis.text)
    if not letters or certain_voice:  # which music too can seem
        unlikely = -1.5 if letters in _SAID_TO_SILENCE else -2.5
        return not letters or (
            hypothesis.no_speech_prob > 0.5 and mean_logprob(hypothesis.words) < unlikely
        )
    if hypothesis.no_speech_prob < _NEVER:  # turbo cannot tell, and thanks any noise
        return letters in {*_SAID_TO_SILENCE, "thankyou"} or hypothesis.avg_logprob < -1.2
    # Whisper's authors draw the second line at -1, but a lone real word can score that low.
    doubted = hypothesis.no_speech_prob > 0.6 and hypothesis.avg_logprob < -1.2
    return doubted or letters in _SAID_TO_SILENCE or hypothesis.no_speech_prob > 0.85
