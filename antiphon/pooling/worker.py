"""A transformers encoder as jobs on the engine's thread."""

import collections
import inspect
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from antiphon.config.engine import EngineArgs
from antiphon.engine import loading
from antiphon.engine.worker import Assignment, Steps, Worker
from antiphon.errors import StartupError
from antiphon.models.files import hub
from antiphon.pooling.config import read_pooler_config
from antiphon.pooling.late_interaction import read_projection
from antiphon.pooling.pausing import Pausable
from antiphon.pooling.tasks import Input, Pool, Vector, batches

_BATCH_TOKENS = {"cpu": 512, "cuda": 16_384}  # larger batches gain little
_SLICE_SECONDS = 0.015  # a pass offers to give way after this long


class PoolingWorker(Worker):
    def __init__(self, kind: str, name: str, args: EngineArgs) -> None:
        platform = loading.platform_for(args)
        revision = args.revision if name == args.model else None
        folder = hub.fetch(name, revision=revision, cache=args.download_dir)
        self._config = read_pooler_config(kind, name, folder)
        model = _load(name, folder, platform.dtype, with_head=not self._config.pooling)
        model, width = model.to(platform.device), model.config.hidden_size
        self._projection = None
        if self._config.late_interaction:
            self._projection = read_projection(name, folder).to(platform.device)
            width = len(self._projection)
        self._device = platform.device
        self._padding = model.config.pad_token_id or 0
        self._takes_segments = "token_type_ids" in inspect.signature(model.forward).parameters
        self._forward = Pausable(model, _SLICE_SECONDS)
        self._batch_tokens = _BATCH_TOKENS.get(platform.device.type, _BATCH_TOKENS["cpu"])
        self._facts = {
            "name": name,
            "kind": kind,
            "folder": str(folder),
            "device": str(platform.device),
            "positions": _positions(model),
            "vocab_size": model.config.vocab_size,
            "width": len(self._config.labels) or width,
            "batch_tokens": self._batch_tokens,
        }
        collections.deque(self.compute([Assignment(Pool([Input([1, 2], [0, 0])]), None)]))

    def describe(self) -> Mapping[str, Any]:
        return self._facts

    def compute(self, assignments: Sequence[Assignment]) -> Steps:
        tasks: list[Pool] = [task for task, _ in assignments]
        inputs = [each for task in tasks for each in task.inputs]
        per_token = [task.per_token for task in tasks for _ in task.inputs]
        vectors: dict[int, Vector] = {}
        for group in batches(inputs, self._batch_tokens):
            if vectors:
                yield None
            rows = yield from self._run([inputs[index] for index in group])
            pooled = [
                r if per_token[i] else self._pool(r) for i, r in zip(group, rows, strict=True)
            ]
            vectors |= {i: r.cpu().numpy().copy() for i, r in zip(group, pooled, strict=True)}
        in_order = (vectors[index] for index in range(len(inputs)))
        return [[next(in_order) for _ in task.inputs] for task in tasks]

    def _run(self, inputs: Sequence[Input]) -> Generator[None, None, list[Tensor]]:
        """Returns each input's logits, or else the states of its tokens."""

        def padded(rows: list[list[int]], filler: int = 0) -> Tensor:
            tensors = [torch.tensor(row) for row in rows]
            return pad_sequence(tensors, batch_first=True, padding_value=filler).to(self._device)

        batch = {
            "input_ids": padded([each.tokens for each in inputs], self._padding),
            "attention_mask": padded([[1] * len(each.tokens) for each in inputs]),
        }
        if self._takes_segments:
            batch["token_type_ids"] = padded([each.segments for each in inputs])
        output = yield from self._forward(**batch)
        if self._config.pooling is None:
            return list(output.logits.float())
        states = output.last_hidden_state.float()
        if self._projection is not None:
            states = states @ self._projection.T
        return [rows[: len(each.tokens)] for rows, each in zip(states, inputs, strict=True)]

    def _pool(self, rows: Tensor) -> Tensor:
        match self._config.pooling:
            case "mean":
                return rows.mean(0)
            case "max":
                return rows.amax(0)
            case "cls":
                return rows[0]
            case "lasttoken":
                return rows[-1]
        return rows


def _load(name: str, folder: Path, dtype: torch.dtype, *, with_head: bool) -> Any:
    auto: Any = transformers.AutoModelForSequenceClassification
    if not with_head:
        auto = transformers.AutoModel
    transformers.logging.disable_progress_bar()
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # what its report says is checked below
    try:
        model, report = auto.from_pretrained(
            folder, dtype=dtype, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise StartupError(f"cannot load {name}: {cause}") from None
    finally:
        transformers.logging.set_verbosity(verbosity)
    if model.config.is_encoder_decoder:
        raise StartupError(f"{name} has both an encoder and a decoder, which is not supported")
    unused = () if with_head else "pooler."
    if missing := [key for key in report["missing_keys"] if not key.startswith(unused)]:
        raise StartupError(f"the checkpoint of {name} lacks {min(missing)}")
    model.config.use_cache = False
    return model.eval()


def _positions(model: Any) -> int:
    """Returns the usable positions. RoBERTa numbers its own from just past the padding token's."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    skipped = getattr(table, "padding_idx", None)
    positions = getattr(model.config, "max_position_embeddings", 512)
    return positions if skipped is None else positions - skipped - 1
