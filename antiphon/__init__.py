"""A self-hosted realtime speech and chat server. The names here are its whole Python API."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from antiphon.config.version import __version__ as __version__

if TYPE_CHECKING:
    from antiphon.chat.lora import LoRARequest as LoRARequest
    from antiphon.chat.outputs import CompletionOutput as CompletionOutput
    from antiphon.chat.outputs import RequestOutput as RequestOutput
    from antiphon.chat.params import SamplingParams as SamplingParams
    from antiphon.cluster.application import build_ray_app as build_ray_app
    from antiphon.cluster.proxy import build_ray_middleware as build_ray_middleware
    from antiphon.config.engine import AsyncEngineArgs as AsyncEngineArgs
    from antiphon.config.engine import EngineArgs as EngineArgs
    from antiphon.models.weights.checksums import weight_checksums as weight_checksums
    from antiphon.offline.async_llm import AsyncLLM as AsyncLLM
    from antiphon.offline.async_llm import StreamingInput as StreamingInput
    from antiphon.offline.llm import LLM as LLM
    from antiphon.offline.llm_engine import LLMEngine as LLMEngine
    from antiphon.offline.transcriber import Transcriber as Transcriber
    from antiphon.server.app import create_app as create_app

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, so that `import antiphon` does not load torch.
_HOMES = {
    "AsyncEngineArgs": "config.engine",
    "AsyncLLM": "offline.async_llm",
    "CompletionOutput": "chat.outputs",
    "EngineArgs": "config.engine",
    "LLM": "offline.llm",
    "LLMEngine": "offline.llm_engine",
    "LoRARequest": "chat.lora",
    "RequestOutput": "chat.outputs",
    "SamplingParams": "chat.params",
    "StreamingInput": "offline.async_llm",
    "Transcriber": "offline.transcriber",
    "build_ray_app": "cluster.application",
    "build_ray_middleware": "cluster.proxy",
    "create_app": "server.app",
    "weight_checksums": "models.weights.checksums",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'antiphon' has no attribute {name!r}")
    return getattr(importlib.import_module(f"antiphon.{_HOMES[name]}"), name)
