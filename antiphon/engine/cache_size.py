"""How much of a GPU's memory is left for the chat model's cache."""

import torch

from antiphon.engine.args import EngineArgs

_WORKING_BYTES = 2 * 2**30  # activations, graphs, and the workspaces of cuBLAS and cuFFT
_BYTES_A_LOGIT = 10  # as the model gives it, in float32, and again with penalties


def spare_bytes(device: torch.device, args: EngineArgs, vocab_size: int) -> int | None:
    """What `gpu_memory_utilization` leaves once all weights are allocated; None without a GPU."""
    if device.type != "cuda":
        return None
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    allowed = int(args.gpu_memory_utilization * total) - torch.cuda.memory_reserved()
    working = _WORKING_BYTES + args.max_num_batched_tokens * vocab_size * _BYTES_A_LOGIT
    return max(min(allowed, free) - working, 0)
