"""ColBERT: a short vector for each token, and scores from the best match of each query token."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import safetensors
from torch import Tensor

from antiphon.errors import StartupError
from antiphon.models.files import hub
from antiphon.pooling.tasks import Vector

MAX_TOKENS = 2**18  # in one request, whose vectors are all held until it is scored
_PROJECTION = ("linear.weight", "colbert_linear.weight")


def read_projection(name: str, folder: Path) -> Tensor:
    """Returns the matrix that projects the encoder's states to the tokens' vectors."""
    for path, key in itertools.product(hub.weight_files(folder), _PROJECTION):
        with safetensors.safe_open(path, "pt") as file:
            if key in file.keys():  # noqa: SIM118
                return file.get_tensor(key).float()
    raise StartupError(f"the checkpoint of {name} lacks {_PROJECTION[0]}")


def max_sim(queries: Sequence[Vector], documents: Sequence[Vector]) -> list[float]:
    """Returns the MaxSim score of one query with every document, or of each with its own."""
    pairs = zip(itertools.cycle(queries), documents)
    return [float((query @ document.T).max(1).sum()) for query, document in pairs]
