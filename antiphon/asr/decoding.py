"""Decodes one stretch: a first pass, language identification, and any retries."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from antiphon.asr.context import SpeechContext
from antiphon.asr.cutting import Stretch, frames
from antiphon.asr.identification import Identifier, known_to
from antiphon.asr.joining import drop_overlap
from antiphon.asr.language.scripts import without_script
from antiphon.asr.language.tracker import LanguageState
from antiphon.asr.recognizer import Options, Prior, Recognizer
from antiphon.asr.repair import Retry, Words, is_in_its_language, repair, utterance_pauses
from antiphon.asr.segments import TimedWord, to_timed_words
from antiphon.asr.transcript import Hypothesis, confidence
from antiphon.audio.vad import FRAME

_SURE = 0.9  # the confidence of words that would come out the same in any context
_LIKELY = 0.5  # the confidence below which words are more often wrong than right
_PIECE_SECONDS, _PHRASE_SECONDS = 6.0, 2.0


class Decoded(NamedTuple):
    words: list[TimedWord]
    language: LanguageState  # at the stretch's end
    sure: bool = False  # of both


class Decoding:
    """Decodes one stretch with `members`, the models that may take part, best first.

    `primary` is the server's first model, whether or not it is among them.
    """

    def __init__(
        self, members: Sequence[Recognizer], primary: Recognizer, options: Options, prior: Prior
    ) -> None:
        self._members, self._primary, self._options, self._prior = members, primary, options, prior
        self._identifier = Identifier(members, primary, options, self._ask_for_language)
        self.expected = prior.language.likeliest(self._identifier.among)
        self._tried: set[object] = set()
        self._retried: dict[object, Hypothesis] = {}  # two retries may cut the same pieces

    async def run(self, stretch: Stretch) -> Decoded:
        prior, identifier = self._prior, self._identifier
        language = self.expected
        if first_for(language, self._members) is identifier.large:  # which is too dear for a guess
            state = await identifier.identify(stretch, prior.language)
            if first_for(language := state.likeliest(), self._members) is identifier.large:
                return await self._run_large(stretch, state)
        member = first_for(language, self._members)
        context = self._context(member, stretch, language, primed=False)
        first = await self._pass(member, stretch, None, prior._replace(context=context))
        words = to_timed_words(first, stretch, member.name)
        state = await identifier.identify(stretch, prior.language, words, first.language_probs)
        language = state.likeliest()
        if (best := first_for(language, self._members)) is identifier.large:
            return await self._run_large(stretch, state)
        better = self._context(best, stretch, language)
        needs_context = better.lengths != context.lengths and confidence(first.words) < _SURE
        if best is not member or needs_context:
            second = await self._pass(best, stretch, language, prior._replace(context=better))
            is_worse = not second.words or confidence(second.words) < _LIKELY
            stands = best is member and confidence(first.words) >= member.min_confidence
            first = first if stands and is_worse else second
        return await self._repaired(stretch, first, best, state, better)

    async def _run_large(self, stretch: Stretch, state: LanguageState) -> Decoded:
        """Decode a stretch whose language, on the whole, is one for the large model."""
        language, options, prior = state.likeliest(), self._options, self._prior
        identifier, large, quick = self._identifier, self._identifier.large, self._identifier.quick
        assert large and quick
        if options.partial and language != self.expected:  # too little yet to load a model for
            guess = await self._pass(quick, stretch, language, prior)
            return Decoded(list(_timed(guess, language, stretch, quick)), prior.language)
        if not options.partial and (pause := await identifier.find_change(stretch, language)):
            words, decoded = [], Decoded([], prior.language)
            for part in stretch.split_in(*pause):
                own = Prior(decoded.language, prior.history, certain_voice=prior.certain_voice)
                decoded = await Decoding(self._members, self._primary, options, own).run(part)
                words += decoded.words
            return decoded._replace(words=words)
        found = identifier.verdict(stretch, language)
        found = found or await self._pass(large, stretch, language, prior)
        return await self._repaired(stretch, found, large, state, SpeechContext())

    async def _ask_for_language(
        self, member: Recognizer, stretch: Stretch, leaning: LanguageState
    ) -> Hypothesis:
        return await self._pass(member, stretch, None, self._prior._replace(language=leaning))

    async def _repaired(
        self,
        stretch: Stretch,
        first: Hypothesis,
        best: Recognizer,
        state: LanguageState,
        context: SpeechContext,
    ) -> Decoded:
        prior, language, states = self._prior, state.likeliest(), [state]
        words = _timed(first, language, stretch, best)
        if not words or is_in_its_language(words):  # or else naming the language may help
            self._is_new(best, stretch, context)

        async def attempt(retry: Retry, part: Stretch, old: Words) -> Words:
            own = state
            if part.spoken < 0.9 * stretch.spoken:  # or the same sound would count twice
                states.append(own := await self._identifier.identify(part, state, old))
            return await self._retry(retry, part, old, own)

        is_capped = first.finish_reason == "length"
        if not (self._options.partial or is_capped or prior.certain_voice is False):
            words = await repair(words, stretch, attempt, self._is_doubtful)
        if not words:
            return Decoded([], prior.language)
        in_last = (s for s in states if without_script(s.likeliest()) == words[-1].language)
        last = next(in_last, state)
        return Decoded(list(words), last, last.sure and not self._is_doubtful(words))

    def _is_doubtful(self, words: Words) -> bool:
        member = next(member for member in self._members if member.name == words[0].model)
        return confidence(words) < member.min_confidence or not is_in_its_language(words)

    async def _retry(self, retry: Retry, part: Stretch, old: Words, state: LanguageState) -> Words:
        language = state.likeliest()
        if old and old[0].language == without_script(language) and is_in_its_language(old):
            return []  # another try would be as unsure, or else sure and wrong
        able = [member for member in self._members if member.languages.knows(language)]
        if retry.fallback:  # to the quickest, which must not write what only a large one can
            able = able[1:][-1:] if able[:1] == [self._primary] else []
        if not (member := next(iter(able), None)):
            return []
        words: list[TimedWord] = []
        for piece in _pieces(part) if retry.pieces else [part]:
            context = self._context(member, piece, language) if retry.context else SpeechContext()
            framed = _padded(piece, member.retry_silence * retry.pieces)
            prior = Prior(state, context=context)
            if not self._is_new(member, framed, context) and piece is part:
                return []
            if (key := (_key(member, framed, context), language)) not in self._retried:
                self._retried[key] = await self._pass(member, framed, language, prior, True)
            timed = _timed(self._retried[key], language, framed, member)
            more = [_clamped(piece, word) for word in timed]
            words += drop_overlap(words, more) if piece.shares_start else more
        return words

    async def _pass(
        self,
        member: Recognizer,
        stretch: Stretch,
        language: str | None,
        prior: Prior,
        timed: bool = False,
    ) -> Hypothesis:
        options = self._options
        options = dataclasses.replace(
            options,
            language=language or options.language,
            languages=known_to(member, options.languages),
            times=options.times or timed,
        )
        async with member.residency.use():
            return await member.decode(stretch, options, prior)

    def _context(
        self, member: Recognizer, stretch: Stretch, language: str, *, primed: bool = True
    ) -> SpeechContext:
        if not member.uses_context or self._options.partial:
            return SpeechContext()
        return self._prior.history.context_for(stretch, language, primed=primed)

    def _is_new(self, member: Recognizer, stretch: Stretch, context: SpeechContext) -> bool:
        """Record a pass, and return whether it is new. A repeat would give the same words."""
        count = len(self._tried)
        self._tried.add(_key(member, stretch, context))
        return len(self._tried) > count


def _key(member: Recognizer, stretch: Stretch, context: SpeechContext) -> object:
    return member, stretch.first, len(stretch.samples), context.lengths


def first_for(language: str, members: Sequence[Recognizer]) -> Recognizer:
    return next((member for member in members if member.languages.knows(language)), members[0])


def _timed(found: Hypothesis, language: str, stretch: Stretch, member: Recognizer) -> Words:
    found = dataclasses.replace(found, language=without_script(language))
    return to_timed_words(found, stretch, member.name)


def _pieces(part: Stretch) -> list[Stretch]:
    """Cut a stretch between its utterances, and within those that are long."""
    if part.spoken > _PHRASE_SECONDS and (pauses := utterance_pauses(part)):
        halves = part.split_in(*pauses[0])
    elif part.seconds > _PIECE_SECONDS:
        halves = part.split(part.seconds / 3, 2 * part.seconds / 3)
    else:
        return [part] if part.voiced() else []
    return [piece for half in halves for piece in _pieces(half)]


def _clamped(piece: Stretch, word: TimedWord) -> TimedWord:
    start, end = (min(max(time, piece.start), piece.end) for time in (word.start, word.end))
    return dataclasses.replace(word, start=start, end=end)


def _padded(piece: Stretch, seconds: float) -> Stretch:
    """Put silence around a phrase, but not around a word or two, which would be lost in it."""
    silence = frames(seconds) * (piece.spoken >= _PHRASE_SECONDS)
    samples = np.pad(piece.samples, silence * FRAME)
    voice = np.pad(piece.voice, silence)
    return dataclasses.replace(piece, first=piece.first - silence, samples=samples, voice=voice)
