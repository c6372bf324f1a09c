"""LoRA adapters as callers name them."""

from dataclasses import dataclass
from typing import NamedTuple

from antiphon.engine.messages import Adapter


@dataclass(frozen=True)
class LoRARequest:
    """A PEFT adapter's folder under a name and a number, as in vLLM. It loads on first use."""

    lora_name: str
    lora_int_id: int
    lora_path: str
    load_inplace: bool = False  # read the folder again, though the name is loaded already


class Lora(NamedTuple):
    """An adapter that has been loaded: what the caller asked for, and what the engine needs."""

    request: LoRARequest
    adapter: Adapter
