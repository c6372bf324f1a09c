"""How a Llama's weights are divided among ranks.

Each stage of a pipeline has a run of the layers. Within a stage, each rank
has some of the heads and some of the MLP's features. The projections into those are cut
by outputs and the projections out of them by inputs, so a layer needs just two sums over the ranks.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from antiphon.errors import StartupError
from antiphon.models.files.checkpoint import Shape

_CUT_BY_OUTPUTS = ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj")
_CUT_BY_INPUTS = ("o_proj", "down_proj")


def _unchanged(tensor: Tensor) -> Tensor:
    return tensor


@dataclass(frozen=True)
class Shard:
    """One rank's part. The default is the whole model."""

    rank: int = 0  # within its stage
    size: int = 1
    stage: int = 0
    stages: int = 1
    sum: Callable[[Tensor], Tensor] = _unchanged  # over the stage's ranks, in place
    receive: Callable[[Tensor], Tensor] = _unchanged  # from the stage before, in place
    pass_on: Callable[[Tensor], Tensor] = _unchanged  # the first rank gets the last stage's back

    @property
    def leads(self) -> bool:
        """Returns whether it holds whatever must enter a sum only once."""
        return self.rank == 0

    @property
    def embeds(self) -> bool:
        """Returns whether it holds the embeddings, and all else that is in no layer."""
        return self.leads and self.stage == 0

    def layers(self, count: int) -> range:
        """Returns this stage's layers. The first has the embeddings, so it never gets more."""
        return range(count * self.stage // self.stages, count * (self.stage + 1) // self.stages)

    def layer_input(self, embedded: Tensor) -> Tensor:
        """Returns its first layer's input: rank 0's embeddings, or the previous stage's output."""
        return self.receive(embedded) if self.stage else self.sum(embedded)

    def holds(self, name: str, layers: int) -> bool:
        if (layer := layer_of(name)) is None:
            return self.embeds
        is_summed = _projection(name) in _CUT_BY_INPUTS and name.endswith(".bias")
        return layer in self.layers(layers) and (self.leads or not is_summed)

    def cut(self, name: str, whole: Tensor) -> Tensor:
        axis = axis_of(name)
        return whole if axis is None else whole.chunk(self.size, axis)[self.rank]

    def whole(self, name: str, part: Shape) -> Shape:
        axis = axis_of(name)
        return tuple(n * self.size if at == axis else n for at, n in enumerate(part))


WHOLE = Shard()


def check_divisible(config: Any, ranks: int, stages: int) -> None:
    if stages > (layers := config.num_hidden_layers):
        raise StartupError(f"pipeline_parallel_size is {stages}, and the model has {layers} layers")
    heads, kv_heads = config.num_attention_heads, config.num_key_value_heads
    inner = math.gcd(config.intermediate_size, getattr(config, "moe_intermediate_size", 0))
    common = math.gcd(heads, kv_heads, inner)
    if common % ranks:
        sizes = ", ".join(str(size) for size in range(1, common + 1) if not common % size)
        raise StartupError(
            f"tensor_parallel_size is {ranks}, which does not divide the model's {heads} heads, "
            f"{kv_heads} key-value heads and {inner} MLP features; "
            f"choose from {sizes}"
        )


def layer_of(name: str) -> int | None:
    found = re.match(r"model\.layers\.(\d+)\.", name)
    return int(found[1]) if found else None


def axis_of(name: str) -> int | None:
    """Returns the axis along which a checkpoint's tensor is sharded, if it is."""
    if _projection(name) in _CUT_BY_INPUTS:
        return 1 if name.endswith(".weight") else None
    return 0 if _projection(name) in _CUT_BY_OUTPUTS else None


def _projection(name: str) -> str:
    return name.rpartition(".")[0].rpartition(".")[2]
