"""Chooses a batch's tokens, each by its own request's rules.

A draw's random number depends only on the seed and the position. So an output repeats whatever
shares its batch, survives preemption, and is the same with a draft as without.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from antiphon.engine.grammar import Grammars
from antiphon.engine.messages import Scores, TokenScore
from antiphon.engine.request import Chunk
from antiphon.kernels.operands import Draw
from antiphon.kernels.reference import Kernels

_GREEDY = Draw(0, 0, 1, 0, 0)


class Choice(NamedTuple):
    """One token to choose: the one that follows a chunk and `guessed` tokens of its draft."""

    chunk: Chunk
    guessed: int

    @property
    def generated(self) -> int:
        return self.chunk.request.generated + self.guessed


class Sampler:
    def __init__(self, kernels: Kernels, history: Tensor, grammars: Grammars | None) -> None:
        """`history` holds each row's tokens."""
        self._kernels = kernels
        self._history = history
        self._grammars = grammars

    def sample(self, logits: Tensor, choices: Sequence[Choice]) -> tuple[list[int], list[Scores]]:
        """A token for each row of logits, -1 where none is possible, and the scores asked for."""
        wanted = [choice.chunk.request.sampling.logprobs for choice in choices]
        scored = any(count is not None for count in wanted)
        shaped = logits
        for row, choice in enumerate(choices):
            banned = _banned(choice)
            if banned or _is_shaped(choice):
                if shaped is logits and scored:
                    shaped = logits.clone()  # scores are of the model's own logits
                self._shape(shaped[row], choice, banned)
        draws = torch.tensor(list(map(_draw, choices)), dtype=torch.float32, device=logits.device)
        tokens = self._kernels.sample(shaped, draws)
        scores = self.score(logits, tokens, [count or 0 for count in wanted]) if scored else []
        return tokens.tolist(), scores

    def score(self, logits: Tensor, tokens: Tensor, alternatives: Sequence[int]) -> list[Scores]:
        """Each row's score for its token, then for so many of its likeliest."""
        measured = self._kernels.score(logits, tokens).tolist()
        scores = [
            [TokenScore(token, logprob, int(rank))]
            for token, (logprob, rank, _) in zip(tokens.tolist(), measured, strict=True)
        ]
        if most := min(max(alternatives), logits.shape[1]):
            values, ids = (part.tolist() for part in logits.topk(most))
            for row, count in enumerate(alternatives):
                divisor = measured[row][2]
                for rank in range(min(count, most)):
                    scores[row].append(
                        TokenScore(ids[row][rank], values[row][rank] - divisor, rank + 1)
                    )
        return scores

    def _shape(self, logits: Tensor, choice: Choice, banned: list[int]) -> None:
        """Apply one request's penalties and masks to its row, in place."""
        request = choice.chunk.request
        sampling = request.sampling
        if sampling.logit_bias:
            logits[list(sampling.logit_bias)] += logits.new_tensor(
                list(sampling.logit_bias.values())
            )
        seen = self._history[request.row, : choice.chunk.end + choice.guessed].to(logits.device)
        if (penalty := sampling.repetition_penalty) != 1:
            values = logits[seen]
            logits[seen] = torch.where(values > 0, values / penalty, values * penalty)
        output = seen[request.prompt_length :]
        if sampling.presence_penalty:
            logits[output] -= sampling.presence_penalty
        if sampling.frequency_penalty:
            logits.index_add_(
                0, output, logits.new_ones(len(output)), alpha=-sampling.frequency_penalty
            )
        if allowed := list(sampling.allowed_tokens):
            kept = logits[allowed]
            logits.fill_(-torch.inf)[allowed] = kept
        if sampling.grammar and self._grammars:
            logits.masked_fill_(self._grammars.forbidden(request).to(logits.device), -torch.inf)
        if banned:
            logits[banned] = -torch.inf


def _is_shaped(choice: Choice) -> bool:
    sampling = choice.chunk.request.sampling
    penalized = sampling.presence_penalty or sampling.frequency_penalty
    masked = sampling.logit_bias or sampling.allowed_tokens or sampling.grammar
    return bool(penalized or masked or sampling.repetition_penalty != 1)


def _banned(choice: Choice) -> list[int]:
    request = choice.chunk.request
    sampling = request.sampling
    banned = [] if choice.generated else list(sampling.banned_openings)
    if choice.generated < sampling.min_tokens:
        banned += sampling.stop_tokens
    if sampling.banned_phrases:
        output = [*request.tokens[request.prompt_length :], *choice.chunk.draft[: choice.guessed]]
        for *opening, last in sampling.banned_phrases:
            if not opening or output[-len(opening) :] == opening:
                banned.append(last)
    return banned


def _draw(choice: Choice) -> Draw:
    request = choice.chunk.request
    sampling = request.sampling
    if not sampling.temperature:
        return _GREEDY
    noise = hashlib.blake2b(f"{request.seed} {choice.generated}".encode(), digest_size=3).digest()
    uniform = int.from_bytes(noise) / 2**24
    top_k = min(max(sampling.top_k, 0), 2**24)
    return Draw(sampling.temperature, top_k, sampling.top_p, sampling.min_p, uniform)
