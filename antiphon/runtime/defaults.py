"""Chooses the default models that this machine can run.

It goes by the hardware and times nothing, so that each start makes the same choice.
"""

import torch

from antiphon.config.engine import LARGE_CHAT_MODEL
from antiphon.config.models import AUTO_MODEL
from antiphon.config.settings import Settings
from antiphon.engine.loading import platform_for
from antiphon.models.device.machine import usable_cores, usable_memory

TURBO, SMALL = "openai/whisper-large-v3-turbo", "openai/whisper-small"

# A core's speed at int8 matmuls, roughly, beside one with AVX2.
_CORE_SPEED = {
    "amx": 4,
    "avx512": 4,
    "avx512bw": 2,
    "avxvnni": 2,
    "avx2": 1,
    "i8mm": 1,
    "neon": 0.5,
}
_MIN_SPEED = 2  # at which both run a few times faster than speech
_WEIGHTS_NEEDED = {
    TURBO: 2.2e9,
    LARGE_CHAT_MODEL: 4.4e9,
}  # with those of the models that work beside it
_WEIGHTS_SHARE, _PROCESS_BYTES = 0.8, 0.6e9  # of the memory; caches and the process take the rest


def can_run(model: str, settings: Settings) -> bool:
    """Returns whether the machine is fast and large enough for one of the two large defaults."""
    platform = platform_for(settings.engine)
    speed = usable_cores() * _CORE_SPEED.get(platform.kernels.name, 0) * bool(platform.bits)
    is_fast = platform.device.type == "cuda" or speed >= _MIN_SPEED
    bytes_per_weight = 1 if platform.bits else platform.dtype.itemsize
    return is_fast and memory_limit(settings) >= _WEIGHTS_NEEDED[model] * bytes_per_weight


def wants_large_chat(settings: Settings) -> bool:
    """Returns whether the choice of a chat model is left to the machine."""
    is_spoken_for = settings.controls.enable_controls or settings.remote_chat.chat_url
    return settings.chat_model == AUTO_MODEL and not (settings.names_chat or is_spoken_for)


def default_chat_model(settings: Settings) -> str:
    is_large = wants_large_chat(settings) and can_run(LARGE_CHAT_MODEL, settings)
    return LARGE_CHAT_MODEL if is_large else settings.engine.model


def memory_limit(settings: Settings) -> float:
    """Returns the bytes that the loaded models' weights may take together."""
    if limit := settings.loading.max_model_memory_bytes:
        return limit
    if (device := platform_for(settings.engine).device).type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        return _WEIGHTS_SHARE * settings.engine.gpu_memory_utilization * total
    replicas = 1 if settings.engine.ray_address else settings.cluster.replica_limit  # on this host
    return _WEIGHTS_SHARE * usable_memory() / replicas - _PROCESS_BYTES
