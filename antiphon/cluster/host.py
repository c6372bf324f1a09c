"""`antiphon serve` with replicas: it deploys them, waits for a signal, and takes them down."""

import contextlib
import signal
import time
from collections.abc import Callable
from typing import Any

from antiphon.cluster.application import DEPLOYMENT, application
from antiphon.config import Settings
from antiphon.engine.ray_runtime import connect
from antiphon.errors import StartupError
from antiphon.models.platform import usable_cores

APPLICATION = "antiphon"


def run_replicas(settings: Settings, port: int, announce: Callable[[], None]) -> None:
    """Returns after SIGTERM, once the replicas have drained."""
    cluster, address, tls = settings.cluster, settings.engine.ray_address, settings.serving
    share = cluster.replica_cpus or max(1, usable_cores() // cluster.most)
    ranks = settings.engine.tensor_parallel_size if settings.engine.worker_use_ray else 1
    ray = connect(address, cpus=share * cluster.most * ranks)
    from ray import serve

    with contextlib.ExitStack() as stack:
        stack.callback(ray.shutdown)
        signal.signal(signal.SIGTERM, _terminate)
        stack.enter_context(contextlib.suppress(_Terminated))
        if address:  # other applications may share the cluster
            stack.callback(serve.delete, APPLICATION)
        http = {"host": settings.host, "port": port}
        if tls.ssl_certfile:
            keyfile = tls.ssl_keyfile or tls.ssl_certfile
            http |= {"ssl_certfile": tls.ssl_certfile, "ssl_keyfile": keyfile}
        try:
            serve.start(http_options=http, logging_config={"log_level": "WARNING"})
            app = application(settings) if address else application(settings, share)
            serve.run(app, name=APPLICATION)
        except (RuntimeError, serve.exceptions.RayServeException) as error:
            raise StartupError(f"the replicas did not start: {_cause(error, serve)}") from None
        announce()
        with contextlib.suppress(_Terminated):
            while True:
                time.sleep(3600)
        serve.delete(APPLICATION)


def _cause(error: Exception, serve: Any) -> str:
    """The last line of the replicas' traceback, which Serve keeps in its status."""
    message = str(error)
    with contextlib.suppress(KeyError):
        deployment = serve.status().applications[APPLICATION].deployments[DEPLOYMENT]
        message = deployment.message or message
    return message.strip().rpartition("\n")[2].rpartition("StartupError: ")[2]


class _Terminated(BaseException):
    pass


def _terminate(*_: object) -> None:
    raise _Terminated
