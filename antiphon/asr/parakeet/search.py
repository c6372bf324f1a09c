"""Decodes a head's scores into tokens: greedy, sampled, with a beam, or biased towards terms.

Greedy decoding is one path, which the head follows by itself for many steps at a time. A beam or a
term forks it, and the paths that are furthest behind take the next step together.
"""

import copy
import dataclasses
import itertools
import math
import random
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from antiphon.asr.parakeet.phrases import frames_around, near_misses
from antiphon.asr.parakeet.symbols import symbol_terms
from antiphon.asr.parakeet.tasks import DecodeTask, Emission, Paths, Rules
from antiphon.asr.parakeet.terms import lexicon_of
from antiphon.asr.parakeet.vocabulary import Pieces
from antiphon.kernels.operands import Draw, GreedyPaths
from antiphon.models.device.transfer import download, upload
from antiphon.models.parakeet.model import Head

_FORKS = 6  # paths that terms may add to a beam
_MARGIN = 4.0  # logprob by which a path may trail the best
_HISTORY = 3  # last tokens in which two paths at one frame must agree to become one
_SPARE_STEPS = 4  # in a greedy round, beyond one for every two frames, which speech seldom needs


class Path(NamedTuple):
    """One hypothesis of the search."""

    state: Tensor  # the head's, without `unfed`
    unfed: int  # a token that the head has yet to take, or -1
    frame: int = 0
    emissions: tuple[Emission, ...] = ()
    score: float = 0.0  # the logprob of its tokens, and the bonus of its terms
    match: str = ""
    stalled: int = 0  # tokens at this frame


class Candidates(NamedTuple):
    """The tokens by which a path may go on, each with its logprob."""

    first: tuple[int, float]  # the likeliest, or the one that was drawn
    likeliest: Sequence[tuple[int, float]]  # best first
    of_terms: Sequence[tuple[int, float]]  # as `Search.term_tokens` named them
    duration: int


class Search:
    def __init__(
        self, head: Head, pieces: Pieces, rules: Rules, zeros: Tensor, *, checked: bool = True
    ) -> None:
        self.rules, self._head = rules, head
        self.banned = pieces.outside(rules.alphabets) if rules.alphabets else np.zeros(0, np.intp)
        self._lexicon = lexicon_of(rules.terms, pieces)
        self._width = rules.beams + (_FORKS if rules.terms else 0)
        self.paths = [Path(zeros, head.blank)]  # replaced and never changed, so a copy is cheap
        self._unbiased = None  # the same search without the terms, to check what they have done
        if rules.terms and checked:
            self._unbiased = Search(head, pieces, dataclasses.replace(rules, terms=()), zeros)

    def fork(self) -> "Search":
        forked = copy.copy(self)
        forked._unbiased = copy.copy(self._unbiased)
        return forked

    @property
    def is_greedy(self) -> bool:
        return self._width == 1 and not self.rules.sampling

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

    def follow(self, steps: Sequence[Sequence[float]], state: Tensor) -> None:
        """Add the steps that the head has taken on a greedy search's path."""
        [path] = self.paths
        for token, duration, logprob in itertools.takewhile(lambda step: step[0] >= 0, steps):
            path = self._step(path, int(token), logprob, int(duration))
        self.paths = [path._replace(state=state)]

    def term_tokens(self, path: Path) -> list[int]:
        """Return the tokens that go on with the path's term, and then those that start one."""
        return self._lexicon.continuations(path.match, may_start=True)

    def draw(self, path: Path) -> Draw:
        if not (how := self.rules.sampling):
            return Draw(0, 0, 1, 0, 0)
        uniform = random.Random(f"{how.seed} {path.frame} {path.stalled}").random()
        return Draw(how.temperature, how.top_k, how.top_p, how.min_p, uniform)

    def extend(self, due: Sequence[Path], candidates: Sequence[Candidates]) -> None:
        """Extend the `due` paths by each token that is worth following, and put them back."""
        paths = self.paths + [
            self._step(path, token, logprob, own.duration)
            for path, own in zip(due, candidates, strict=True)
            for token, logprob in self._choices(path, own).items()
        ]
        self.paths = self._pruned(paths) if len(paths) > 1 else paths

    def _choices(self, path: Path, candidates: Candidates) -> dict[int, float]:
        first, likeliest, of_terms, _ = candidates
        # A term may take a word's place, but does not start where the model finds none.
        if first[0] == self._head.blank:
            of_terms = of_terms[: len(self._lexicon.continuations(path.match, may_start=False))]
        forks = sorted(of_terms, key=lambda candidate: -candidate[1])[:_FORKS]
        beam = likeliest[: self.rules.beams] if self.rules.beams > 1 else ()
        return dict([first, *beam, *forks])

    def _step(self, path: Path, token: int, logprob: float, skip: int) -> Path:
        head, (state, _, frame, emissions, score, match, stalled) = self._head, path
        if token == head.blank:
            return Path(state, -1, frame + max(skip, 1), emissions, score + logprob, match)
        skip = skip or int(stalled + 1 >= head.max_symbols_per_step)
        last = emissions[-1] if emissions and head.collapses else None
        if last and last.token == token and last.frame + last.frames == frame:
            emissions = (*emissions[:-1], last._replace(frames=last.frames + 1))
            return Path(state, -1, frame + 1, emissions, score + logprob, match)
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
    """Take each search to the end of its frames, all in one batch. It yields after each wait."""
    work = [(part, frames) for search, frames in work for part in search.parts]
    greedy = [(search, frames) for search, frames in work if search.is_greedy]
    for round in itertools.count():
        if not (greedy := [(s, frames) for s, frames in greedy if s.paths[0].frame < len(frames)]):
            break
        _greedy_round(head, greedy, round)
        yield
    while due := [
        (s, frames, path) for s, frames in work if not s.is_greedy for path in s.due(len(frames))
    ]:
        _forked_step(head, due)
        yield


def search_expected(
    head: Head, pieces: Pieces, work: Sequence[tuple[DecodeTask, Paths, Tensor]], zeros: Tensor
) -> Generator[None, None, list[Paths]]:
    """Add to each task's paths one that is biased where its words may miss what was expected."""
    found, before, within = [paths for _, paths, _ in work], {}, {}
    for index, (task, paths, frames) in enumerate(work):
        words = pieces.words(paths.plain) if task.phrases or task.answer != "any" else ()
        misses, symbols = near_misses(words, task.phrases), symbol_terms(words, task.answer)
        if misses or symbols:
            start, end = (0, len(frames)) if symbols else frames_around(words, misses)
            plain = Rules(alphabets=task.rules.alphabets)
            biased = dataclasses.replace(plain, terms=(*symbols, *(miss.term for miss in misses)))
            before[index] = Search(head, pieces, plain, zeros), frames[:start]
            within[index] = Search(head, pieces, biased, zeros, checked=False), frames[:end]
    yield from advance(head, list(before.values()))
    for index, (search, _) in within.items():
        search.paths = before[index][0].paths
    yield from advance(head, list(within.values()))
    for index, (search, _) in within.items():
        found[index] = found[index]._replace(expected=search.best)
    return found


def _greedy_round(head: Head, work: Sequence[tuple[Search, Tensor]], round: int) -> None:
    """Take as many steps as the frames are likely to need, and twice that share in each round."""
    paths = [search.paths[0] for search, _ in work]
    rests = [frames[path.frame :] for (_, frames), path in zip(work, paths, strict=True)]
    spans = itertools.pairwise([0, *itertools.accumulate(map(len, rests))])
    cursors = [(*span, p.unfed, p.stalled) for span, p in zip(spans, paths, strict=True)]
    batch = GreedyPaths(
        torch.cat(rests),
        upload(torch.tensor(cursors, dtype=torch.int32), head.platform.device),
        torch.stack([path.state for path in paths]),
        _penalties(head, [search for search, _ in work]),
    )
    taken = head.greedy_search(batch, (max(map(len, rests)) // 2 + _SPARE_STEPS) << round)
    by_path = taken.transpose(0, 1).tolist()
    for (search, _), steps, state in zip(work, by_path, batch.states, strict=True):
        search.follow(steps, state)


def _forked_step(head: Head, due: Sequence[tuple[Search, Tensor, Path]]) -> None:
    """Take one step on each path. Only the scores of its candidates come to the host."""
    searches, _, paths = zip(*due, strict=True)
    device, term_tokens = head.platform.device, [s.term_tokens(path) for s, _, path in due]
    states = torch.stack([path.state for path in paths])
    if unfed := [(row, path.unfed) for row, path in enumerate(paths) if path.unfed >= 0]:
        rows, tokens = upload(torch.tensor(unfed), device).T
        states.index_copy_(0, rows, head.predict(tokens, states.index_select(0, rows)))
    logprobs, durations = head.scores(torch.stack([f[p.frame] for _, f, p in due]), states)
    logprobs += _penalties(head, searches)

    draws = upload(torch.tensor([s.draw(p) for s, _, p in due], dtype=torch.float32), device)
    first = head.platform.kernels.sample(logprobs, draws).clamp(min=0).long()[:, None]
    beams = min(max(search.rules.beams for search in searches), head.vocab_size)
    tokens = torch.cat([first, logprobs.topk(beams).indices], 1)
    places = [row * head.vocab_size + t for row, some in enumerate(term_tokens) for t in some]
    of_terms = logprobs.view(-1)[upload(torch.tensor(places, dtype=torch.int64), device)]
    scores = logprobs.gather(1, tokens)
    found = download({"tokens": tokens, "scores": scores, "terms": of_terms, "skips": durations})

    term_scores = iter(found["terms"])
    for search, rows in itertools.groupby(range(len(due)), searches.__getitem__):
        own, candidates = [], []
        for row in rows:
            chosen, *likeliest = zip(found["tokens"][row], found["scores"][row], strict=True)
            terms = list(zip(term_tokens[row], term_scores, strict=False))
            own.append(paths[row]._replace(state=states[row]))
            candidates.append(Candidates(chosen, likeliest, terms, found["skips"][row]))
        search.extend(own, candidates)


def _penalties(head: Head, searches: Sequence[Search]) -> Tensor:
    """Return a row for each search, with -inf for the tokens that it may not choose."""
    banned = {search.rules.alphabets: search.banned for search in searches}
    table = np.zeros((len(banned), head.vocab_size), np.float32)
    for row, tokens in zip(table, banned.values(), strict=True):
        row[tokens] = -math.inf
    rows = torch.tensor([list(banned).index(search.rules.alphabets) for search in searches])
    device = head.platform.device
    return upload(torch.from_numpy(table), device)[upload(rows, device)]
