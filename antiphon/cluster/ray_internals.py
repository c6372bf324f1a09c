"""Every private part of Ray that Antiphon uses. A process looks each up as it starts."""

from collections.abc import Callable
from typing import Any

import ray
from ray import serve

from antiphon.config.internals import require_internals


def check_proxy_hooks() -> None:
    """Checks the hooks by which proxy.py gets its middleware and its protocols into the proxy."""
    require_internals(
        "ray",
        serve,
        "_private.http_util.RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH",
        "_private.http_util.uvicorn.Config",
    )


def deployment_finder(app: Any) -> Callable[[str], str | None]:
    """Returns a function that names the deployment to which the proxy's `app` routes a path."""
    require_internals("ray", app, "_app.proxy_router.match_route")
    match_route = app._app.proxy_router.match_route
    return lambda path: match[1].deployment_name if (match := match_route(path)) else None


def drain_flag() -> Callable[[], bool]:
    """Returns a function that says whether Serve is draining this replica.

    Serve itself tells a deployment only after its requests have ended.
    """
    require_internals("ray", ray, "_private.worker.global_worker.actors")
    [actor] = ray._private.worker.global_worker.actors.values()
    require_internals("ray", actor, "_replica_impl._shutting_down")
    return lambda: actor._replica_impl._shutting_down


def own_handle() -> Any:
    """Returns this actor's handle, on which the coordinator calls `__ray_ready__`."""
    handle = ray.get_runtime_context().current_actor
    require_internals("ray", handle, "__ray_ready__")
    return handle


def serve_controller() -> Any:
    """Returns Serve's controller. Its public API is the dashboard's, and we start no dashboard."""
    require_internals("ray", serve, "context._get_global_client")
    client: Any = serve.context._get_global_client()
    methods = "_controller.get_serve_instance_details", "_controller.update_deployment_replicas"
    require_internals("ray", client, *methods)
    return client._controller
