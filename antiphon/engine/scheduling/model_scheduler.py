"""Schedules one model's requests onto rows and blocks, and preempts them for room."""

import bisect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from antiphon.engine.messages import FinishReason, Urgency
from antiphon.engine.scheduling import drafts
from antiphon.engine.scheduling.blocks import BlockPool
from antiphon.engine.scheduling.request import Chunk, Request

_MIN_PREFILL = 16  # tokens that prompts get in a step, however many requests are decoding
_MAX_NGRAM_BATCH = 4  # a larger batch is bound by compute, so n-gram drafts do not pay


@dataclass(frozen=True, kw_only=True)
class Capacity:
    rows: int = 0
    blocks: int = 0
    prefix_blocks: int | None = None  # beyond so many, old prefixes go before memory is taken
    block_size: int
    max_length: int = 0  # tokens in one request; they must fit in `blocks`
    max_step_tokens: int = 0
    prefix_caching: bool = True
    context_blocks: int = 0  # for encoder state
    max_context_length: int = 0
    adapters: int = 0  # different ones in a step


class ModelScheduler:
    def __init__(self, capacity: Capacity) -> None:
        self.capacity = capacity
        self.pool = BlockPool(capacity.blocks, capacity.block_size, capacity.prefix_blocks)
        self.context_pool = BlockPool(capacity.context_blocks, capacity.block_size)
        self.requests: list[Request] = []  # by rank
        self.free_rows = list(reversed(range(capacity.rows)))
        self.counts: Counter[str] = Counter()  # by the fields of `ModelLoad`
        self.version = "default"  # of the weights

    def add(self, request: Request) -> None:
        command = request.command
        shared = self.capacity.prefix_caching and command.context is None
        if shared or command.family is not None:
            scope = None if shared else (command.family, command.context)
            request.hash_seed = repr((scope, command.cache_salt, command.adapter)).encode()
        request.unsent.versions.append((0, self.version))
        bisect.insort(self.requests, request, key=lambda request: request.rank)

    def remove(self, request: Request) -> None:
        self._free(request)
        self.requests.remove(request)

    def set_version(self, version: str) -> None:
        """Name the weights that make the tokens from now on."""
        self.version = version
        for request in self.requests:
            earlier = [mark for mark in request.unsent.versions if mark[0] < request.generated]
            request.unsent.versions = [*earlier, (request.generated, version)]

    def active(self) -> list[Request]:
        """Returns the requests that wait neither for their encoder nor for the end of a pause."""
        return [r for r in self.requests if (r.context or r.command.context is None) and not r.held]

    def ready(self) -> list[Request]:
        """Returns the active requests that do not wait for their grammar either."""
        return [request for request in self.active() if not request.awaits_mask]

    def schedule(self, urgency: Urgency, token_budget: int) -> list[Chunk]:
        """Schedules about `token_budget` tokens of the requests that are at least this urgent.

        Decoding comes first, so that a long prompt never stalls a stream.
        """
        eligible = [request for request in self.ready() if request.command.urgency <= urgency]
        if self.capacity.adapters:
            eligible = _within_adapter_limit(eligible, self.capacity.adapters)
        decoding = [request for request in eligible if request.decoding]
        prefilling = [request for request in eligible if not request.decoding]
        budget = min(self.capacity.max_step_tokens, max(token_budget, len(decoding) + _MIN_PREFILL))
        chunks: list[Chunk] = []

        for request in decoding[:budget]:
            if request.row is not None and self._grow(request, len(request.tokens)):
                chunks.append(Chunk(request, request.computed, len(request.tokens)))
        budget -= len(chunks)

        admitting = True
        for request in prefilling:
            if budget and request.row is None and admitting and not self._awaits_sibling(request):
                admitting = self._admit(request)  # nobody overtakes one who waits for room
            if budget and request.row is not None:
                end = min(len(request.tokens), request.computed + budget)
                chunks.append(Chunk(request, request.computed, end))
                budget -= end - request.computed

        chunks = [chunk for chunk in chunks if chunk.request.row is not None]  # not preempted since
        for index, chunk in enumerate(chunks):
            draft = self._draft(chunk, budget, few=len(chunks) <= _MAX_NGRAM_BATCH)
            chunks[index] = chunk._replace(draft=draft)
            budget -= len(draft)
        return chunks

    def advance(self, chunk: Chunk, sampled: Sequence[int]) -> FinishReason | None:
        """Appends a step's tokens for as long as they agree with the draft."""
        request, reason = chunk.request, None
        request.computed = chunk.end
        if sampled and not request.generated:
            self.counts["prompt_tokens"] += request.prompt_length
        for index, token in enumerate(sampled):
            request.computed = len(request.tokens)
            self.counts["generated_tokens"] += 1
            reason = request.append(token, self.capacity.max_length)
            if reason or index == len(chunk.draft) or token != chunk.draft[index]:
                break
        size = self.capacity.block_size
        filled = slice(chunk.start // size, request.computed // size)
        hashes = request.block_hashes(size)[filled]
        for block, block_hash in zip(request.blocks[filled], hashes, strict=False):
            self.pool.cache_block(block, block_hash)
        return reason

    def jump_to_end(self, request: Request) -> FinishReason | None:
        """Appends the rest of an output without a step, if it is all forced and needs no scores.

        The first token always takes a step, which accounts for the prompt and may score it.
        """
        forced = [c.token for c in request.constraints if c.mask is None and c.token is not None]
        needs_step = not request.generated or request.sampling.logprobs is not None
        if needs_step or len(forced) < len(request.constraints):
            return None
        for token in forced:
            self.counts["generated_tokens"] += 1
            reason = request.append(token, self.capacity.max_length)
            if reason and request.constraints:
                return reason
        return "stop"

    def preempt(self, request: Request) -> None:
        """Frees a request's row and blocks. It will recompute them, to the same output."""
        self._free(request)
        self.counts["preemptions"] += 1

    def _admit(self, request: Request) -> bool:
        """Gives a request a row, and blocks for all its tokens. Returns False without room."""
        if not self.free_rows and not self._preempt_below(request):
            return False
        size = self.capacity.block_size
        request.blocks = self.pool.take_cached(request.reusable_hashes(size))
        request.row, request.computed = self.free_rows.pop(), len(request.blocks) * size
        if not self._grow(request, len(request.tokens)):
            self._free(request)
            return False
        if not request.admissions:
            request.unsent.cached_tokens = request.computed
            self.counts["cached_tokens"] += request.computed
        request.admissions += 1
        return True

    def _awaits_sibling(self, request: Request) -> bool:
        """Returns whether an earlier request is about to compute a block that this can reuse."""
        size = self.capacity.block_size
        hashes = request.reusable_hashes(size)
        for other in self.requests:
            if other is request:
                return False
            coming = slice(other.computed // size, other.computed // size + 1)
            wanted = hashes[coming]
            if other.row is not None and wanted and wanted == other.block_hashes(size)[coming]:
                return True
        return False

    def _grow(self, request: Request, tokens: int) -> bool:
        missing = self.pool.blocks_for(tokens) - len(request.blocks)
        while missing > self.pool.free:
            if not self._preempt_below(request):
                return False
        request.blocks += self.pool.allocate(missing)
        return True

    def _preempt_below(self, request: Request) -> bool:
        for other in reversed(self.requests):
            if other is request:
                break
            if other.row is not None:
                self.preempt(other)
                return True
        return False

    def _free(self, request: Request) -> None:
        if request.row is not None:
            self.free_rows.append(request.row)
            self.pool.release(request.blocks)
            request.row, request.blocks, request.computed = None, [], 0

    def _draft(self, chunk: Chunk, budget: int, *, few: bool) -> list[int]:
        request = chunk.request
        if not chunk.samples:
            return []
        if request.sampling.grammar:
            draft = [each.token for each in request.constraints if each.token is not None]
            draft = draft[: len(request.constraints) - 1]  # each sample needs a constraint
        elif request.command.draft:
            draft = drafts.propose_from_draft(
                request.tokens[request.prompt_length :], request.command.draft
            )
        else:
            draft = drafts.propose_ngram(request.tokens) if few else []
        limit = min(
            budget,
            request.sampling.max_tokens - request.generated - 1,
            self.capacity.max_length - chunk.end - 1,
            (len(request.blocks) + self.pool.free) * self.capacity.block_size - chunk.end,
        )
        self._grow(request, chunk.end + len(draft[:limit]))
        return draft[:limit]


def _within_adapter_limit(requests: list[Request], limit: int) -> list[Request]:
    """Drops the requests whose adapter must wait, as `limit` others are wanted sooner."""
    wanted = dict.fromkeys(r.command.adapter for r in requests if r.command.adapter)
    allowed = {None, *list(wanted)[:limit]}
    return [request for request in requests if request.command.adapter in allowed]
