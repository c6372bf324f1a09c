"""What workers share while they load a model."""

from pathlib import Path
from typing import Any

from antiphon.config.engine import EngineArgs
from antiphon.models.device.background import at_low_priority
from antiphon.models.device.platform import Platform, choose_platform
from antiphon.models.files import hub
from antiphon.models.files.checkpoint import Source, checkpoint_source, random_source
from antiphon.models.files.packed import load_packed
from antiphon.models.layers import Weights
from antiphon.models.llama import Llama
from antiphon.models.qwen3_moe import Qwen3Moe
from antiphon.models.weights.shard import Shard


def platform_for(args: EngineArgs, *, chat: bool = False) -> Platform:
    """Returns a model's platform. Only chat is bound by memory's speed, so only it takes int4."""
    quantization = "int8" if args.quantization == "int4" and not chat else str(args.quantization)
    return choose_platform(
        args.device, args.dtype, args.kv_cache_dtype, quantization, eager=args.enforce_eager
    )


def fetch(name: str, args: EngineArgs, revision: str | None = None) -> tuple[Path, Source]:
    """Returns a model's folder, and the source of its weights."""
    dummy = args.load_format == "dummy"
    folder = hub.fetch(name, revision=revision, cache=args.download_dir, weights=not dummy)
    return folder, random_source(args.seed) if dummy else checkpoint_source(folder)


def load_weights(
    weights: Weights, source: Source, folder: Path, args: EngineArgs, *, mapped: bool = False
) -> None:
    """Fills a whole model's weights from what `fetch` gave, through the cache of packed ones."""
    if args.load_format == "dummy":
        weights.load(source)
    else:
        at_low_priority(
            lambda: load_packed(weights, source, folder, args.download_dir, mapped=mapped)
        )


def chat_model(config: Any, platform: Platform, shard: Shard) -> Llama:
    return (Qwen3Moe if config.model_type == "qwen3_moe" else Llama)(config, platform, shard)
