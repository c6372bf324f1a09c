"""Load the models and serve them."""

import argparse
import contextlib
import os
import socket

from antiphon.config import Settings
from antiphon.errors import StartupError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    Settings.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    settings = Settings.from_options(vars(args))
    # The port is taken first, so that a clash is reported before any download.
    with _listen(settings.host, settings.port) as listener:
        import uvicorn

        from antiphon.app import assemble
        from antiphon.services import Services

        with contextlib.closing(Services(settings)) as services:
            config = uvicorn.Config(
                assemble(settings, services),
                log_level="warning",
                ws="websockets-sansio",
                ws_max_size=settings.sessions.max_frame_bytes,
                ws_per_message_deflate=False,  # audio does not compress, and trying costs time
                timeout_graceful_shutdown=3,
            )
            print(_welcome(settings.host, listener.getsockname()[1]), flush=True)
            uvicorn.Server(config).run(sockets=[listener])
    return 0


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


def _welcome(host: str, port: int) -> str:
    name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    address = f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
    return (
        f"Antiphon is ready. Open http://{address}\n"
        f"  OpenAI base URL  http://{address}/v1\n"
        f"  Realtime socket  ws://{address}/v1/realtime"
    )
