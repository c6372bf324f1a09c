"""The engine's settings, under vLLM's names."""

import argparse
import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, Self

from antiphon.config import flags
from antiphon.config.flags import option
from antiphon.config.vllm import add_vllm_flags, flags_of_vllm, without_vllm_arguments
from antiphon.errors import StartupError

DEFAULT_CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE_CHAT_MODEL = "HuggingFaceTB/SmolLM3-3B"  # which a server prefers, where it can run it
# What a default model's card advises, if its generation_config.json does not say so.
ADVISED_SAMPLING = {"HuggingFaceTB/SmolLM2-360M-Instruct": {"temperature": 0.2, "top_p": 0.9}}
SUGGESTED_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
_OF_EVERY_MODEL = (
    *("download_dir", "load_format", "device", "dtype", "quantization", "kv_cache_dtype"),
    *("enforce_eager", "block_size", "max_num_batched_tokens", "max_num_seqs"),
)


@dataclass
class EngineArgs:
    """The engine, its devices and its cache."""

    model: str = option(DEFAULT_CHAT_MODEL, "the chat model: a hub id or a folder")
    _: dataclasses.KW_ONLY
    tokenizer: str | None = option(None, "the chat model's tokenizer, if not its own")
    tokenizer_mode: str = option("auto", "how the tokenizer is loaded", choices=("auto", "hf"))
    trust_remote_code: bool = option(False, "run tokenizer code that the chat model ships")
    revision: str | None = option(None, "the chat model's branch, tag or commit")
    tokenizer_revision: str | None = option(None, "the tokenizer's branch, tag or commit")
    max_model_len: int | Literal["auto"] | None = option(
        None, "most tokens in a prompt and its reply (default: all that fit)", ge=2
    )
    generation_config: str = option(
        "auto", "vllm ignores the sampling that the model suggests", choices=("auto", "vllm")
    )
    override_generation_config: dict[str, Any] | None = option(
        None, "JSON with the sampling for requests that name none, such as its temperature"
    )
    advised_sampling: dict[str, float] | None = None  # set only if the server chose the model

    download_dir: str | None = option(None, "where models are kept (default: the hub's cache)")
    load_format: str = option(
        "auto", "dummy makes random weights", choices=("auto", "safetensors", "dummy")
    )
    device: str = option("auto", "where models run: auto, cpu, cuda, cuda:N or mps")
    dtype: str = option(
        "auto",
        "type of weights and activations; auto is float32 on a CPU",
        choices=("auto", "float32", "float", "bfloat16", "float16", "half"),
    )
    quantization: str | None = option(
        "auto",
        "auto is int8 on a CPU; int4 is for the chat model, and leaves the others in int8",
        choices=("auto", "int8", "int4", "none"),
    )
    kv_cache_dtype: str = option(
        "auto",
        "type of cached keys and values; auto is bfloat16 if quantised, or else the model's type",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    enforce_eager: bool = option(False, "never replay CUDA graphs")
    seed: int | None = option(None, "seeds the requests that bring none (default: at random)")
    seed_stream: str = ""  # sets apart engines that share a seed but must not draw alike

    block_size: int = option(16, "tokens in a block of the cache", choices=(16, 32, 64, 128))
    enable_prefix_caching: bool = option(True, "reuse the cache between prompts that start alike")
    gpu_memory_utilization: float = option(
        0.9, "share of a GPU's memory that the engine may use", alias="--device-memory-utilization"
    )
    kv_cache_memory_bytes: int | None = option(
        None, "bound on the chat model's cache (default: fitted to the memory)", ge=1
    )
    on_demand_bytes: int = 0  # that the cache leaves on a GPU, for models that may load later
    max_num_batched_tokens: int = option(512, "most tokens in one step", ge=1)
    max_num_seqs: int = option(64, "most requests that run at once on one model", ge=1)
    max_logprobs: int = option(20, "most alternatives that a request may ask for", ge=0)
    enable_prompt_embeds: bool = option(False, "let a prompt be a tensor of embeddings")
    disable_log_stats: bool = option(False, "do not log throughput while busy")

    tensor_parallel_size: int = option(
        1, "devices that share the chat model's layers", ge=1, alias="-tp"
    )
    pipeline_parallel_size: int = option(
        1, "stages, each with a run of the chat model's layers", ge=1, alias="-pp"
    )
    worker_use_ray: bool = option(False, "have Ray start the other ranks, wherever it has room")
    ray_address: str | None = option(
        None, "the Ray cluster to join, or auto (default: start one on this machine)"
    )

    enable_lora: bool = option(False, "let requests choose a LoRA adapter for the chat model")
    max_loras: int = option(4, "most different adapters in one step", ge=1)
    max_lora_rank: int = option(64, "highest rank that an adapter may have", ge=1)
    max_cpu_loras: int | None = option(
        None, "most adapters in memory; others are read when used (default: max_loras)", ge=1
    )

    weight_staging_dir: str | None = option(
        None, "where updated weights are kept (default: the system's temporary folder)"
    )
    weight_transfer_timeout: float = option(
        120.0, "seconds to wait for a trainer to join, or to send one tensor", ge=0.1
    )
    profile_dir: str | None = option(None, "where the profiler writes its traces")

    def __post_init__(self) -> None:
        self.model = str(self.model)
        self.tokenizer = str(self.tokenizer or self.model)
        self.quantization = self.quantization or "none"
        self.dtype = str(self.dtype).removeprefix("torch.")
        if self.max_model_len in (-1, "auto"):  # vLLM's ways to ask for all that fit
            self.max_model_len = None
        flags.check(self)
        if unknown := {*(self.override_generation_config or ())} - {*SUGGESTED_SAMPLING}:
            known = ", ".join(SUGGESTED_SAMPLING)
            raise StartupError(
                f"override_generation_config cannot set {min(unknown)}, only {known}"
            )
        if (self.max_cpu_loras or self.max_loras) < self.max_loras:
            raise StartupError(f"max_cpu_loras must be at least max_loras, {self.max_loras}")
        if not 0 < self.gpu_memory_utilization <= 1:
            raise StartupError(
                "gpu_memory_utilization must be above 0 and at most 1, "
                f"not {self.gpu_memory_utilization}"
            )

    @property
    def world_size(self) -> int:
        """Returns the number of ranks in all stages."""
        return self.tensor_parallel_size * self.pipeline_parallel_size

    @property
    def is_tuned(self) -> bool:
        """Returns whether a setting is given that can be checked only with the model's files."""
        given = (
            self.revision,
            self.tokenizer_revision,
            self.max_model_len,
            self.kv_cache_memory_bytes,
        )
        is_sampled = self.override_generation_config or self.generation_config != "auto"
        return any(given) or bool(is_sampled) or self.tokenizer != self.model

    def for_model(self, model: str, **own: Any) -> "EngineArgs":
        """Returns the arguments for another text model beside the chat model."""
        return EngineArgs(model, **{name: getattr(self, name) for name in _OF_EVERY_MODEL} | own)

    @classmethod
    def from_keywords(cls, **given: Any) -> Self:
        """Builds the arguments from keywords. Those that only vLLM has warn or are refused."""
        if "device_memory_utilization" in given:
            given["gpu_memory_utilization"] = given.pop("device_memory_utilization")
        return cls(**without_vllm_arguments(given, flags.names(cls)))

    @classmethod
    def add_cli_args(cls, parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        flags.add_flags(parser, cls)
        add_vllm_flags(parser)
        return parser

    @classmethod
    def from_cli_args(cls, args: argparse.Namespace) -> Self:
        without_vllm_arguments(flags_of_vllm(args), set())
        return flags.build(cls, vars(args))


@dataclass(kw_only=True)
class AsyncEngineArgs(EngineArgs):
    """The engine, its devices, its cache and its log."""

    disable_log_requests: bool = option(True, "keep each request's prompt out of the log")
    enable_log_requests: bool = option(False, "the same as --no-disable-log-requests")
    max_log_len: int | None = option(None, "most characters of a prompt that are logged", ge=0)

    @property
    def logs_requests(self) -> bool:
        return self.enable_log_requests or not self.disable_log_requests
