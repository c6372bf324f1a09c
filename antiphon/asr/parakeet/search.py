"""Decodes a head's scores into tokens: greedy, sampled, with a beam, or biased towards terms.

Greedy decoding is one path. A beam or a term forks it, and the paths that are furthest behind take
the next step together.
"""

import copy
import dataclasses
import random
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from antiphon.asr.parakeet.tasks import Emission, Paths, Rules
from antiphon.asr.parakeet.terms import lexicon_of
from antiphon.asr.parakeet.vocabulary import Pieces
from antiphon.kernels.operands import Draw
from antiphon.kernels.reference import Kernels
from antiphon.models.parakeet.model import Head

_FORKS = 6  # paths that terms may add to a beam
_MARGIN = 4.0  # logprob by which a path may trail the best
_HISTORY = 3  # last tokens in which two paths at one frame must agree to become one

Scores = npt.NDArray[np.float32]


class Path(NamedTuple):
    """One hypothesis of the search."""

    state: Tensor  # the head's, without `unfed`
    unfed: int | None  # a token that the head has yet to take
    frame: int = 0
    emissions: tuple[Emission, ...] = ()
    score: float = 0.0  # the logprob of its tokens, and the bonus of its terms
    match: str = ""
    stalled: int = 0  # tokens at this frame


class Search:
    def __init__(self, head: Head, pieces: Pieces, rules: Rules, zeros: Tensor) -> None:
        self.rules, self._head = rules, head
        self._banned = pieces.outside(rules.alphabets) if rules.alphabets else None
        self._lexicon = lexicon_of(rules.terms, pieces)
        self._width = rules.beams + (_FORKS if rules.terms else 0)
        self.paths = [Path(zeros, head.blank)]  # replaced and never changed, so a copy is cheap
        self._unbiased = None  # the same search without the terms, to check what they have done
        if rules.terms:
            self._unbiased = Search(head, pieces, dataclasses.replace(rules, terms=()), zeros)

    def fork(self) -> "Search":
        forked = copy.copy(self)
        forked._unbiased = copy.copy(self._unbiased)
        return forked

    @property
    def parts(self) -> list["Search"]:
        return [self._unbiased, self] if self._unbiased else [self]

    @property
    def result(self) -> Paths:
        return Paths(*(part.best for part in self.parts))

    @property
    def best(self) -> tuple[Emission, ...]:
        return max(self.paths, key=lambda t: t.score + self._lexicon.bonus(t.match)).emissions

    def due(self, end: int) -> list[Path]:
        """Take out the paths that are furthest behind, unless all have come to `end`."""
        if (frame := min(path.frame for path in self.paths)) >= end:
            return []
        due = [path for path in self.paths if path.frame == frame]
        self.paths = [path for path in self.paths if path.frame != frame]
        return due

    def extend(self, due: Sequence[Path], logprobs: Scores, skips: Sequence[int]) -> None:
        """Extend the `due` paths by each token that is worth following, and put them back."""
        paths = self.paths + [
            self._step(path, token, float(row[token]), skip)
            for path, row, skip in zip(due, logprobs, skips, strict=True)
            for token in self._choices(path, row)
        ]
        self.paths = self._pruned(paths) if len(paths) > 1 else paths

    def _choices(self, path: Path, row: Scores) -> set[int]:
        if self._banned is not None:
            row[self._banned] = -np.inf
        first, beams = self._draw(path, row), self.rules.beams
        choices = {first, *(np.argpartition(-row, beams)[:beams].tolist() if beams > 1 else ())}
        # A term may take a word's place, but does not start where the model finds none.
        if tokens := self._lexicon.continuations(path.match, may_start=first != self._head.blank):
            likeliest = np.argsort(-row[tokens], kind="stable")[:_FORKS]
            choices.update(tokens[index] for index in likeliest)
        return choices

    def _draw(self, path: Path, row: Scores) -> int:
        if not (how := self.rules.sampling):
            return int(row.argmax())
        uniform = random.Random(f"{how.seed} {path.frame} {path.stalled}").random()
        draw = torch.tensor([Draw(how.temperature, how.top_k, how.top_p, how.min_p, uniform)])
        return int(Kernels().sample(torch.from_numpy(row)[None], draw))

    def _step(self, path: Path, token: int, logprob: float, skip: int) -> Path:
        head, (state, _, frame, emissions, score, match, stalled) = self._head, path
        if token == head.blank:
            return Path(state, None, frame + max(skip, 1), emissions, score + logprob, match)
        skip = skip or int(stalled + 1 >= head.max_symbols_per_step)
        last = emissions[-1] if emissions and head.collapses else None
        if last and last.token == token and last.frame + last.frames == frame:
            emissions = (*emissions[:-1], last._replace(frames=last.frames + 1))
            return Path(state, None, frame + 1, emissions, score + logprob, match)
        match, bonus = self._lexicon.after(match, token)
        emissions += (Emission(token, logprob, frame, skip),)
        stalled = 0 if skip else stalled + 1
        return Path(state, token, frame + skip, emissions, score + logprob + bonus, match, stalled)

    def _pruned(self, paths: Sequence[Path]) -> list[Path]:
        """Return the best distinct paths. The top score stays, whatever a term may yet add."""

        def priority(path: Path) -> float:
            return path.score + self._lexicon.lookahead(path.match)

        best = max(paths, key=lambda path: path.score)
        distinct: dict[object, Path] = {}
        for path in [best, *sorted(paths, key=priority, reverse=True)]:
            if priority(path) >= best.score - _MARGIN:
                history = tuple(emission.token for emission in path.emissions[-_HISTORY:])
                distinct.setdefault((path.frame, path.match, history), path)
        return list(distinct.values())[: self._width]


def advance(head: Head, work: Sequence[tuple[Search, Tensor]]) -> Generator[None, None, None]:
    """Take each search to the end of its frames, all in one batch, yielding after each step."""
    work = [(part, frames) for search, frames in work for part in search.parts]
    while due := [(s, frames, paths) for s, frames in work if (paths := s.due(len(frames)))]:
        paths = [path for _, _, some in due for path in some]
        states = torch.stack([path.state for path in paths])
        if unfed := [i for i, path in enumerate(paths) if path.unfed is not None]:
            rows, tokens = torch.tensor(
                [unfed, [paths[i].unfed for i in unfed]], device=states.device
            )
            states.index_copy_(0, rows, head.predict(tokens, states.index_select(0, rows)))
        encoded = torch.stack([frames[path.frame] for _, frames, some in due for path in some])
        logits = head.logits(encoded, states).float()
        size, skips = logits.shape[1] - len(head.durations), [0] * len(paths)
        if head.durations:
            skips = [head.durations[i] for i in logits[:, size:].argmax(1).tolist()]
        logprobs = logits[:, :size].log_softmax(1).cpu().numpy()
        paths = [t._replace(state=s.clone()) for t, s in zip(paths, states, strict=True)]
        first = 0
        for search, _, some in due:
            own = slice(first, first := first + len(some))
            search.extend(paths[own], logprobs[own], skips[own])
        yield
