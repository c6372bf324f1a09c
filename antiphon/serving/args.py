"""Settings of how the server admits callers, reports on itself, and stops."""

from dataclasses import dataclass

from antiphon import flags
from antiphon.errors import StartupError
from antiphon.flags import option


@dataclass(frozen=True, kw_only=True)
class ServingArgs:
    max_live_streams: int | None = option(
        None, "most sessions that are heard at once (default: as many as keep up)", least=1
    )
    max_requests: int = option(1024, "most POST requests that are open at once", least=1)
    max_queued_requests: int = option(
        1024,
        "sequences and jobs that may wait for the engine before requests are refused",
        least=1,
        alias="--max-num-queued-reqs",
    )
    max_body_bytes: int = option(32 * 2**20, "largest JSON body", least=1024)
    max_stall_seconds: float = option(
        60.0, "drop a client that sends no request, or reads nothing, for this long", least=0.1
    )
    max_step_seconds: float = option(
        120.0, "give the engine up as stuck once a step has taken this long", least=0.1
    )
    drain_seconds: float = option(
        30.0,
        "after SIGTERM, how long open sessions and requests may go on",
        least=0,
        alias="--shutdown-timeout",
    )

    tls: bool = option(False, "serve TLS with a certificate that is made for this machine")
    ssl_certfile: str | None = option(None, "serve TLS with this PEM certificate chain")
    ssl_keyfile: str | None = option(None, "its private key, unless that is in the same file")
    enable_ssl_refresh: bool = option(True, "load the certificate again when its files change")

    log_level: str = option(
        "info",
        "the least that is logged",
        choices=("debug", "info", "warning", "error", "critical"),
    )
    log_format: str = option("text", "json writes one object a line", choices=("text", "json"))
    access_log: bool | None = option(
        None, "log a line for each request and session (default: in JSON, or at debug)"
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "log_level", self.log_level.lower())
        flags.check(self)
        if self.tls and self.ssl_certfile:
            raise StartupError("--tls makes a certificate; with --ssl-certfile, leave it out")
        if self.ssl_keyfile and not self.ssl_certfile:
            raise StartupError("--ssl-keyfile needs --ssl-certfile")

    @property
    def logs_access(self) -> bool:
        by_default = self.log_format == "json" or self.log_level == "debug"
        return by_default if self.access_log is None else self.access_log
