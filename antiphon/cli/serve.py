"""Load the models and serve them."""

import argparse
import contextlib
import dataclasses
import errno
import logging
import os
import signal
import socket
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from antiphon.cli.download import fetch_all
from antiphon.cli.interrupts import INTERRUPTED, exit_at_once
from antiphon.cli.lasting import lasting_objects
from antiphon.cli.main_model import settings_of
from antiphon.config.server import ServingArgs
from antiphon.config.settings import Settings, is_loopback
from antiphon.config.version import __version__
from antiphon.errors import AntiphonError, StartupError
from antiphon.server import logs
from antiphon.server.tls import Certificate

if TYPE_CHECKING:
    from antiphon.runtime.runtime import Runtime

logger = logging.getLogger(__name__)

_LABELS = {"translation": "Translator", "speakers": "Speakers"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    Settings.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    try:
        logs.configure(ServingArgs(log_level=args.log_level, log_format=args.log_format))
        logger.info("Antiphon %s is starting", __version__)
        with exit_at_once():
            settings = settings_of(args)
        return _serve(settings)
    except AntiphonError as error:
        if args.log_format != "json":
            raise
        logger.error("%s", error)
        return 1


def _serve(settings: Settings) -> int:
    if settings.serving.tls:
        settings = _with_local_certificate(settings)
    serving = settings.serving
    if not is_loopback(settings.host):
        settings.check_open(settings.host)
    _allow_all_files()
    # The certificate and the port come first, so that a mistake is reported before any download.
    certificate = None
    if serving.ssl_certfile:
        certificate = Certificate(serving.ssl_certfile, serving.ssl_keyfile)
    if settings.agents.agent:
        with exit_at_once(), lasting_objects():
            from antiphon.server.routes.realtime.agents import read_agents

            read_agents(settings)
    if settings.cluster.enabled:
        return _run_replicas(settings)
    with (
        _bind(settings.host, settings.port) as listener,
        _bind_wyoming(settings) as wyoming,
        _bind_sip(settings) as sip,
    ):
        with exit_at_once(), lasting_objects():
            from antiphon.runtime.runtime import Runtime
            from antiphon.server.app import assemble
            from antiphon.server.lifecycle import Server

            runtime = Runtime(settings)
        with contextlib.closing(runtime):
            app = assemble(settings, runtime, wyoming, sip=sip)
            server = Server(app, runtime, certificate)
            with _listen_errors(settings.host, settings.port):
                listener.listen(server.config.backlog)  # any sooner, and probes would hang
            banner = _banner(settings, listener.getsockname()[1], _model_rows(runtime))
            if wyoming:
                host, port, *_ = wyoming.getsockname()
                with _listen_errors(host, port, "--wyoming-"):
                    wyoming.listen()
                banner += f"\n  {'Wyoming':<17}{host}, port {port}, for anyone who can reach it"
            if sip:
                host, port, *_ = sip[1].getsockname()
                with _listen_errors(host, port, "--sip-"):
                    sip[1].listen()
                listed = ", ".join(settings.telephone.sip_allowed_networks)
                banner += f"\n  {'SIP':<17}{host}, port {port}, for {listed}"
            print(banner, flush=True)
            server.run(sockets=[listener])
    if server.failed:
        logging.shutdown()
        os._exit(1)  # a stuck thread could hang or crash the interpreter on its way out
    return INTERRUPTED if signal.SIGINT in server.signals else 0


def _with_local_certificate(settings: Settings) -> Settings:
    from antiphon.server.local_certificate import local_certificate

    certfile, authority = local_certificate(settings.host)
    logger.warning("To trust this server, clients need the authority in %s", authority)
    serving = dataclasses.replace(settings.serving, tls=False, ssl_certfile=str(certfile))
    return dataclasses.replace(settings, serving=serving)


def _run_replicas(settings: Settings) -> int:
    from antiphon.cluster.host import run_replicas

    def free_port() -> int:
        with _bind(settings.host, settings.port) as listener:
            return listener.getsockname()[1]

    def announce(port: int) -> None:
        print(_banner(settings, port, []), flush=True)

    if not settings.engine.ray_address and settings.engine.load_format != "dummy":
        list(fetch_all(settings, [], on_demand=False))  # once, and with progress
    run_replicas(settings, free_port, announce)
    return 0


def _allow_all_files() -> None:
    """Raise the limit on open files, whose usual 1,024 would be met before any limit of ours."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _bind_wyoming(settings: Settings) -> contextlib.AbstractContextManager[socket.socket | None]:
    if (port := settings.calls.wyoming_port) is None:
        return contextlib.nullcontext()
    return _bind(settings.calls.wyoming_host, port, "--wyoming-")


@contextlib.contextmanager
def _bind_sip(settings: Settings) -> Iterator[tuple[socket.socket, socket.socket] | None]:
    """Bind one port for UDP and for TCP."""
    host, port = settings.telephone.sip_host, settings.telephone.sip_port
    if port is None:
        yield None
        return
    while True:
        with (
            _bind(host, port, "--sip-") as tcp,
            socket.socket(tcp.family, socket.SOCK_DGRAM) as udp,
        ):
            tcp.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)  # finds peers that vanish
            with _listen_errors(host, port, "--sip-"):
                try:
                    udp.bind(tcp.getsockname())
                except OSError as error:
                    if port or error.errno != errno.EADDRINUSE:
                        raise
                    continue  # the port that was picked is free for TCP alone
            yield udp, tcp
            return


def _bind(host: str, port: int, flag: str = "--") -> socket.socket:
    with _listen_errors(host, port, flag), contextlib.ExitStack() as undo:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = undo.enter_context(socket.socket(family))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # connections inherit it
        if family is socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
        listener.bind((host, port))
        undo.pop_all()
    return listener


@contextlib.contextmanager
def _listen_errors(host: str, port: int, flag: str = "--") -> Iterator[None]:
    try:
        yield
    except (OSError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StartupError(
            f"cannot listen on {host}:{port}: {cause}. Choose another {flag}port or {flag}host."
        ) from None


def _banner(settings: Settings, port: int, models: list[tuple[str, str]]) -> str:
    s = "s" if settings.serving.ssl_certfile else ""
    name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    address = f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
    rows = [*models, ("OpenAI base URL", f"http{s}://{address}/v1")]
    rows += [("Realtime socket", f"ws{s}://{address}/v1/realtime")]
    lines = (f"  {label:<17}{text}" for label, text in rows)
    return "\n".join([f"Antiphon is ready. Open http{s}://{address}", *lines])


def _model_rows(runtime: "Runtime") -> list[tuple[str, str]]:
    from antiphon.runtime.specs import LoadPolicy

    rows = []
    for model in runtime.catalog.models:
        slot = runtime.manager.slots[model.key]
        when = "on demand" if slot.spec.policy is LoadPolicy.ON_DEMAND else "in the background"
        text = (
            _described(runtime.engine.models[model.key])
            if slot.is_loaded
            else f"{model.id}, {when}"
        )
        rows.append((_LABELS.get(model.kind, f"{model.kind.title()} model"), text))
    return rows + [("Agents", ", ".join(runtime.agents))] * bool(runtime.agents)


def _described(facts: Mapping[str, Any]) -> str:
    phrases = {"device": "on {}", "kernels": "{} kernels", "max_model_len": "{} tokens"}
    details = (phrase.format(facts[key]) for key, phrase in phrases.items() if key in facts)
    return ", ".join([facts["name"], *details])
