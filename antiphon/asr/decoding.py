"""Decodes one stretch: a first pass, language identification, and any retries."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from antiphon.asr.context import SpeechContext
from antiphon.asr.cutting import Stretch, frames
from antiphon.asr.joining import drop_overlap
from antiphon.asr.language.scripts import without_script
from antiphon.asr.language.tracker import (
    LanguageProbs,
    LanguageState,
    sound_evidence,
    text_evidence,
)
from antiphon.asr.recognizer import Options, Prior, Recognizer
from antiphon.asr.repair import Retry, Words, is_in_its_language, repair, utterance_pauses
from antiphon.asr.segments import TimedWord, to_timed_words
from antiphon.asr.transcript import Hypothesis, confidence, text_of
from antiphon.audio.vad import FRAME

_EXCERPT_SECONDS = 6.0  # from which a model names the language
_SURE = 0.9  # the confidence of words that would come out the same in any context
_PIECE_SECONDS, _PHRASE_SECONDS = 6.0, 2.0
_MIN_CHANGE_SECONDS = 1.0  # of speech, in an utterance that may be in a language of its own
_DOUBT = 0.1  # the probability of the languages that the primary model lacks, from which to ask


class Decoded(NamedTuple):
    words: list[TimedWord]
    language: LanguageState  # at the stretch's end
    sure: bool = False  # of both


class Decoding:
    """Decodes one stretch with `members`, the models that may take part, best first.

    Of those that name languages, the last is taken to be the quickest, and is asked first. The
    first is *large*: it takes the languages that the server's `primary` model lacks, and settles
    doubts about them.
    """

    def __init__(
        self, members: Sequence[Recognizer], primary: Recognizer, options: Options, prior: Prior
    ) -> None:
        self._members, self._primary, self._options, self._prior = members, primary, options, prior
        known = dict.fromkeys(code for member in members for code in member.languages.codes)
        self._among = [c for c in options.wanted or known if without_script(c) in known]
        self.expected = prior.language.likeliest(self._among)
        detectors = [member for member in members if member.detects]
        self._quick = detectors[-1] if detectors else None
        self._large = detectors[0] if detectors[1:] and detectors[0] is not primary else None
        self._states: dict[tuple[int, int], LanguageState] = {}  # by the frames that they are of
        self._verdicts: dict[tuple[int, int], Hypothesis] = {}  # the large model's, in a doubt
        self._tried: set[object] = set()

    async def run(self, stretch: Stretch) -> Decoded:
        prior, member = self._prior, first_for(self.expected, self._members)
        if member is self._large:  # whose pass costs too much to make on a guess
            state = await self._identify(stretch, (), None, prior.language)
            member = first_for(state.likeliest(), self._members)
        if member is self._large:
            return await self._run_large(stretch, state)
        context = self._context(member, stretch, self.expected, primed=False)
        first = await self._pass(member, stretch, None, prior._replace(context=context))
        words = to_timed_words(first, stretch, member.name)
        state = await self._identify(stretch, words, first.language_probs, prior.language)
        language = state.likeliest()
        if (best := first_for(language, self._members)) is self._large:
            return await self._run_large(stretch, state)
        better = self._context(best, stretch, language)
        needs_context = better.lengths != context.lengths and confidence(first.words) < _SURE
        if best is not member or needs_context:
            second = await self._pass(best, stretch, language, prior._replace(context=better))
            lost_words = not second.words and confidence(first.words) >= member.min_confidence
            first = first if lost_words and best is member else second
        return await self._repaired(stretch, first, best, state, better)

    async def _run_large(self, stretch: Stretch, state: LanguageState) -> Decoded:
        """Decode a stretch whose language, on the whole, is one for the large model."""
        assert self._large and self._quick
        language, options, prior = state.likeliest(), self._options, self._prior
        if options.partial and len(self._among) > 1 and language != prior.language.likeliest():
            # The start of an utterance is too little to load a model for.
            guess = await self._pass(self._quick, stretch, language, prior)
            return Decoded(list(_timed(guess, language, stretch, self._quick)), prior.language)
        if not options.partial and (pause := await self._change_of_language(stretch, state)):
            words, decoded = [], Decoded([], prior.language)
            for part in stretch.split_in(*pause):
                own = Prior(decoded.language, prior.history, certain_voice=prior.certain_voice)
                decoded = await Decoding(self._members, self._primary, options, own).run(part)
                words += decoded.words
            return decoded._replace(words=words)
        found = await self._large_pass(stretch, language)
        return await self._repaired(stretch, found, self._large, state, SpeechContext())

    async def _large_pass(self, stretch: Stretch, language: str) -> Hypothesis:
        assert self._large
        found = self._verdicts.get(_span(stretch))
        if found and found.language == language:
            return found
        return await self._pass(self._large, stretch, language, self._prior)

    async def _change_of_language(
        self, stretch: Stretch, state: LanguageState
    ) -> tuple[int, int] | None:
        """Return a pause beside an utterance that is surely in another language than the rest."""
        pauses = utterance_pauses(stretch) if len(self._among) > 1 else []
        edges = [0, *((first + last) // 2 for first, last in pauses), len(stretch.voice)]
        whole = LanguageState(state.preferred, {state.likeliest(): 1.0})
        for index, (first, last) in enumerate(itertools.pairwise(edges) if pauses else ()):
            if (part := stretch.part(first, last)).spoken >= _MIN_CHANGE_SECONDS:
                own = whole.updated(self._among, *await self._sound(part))
                if own.likeliest() != whole.likeliest():
                    return pauses[max(0, index - 1)]
        return None

    async def _repaired(
        self,
        stretch: Stretch,
        first: Hypothesis,
        best: Recognizer,
        state: LanguageState,
        context: SpeechContext,
    ) -> Decoded:
        prior, language = self._prior, state.likeliest()
        words = _timed(first, language, stretch, best)
        if not words or is_in_its_language(words):  # or else naming the language may help
            self._is_new(best, stretch, context)

        async def attempt(retry: Retry, part: Stretch, old: Words) -> Words:
            own = state
            if part.spoken < 0.9 * stretch.spoken:  # or the same sound would count twice
                own = await self._identify(part, old, None, state)
            return await self._retry(retry, part, old, own)

        is_capped = first.finish_reason == "length"
        if not (self._options.partial or is_capped or prior.certain_voice is False):
            words = await repair(words, stretch, attempt, self._is_doubtful)
        if not words:
            return Decoded([], prior.language)
        states = self._states.values()
        last = next(
            (s for s in states if without_script(s.likeliest()) == words[-1].language), state
        )
        return Decoded(list(words), last, last.sure and not self._is_doubtful(words))

    def _is_doubtful(self, words: Words) -> bool:
        member = self._member_of(words)
        return confidence(words) < member.min_confidence or not is_in_its_language(words)

    async def _identify(
        self, stretch: Stretch, words: Words, sound: LanguageProbs | None, before: LanguageState
    ) -> LanguageState:
        """Identify the language by the text, and by the sound too if that leaves a doubt."""
        if (key := _span(stretch)) in self._states:
            return self._states[key]
        among, evidence, state = self._among, [], None
        if len(among) == 1:
            state = before.updated(among)
        elif words and not (member := self._member_of(words)).detects:
            facts = text_of(words), confidence(words), stretch.spoken, member.languages.codes
            evidence.append(text_evidence(*facts, among))
            if confidence(words) >= member.min_confidence:
                state = before.after_text(among, evidence[0])
        if not state:
            heard = [sound_evidence(sound, stretch.spoken)] if sound else await self._sound(stretch)
            state = before.updated(among, *evidence, *heard)
            if self._large and self._is_open(state):
                leaning = before.updated(among, *evidence)
                verdict = await self._pass(self._large, stretch, None, Prior(leaning))
                self._verdicts[key] = verdict
                if verdict.language_probs:
                    heard = [sound_evidence(verdict.language_probs, stretch.spoken)]
                    state = before.updated(among, *evidence, *heard)
        self._states[key] = state
        return state

    def _is_open(self, state: LanguageState) -> bool:
        """Return whether the quick models leave a doubt that only the large one can settle."""
        known = self._primary.languages
        lacking = sum(prob for code, prob in state.probs.items() if not known.knows(code))
        return lacking >= _DOUBT and not (state.sure or self._options.partial)

    async def _sound(self, stretch: Stretch) -> list[LanguageProbs]:
        """Return the quick model's evidence, if there is such a model."""
        if not (quick := self._quick):
            return []
        samples, among = stretch.excerpt(_EXCERPT_SECONDS).samples, known_to(quick, self._among)
        async with quick.residency.use():
            probs = await quick.detect(samples, among, self._options.urgency)
        return [sound_evidence(probs, stretch.spoken)]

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
            hypothesis = await self._pass(member, framed, language, prior, True)
            more = [_clamped(piece, word) for word in _timed(hypothesis, language, framed, member)]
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
        self._tried.add((member, stretch.first, len(stretch.samples), context.lengths))
        return len(self._tried) > count

    def _member_of(self, words: Words) -> Recognizer:
        return next(member for member in self._members if member.name == words[0].model)


def first_for(language: str, members: Sequence[Recognizer]) -> Recognizer:
    return next((member for member in members if member.languages.knows(language)), members[0])


def known_to(member: Recognizer, languages: Sequence[str]) -> tuple[str, ...]:
    return tuple(code for code in languages if member.languages.knows(code))


def _span(stretch: Stretch) -> tuple[int, int]:
    return stretch.first, len(stretch.voice)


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
