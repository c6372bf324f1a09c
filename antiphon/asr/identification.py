"""Gathers the evidence of a stretch's language: its text, then a quick model, then a large one."""

import itertools
from collections.abc import Awaitable, Callable, Sequence

from antiphon.asr.cutting import Stretch
from antiphon.asr.language.scripts import without_script
from antiphon.asr.language.tracker import (
    LanguageProbs,
    LanguageState,
    sound_evidence,
    text_evidence,
)
from antiphon.asr.recognizer import Options, Recognizer
from antiphon.asr.repair import Words, utterance_pauses
from antiphon.asr.transcript import Hypothesis, confidence, text_of
from antiphon.errors import ModelNotReady

_EXCERPT_SECONDS = 6.0  # from which the quick model names the language
_PHRASE_SECONDS = 0.8  # of speech; a lone word leaves every model in doubt
_FOREIGN_WORD = 0.8  # how sure the quick model must be of one, for the large one to be asked
_DOUBT = 0.03  # the probability of a language that the primary model lacks, which is worth a check

_Span = tuple[int, int]  # frames
LargePass = Callable[[Recognizer, Stretch, LanguageState], Awaitable[Hypothesis]]


class Identifier:
    """Serves the decoding of one stretch, and asks no model twice about the same part.

    Of the `members` that name languages, the last is taken to be the *quick* one. The first is
    *large*: it takes the languages that the server's `primary` model lacks.
    """

    def __init__(
        self,
        members: Sequence[Recognizer],
        primary: Recognizer,
        options: Options,
        large_pass: LargePass,
    ) -> None:
        self._members, self._primary = members, primary
        self._options, self._large_pass = options, large_pass
        known = dict.fromkeys(code for member in members for code in member.languages.codes)
        self.among = [c for c in options.wanted or known if without_script(c) in known]
        detectors = [member for member in members if member.detects]
        self.quick = detectors[-1] if detectors else None
        self.large = detectors[0] if detectors[1:] and detectors[0] is not primary else None
        self._sounds: dict[_Span, LanguageProbs] = {}
        self._verdicts: dict[_Span, Hypothesis] = {}

    async def identify(
        self,
        stretch: Stretch,
        before: LanguageState,
        words: Words = (),
        sound: LanguageProbs | None = None,
    ) -> LanguageState:
        """Return the state after the stretch. `sound` is what the writer of `words` made of it."""
        among, text, is_phrase = self.among, [], stretch.spoken >= _PHRASE_SECONDS
        if len(among) == 1:
            return before.updated(among)
        writer = next((m for m in self._members if words and m.name == words[0].model), None)
        is_garbled = writer is not None and confidence(words) < writer.min_confidence
        if writer and not writer.detects:
            facts = text_of(words), confidence(words), stretch.spoken, writer.languages.codes
            text.append(text_evidence(*facts, among))
            settled = None if is_garbled else before.after_text(among, text[0])
            if settled and not (is_phrase and self._lacking(settled.probs) >= _DOUBT):
                return settled

        sound = sound or await self._detect(stretch)
        state = before.updated(among, *text, *_weighed(sound, stretch))
        if not self.large or self._options.partial or self._lacking(state.probs) < _DOUBT:
            return state
        goes_on = before.sure and state.sure and before.likeliest() == state.likeliest()
        is_unsure = is_phrase and (is_garbled or not state.sure)
        if goes_on or not (
            is_unsure or self._lacking(sound) > (0.5 if is_phrase else _FOREIGN_WORD)
        ):
            return state
        if (span := _span(stretch)) not in self._verdicts:
            try:
                self._verdicts[span] = await self._large_pass(self.large, stretch, state)
            except ModelNotReady as error:  # a failed load must not fail the primary's languages
                is_failed = error.code != "model_loading" and self.large.residency.is_available
                if not is_failed or self._lacking(state.probs) > 0.5:
                    raise
                return state
        # It is asked only when there is cause, so it counts in full even for a word.
        verdict = sound_evidence(self._verdicts[span].language_probs or sound, _EXCERPT_SECONDS)
        return before.updated(among, *text, *_weighed(sound, stretch), verdict)

    def verdict(self, stretch: Stretch, language: str) -> Hypothesis | None:
        """Return the large model's words, if it has been asked and chose this language."""
        found = self._verdicts.get(_span(stretch))
        return found if found and found.language == without_script(language) else None

    async def find_change(self, stretch: Stretch, language: str) -> _Span | None:
        """Return a pause beside an utterance that is surely in another language than this."""
        pauses = utterance_pauses(stretch) if len(self.among) > 1 else []
        edges = [0, *((first + last) // 2 for first, last in pauses), len(stretch.voice)]
        whole = LanguageState(probs={language: 1.0})
        for index, (first, last) in enumerate(itertools.pairwise(edges) if pauses else ()):
            if (part := stretch.part(first, last)).spoken >= _PHRASE_SECONDS:
                own = whole.updated(self.among, *_weighed(await self._detect(part), part))
                if own.likeliest() != language:
                    return pauses[max(0, index - 1)]
        return None

    def _lacking(self, probs: LanguageProbs) -> float:
        """Return the probability of the languages that the primary model lacks."""
        return sum(prob for code, prob in probs.items() if not self._primary.languages.knows(code))

    async def _detect(self, stretch: Stretch) -> LanguageProbs:
        if (quick := self.quick) and _span(stretch) not in self._sounds:
            samples = stretch.excerpt(_EXCERPT_SECONDS).samples
            async with quick.residency.use():
                probs = await quick.detect(
                    samples, known_to(quick, self.among), self._options.urgency
                )
            self._sounds[_span(stretch)] = probs
        return self._sounds.get(_span(stretch), {})


def known_to(member: Recognizer, languages: Sequence[str]) -> tuple[str, ...]:
    return tuple(code for code in languages if member.languages.knows(code))


def _weighed(sound: LanguageProbs, stretch: Stretch) -> list[LanguageProbs]:
    return [sound_evidence(sound, stretch.spoken)] if sound else []


def _span(stretch: Stretch) -> _Span:
    return stretch.first, len(stretch.voice)
