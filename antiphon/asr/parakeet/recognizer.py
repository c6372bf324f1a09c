"""Parakeet's front end, which sends decode jobs to its worker."""

import contextlib
import dataclasses
import itertools
import random
from pathlib import Path

import numpy as np

from antiphon.asr.context import SpeechContext, is_short
from antiphon.asr.cutting import FRAME_SECONDS, Stretch
from antiphon.asr.parakeet import tasks
from antiphon.asr.parakeet.phrases import with_phrases
from antiphon.asr.parakeet.symbols import with_symbols, without_next_symbol
from antiphon.asr.parakeet.tasks import BLOCK, MAX_FRAMES, STRIDE, DecodeTask, Open, Rules
from antiphon.asr.parakeet.terms import terms_of, with_terms
from antiphon.asr.parakeet.vocabulary import ALPHABET_OF, Pieces, alphabet_of
from antiphon.asr.recognizer import Options, Prior, Recognizer, WindowCache
from antiphon.asr.transcript import (
    Hypothesis,
    Words,
    confidence,
    normalize,
    normalize_each,
    shift_times,
    text_of,
    with_text,
)
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.engine.client import Engine
from antiphon.engine.messages import Urgency

# Parakeet repeats a word that the audio ends on, or invents another. A little silence stops that.
_CLOSING_SILENCE = 3 * STRIDE
_BEFORE_CONTEXT = 10 * STRIDE  # of room tone, since a word is written before it is spoken
_EARLY, _LATE = 0.24, 0.32  # seconds by which a word's sound may reach beyond its tokens
_LIKELY = 0.6  # the confidence below which a word in such a place is taken for a guess
# A real last word has hardly ever begun this shortly before a pause, and mostly this long before.
_LAST_WORD_SECONDS = 0.2, 0.4
_MAX_SECONDS_WITH_CONTEXT = 20.0  # the encoder takes 30 in all
# At this level the spectrogram's floor hides digital silence, which would skew its statistics.
_PEAK = 0.1
_LIVE_FRAMES = 42  # in an average live pass: a block with its lookahead, or a little less
_LIVE_SHARE = 0.4  # of a whole batch, since all who are in one wait for its end


class ParakeetRecognizer(Recognizer):
    uses_context = True
    break_in_speech = 0.5  # it finishes a sentence that is cut off with words of its own
    retry_silence = 1.0
    min_confidence = 0.8

    def __init__(self, engine: Engine, key: str) -> None:
        super().__init__(engine, key)
        self.free_streams: int = self.facts["streams"]
        self._pieces = Pieces(Path(self.facts["folder"]))

    async def decode(self, stretch: Stretch, options: Options, prior: Prior) -> Hypothesis:
        rules = _rules_for(options)
        words = await self._words(stretch, rules, options, prior)
        own = ALPHABET_OF.get(options.language or "")
        if own and alphabet_of(text_of(words)) not in (None, own):
            rules = dataclasses.replace(rules, alphabets=frozenset([own]))
            words = await self._words(stretch, rules, options, prior)
        words = without_next_symbol(_drop_guesses(words, stretch, prior), stretch, options.answer)
        totals = itertools.accumulate(len(word.pieces) for word in words)
        kept = words[: sum(total <= options.sampling.max_tokens for total in totals)]
        return Hypothesis(
            kept,
            options.language or "",
            temperature=options.sampling.temperature,
            finish_reason="stop" if kept == words else "length",
            seconds=stretch.seconds,
            covered=tuple(((w.start or 0) - _EARLY, (w.end or 0) + _LATE) for w in kept),
        )

    def checkpoint(self, samples: int) -> int:
        blocks = tasks.blocks_in(samples)
        return tasks.samples_for(blocks) if blocks else 0

    async def calibrate(self, silence: Samples) -> None:
        await self.run(DecodeTask(silence[: _LIVE_FRAMES * STRIDE], Rules()), Urgency.FINAL)

    async def _words(self, stretch: Stretch, rules: Rules, options: Options, prior: Prior) -> Words:
        if any(prior.context.lengths) and stretch.seconds < _MAX_SECONDS_WITH_CONTEXT:
            return await self._in_context(stretch, prior.context, rules, options)
        # Blocks cost a word now and then, so a final does without them while that is quick.
        in_blocks = prior.checkpoint and (options.partial or not is_short(stretch))
        cache = prior.cache if in_blocks else None
        async with cache.lock if cache else contextlib.nullcontext():
            cached = self._cached(cache) if cache else None
            blocks = tasks.blocks_in(prior.checkpoint) if cached else 0
            rest = not (blocks and options.partial and len(stretch.samples) == prior.checkpoint)
            task = DecodeTask(_with_end_silence(stretch), rules, blocks, rest)
            return await self._run(task, options, cached)

    async def _in_context(
        self, stretch: Stretch, context: SpeechContext, rules: Rules, options: Options
    ) -> Words:
        """Encode all as one clip, and keep the words that start within the stretch."""
        parts, frames = [context.before, _with_end_silence(stretch)], None
        if len(context.after):
            parts[1:] = stretch.samples, _room_tone(stretch, _BEFORE_CONTEXT)
            frames = sum(map(len, parts)) // STRIDE
        samples = np.concatenate([*parts, context.after])
        words = await self._run(DecodeTask(samples, rules, frames=frames), options)
        start = len(context.before) / SAMPLE_RATE

        # A word is often written before it is spoken, so the context's last word marks the border.
        times = [(word.start or 0) - start for word in words]
        first = sum(time < -_EARLY / 2 for time in times)
        texts = normalize_each(words[:first])
        if texts[-2:-1] == [normalize(context.last_word)] != texts[-1:]:
            first -= confidence(words[first - 1 : first]) > _LIKELY
        own = shift_times(words[first : sum(time < stretch.seconds for time in times)], -start)
        # It may have seen one sentence go on. A word such as "iPhone" keeps its own capitals.
        if own and own[0].text.islower() and self._pieces.has_capitals:
            own = (with_text(own[0], own[0].text[:2].upper() + own[0].text[2:]), *own[1:])
        return own

    async def _run(self, task: DecodeTask, options: Options, context: str | None = None) -> Words:
        task = dataclasses.replace(task, peak=_PEAK)
        if not options.partial:
            task = dataclasses.replace(task, phrases=options.phrases, answer=options.answer)
        return await self.run(task, options.urgency, context)

    async def run(self, task: DecodeTask, urgency: Urgency, context: str | None = None) -> Words:
        rows = len(task.samples) // STRIDE - (task.blocks - (not task.rest)) * BLOCK
        room = self.facts["batch_frames"] * (1 if urgency is Urgency.BULK else _LIVE_SHARE)
        job = self.job(task, urgency, cost=rows / room, context=context)
        with self.counting(urgency):
            plain, biased, expected = map(self._pieces.words, await self.engine.compute(job))
        terms = task.rules.terms
        words = with_terms(plain, biased, terms, self._pieces) if terms else plain
        if expected:
            words = with_phrases(words, expected, task.phrases, terms)
            words = with_symbols(words, expected, task.answer)
        return words

    def _cached(self, cache: WindowCache) -> str | None:
        """Return the engine's context for a window's frozen blocks, if it has room for one."""
        if self.key not in cache.contexts and self.free_streams:
            opening = self.job(Open(), Urgency.FINAL, cost=0, context_tokens=MAX_FRAMES)
            cache.enter_context(self.engine.open(opening))
            cache.callback(self._free_a_stream)
            cache.contexts[self.key], self.free_streams = opening.id, self.free_streams - 1
        return cache.contexts.get(self.key)

    def _free_a_stream(self) -> None:
        self.free_streams += 1


def _rules_for(options: Options) -> Rules:
    """Languages in other alphabets borrow Latin letters for names, so only Latin ones are held."""
    latin = {ALPHABET_OF[code] for code in options.wanted} == {"LATIN"}
    sampling = options.sampling
    if sampling.seed is None:
        sampling = dataclasses.replace(sampling, seed=random.getrandbits(63))
    return Rules(
        alphabets=frozenset(["LATIN"] if latin else ()),
        terms=terms_of(options.hotwords, options.prompt),
        beams=options.beams,
        sampling=sampling if sampling.temperature else None,
    )


def _drop_guesses(words: Words, stretch: Stretch, prior: Prior) -> Words:
    """Drop unsure words that are made of a noise, or guessed at as the voice pauses."""
    if not (voiced := stretch.voiced()) or not prior.is_voice(stretch):
        return words if confidence(words) > _LIKELY else ()
    while len(words) > 1 and stretch.ends_quietly:
        before_pause = voiced[-1][1] * FRAME_SECONDS - (words[-1].start or 0)
        if confidence(words[-1:]) >= np.interp(before_pause, _LAST_WORD_SECONDS, [_LIKELY, 0]):
            break
        words = words[:-1]
    return words


def _with_end_silence(stretch: Stretch) -> Samples:
    """Return its samples, with silence after them if they end in speech whose words are wanted."""
    is_open = len(stretch.samples) < STRIDE or not (stretch.ends_quietly or stretch.seam)
    return np.pad(stretch.samples, (0, _CLOSING_SILENCE * is_open))


def _room_tone(stretch: Stretch, length: int) -> Samples:
    """Make noise as loud as the stretch's quiet parts. Zeros would skew the spectrogram's mean."""
    step = SAMPLE_RATE // 100
    rows = np.resize(stretch.samples, (len(stretch.samples) // step or 1, step))
    level = np.float32(np.percentile(rows.std(axis=1), 10))
    return level * np.random.default_rng(0).standard_normal(length, np.float32)
