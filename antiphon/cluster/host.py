"""`antiphon serve` with replicas: it deploys them, waits for a signal, and takes them down."""

import contextlib
import dataclasses
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

from antiphon.cluster.application import DEPLOYMENT, application
from antiphon.cluster.proxy import controller_options
from antiphon.config.settings import Settings
from antiphon.engine.parallel.ray_runtime import connect
from antiphon.errors import StartupError
from antiphon.models.device.machine import usable_cores
from antiphon.models.weights.staging import staging_root

APPLICATION = "antiphon"


def run_replicas(
    settings: Settings, free_port: Callable[[], int], announce: Callable[[int], None]
) -> None:
    """Deploys the replicas. It returns after SIGTERM, once they have drained."""
    cluster, address = settings.cluster, settings.engine.ray_address
    share = cluster.replica_cpus or max(1, usable_cores() // cluster.replica_limit)
    ranks = settings.engine.world_size if settings.engine.worker_use_ray else 1
    with contextlib.ExitStack() as stack:
        settings = stack.enter_context(_host_staging_dir(settings))
        stack.callback(connect(address, cpus=share * cluster.replica_limit * ranks).shutdown)
        from ray import serve
        from ray.exceptions import RayError

        if serve.status().proxies:
            raise StartupError(
                "Ray Serve is running in this cluster already, and would ignore --host, --port "
                "and TLS. Stop it with `serve shutdown`, or deploy build_ray_app beside its others."
            )
        port = free_port()
        signal.signal(signal.SIGTERM, _terminate)
        stack.enter_context(contextlib.suppress(_Terminated))
        if address:  # the cluster will outlast us
            stack.callback(_shut_down_serve, serve)
        try:
            serve.start(
                http_options=_http(settings, port),
                controller_options=controller_options(settings),
                logging_config={"log_level": "WARNING"},
            )
            app = application(settings) if address else application(settings, share)
            serve.run(app, name=APPLICATION, external_scaler_enabled=cluster.enable_elastic_ep)
        except (RuntimeError, RayError, serve.exceptions.RayServeException) as error:
            raise StartupError(f"the replicas did not start: {_cause(error, serve)}") from None
        with contextlib.suppress(_Terminated):
            announce(port)
            while True:
                time.sleep(3600)
        _drain(serve)


@contextlib.contextmanager
def _host_staging_dir(settings: Settings) -> Iterator[Settings]:
    """Makes the folder for staged weights here, as Serve kills the coordinator without notice."""
    with staging_root(settings.engine.weight_staging_dir) as folder:
        engine = dataclasses.replace(settings.engine, weight_staging_dir=folder)
        yield dataclasses.replace(settings, engine=engine)


def _http(settings: Settings, port: int) -> dict[str, Any]:
    certificate, key = settings.serving.ssl_certfile, settings.serving.ssl_keyfile
    tls = {"ssl_certfile": certificate, "ssl_keyfile": key or certificate}
    return {"host": settings.host, "port": port, **tls}


def _drain(serve: Any) -> None:
    while APPLICATION in serve.status().applications:
        with contextlib.suppress(TimeoutError):  # it waits a minute, and a drain may take longer
            serve.delete(APPLICATION)


def _shut_down_serve(serve: Any) -> None:
    _drain(serve)
    if not serve.status().applications:
        serve.shutdown()


def _cause(error: Exception, serve: Any) -> str:
    """Returns the last line of the replicas' traceback, which Serve keeps in its status."""
    message = str(error)
    with contextlib.suppress(KeyError):
        deployment = serve.status().applications[APPLICATION].deployments[DEPLOYMENT]
        message = deployment.message or message
    return message.strip().rpartition("\n")[2].rpartition("StartupError: ")[2]


class _Terminated(BaseException):
    pass


def _terminate(*_: object) -> None:
    raise _Terminated
