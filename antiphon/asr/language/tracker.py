"""The one place that decides a stream's language, from the request, the text and the sound.

It is a forward filter. Before each utterance the language may change, with a small probability,
and each sign from that utterance then multiplies the odds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from antiphon.asr.language.scripts import without_script
from antiphon.models import text_language

LanguageProbs = Mapping[str, float]

_SWITCH_PROB = 4e-4  # to a rare language, from one utterance to the next
_SURE = 0.9
# How often each language is spoken to a server, beside a rare one.
_PREFERRED_WEIGHT, _COMMON_WEIGHT = 100.0, 10.0
_COMMON = frozenset("en es zh fr de pt ru ja hi ar it ko tr id vi nl pl th uk".split())  # noqa: SIM905
# A model is as sure of a syllable as of a sentence, so evidence counts by its amount.
_SECONDS_PER_OBSERVATION, _MAX_OBSERVATIONS = 0.8, 2.0
_SOUND_FLOOR = 0.01  # so that the sound alone never rules a language out
_GARBLED = 0.75  # a confidence that is as usual in a language that a model lacks as in its own
_TOLERATED_ODDS = 4  # by which a text may favour another language than the one so far
_CLEAR_ODDS = 100  # by which a text favours another language before it counts as written in it


@dataclass(frozen=True, slots=True)
class LanguageState:
    preferred: str = "en"  # to which a first utterance leans
    probs: LanguageProbs = field(default_factory=dict)  # of the last utterance, if there was one

    @property
    def sure(self) -> bool:
        return max(self.probs.values(), default=0) >= _SURE

    def likeliest(self, among: Sequence[str] = ()) -> str:
        probs = self.updated(among).probs if among else self.probs
        return max(probs, key=probs.__getitem__, default=self.preferred)

    def updated(self, among: Sequence[str], *evidence: LanguageProbs) -> "LanguageState":
        """Return the state after an utterance in one of these languages."""
        # A doubt that was settled must not come back with the next short word.
        before, probs = {self.likeliest(): 1.0} if self.sure else self.probs, {}
        for code in among:
            probs[code] = before.get(code, 0) + _SWITCH_PROB * self._weight(code)
            for likelihoods in evidence:
                probs[code] *= likelihoods.get(code, _SOUND_FLOOR**_MAX_OBSERVATIONS)
        return LanguageState(self.preferred, _normalized(probs))

    def after_text(self, among: Sequence[str], text: LanguageProbs) -> "LanguageState | None":
        """Return the state if this evidence settles it, so that the sound need not be asked."""
        state = self.updated(among, text)
        is_favoured = text[state.likeliest()] >= max(text.values()) / _TOLERATED_ODDS
        return state if state.sure and is_favoured else None

    def _weight(self, code: str) -> float:
        if code == self.preferred and not self.probs:
            return _PREFERRED_WEIGHT
        return _COMMON_WEIGHT if without_script(code) in _COMMON else 1.0


def sound_evidence(probs: LanguageProbs, seconds: float) -> LanguageProbs:
    """Weigh a model's probabilities for so many seconds of speech."""
    return {code: (prob + _SOUND_FLOOR) ** _observations(seconds) for code, prob in probs.items()}


def text_evidence(
    text: str, confidence: float, seconds: float, known: Sequence[str], among: Sequence[str]
) -> LanguageProbs:
    """Weigh a text by a model that writes only `known` languages, and garbles all others."""
    probs, doubt = text_language.probabilities(text), 1.001 - confidence
    best = max(probs.get(code, 0) for code in known)
    lacking = (doubt / (1 - _GARBLED)) ** (2 * max(_observations(seconds), 1)) / 4
    return {
        c: max((probs.get(c, 0) / best) ** 2, doubt**3) if c in known else lacking for c in among
    }


def is_written_in(text: str, language: str) -> bool:
    """Return whether a text may be in this language, rather than clearly in another."""
    probs = text_language.probabilities(text)
    return probs.get(without_script(language), 1) * _CLEAR_ODDS >= max(probs.values())


def _observations(seconds: float) -> float:
    return min(seconds / _SECONDS_PER_OBSERVATION, _MAX_OBSERVATIONS)


def _normalized(weights: LanguageProbs) -> LanguageProbs:
    total = sum(weights.values())
    return {code: weight / total for code, weight in weights.items()}
