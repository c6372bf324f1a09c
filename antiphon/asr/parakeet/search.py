"""From a head's scores to tokens. One search is greedy, sampled, a beam, or biased towards terms.

Greedy decoding is one path. A beam or a term forks it, and the paths that are furthest behind take
the next step together.
"""

import random
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from antiphon.asr.parakeet.tasks import Emission, Rules
from antiphon.asr.parakeet.terms import lexicon_of
from antiphon.asr.parakeet.vocabulary import Pieces
from antiphon.kernels.operands import Draw
from antiphon.kernels.reference import Kernels
from antiphon.models.parakeet import Head

_FORKS = 6  # paths that terms may add to a beam
_MARGIN = 4.0  # logprob by which a path may trail the best
_HISTORY = 3  # last tokens in which two paths at one frame must agree to become one

Scores = npt.NDArray[np.float32]


class Trail(NamedTuple):
    """One path through the frames."""

    state: Tensor  # the head's, without `unfed`
    unfed: int | None  # a token that the head has yet to take
    frame: int = 0
    emissions: tuple[Emission, ...] = ()
    score: float = 0.0  # the logprob of its tokens, and the worth of its terms
    match: str = ""
    stalled: int = 0  # tokens at this frame


class Search:
    def __init__(self, head: Head, pieces: Pieces, rules: Rules, zeros: Tensor) -> None:
        self.rules, self._head = rules, head
        self._banned = pieces.outside(rules.alphabets) if rules.alphabets else None
        self._lexicon = lexicon_of(rules.terms, pieces)
        self._width = rules.beams + (_FORKS if rules.terms else 0)
        self.trails = [Trail(zeros, head.blank)]  # replaced and never changed, so a copy is cheap

    @property
    def best(self) -> tuple[Emission, ...]:
        return max(self.trails, key=lambda t: t.score + self._lexicon.worth(t.match)).emissions

    def due(self, end: int) -> list[Trail]:
        """Take out the paths that are furthest behind, unless all have come to `end`."""
        if (frame := min(trail.frame for trail in self.trails)) >= end:
            return []
        due = [trail for trail in self.trails if trail.frame == frame]
        self.trails = [trail for trail in self.trails if trail.frame != frame]
        return due

    def extend(self, due: Sequence[Trail], logprobs: Scores, skips: Sequence[int]) -> None:
        """Put those paths back, each one step on in every way that is worth following."""
        trails = self.trails + [
            self._step(trail, token, float(row[token]), skip)
            for trail, row, skip in zip(due, logprobs, skips, strict=True)
            for token in self._choices(trail, row)
        ]
        self.trails = self._pruned(trails) if len(trails) > 1 else trails

    def _choices(self, trail: Trail, row: Scores) -> set[int]:
        if self._banned is not None:
            row[self._banned] = -np.inf
        first, beams = self._draw(trail, row), self.rules.beams
        choices = {first, *(np.argpartition(-row, beams)[:beams].tolist() if beams > 1 else ())}
        if sequels := self._lexicon.sequels(trail.match):
            likeliest = np.argsort(-row[sequels], kind="stable")[:_FORKS]
            choices.update(sequels[index] for index in likeliest)
        return choices

    def _draw(self, trail: Trail, row: Scores) -> int:
        if not (how := self.rules.sampling):
            return int(row.argmax())
        uniform = random.Random(f"{how.seed} {trail.frame} {trail.stalled}").random()
        draw = torch.tensor([Draw(how.temperature, how.top_k, how.top_p, how.min_p, uniform)])
        return int(Kernels().sample(torch.from_numpy(row)[None], draw))

    def _step(self, trail: Trail, token: int, logprob: float, skip: int) -> Trail:
        head, (state, _, frame, emissions, score, match, stalled) = self._head, trail
        if token == head.blank:
            return Trail(state, None, frame + max(skip, 1), emissions, score + logprob, match)
        skip = skip or int(stalled + 1 >= head.most_at_a_frame)
        last = emissions[-1] if emissions and head.collapses else None
        if last and last.token == token and last.frame + last.frames == frame:
            emissions = (*emissions[:-1], last._replace(frames=last.frames + 1))
            return Trail(state, None, frame + 1, emissions, score + logprob, match)
        match, worth = self._lexicon.after(match, token)
        emissions += (Emission(token, logprob, frame, skip),)
        stalled = 0 if skip else stalled + 1
        return Trail(state, token, frame + skip, emissions, score + logprob + worth, match, stalled)

    def _pruned(self, trails: Sequence[Trail]) -> list[Trail]:
        """The best path stays, whatever unfinished terms promise."""

        def hope(trail: Trail) -> float:
            return trail.score + self._lexicon.promise(trail.match)

        best = max(trails, key=lambda trail: trail.score)
        distinct: dict[object, Trail] = {}
        for trail in [best, *sorted(trails, key=hope, reverse=True)]:
            if hope(trail) >= best.score - _MARGIN:
                history = tuple(emission.token for emission in trail.emissions[-_HISTORY:])
                distinct.setdefault((trail.frame, trail.match, history), trail)
        return list(distinct.values())[: self._width]


def advance(head: Head, work: Sequence[tuple[Search, Tensor]]) -> Generator[None, None, None]:
    """Take each search to the end of its frames, all in one batch, yielding after each step."""
    while due := [(s, frames, trails) for s, frames in work if (trails := s.due(len(frames)))]:
        trails = [trail for _, _, some in due for trail in some]
        states = torch.stack([trail.state for trail in trails])
        if unfed := [i for i, trail in enumerate(trails) if trail.unfed is not None]:
            rows, tokens = torch.tensor(
                [unfed, [trails[i].unfed for i in unfed]], device=states.device
            )
            states.index_copy_(0, rows, head.after(tokens, states.index_select(0, rows)))
        heard = torch.stack([frames[trail.frame] for _, frames, some in due for trail in some])
        logits = head.logits(heard, states).float()
        size, skips = logits.shape[1] - len(head.durations), [0] * len(trails)
        if head.durations:
            skips = [head.durations[i] for i in logits[:, size:].argmax(1).tolist()]
        logprobs = logits[:, :size].log_softmax(1).cpu().numpy()
        trails = [t._replace(state=s.clone()) for t, s in zip(trails, states, strict=True)]
        first = 0
        for search, _, some in due:
            own = slice(first, first := first + len(some))
            search.extend(trails[own], logprobs[own], skips[own])
        yield
