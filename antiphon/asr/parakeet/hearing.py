"""One stretch of speech to words that can be trusted: whole, and in the right language."""

import dataclasses
import functools
import itertools
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from antiphon.asr.cutting import Stretch, frames
from antiphon.asr.doubts import Span, is_clearly_spoken, is_voice, unheard, unsure_utterances
from antiphon.asr.language_id import RIVAL_SECONDS, Belief, Odds, likeliest
from antiphon.asr.parakeet.gaps import CONFIDENT, DOUBTFUL, attended, confidence, filled, gaps
from antiphon.asr.parakeet.tasks import Rules
from antiphon.asr.parakeet.terms import terms_of
from antiphon.asr.parakeet.text_language import alphabet_of, normalized, odds_of
from antiphon.asr.parakeet.vocabulary import ALPHABET_OF
from antiphon.asr.recognizer import Decoded, Options, Prior
from antiphon.asr.segments import TimedWord, place, segments_of, text_of
from antiphon.asr.transcript import Hypothesis, Word, Words
from antiphon.audio.pcm import Samples
from antiphon.engine.messages import Urgency

_FORCED = 0.5  # by which words may be less likely once their alphabet is chosen for them
_CLEAR_TEXT, _CLEAR_WORDS = 0.9, 3
_ENOUGH_WORDS = 6  # fewer may be another language's sounds in this one's letters
_RULED_OUT, _FAINT = 0.01, 0.002
_EXCERPT_SECONDS = 6.0  # that another model hears to name the language
_MOST_SUSPECTS = 3
_LAST_WORD = frames(0.4)  # before the detector finds a pause, by when a real word has mostly begun


def rules_for(options: Options) -> Rules:
    """Languages in other alphabets borrow Latin letters for names, so only Latin ones are held."""
    latin = {ALPHABET_OF[code] for code in options.wanted} == {"LATIN"}
    sampling = options.sampling
    if sampling.seed is None:
        sampling = dataclasses.replace(sampling, seed=random.getrandbits(63))
    return Rules(
        alphabets=frozenset(["LATIN"] if latin else ()),
        terms=terms_of(options.hotwords, options.prompt),
        beams=max(options.beams, 1),
        sampling=sampling if sampling.temperature else None,
    )


@dataclass(frozen=True, slots=True)
class Hearing:
    hear: Callable[[Rules], Awaitable[Words]]  # the whole, which a stream has mostly heard already
    hear_part: Callable[[Rules, Samples], Awaitable[Words]]
    known: Sequence[str]
    options: Options
    prior: Prior

    async def decode(self, stretch: Stretch) -> Decoded:
        options, prior, rules = self.options, self.prior, rules_for(self.options)
        words = _without_sequel(await self.hear(rules), stretch)
        if final := options.urgency is not Urgency.PARTIAL:
            words = await self._completed(words, stretch, rules)
        if confidence(words) < CONFIDENT and not is_voice(stretch, prior.certain_voice):
            words = ()  # what it makes of a noise

        belief, sound = await self._language(words, stretch)
        disputed = False
        if words and alphabet_of(text_of(words)) not in (None, own := ALPHABET_OF[belief.language]):
            again = await self.hear(dataclasses.replace(rules, alphabets=frozenset([own])))
            if options.language or confidence(again) > confidence(words) - _FORCED:
                words, disputed = again or words, not again
            else:
                belief = Belief(likeliest(odds_of(text_of(words), self._wanted)))
                disputed = bool(sound) and confidence(words) < DOUBTFUL
        heard = self._hypothesis(_capped(words, options.sampling.max_tokens), belief, stretch)
        declined = (
            disputed
            or await self._is_foreign(heard, stretch, sound)
            or await self._slips(heard, stretch)
        )
        sure = bool(options.language) or self._foreign_share(sound) < 1 - _CLEAR_TEXT**2
        believed = dataclasses.replace(belief, sure=sure) if words else prior.belief
        missed = gaps(words, stretch) if words and final else []
        maybe_noise = confidence(words) < CONFIDENT and not is_clearly_spoken(stretch)
        return Decoded(place(heard, stretch), believed, declined, missed, maybe_noise and final)

    @property
    def _wanted(self) -> Sequence[str]:
        return self.options.wanted or self.known

    def _hypothesis(self, words: Words, belief: Belief, stretch: Stretch) -> Hypothesis:
        return Hypothesis(
            words,
            belief.language,
            temperature=self.options.sampling.temperature,
            seconds=stretch.seconds,
            attended=attended(words),
        )

    async def _completed(self, words: Words, stretch: Stretch, rules: Rules) -> Words:
        if alphabet := alphabet_of(text_of(words)):
            rules = dataclasses.replace(rules, alphabets=frozenset([alphabet]))
        return await filled(words, stretch, functools.partial(self.hear_part, rules))

    async def _language(self, words: Words, stretch: Stretch) -> tuple[Belief, Odds]:
        """From the text, and if that leaves a doubt, from another model's odds on the sound too."""
        prior, odds = self.prior, odds_of(text_of(words), self._wanted)
        clear = len(words) >= _CLEAR_WORDS and max(odds.values()) >= _CLEAR_TEXT
        is_held = prior.belief.held in odds and odds[str(prior.belief.held)] > _RULED_OUT
        settled = confidence(words) > CONFIDENT and (
            is_held or (clear and len(words) >= _ENOUGH_WORDS)
        )
        heard_enough = words or stretch.spoken >= RIVAL_SECONDS
        sound: Odds = {}
        if prior.detector and not self.options.language and heard_enough and not settled:
            sound = await prior.detector(stretch.excerpt(_EXCERPT_SECONDS).samples)
            alphabet = alphabet_of(text_of(words))
            alike = sum(sound.get(c, 0) for c in odds if ALPHABET_OF[c] == alphabet)
            text = odds if alike > 1 - _CLEAR_TEXT else dict.fromkeys(odds, 1.0)
            odds = normalized({c: p * (sound.get(c, 0) + _FAINT) for c, p in text.items()})
        if clear and odds[best := likeliest(odds)] >= _CLEAR_TEXT:
            return Belief(best), sound
        return prior.belief.after(odds, stretch.spoken), sound

    async def _is_foreign(self, heard: Hypothesis, stretch: Stretch, sound: Odds) -> bool:
        """Whether some of it is speech that Parakeet cannot hear, and that another model may."""
        detector, words = self.prior.detector, heard.words
        if not words:
            final = self.options.urgency is not Urgency.PARTIAL
            return (final and bool(stretch.voiced())) or self._foreign_share(sound) > 0.5
        if confidence(words) < DOUBTFUL and self._foreign_share(sound) > 0.5:
            return True
        if not detector or self.options.language or self.options.urgency is Urgency.PARTIAL:
            return False
        spans: list[Span] = [*unheard(heard, stretch), *unsure_utterances(heard, stretch)]
        parts = [part for span in spans if (part := stretch.part(*span)).spoken >= RIVAL_SECONDS]
        for part in parts[:_MOST_SUSPECTS]:
            odds = await detector(part.excerpt(_EXCERPT_SECONDS).samples)
            if any(p >= _CLEAR_TEXT**2 for code, p in odds.items() if code not in self.known):
                return True
        return False

    async def _slips(self, heard: Hypothesis, stretch: Stretch) -> bool:
        """Whether it is not written in the languages that were asked for."""
        if len(self._wanted) == len(self.known):
            return False
        if self._is_other(heard.words):
            return True
        for segment in segments_of(place(heard, stretch)) if self.prior.detector else ():
            if self.prior.detector and self._is_other(segment.words):  # a slip, or a quotation
                span = (frames(time - stretch.start) for time in (segment.start, segment.end))
                odds = await self.prior.detector(stretch.part(*span).samples)
                if likeliest(odds) in self._wanted:
                    return True
        return False

    def _is_other(self, words: Sequence[Word | TimedWord]) -> bool:
        odds = odds_of(text_of(words), self.known)
        ruled_out = sum(odds[code] for code in self._wanted) < _RULED_OUT
        return len(words) >= _CLEAR_WORDS and ruled_out and max(odds.values()) >= _CLEAR_TEXT

    def _foreign_share(self, sound: Odds) -> float:
        return sum(p for code, p in sound.items() if code not in self.known)


def _without_sequel(words: Words, stretch: Stretch) -> Words:
    """When speech pauses within a sentence, Parakeet may guess the next word, and leave it open."""
    if len(words) < 2 or not stretch.ends_quietly or text_of(words).islower():  # it has no marks
        return words
    last, voiced = words[-1], stretch.voiced()
    late = voiced and frames(last.start or 0) > voiced[-1][1] - _LAST_WORD
    return (
        words[:-1]
        if late and last.text[-1].isalpha() and last.pieces[0].logprob < DOUBTFUL
        else words
    )


def _capped(words: Words, tokens: int) -> Words:
    totals = itertools.accumulate(len(word.pieces) for word in words)
    return words[: sum(total <= tokens for total in totals)]
