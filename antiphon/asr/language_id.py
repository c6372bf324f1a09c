"""Which language is being spoken, from Whisper's odds on one utterance after another."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

Odds = Mapping[str, float]

_CLEAR_SECONDS = 1.5  # of voice; in less, Whisper can be sure and wrong
_CLEAR = 0.9
_RIVAL, RIVAL_SECONDS = 0.4, 1.2
_RULED_OUT, _RULING_SECONDS = 0.01, 3.0
# Utterances too short to be clear settle it together, once they agree to this share.
_AGREEMENT, _AGREED_SECONDS = 0.75, 2.0
_TRUSTED_SECONDS = 1.0


def likeliest(odds: Odds) -> str:
    return max(odds, key=odds.__getitem__)


def rival(odds: Odds, language: str, seconds: float) -> str | None:
    """Another language that is not clear, but likely enough for its words to be compared."""
    best = likeliest(odds)
    return best if best != language and odds[best] > _RIVAL and seconds >= RIVAL_SECONDS else None


@dataclass(frozen=True, slots=True)
class Belief:
    """A language is held until another is clearly spoken."""

    held: str | None = None
    evidence: Odds = field(default_factory=dict)  # seconds for each, while none is held
    sure: bool = field(default=False, compare=False)  # that the last utterance was in it

    @property
    def language(self) -> str:
        return self.held or likeliest(self.evidence)

    def after(self, odds: Odds, seconds: float) -> "Belief":
        """Once an utterance with so many seconds of voice has been heard."""
        best = likeliest(odds)
        if len(odds) == 1 or (odds[best] >= _CLEAR and seconds >= _CLEAR_SECONDS):
            return Belief(best, sure=True)
        if self.held and self.held in odds:
            ruled_out = odds[self.held] < _RULED_OUT and seconds >= _RULING_SECONDS
            return Belief(best) if ruled_out else Belief(self.held, sure=best == self.held)
        evidence = Counter({code: p * max(seconds, 0.1) for code, p in odds.items()})
        evidence.update({code: past for code, past in self.evidence.items() if code in odds})
        best, total = likeliest(evidence), sum(evidence.values())
        agreed = evidence[best] >= _AGREEMENT * total
        if agreed and total >= _AGREED_SECONDS:
            return Belief(best, sure=True)
        return Belief(None, evidence, sure=agreed and total >= _TRUSTED_SECONDS)
