"""Load the models and serve them."""

import argparse
import contextlib
import logging
import os
import signal
import socket

from antiphon.commands.download import fetch_all
from antiphon.config import Settings, is_loopback
from antiphon.errors import StartupError
from antiphon.serving import logs
from antiphon.serving.tls import Certificate

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    Settings.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    settings = Settings.from_options(vars(args))
    serving = settings.serving
    logs.use_format(serving.log_format)
    if not settings.api_key and not is_loopback(settings.host):
        logger.warning("Anyone who can reach %s may use this server: set --api-key.", settings.host)
    _allow_all_files()
    # The certificate and the port come first, so that a mistake is reported before any download.
    certificate = None
    if serving.ssl_certfile:
        certificate = Certificate(serving.ssl_certfile, serving.ssl_keyfile)
    if settings.cluster.wanted:
        return _run_replicas(settings)
    with _listen(settings.host, settings.port) as listener:
        from antiphon.app import assemble
        from antiphon.services import Services
        from antiphon.serving.server import Server

        with contextlib.closing(Services(settings)) as services:
            app, frame_bytes = assemble(settings, services), settings.sessions.max_frame_bytes
            server = Server(app, services.engine, services.admission, certificate, frame_bytes)
            print(_welcome(settings.host, listener.getsockname()[1], bool(certificate)), flush=True)
            server.run(sockets=[listener])
    if server.failed:
        logging.shutdown()
        os._exit(1)  # a stuck thread could hang or crash the interpreter on its way out
    return 128 + signal.SIGINT if signal.SIGINT in server.signals else 0


def _run_replicas(settings: Settings) -> int:
    from antiphon.cluster.host import run_replicas

    def free_port() -> int:
        with _listen(settings.host, settings.port) as listener:
            return listener.getsockname()[1]

    def announce(port: int) -> None:
        print(_welcome(settings.host, port, bool(settings.serving.ssl_certfile)), flush=True)

    if not settings.engine.ray_address and settings.engine.load_format != "dummy":
        list(fetch_all(settings))  # once, and with progress
    run_replicas(settings, free_port, announce)
    return 0


def _allow_all_files() -> None:
    """The usual soft limit of 1,024 open files would be met before any limit of ours."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else str(error)
        raise StartupError(
            f"cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # connections inherit it
    return listener


def _welcome(host: str, port: int, secure: bool) -> str:
    s = "s" if secure else ""
    name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    address = f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
    return (
        f"Antiphon is ready. Open http{s}://{address}\n"
        f"  OpenAI base URL  http{s}://{address}/v1\n"
        f"  Realtime socket  ws{s}://{address}/v1/realtime"
    )
