"""Decodes one stretch: a first pass, language identification, and any retries."""

import dataclasses
from collections.abc import Sequence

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


class Decoding:
    """Decodes one stretch with `members`, the models that may take part, best first."""

    def __init__(self, members: Sequence[Recognizer], options: Options, prior: Prior) -> None:
        self._members, self._options, self._prior = members, options, prior
        known = dict.fromkeys(code for member in members for code in member.languages.codes)
        self._among = [c for c in options.wanted or known if without_script(c) in known]
        self.expected = prior.language.likeliest(self._among)
        self._states: dict[tuple[int, int], LanguageState] = {}  # by the frames that they are of
        self._tried: set[object] = set()

    async def run(self, stretch: Stretch) -> tuple[list[TimedWord], LanguageState]:
        """Return the words, and the language as it stands after them."""
        prior, member = self._prior, first_for(self.expected, self._members)
        context = self._context(member, stretch, self.expected, primed=False)
        first = await self._pass(member, stretch, None, prior._replace(context=context))
        words: Words = to_timed_words(first, stretch, member.name)
        state = await self._identify(stretch, words, first.language_probs, prior.language)
        language = state.likeliest()
        best = first_for(language, self._members)
        better = self._context(best, stretch, language)
        needs_context = better.lengths != context.lengths and confidence(first.words) < _SURE
        if best is not member or needs_context:
            second = await self._pass(best, stretch, language, prior._replace(context=better))
            lost_words = not second.words and confidence(first.words) >= member.min_confidence
            first = first if lost_words and best is member else second
        words = _timed(first, language, stretch, best)
        if not words or is_in_its_language(words):  # or else naming the language may help
            self._is_new(best, stretch, better)

        async def attempt(retry: Retry, part: Stretch, old: Words) -> Words:
            own = state
            if part.spoken < 0.9 * stretch.spoken:  # or the same sound would count twice
                own = await self._identify(part, old, None, state)
            return await self._retry(retry, part, old, own)

        is_capped = first.finish_reason == "length"
        if not (self._options.partial or is_capped or prior.certain_voice is False):
            words = await repair(words, stretch, attempt, self.is_doubtful)
        if not words:
            return [], prior.language
        states = self._states.values()
        last = (s for s in states if without_script(s.likeliest()) == words[-1].language)
        return list(words), next(last, state)

    def is_doubtful(self, words: Words) -> bool:
        member = self._member_of(words)
        return confidence(words) < member.min_confidence or not is_in_its_language(words)

    async def _identify(
        self, stretch: Stretch, words: Words, sound: LanguageProbs | None, before: LanguageState
    ) -> LanguageState:
        """Identify the language by the text, and by the sound too if that leaves a doubt."""
        if (key := (stretch.first, len(stretch.voice))) in self._states:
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
            if sound := sound or await self._detect(stretch):
                evidence.append(sound_evidence(sound, stretch.spoken))
            state = before.updated(among, *evidence)
        self._states[key] = state
        return state

    async def _detect(self, stretch: Stretch) -> LanguageProbs | None:
        if not (detector := next((member for member in self._members if member.detects), None)):
            return None
        samples, among = stretch.excerpt(_EXCERPT_SECONDS).samples, known_to(detector, self._among)
        return await detector.detect(samples, among, self._options.urgency)

    async def _retry(self, retry: Retry, part: Stretch, old: Words, state: LanguageState) -> Words:
        language = state.likeliest()
        if old and old[0].language == without_script(language) and is_in_its_language(old):
            return []  # another try would be as unsure, or else sure and wrong
        able = [member for member in self._members if member.languages.knows(language)]
        if not (member := next(iter(able[retry.fallback :]), None)):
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
