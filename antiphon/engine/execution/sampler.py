"""Chooses a batch's tokens, each by its own request's rules.

A draw's random number depends only on the seed and the position. So an output repeats whatever
shares its batch, survives preemption, and is the same with a draft as without.
"""

import hashlib
from array import array
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from antiphon.engine.messages import Scores, TokenScore
from antiphon.engine.scheduling.request import Chunk, Request
from antiphon.kernels.operands import Draw
from antiphon.kernels.reference import Kernels
from antiphon.models.device.transfer import upload

_GREEDY = Draw(0, 0, 1, 0, 0)


class Position(NamedTuple):
    """One token to choose: the one that follows a chunk and `drafted` tokens of its draft."""

    chunk: Chunk
    drafted: int

    @property
    def generated(self) -> int:
        return self.chunk.request.generated + self.drafted


def sampling_inputs(
    choices: Sequence[Position], vocab_size: int
) -> tuple[Sequence[int], list[int]]:
    """Returns what a step uploads for `sample`: the bits of each `Draw`, and the banned logits."""
    draws, banned = array("f"), []
    for row, choice in enumerate(choices):
        draws.extend(_draw(choice))
        banned += [row * vocab_size + token for token in _banned(choice)]
    return array("i", draws.tobytes()), banned


def scores_from(found: Mapping[str, Any], alternatives: Sequence[int]) -> list[Scores]:
    """Returns each row's score for its token, then for its likeliest `alternatives`."""
    scores = []
    for row, count in enumerate(alternatives):
        logprob, rank, divisor = found["measured"][row]
        scores.append([TokenScore(found["tokens"][row], logprob, int(rank))])
        if count:
            best = zip(found["best_tokens"][row][:count], found["best_logits"][row], strict=False)
            for place, (token, logit) in enumerate(best, 1):
                scores[row].append(TokenScore(token, logit - divisor, place))
    return scores


class Sampler:
    """Samples on the device, and leaves the results there for a step to fetch at once."""

    def __init__(self, kernels: Kernels, history: Tensor) -> None:
        self._kernels = kernels
        self._history = history

    def sample(
        self, logits: Tensor, choices: Sequence[Position], draws: Tensor, banned: Tensor
    ) -> dict[str, Tensor]:
        """Returns a token for each row, -1 where none is possible, and the scores asked for."""
        wanted = [choice.chunk.request.sampling.logprobs for choice in choices]
        scored = any(count is not None for count in wanted)
        rows, bans = [row for row, c in enumerate(choices) if _needs_processing(c)], banned.numel()
        # Scores are of the model's own logits.
        processed = logits.clone() if scored and (rows or bans) else logits
        for row in rows:
            self._process_logits(processed[row], choices[row])
        if bans:
            processed.view(-1).index_fill_(0, banned.long(), -torch.inf)
        tokens = self._kernels.sample(processed, draws.view(torch.float32).view(len(choices), -1))
        if not scored:
            return {"tokens": tokens}
        return self.score(logits, tokens, max(count or 0 for count in wanted))

    def score(self, logits: Tensor, tokens: Tensor, alternatives: int) -> dict[str, Tensor]:
        found = {"tokens": tokens, "measured": self._kernels.score(logits, tokens)}
        if limit := min(alternatives, logits.shape[1]):
            found["best_logits"], found["best_tokens"] = logits.topk(limit)
        return found

    def _process_logits(self, logits: Tensor, choice: Position) -> None:
        """Apply one request's penalties and masks to its row, in place."""
        request, device = choice.chunk.request, logits.device
        sampling = request.sampling
        if bias := sampling.logit_bias:
            amounts = torch.tensor(list(bias.values()), dtype=logits.dtype)
            logits[upload(torch.tensor(list(bias)), device)] += upload(amounts, device)
        if _is_penalized(choice):
            seen = upload(self._history[request.row, : choice.chunk.end + choice.drafted], device)
            _penalize(logits, seen, request)
        mask, token = request.constraints[choice.drafted] if sampling.grammar else (None, None)
        if only := [token] if mask is None and token is not None else sampling.allowed_tokens:
            allowed = upload(torch.tensor(list(only)), device)
            kept = logits[allowed]
            logits.fill_(-torch.inf)[allowed] = kept
        if mask is not None:
            bits = np.unpackbits(np.frombuffer(mask, np.uint8), bitorder="little")
            forbidden = torch.from_numpy(bits[: len(logits)] == 0)
            logits.masked_fill_(upload(forbidden, device), -torch.inf)


def _penalize(logits: Tensor, seen: Tensor, request: Request) -> None:
    sampling = request.sampling
    output = seen[request.prompt_length :]
    if (penalty := sampling.repetition_penalty) != 1:
        seen = seen if request.command.prompt_embeds is None else output
        values = logits[seen]
        logits[seen] = torch.where(values > 0, values / penalty, values * penalty)
    if sampling.presence_penalty:
        logits[output] -= sampling.presence_penalty
    if sampling.frequency_penalty:
        logits.index_add_(
            0, output, logits.new_ones(len(output)), alpha=-sampling.frequency_penalty
        )


def _is_penalized(choice: Position) -> bool:
    sampling = choice.chunk.request.sampling
    return bool(
        sampling.presence_penalty or sampling.frequency_penalty or sampling.repetition_penalty != 1
    )


def _needs_processing(choice: Position) -> bool:
    sampling = choice.chunk.request.sampling
    masked = sampling.logit_bias or sampling.allowed_tokens or sampling.grammar
    return bool(masked) or _is_penalized(choice)


def _banned(choice: Position) -> list[int]:
    request = choice.chunk.request
    sampling = request.sampling
    banned = [] if choice.generated else list(sampling.banned_openings)
    if choice.generated < sampling.min_tokens:
        banned += sampling.stop_tokens
    if sampling.banned_phrases:
        output = [*request.tokens[request.prompt_length :], *choice.chunk.draft[: choice.drafted]]
        for *opening, last in sampling.banned_phrases:
            if not opening or output[-len(opening) :] == opening:
                banned.append(last)
    return banned


def _draw(choice: Position) -> Draw:
    request = choice.chunk.request
    sampling = request.sampling
    if not sampling.temperature:
        return _GREEDY
    noise = hashlib.blake2b(f"{request.seed} {choice.generated}".encode(), digest_size=3).digest()
    uniform = int.from_bytes(noise) / 2**24
    top_k = min(max(sampling.top_k, 0), 2**24)
    return Draw(sampling.temperature, top_k, sampling.top_p, sampling.min_p, uniform)
