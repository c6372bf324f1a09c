"""Sizes the chat model's KV cache, and the context that it allows."""

import logging
import weakref
from typing import NamedTuple

import psutil
import torch

from antiphon.config.engine import EngineArgs
from antiphon.errors import StartupError
from antiphon.models.device.machine import usable_memory

logger = logging.getLogger(__name__)

_WORKING_BYTES = 2 * 2**30  # on a GPU: activations, graphs, and the workspaces of cuBLAS and cuFFT
_BYTES_PER_LOGIT = 10  # as the model gives it, in float32, and again with penalties
_MIN_BYTES = 320 * 2**20  # on a CPU, however short the context or tight the memory
# Shares of a CPU's spare memory, which other programs want too.
_CONTEXT_SHARE, _PREFIX_SHARE = 0.5, 0.125
_ROUND_TOKENS = 1024  # so that a context does not differ by a few tokens from start to start

# By its owner, the GPU memory that a model takes only as it serves, such as its streams' state.
set_aside = weakref.WeakKeyDictionary[object, int]()


class CacheSize(NamedTuple):
    length: int  # tokens in a context
    blocks: int
    prefix_blocks: int  # up to which the cache grows just to keep finished prompts


def spare_bytes(device: torch.device, args: EngineArgs, vocab_size: int) -> int | None:
    """Returns what `gpu_memory_utilization` leaves beside the weights, or None without a GPU."""
    if device.type != "cuda":
        return None
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    allowed = int(args.gpu_memory_utilization * total) - torch.cuda.memory_reserved()
    working = _WORKING_BYTES + args.max_num_batched_tokens * vocab_size * _BYTES_PER_LOGIT
    spare = max(min(allowed, free) - working - sum(set_aside.values()), 0)
    return max(spare - args.on_demand_bytes, spare // 2)


def memory_of(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else usable_memory()


def fit_cache(
    args: EngineArgs, limit: int, bytes_per_token: int, weight_bytes: int, gpu_spare: int | None
) -> CacheSize:
    """Sizes the cache for a model of `limit` tokens, whose weights are not yet resident."""
    length = int(args.max_model_len or limit)
    if length > limit:
        raise StartupError(
            f"max_model_len is {length}, but {args.model} was made for {limit} tokens"
        )
    bytes_per_block = bytes_per_token * args.block_size
    needed = -(-length // args.block_size) * bytes_per_block

    if (fixed := args.kv_cache_memory_bytes or gpu_spare) is not None:
        budget = for_prefixes = fixed
    else:
        spare = _spare_on_host(args, weight_bytes)
        allowed = spare if args.max_model_len else int(_CONTEXT_SHARE * spare)
        budget = max(_MIN_BYTES, min(needed, allowed))
        for_prefixes = max(_MIN_BYTES, min(budget, int(_PREFIX_SHARE * spare)))

    blocks = budget // bytes_per_block
    if budget < needed:
        fitting = blocks * args.block_size
        cause = f"a context of {length} tokens needs a cache of {_size(needed)}"
        cause += f", and there is room for {_size(budget)}"
        if args.max_model_len or not fitting:
            raise StartupError(
                f"{cause}; lower max_model_len to {fitting}, or raise kv_cache_memory_bytes "
                "(on a GPU, gpu_memory_utilization)"
            )
        length = fitting // _ROUND_TOKENS * _ROUND_TOKENS or fitting
        logger.warning(
            "%s gets a context of %d tokens, as %s. --max-model-len asks for more.",
            *(args.model, length, cause),
        )
    return CacheSize(length, blocks, for_prefixes // bytes_per_block)


def _spare_on_host(args: EngineArgs, weight_bytes: int) -> int:
    memory = usable_memory() // (1 if args.worker_use_ray else args.world_size)
    if weight_bytes > memory:
        raise StartupError(
            f"the weights of {args.model} take {_size(weight_bytes)}, and this machine or "
            f"container has {_size(memory)} for them; choose a smaller model"
        )
    return memory - weight_bytes - psutil.Process().memory_info().rss


def _size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.4g} MiB"
