"""A request inside the engine, and the share of it that one step computes."""

import hashlib
import itertools
from array import array
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from antiphon.engine.messages import FinishReason, Generate, Tokens
from antiphon.engine.scheduling.blocks import BlockHash, Context
from antiphon.engine.structured.jump_forward import Constraint

# An output loops once a phrase has come this many times in a row, over this many tokens.
_LOOP_REPEATS, _LOOP_TOKENS = 6, 48


class Request:
    """A running request. `computed < len(tokens)`, as its last token is yet to enter the model."""

    def __init__(self, command: Generate, serial: int, seed: int, arrived: float) -> None:
        self.command = command
        self.sampling = command.sampling
        self.rank = (command.urgency, command.priority, serial)  # lower goes first
        self.seed = seed
        self.arrived = arrived
        self.tokens = array("i", command.prompt)  # the prompt, then the output
        self.prompt_length = len(command.prompt)
        self.unsent = Tokens(command.id)
        self.context: Context | None = None
        self.held = False  # by a pause
        self.constraints: deque[Constraint] = deque()  # its grammar's, for the next tokens
        self.finish_reason: FinishReason | None = None  # unless its grammar proves complete

        # Set while it runs; preemption takes them back.
        self.row: int | None = None
        self.blocks: list[int] = []
        self.computed = 0  # tokens whose keys and values are in `blocks`
        self.admissions = 0

        self.hash_seed: BlockHash | None = None  # what its keys descend from; None shares no blocks
        self._block_hashes: list[BlockHash] = []

    @property
    def generated(self) -> int:
        return len(self.tokens) - self.prompt_length

    @property
    def output_start(self) -> int:
        return self.prompt_length - self.command.given_output

    @property
    def scored_from(self) -> int:
        """Returns the position of the first token whose successor `prompt_logprobs` scores."""
        return max(self.output_start - 1, 0) if self.command.given_output else 0

    @property
    def decoding(self) -> bool:
        return self.row is not None and self.computed == len(self.tokens) - 1

    @property
    def awaits_mask(self) -> bool:
        return bool(self.sampling.grammar) and not self.constraints

    def constrain(self, mask: bytes, jump: Sequence[Constraint]) -> None:
        """Takes the jump, unless its sampling may want the same text in other tokens."""
        sampling, forced = self.sampling, {each.token for each in jump if each.mask is None}
        avoided = itertools.chain(
            (token for token, bias in sampling.logit_bias.items() if bias < 0),
            (phrase[-1] for phrase in sampling.banned_phrases),
            sampling.stop_tokens if sampling.min_tokens else (),
        )
        self.constraints = deque(
            jump if jump and forced.isdisjoint(avoided) else [Constraint(mask)]
        )

    def reusable_hashes(self, block_size: int) -> list[BlockHash]:
        """Returns the hashes of the blocks that a cache may supply, as no logits are due there."""
        tokens = len(self.tokens) - 1
        if not self.generated and self.sampling.prompt_logprobs is not None:
            tokens = self.scored_from
        elif not self.generated and self.command.probe:
            tokens = self.command.probe.position
        return self.block_hashes(block_size)[: tokens // block_size]

    def block_hashes(self, block_size: int) -> list[BlockHash]:
        """Returns the prefix hash of each full block of its tokens."""
        if self.hash_seed is not None:
            for index in range(len(self._block_hashes), len(self.tokens) // block_size):
                earlier = self._block_hashes[-1] if self._block_hashes else self.hash_seed
                block = self.tokens[index * block_size : (index + 1) * block_size]
                self._block_hashes.append(hashlib.sha256(earlier + block.tobytes()).digest())
        return self._block_hashes

    def append(self, token: int, max_length: int) -> FinishReason | None:
        if self.constraints and self.constraints.popleft().token != token:
            self.constraints.clear()
        self.tokens.append(token)
        self.unsent.tokens.append(token)
        if token in self.sampling.stop_tokens:
            return "stop"
        if self.sampling.stop_looping and _loops(self.tokens[self.prompt_length :]):
            return "repetition"
        if self.generated >= self.sampling.max_tokens or len(self.tokens) >= max_length:
            return "length"
        return None


class Chunk(NamedTuple):
    """One step's work for one request: its tokens from `start` up to `end`, then the `draft`."""

    request: Request
    start: int
    end: int
    draft: Sequence[int] = ()

    @property
    def size(self) -> int:
        return self.end - self.start + len(self.draft)

    @property
    def samples(self) -> int:
        """Returns how many tokens it samples: none in the middle of a prompt."""
        return 1 + len(self.draft) if self.end == len(self.request.tokens) else 0


def _loops(output: Sequence[int]) -> bool:
    for period in range(1, len(output) // _LOOP_REPEATS + 1):
        span = max(_LOOP_TOKENS, _LOOP_REPEATS * period)
        if span <= len(output) and output[-span:-period] == output[period - span :]:
            return True
    return False
