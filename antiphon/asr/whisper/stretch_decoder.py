"""One stretch of speech to words that can be trusted: no inventions, loops or omissions."""

import asyncio
import contextlib
import dataclasses
from dataclasses import dataclass

from antiphon.asr.cutting import Stretch, audible, frames
from antiphon.asr.doubts import Span, is_clearly_spoken, is_voice, unheard, unsure_utterances
from antiphon.asr.joining import beyond
from antiphon.asr.language_id import Belief, Odds, rival
from antiphon.asr.recognizer import Decoded, Options, Prior, Watcher
from antiphon.asr.segments import TimedWord, place
from antiphon.asr.transcript import Hypothesis
from antiphon.asr.whisper.beam_search import BeamSearch
from antiphon.asr.whisper.clip import Clip, Clips, Decoding
from antiphon.asr.whisper.faults import before_repetition, is_invented, loops, without_loop
from antiphon.asr.whisper.halves import halves, is_divisible, recovers, utterances
from antiphon.asr.whisper.hints import reconciled
from antiphon.asr.whisper.vocabulary import MAX_TOKENS

_MOST_SPLITS = 3  # one within another
_MOST_SUSPECTS, _EXCERPT_SECONDS = 3, 4.0  # utterances whose language is asked, and of each
_BETTER_FIT = 0.25  # mean logprob
_SHORT_PHRASE = 3  # words whose return may be the start of a loop
_HELD_BACK = 6  # words of a growing decode; enough for a short loop to show itself
_CHECKED_EVERY = 5  # words of a growing decode


@dataclass(frozen=True, slots=True)
class StretchDecoder:
    clips: Clips
    options: Options
    prior: Prior
    splits: int = 0

    async def decode(self, stretch: Stretch, belief: Belief) -> Decoded:
        """A decode that loops, leaves speech out or mixes languages is done again as two halves.

        Only one clip is open at a time, so no stretch waits for room in the engine while it holds
        some.
        """
        options = self.options
        divisible = self.splits < _MOST_SPLITS and is_divisible(stretch)
        with self._clip(stretch) as clip:
            odds = await self._odds(clip)
            believed = belief.after(odds, stretch.spoken)
            decoding = Decoding(
                language=believed.language,
                translate=options.translate,
                prompt=options.prompt,
                hotwords=options.hotwords,
                draft=self.prior.draft,
                sampling=options.sampling,
            )
            other = rival(odds, believed.language, stretch.spoken)
            if other and await _fits_better(clip, decoding, other):
                believed, decoding = Belief(other), dataclasses.replace(decoding, language=other)
            hypothesis, unhinted = await self._hypotheses(clip, decoding, stretch)
            if is_invented(unhinted, certain_voice=is_voice(stretch, self.prior.certain_voice)):
                return Decoded([], belief)
            cut_off = hypothesis.finish_reason == "length"
            capped = cut_off and options.sampling.max_tokens < MAX_TOKENS
            ran_on = loops(hypothesis) or (cut_off and not capped)
            if ran_on and not divisible:
                hypothesis, ran_on = without_loop(await clip.transcribe(decoding)), False
            # Whether to check never depends on `times`: all formats get the same words.
            checked = divisible and not (ran_on or capped)
            if not ran_on and (checked or stretch.overlaps or options.times):
                hypothesis = await clip.align(hypothesis, translated=options.translate)

        if ran_on:
            plain = dataclasses.replace(options, prompt="", hotwords="")
            return await self._in_halves(stretch, None, believed, plain)
        words = place(dataclasses.replace(hypothesis, translated=options.translate), stretch)
        if checked and (foreign := await self._foreign(hypothesis, stretch, believed)):
            again = await self._in_halves(stretch, foreign, believed, options)
            if any(word.decode.language != hypothesis.language for word in again.words):
                return again
        if checked and (missed := unheard(hypothesis, stretch, translated=options.translate)):
            again = await self._in_halves(stretch, missed[0], believed, options)
            if recovers(words, again.words, stretch.part(*missed[0]).voice):
                return again
        return Decoded(words, believed)

    async def _in_halves(
        self, stretch: Stretch, doubt: Span | None, belief: Belief, options: Options
    ) -> Decoded:
        decoder = StretchDecoder(self.clips, options, Prior(), splits=self.splits + 1)
        words: list[TimedWord] = []
        parts = utterances(stretch) if decoder.splits == _MOST_SPLITS else []  # the last chance
        for half in parts if len(parts) > 1 else halves(stretch, doubt):
            more, belief, *_ = await decoder.decode(half, belief)
            words += beyond(words, more) if half.shares_start else more
        return Decoded(words, belief)

    def _clip(self, stretch: Stretch) -> contextlib.AbstractContextManager[Clip]:
        options = self.options
        return self.clips.open(audible(stretch.samples), options.urgency, live=options.live)

    async def _odds(self, clip: Clip) -> Odds:
        given = self.options.language
        return await clip.languages([given] if given else self.options.languages)

    async def _foreign(self, aligned: Hypothesis, stretch: Stretch, belief: Belief) -> Span | None:
        """An utterance that may be in another language than the rest, and so be garbled."""
        for span in self._suspects(aligned, stretch)[:_MOST_SUSPECTS]:
            excerpt = stretch.part(*span).excerpt(_EXCERPT_SECONDS)
            with self._clip(excerpt) as clip:
                if rival(await self._odds(clip), belief.language, excerpt.spoken):
                    return span
        return None

    def _suspects(self, aligned: Hypothesis, stretch: Stretch) -> list[Span]:
        choices = self.options.languages or self.clips.vocabulary.languages
        fixed = self.options.language or len(choices) == 1
        return [] if fixed else unsure_utterances(aligned, stretch)

    async def _hypotheses(
        self, clip: Clip, decoding: Decoding, stretch: Stretch
    ) -> tuple[Hypothesis, Hypothesis]:
        """The best one, and the one that tells whether anything was said: hints could fake that."""
        beams, hints = self.options.beams, f"{decoding.hotwords} {decoding.prompt}".strip()
        watcher = self.prior.watcher
        if watcher and not (beams or hints or stretch.overlaps) and is_clearly_spoken(stretch):
            found = await self._watched(clip, decoding, stretch, watcher)
        elif beams:
            found = await BeamSearch(beams, self.options.length_penalty).decode(clip, decoding)
        else:
            found = await clip.decode(decoding)
        if hints:
            unhinted = dataclasses.replace(decoding, prompt="", hotwords="", draft=found.tokens)
            if _is_whole(plain := await clip.decode(unhinted)):
                return reconciled(found, plain, hints) if _is_whole(found) else plain, plain
        return found, found

    async def _watched(
        self, clip: Clip, decoding: Decoding, stretch: Stretch, watcher: Watcher
    ) -> Hypothesis:
        """Words cannot be put in among those that were told, so none is told past a doubt."""
        due = 1
        async with contextlib.aclosing(clip.stream(decoding)) as growing:
            async for hypothesis in growing:
                count = before_repetition(hypothesis.words, _SHORT_PHRASE) - _HELD_BACK
                if count < due or hypothesis.finish_reason:
                    continue
                due = count + _CHECKED_EVERY
                aligned = await clip.align(hypothesis, translated=decoding.translate)
                missed = unheard(aligned, stretch, translated=decoding.translate)
                doubts = [*missed, *self._suspects(aligned, stretch)]
                limit = min((doubt.first for doubt in doubts), default=len(stretch.voice))
                watcher([word for word in aligned.words[:count] if frames(word.end or 0) <= limit])
        return hypothesis


async def _fits_better(clip: Clip, decoding: Decoding, language: str) -> bool:
    """Whether the words are much likelier in this language."""
    held, other = await asyncio.gather(
        clip.decode(Decoding(language=decoding.language, draft=decoding.draft)),
        clip.decode(Decoding(language=language)),
    )
    return _is_whole(other) and other.avg_logprob > held.avg_logprob + _BETTER_FIT


def _is_whole(hypothesis: Hypothesis) -> bool:
    return hypothesis.finish_reason == "stop" and not loops(hypothesis)
