"""Loads and unloads LoRA adapters while serving. Mounted only with `--enable-lora`."""

from typing import Annotated

from pydantic import BaseModel, Field

from antiphon.errors import RequestError
from antiphon.runtime.runtime import Runtime
from antiphon.server.endpoint import Endpoint
from antiphon.server.routes.controls.admin import read_admin


class UnloadAdapter(BaseModel):
    lora_name: Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f]*$")]


class LoadAdapter(UnloadAdapter):
    lora_path: Annotated[str, Field(min_length=1)]
    load_inplace: bool = False


async def load(runtime: Runtime, body: LoadAdapter) -> str:
    name = body.lora_name
    if name in runtime.controls.loras and not body.load_inplace:
        raise RequestError(
            f"The adapter {name!r} is loaded already. To replace it, set load_inplace.",
            param="lora_name",
        )
    await runtime.load_lora(name, runtime.settings.controls.allowed_folder(body.lora_path))
    return f"Success: LoRA adapter '{name}' added successfully."


async def unload(runtime: Runtime, body: UnloadAdapter) -> str:
    lora = runtime.controls.loras.get(body.lora_name)
    if not lora or not await runtime.controls.remove_lora(lora.request.lora_int_id):
        message = f"No adapter is loaded as {body.lora_name!r}."
        raise RequestError(message, status=404, param="lora_name")
    return f"Success: LoRA adapter '{body.lora_name}' removed successfully."


routes = [
    Endpoint("POST /v1/load_lora_adapter", load, LoadAdapter, str, read_admin, finishes=True),
    Endpoint("POST /v1/unload_lora_adapter", unload, UnloadAdapter, str, read_admin, finishes=True),
]
