"""The Ray Serve application. Ray is imported only once one is built."""

from collections.abc import Mapping
from typing import Any

from antiphon.config import flags
from antiphon.config.settings import Settings
from antiphon.config.vllm import without_vllm_arguments
from antiphon.engine.parallel.ray_runtime import import_ray

DEPLOYMENT = "Antiphon"

_CPUS = 2  # of a replica in a cluster whose machines we do not know


def build_ray_app(args: Mapping[str, Any] | None = None) -> Any:
    """Builds an application for `serve.run`, `serve deploy` or KubeRay.

    `args` are the flags of `antiphon serve`, such as `speech_model`. As there, each defaults to
    its environment variable.
    """
    given = {name.replace("-", "_"): value for name, value in (args or {}).items()}
    given = without_vllm_arguments(given, flags.names(Settings))
    settings = Settings.from_options(flags.with_variables(Settings, flags.read(Settings, given)))
    settings.check_open("Serve's proxy")
    return application(settings)


def application(settings: Settings, cpus: int = _CPUS) -> Any:
    ray = import_ray()
    from ray import serve
    from ray.serve.config import DeploymentActorConfig

    from antiphon.cluster.coordinator import Coordinator
    from antiphon.cluster.messages import CLOSING_SECONDS, COORDINATOR, ELASTIC_DRAIN_SECONDS
    from antiphon.cluster.ray_internals import check_proxy_hooks
    from antiphon.cluster.replica import Replica

    check_proxy_hooks()
    cluster, engine = settings.cluster, settings.engine
    size: dict[str, Any] = {"num_replicas": cluster.data_parallel_size}
    if cluster.max_replicas:
        autoscaling = {
            "min_replicas": cluster.data_parallel_size,
            "max_replicas": cluster.max_replicas,
            "target_ongoing_requests": cluster.target_ongoing_requests,
        }
        size = {"autoscaling_config": autoscaling}
    has_gpus = ray.is_initialized() and ray.cluster_resources().get("GPU")
    on_gpus = engine.device.startswith("cuda") or (engine.device == "auto" and has_gpus)
    gpus = 1 if engine.worker_use_ray else engine.world_size
    coordinator = DeploymentActorConfig(
        name=COORDINATOR,
        # Each replica keeps a call open there, so the default of 1,000 could run out.
        actor_class=ray.remote(num_cpus=0, max_concurrency=2**16)(Coordinator),
    )
    drain = ELASTIC_DRAIN_SECONDS if cluster.enable_elastic_ep else settings.serving.drain_seconds
    # Above a replica's own limits, which refuse at once where Serve would queue.
    callers = 2 * (settings.sessions.max_sessions + settings.serving.max_requests)
    return serve.deployment(
        Replica,
        name=DEPLOYMENT,
        ray_actor_options={
            "num_cpus": cluster.replica_cpus or cpus,
            "num_gpus": gpus if on_gpus else 0,
        },
        deployment_actors=[coordinator],
        max_ongoing_requests=callers,
        max_queued_requests=callers,  # in each proxy, as while no replica is running
        graceful_shutdown_timeout_s=drain + CLOSING_SECONDS,
        graceful_shutdown_wait_loop_s=0.5,
        health_check_period_s=1,
        max_constructor_retry_count=3,
        logging_config={"enable_access_log": False},
        **size,
    ).bind(settings)
