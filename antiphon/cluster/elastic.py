"""vLLM's routes that change the number of replicas. Serve starts and drains them."""

import asyncio
import time
from typing import Annotated, Any

from pydantic import BaseModel, Field
from ray import serve
from ray.serve.schema import ServeInstanceDetails

from antiphon.cluster.ray_internals import serve_controller
from antiphon.errors import RequestError
from antiphon.runtime.runtime import Runtime
from antiphon.server.endpoint import Endpoint, Nothing
from antiphon.server.routes.controls.admin import read_admin

_POLL_SECONDS = 0.25
_START_SECONDS = 600  # for new replicas, which may have to fetch their models


class Scale(BaseModel):
    new_data_parallel_size: Annotated[int, Field(ge=1)]
    drain_timeout: Annotated[int, Field(ge=1, le=2**31)] = 120


async def scale(runtime: Runtime, given: Scale) -> dict[str, str]:
    size, max_size = given.new_data_parallel_size, runtime.settings.cluster.replica_limit
    if size > max_size:
        message = f"At most {max_size} replicas may run (--elastic-ep-max-dp-size)."
        raise RequestError(message, param="new_data_parallel_size")
    if not (application := await _application()).external_scaler_enabled:
        raise RequestError("Set external_scaler_enabled in this application's Serve config.")
    own = serve.get_replica_context().replica_id
    grows = size > _running(application.deployments[own.deployment_id.name])
    timeout = _START_SECONDS if grows else given.drain_timeout
    await serve_controller().update_deployment_replicas.remote(own.deployment_id, size)

    deadline = time.monotonic() + timeout
    while (deployment := await _deployment()).target_num_replicas == size:
        # This replica may be one of those that go, and it cannot until this request is answered.
        is_free = not (runtime.admission.sessions or runtime.admission.requests)
        if _is_settled(deployment, ignoring=own.unique_id if is_free else None):
            return {"message": f"Scaled to {size} data parallel engines"}
        if time.monotonic() > deadline:
            cause = deployment.message if grows else "Those that go still have callers."
            message = f"After {timeout} s, the replicas are still being scaled. {cause}"
            raise RequestError(message, status=408)
        await asyncio.sleep(_POLL_SECONDS)
    raise RequestError("A later request has asked for another number of replicas.", status=409)


async def is_scaling(_: Runtime, __: Nothing) -> dict[str, bool]:
    return {"is_scaling_elastic_ep": not _is_settled(await _deployment())}


async def is_deleting() -> bool:
    """Whether the whole application is being taken down."""
    try:
        return bool((await _application()).status == "DELETING")
    except Exception:  # Serve's controller is starting again, and will be asked again
        return False


def _is_settled(deployment: Any, ignoring: str | None = None) -> bool:
    changing = {each.replica_id for each in deployment.replicas if each.state != "RUNNING"}
    return _running(deployment) == deployment.target_num_replicas and changing <= {ignoring}


def _running(deployment: Any) -> int:
    return sum(each.state == "RUNNING" for each in deployment.replicas)


async def _deployment() -> Any:
    return (await _application()).deployments[serve.get_replica_context().deployment]


async def _application() -> Any:
    details = ServeInstanceDetails(**await serve_controller().get_serve_instance_details.remote())
    return details.applications[serve.get_replica_context().app_name]


routes = [
    Endpoint("POST /scale_elastic_ep", scale, Scale, {"message": str}, read_admin),
    Endpoint(
        "GET POST /is_scaling_elastic_ep",
        is_scaling,
        Nothing,
        {"is_scaling_elastic_ep": bool},
        read_admin,
    ),
]
