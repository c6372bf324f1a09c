"""How tensor parallelism divides a Llama's weights among ranks.

Each rank has some of the heads and some of the MLP's features. The projections into those are cut
by outputs and the projections out of them by inputs, so a layer needs just two sums over the ranks.
"""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from antiphon.models.checkpoint import Shape

_CUT_BY_OUTPUTS = ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj")
_CUT_BY_INPUTS = ("o_proj", "down_proj")


@dataclass(frozen=True)
class Shard:
    """One rank's part. The default is the whole model."""

    rank: int = 0
    size: int = 1
    sum: Callable[[Tensor], Tensor] = lambda tensor: tensor  # over the ranks, in place

    @property
    def leads(self) -> bool:
        """Whether it holds the embeddings, and whatever must enter a sum only once."""
        return self.rank == 0

    def holds(self, name: str) -> bool:
        is_summed = _projection(name) in _CUT_BY_INPUTS and name.endswith(".bias")
        return self.leads or (name.startswith("model.layers.") and not is_summed)

    def cut(self, name: str, whole: Tensor) -> Tensor:
        axis = axis_of(name)
        return whole if axis is None else whole.chunk(self.size, axis)[self.rank]

    def whole(self, name: str, part: Shape) -> Shape:
        axis = axis_of(name)
        return tuple(n * self.size if at == axis else n for at, n in enumerate(part))


WHOLE = Shard()


def axis_of(name: str) -> int | None:
    """Along which a checkpoint's tensor is cut, if it is."""
    if _projection(name) in _CUT_BY_INPUTS:
        return 1 if name.endswith(".weight") else None
    return 0 if _projection(name) in _CUT_BY_OUTPUTS else None


def _projection(name: str) -> str:
    return name.rpartition(".")[0].rpartition(".")[2]
