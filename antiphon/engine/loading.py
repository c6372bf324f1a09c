"""What workers share while they load a model."""

from pathlib import Path
from typing import Any

from antiphon.config.engine import EngineArgs
from antiphon.models.device.platform import Platform, choose_platform
from antiphon.models.files import hub
from antiphon.models.files.checkpoint import Source, checkpoint_source, random_source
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


def chat_model(config: Any, platform: Platform, shard: Shard) -> Llama:
    return (Qwen3Moe if config.model_type == "qwen3_moe" else Llama)(config, platform, shard)
