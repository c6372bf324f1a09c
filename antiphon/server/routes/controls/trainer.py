"""A trainer's routes, as in vLLM. They are mounted only with `--enable-controls`."""

import asyncio
import platform
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, StrictStr

from antiphon.config.version import __version__
from antiphon.engine.text_worker import MODEL
from antiphon.errors import RequestError
from antiphon.runtime.runtime import Runtime
from antiphon.server.endpoint import Endpoint, Nothing
from antiphon.server.routes.controls.admin import read_admin

T = TypeVar("T")
Json = dict[str, Any]
Version = Annotated[str, Field(min_length=1, max_length=256, coerce_numbers_to_str=True)]

_REPLY_ID_PREFIXES = ("", "chatcmpl-", "cmpl-")


_STATUS: Json = {"status": str}
_MESSAGE = {"message": str}

routes: list[Endpoint] = []


def _route(signature: str, body: type[BaseModel], reply: Any = None) -> Callable[[T], T]:
    def mount(answer: Any) -> Any:
        routes.append(Endpoint(signature, answer, body, reply, read_admin, finishes=True))
        return answer

    return mount


class OnModel(BaseModel):
    model: str | None = None

    def kind(self, runtime: Runtime) -> str:
        return runtime.catalog.key_of(self.model or MODEL)

    def kind_if_named(self, runtime: Runtime) -> str | None:
        return self.kind(runtime) if self.model else None


class Pause(BaseModel):
    mode: str = "abort"
    wait_for_inflight_requests: bool = False
    clear_cache: bool = True


@_route("POST /pause", Pause, _STATUS)
async def pause(runtime: Runtime, body: Pause) -> Json:
    await runtime.controls.pause_generation(**body.model_dump())
    return {"status": "paused"}


@_route("POST /resume", Nothing, _STATUS)
async def resume(runtime: Runtime, _: Nothing) -> Json:
    return {"status": "sleeping" if await runtime.controls.resume_generation() else "resumed"}


@_route("GET /is_paused", Nothing, {"is_paused": bool})
async def is_paused(runtime: Runtime, _: Nothing) -> Json:
    return {"is_paused": await runtime.controls.is_paused()}


class AbortRequest(BaseModel):
    request_ids: list[StrictStr] = []


@_route("POST /abort_requests", AbortRequest, _STATUS | {"aborted": int})
async def abort_requests(runtime: Runtime, body: AbortRequest) -> Json:
    """Aborts and counts the named requests, or else all the engine's sequences."""
    aborted = 0
    if not body.request_ids:
        aborted = await runtime.controls.abort_all()
    elif runtime.settings.has_chat:
        ids = {prefix + id for id in body.request_ids for prefix in _REPLY_ID_PREFIXES}
        aborted = sum(await runtime.on_each_replica(_abort, ids))
    return {"status": "aborted", "aborted": aborted}


async def _abort(runtime: Runtime, ids: set[str]) -> int:
    return (await runtime.chat()).abort(*ids)


class Sleep(BaseModel):
    level: int = 1
    mode: str | None = None


@_route("POST /sleep", Sleep, _STATUS | {"level": int})
async def sleep(runtime: Runtime, body: Sleep) -> Json:
    await runtime.controls.sleep(body.level, body.mode)
    return {"status": "sleeping", "level": body.level}


class WakeUp(BaseModel):
    tags: list[str] = []


@_route("POST /wake_up", WakeUp, _STATUS | {"tags?": [str]})
async def wake_up(runtime: Runtime, body: WakeUp) -> Json:
    asleep = await runtime.controls.wake_up(body.tags)
    return {"status": "sleeping" if asleep else "awake", "tags": body.tags or None}


@_route("GET /is_sleeping", Nothing, {"is_sleeping": bool})
async def is_sleeping(runtime: Runtime, _: Nothing) -> Json:
    return {"is_sleeping": await runtime.controls.is_sleeping()}


@_route("POST /release_kv_cache_memory", Nothing, _STATUS)
async def release_kv_cache_memory(runtime: Runtime, _: Nothing) -> Json:
    await runtime.controls.release_kv_cache_memory()
    return {"status": "kv_cache_released"}


class ResetCache(OnModel):
    reset_running_requests: bool = False


@_route("POST /reset_prefix_cache", ResetCache, {"success": bool})
async def reset_prefix_cache(runtime: Runtime, body: ResetCache) -> Json:
    running, kind = body.reset_running_requests, body.kind(runtime)
    return {"success": await runtime.controls.reset_prefix_cache(running, kind)}


@_route("POST /reset_encoder_cache", Nothing)
@_route("POST /reset_mm_cache", Nothing)
async def reset_encoder_cache(runtime: Runtime, _: Nothing) -> None:
    await runtime.controls.reset_encoder_cache()


class WorldSize(BaseModel):
    include_dp: bool = True


@_route("GET /get_world_size", WorldSize, {"world_size": int})
async def get_world_size(runtime: Runtime, body: WorldSize) -> Json:
    return {"world_size": await runtime.controls.get_world_size(body.include_dp)}


class Check(OnModel):
    action: str
    baseline: dict[str, str] | None = None


@_route("POST /weight_checker", Check, {"checksums?": dict, "match?": bool})
async def weight_checker(runtime: Runtime, body: Check) -> Json:
    return await runtime.controls.check_weights(body.action, body.baseline, body.kind(runtime))


class Init(BaseModel):
    init_info: Json


@_route("POST /init_weight_transfer_engine", Init, _MESSAGE)
async def init_weight_transfer_engine(runtime: Runtime, body: Init) -> Json:
    if "master_address" in body.init_info:
        runtime.settings.controls.check_trainer(body.init_info["master_address"])
    await runtime.controls.init_weight_transfer_engine({"init_info": body.init_info})
    return {"message": "Weight transfer initialized"}


@_route("POST /shutdown_weight_transfer_engine", Nothing, _MESSAGE)
async def shutdown_weight_transfer_engine(runtime: Runtime, _: Nothing) -> Json:
    await runtime.controls.shutdown_weight_transfer_engine()
    return {"message": "Weight transfer shut down"}


@_route("POST /start_weight_update", OnModel, _MESSAGE)
async def start_weight_update(runtime: Runtime, body: OnModel) -> Json:
    await runtime.controls.start_weight_update(body.kind(runtime))
    return {"message": "Weight update started"}


@_route("POST /start_draft_weight_update", Nothing)
async def start_draft_weight_update(_: Runtime, __: Nothing) -> None:
    raise RequestError("This server has no draft model: its drafts come from earlier tokens.")


class UpdateRequest(OnModel):
    update_info: Json | list[Json]


@_route("POST /update_weights", UpdateRequest, _MESSAGE)
async def update_weights(runtime: Runtime, body: UpdateRequest) -> Json:
    info = {"update_info": body.update_info}
    await runtime.controls.update_weights(info, body.kind_if_named(runtime))
    return {"message": "Weights updated"}


class Finish(OnModel):
    weight_version: Version | None = None
    keep_cache: bool = False


@_route("POST /finish_weight_update", Finish, _MESSAGE)
async def finish_weight_update(runtime: Runtime, body: Finish) -> Json:
    kind = body.kind_if_named(runtime)
    await runtime.controls.finish_weight_update(body.weight_version, kind, body.keep_cache)
    return {"message": "Weight update finished"}


class NewVersion(OnModel):
    new_version: Version


@_route("POST /update_weight_version", NewVersion, {"new_version": str})
async def update_weight_version(runtime: Runtime, body: NewVersion) -> Json:
    await runtime.controls.update_weight_version(body.new_version, body.kind(runtime))
    return {"success": True, "new_version": body.new_version}


@_route("GET /weight_info", OnModel, {"weight_version": str})
async def weight_info(runtime: Runtime, body: OnModel) -> Json:
    return {"weight_version": await runtime.controls.get_weight_version(body.kind(runtime))}


class Rpc(OnModel):
    method: str
    args: list[Any] = []
    kwargs: Json = {}
    timeout: Annotated[float, Field(gt=0)] | None = None


@_route("POST /collective_rpc", Rpc, {"results": list})
async def collective_rpc(runtime: Runtime, body: Rpc) -> Json:
    args, kwargs = body.args, body.kwargs
    names = [body.model, kwargs.pop("model", None), *args[:1]]
    kind = runtime.catalog.key_of(str(next(filter(None, names), MODEL)))
    call = runtime.controls.collective_rpc(body.method, args=[kind, *args[1:]], kwargs=kwargs)
    try:
        return {"results": await asyncio.wait_for(call, body.timeout)}
    except TimeoutError:
        message = f"{body.method} took over {body.timeout:g} s, and may yet take effect."
        raise RequestError(message, status=504) from None


@_route("POST /start_profile", Nothing)
async def start_profile(runtime: Runtime, _: Nothing) -> None:
    await runtime.controls.start_profile()


@_route("POST /stop_profile", Nothing)
async def stop_profile(runtime: Runtime, _: Nothing) -> None:
    await runtime.controls.stop_profile()


class Info(BaseModel):
    config_format: Literal["text", "json"] = "text"


@_route("GET /server_info", Info, {"vllm_config": (str, dict), "system_env": dict})
async def server_info(runtime: Runtime, body: Info) -> Json:
    """Shows only the engine's settings, as the others hold keys."""
    config = await runtime.controls.server_info()
    return {
        "vllm_config": config if body.config_format == "json" else repr(config),
        "vllm_env": {},
        "system_env": {
            "antiphon": __version__,
            "python": platform.python_version(),
            "platform": platform.platform(),
            **{package: version(package) for package in ("torch", "transformers")},
        },
    }
