"""Reads from a checkpoint's settings how it pools, normalises and prompts."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from antiphon.config.models import CLASSIFY, EMBEDDING, RERANK
from antiphon.errors import StartupError
from antiphon.models.files.checkpoint import read_settings

Activation = Literal["none", "normalize", "sigmoid", "softmax"]

# sentence-transformers' present names for the ways to pool, by the older ones.
_POOLINGS = {
    "cls_token": "cls",
    "mean_tokens": "mean",
    "max_tokens": "max",
    "lasttoken": "lasttoken",
}
_LATE, _COLBERT = "tokens", ("ColBERT", "ColBERTModel")


@dataclass(frozen=True, kw_only=True)
class PoolerConfig:
    activation: Activation
    pooling: str | None = None  # None: the model's own head gives a score for each label
    labels: tuple[str, ...] = ()
    max_length: int | None = None
    lower_case: bool = False
    prompts: Mapping[str, str] = field(default_factory=dict)  # what opens a query, a document...
    default_prompt: str = ""

    @property
    def late_interaction(self) -> bool:
        """Returns whether it keeps a vector for each token, for late interaction."""
        return self.pooling == _LATE


def kind_of(folder: Path) -> str | None:
    """Returns the kind of pooling model that a checkpoint is, or None if it generates text."""
    config = read_settings(folder, "config.json")
    if _has_head(config, "ForSequenceClassification"):
        return RERANK if len(_labels(config)) == 1 else CLASSIFY
    is_encoder = _has_head(config, ("Model", "ForMaskedLM", *_COLBERT)) and not _has_head(
        config, "HeadModel"
    )
    return EMBEDDING if is_encoder or (folder / "modules.json").exists() else None


def read_pooler_config(kind: str, name: str, folder: Path) -> PoolerConfig:
    config = read_settings(folder, "config.json")
    if _has_head(config, _COLBERT) and kind != CLASSIFY:
        return PoolerConfig(activation="normalize", pooling=_LATE)
    if kind == EMBEDDING:
        return _embedder(name, folder)
    if not _has_head(config, "ForSequenceClassification"):
        raise StartupError(f"--{kind}-model needs a sequence classifier, and {name} is not one")
    labels = _labels(config)
    if kind == RERANK and len(labels) != 1:
        raise StartupError(
            f"a reranker gives one score, but {name} gives {len(labels)}; try --classify-model"
        )
    return PoolerConfig(activation=_activation(config, len(labels)), labels=labels)


def _embedder(name: str, folder: Path) -> PoolerConfig:
    if not (folder / "modules.json").exists():
        return PoolerConfig(activation="normalize", pooling="mean")
    try:
        listed = json.loads((folder / "modules.json").read_bytes())
        modules = {module["type"].rpartition(".")[2]: module["path"] for module in listed}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise StartupError(f"cannot read the modules.json of {name}: {error!r}") from None
    if "Pooling" not in modules:
        raise StartupError(
            f"{name} does not pool, and late interaction is supported only in ColBERT's own format"
        )
    if others := modules.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise StartupError(f"{name} has a {min(others)} module, which is not supported")

    pooler = read_settings(folder / modules["Pooling"], "config.json")
    chosen = [key for key, on in pooler.items() if key.startswith("pooling_mode_") and on]
    mode = pooler.get("pooling_mode") or "+".join(k.removeprefix("pooling_mode_") for k in chosen)
    pooling = _POOLINGS.get(str(mode), mode)
    if pooling not in _POOLINGS.values() or pooler.get("include_prompt") is False:
        raise StartupError(f"{name} pools in a way that is not supported: {pooler}")
    reader = read_settings(folder, "sentence_bert_config.json")
    usage = read_settings(folder, "config_sentence_transformers.json")
    prompts = usage.get("prompts") or {}
    return PoolerConfig(
        activation="normalize" if "Normalize" in modules else "none",
        pooling=pooling,
        max_length=reader.get("max_seq_length"),
        lower_case=bool(reader.get("do_lower_case")),
        prompts=prompts,
        default_prompt=prompts.get(usage.get("default_prompt_name"), ""),
    )


def _has_head(config: Mapping[str, Any], endings: str | tuple[str, ...]) -> bool:
    return any(name.endswith(endings) for name in config.get("architectures") or ())


def _labels(config: Mapping[str, Any]) -> tuple[str, ...]:
    names = config.get("id2label") or {}
    count = len(names) or config.get("num_labels", 2)
    return tuple(names.get(str(index), f"LABEL_{index}") for index in range(count))


def _activation(config: Mapping[str, Any], labels: int) -> Activation:
    named = (config.get("sentence_transformers") or {}).get("activation_fn")
    named = named or config.get("sbert_ce_default_activation_function") or ""
    problem = config.get("problem_type")
    if named.endswith("Identity") or (problem == "regression" and not named):
        return "none"
    return "sigmoid" if labels == 1 or problem == "multi_label_classification" else "softmax"
