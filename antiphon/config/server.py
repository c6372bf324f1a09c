"""What the server lets callers do: limits, sessions, uploads, controls and replicas."""

from dataclasses import dataclass
from pathlib import Path

from antiphon.config import flags
from antiphon.config.flags import option
from antiphon.errors import RequestError, StartupError


@dataclass(frozen=True, kw_only=True)
class ServingArgs:
    """Limits, TLS and logs."""

    max_live_streams: int | None = option(
        None, "most sessions that are heard at once (default: as many as keep up)", ge=1
    )
    max_requests: int = option(1024, "most POST requests that are open at once", ge=1)
    max_queued_requests: int = option(
        1024,
        "sequences and jobs that may wait for the engine before requests are refused",
        ge=1,
        alias="--max-num-queued-reqs",
    )
    max_body_bytes: int = option(32 * 2**20, "largest JSON body", ge=1024)
    max_stall_seconds: float = option(
        60.0, "drop a client that sends no request, or reads nothing, for this long", ge=0.1
    )
    max_step_seconds: float = option(
        120.0, "give the engine up as stuck once a step has taken this long", ge=0.1
    )
    drain_seconds: float = option(
        30.0,
        "after SIGTERM, how long open sessions and requests may go on",
        ge=0,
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


@dataclass(frozen=True, kw_only=True)
class SessionArgs:
    """Realtime sessions."""

    max_frame_bytes: int = option(21 * 2**20, "largest WebSocket message", ge=1024)
    max_sessions: int = option(256, "most realtime sessions at once", ge=1)
    max_buffered_bytes: int = option(
        16 * 2**20, "input that a session holds unheard in memory", ge=1024
    )
    max_spooled_bytes: int = option(
        2 * 2**30, "room on disk for more, of which one session may take an eighth", ge=0
    )
    max_unsent_bytes: int = option(
        16 * 2**20, "output that a client may leave unread before it is dropped", ge=1024
    )
    max_conversation_chars: int = option(
        2**19, "text that a conversation holds before it forgets its oldest items", ge=1024
    )
    max_idle_seconds: float = option(
        3600.0, "close a session that has sent and been sent nothing for this long", ge=0.1
    )
    ignore_echo: bool = option(True, "while a reply plays, ignore speech as faint as its echo")
    cancel_echo: bool = option(
        False, "take each reply's echo out of the caller's audio, for clients that do not"
    )
    interrupt_on: str = option(
        "words",
        "what stops a spoken reply: words other than a listener's mm-hm, or any voice at once",
        choices=("words", "voice"),
    )
    turn_model: str = option(
        "pipecat-ai/smart-turn-v3/smart-turn-v3.2-cpu.onnx",
        "Smart Turn for semantic_vad, in ONNX: a file, its folder, or a hub id and the file's "
        "path; or none",
    )

    def __post_init__(self) -> None:
        flags.check(self)


@dataclass(frozen=True, kw_only=True)
class UploadArgs:
    """Uploads."""

    max_upload_bytes: int = option(2**30, "size of the largest file that is taken", ge=1)
    max_upload_seconds: float = option(
        8 * 3600, "length of the longest recording that is taken", ge=1
    )
    upload_spool_bytes: int = option(
        4 * 2**30, "room in the temporary folder that all uploads share", ge=1
    )
    max_running_uploads: int = option(
        32, "uploads that are transcribed at once; the others wait", ge=1
    )

    def __post_init__(self) -> None:
        flags.check(self)
        if self.upload_spool_bytes < self.max_upload_bytes:
            raise StartupError(
                f"upload_spool_bytes ({self.upload_spool_bytes}) must be at least "
                f"max_upload_bytes ({self.max_upload_bytes})"
            )


@dataclass(frozen=True, kw_only=True)
class ControlArgs:
    """RLHF controls and adapters."""

    enable_controls: bool = option(False, "let a trainer pause the server and update its weights")
    admin_key: tuple[str, ...] = option(
        (), "keys of which the controls need one (default: those of --api-key)", keys=True
    )
    weights_dir: str | None = option(
        None, "the directory under which a request may name weights or an adapter to load"
    )
    trainer_hosts: tuple[str, ...] = option(
        ("127.0.0.1", "localhost"), "addresses at which the server may join a trainer, or *"
    )
    lora_modules: tuple[str, ...] = option((), "LoRA adapters to serve, each as NAME=FOLDER")

    def __post_init__(self) -> None:
        flags.check(self)
        if self.weights_dir is not None and not Path(self.weights_dir).expanduser().is_dir():
            raise StartupError(f"--weights-dir {self.weights_dir} is not a directory")
        if len(self.adapters) < len(self.lora_modules) or not all(map(all, self.adapters.items())):
            raise StartupError("--lora-modules takes NAME=FOLDER, with a different name for each")

    @property
    def adapters(self) -> dict[str, str]:
        return dict(module.partition("=")[::2] for module in self.lora_modules)

    def allowed_folder(self, path: str) -> Path:
        """Returns the folder that a request names, if it and all in it lie under `weights_dir`."""
        if self.weights_dir is None:
            message = "This server loads from no folder. Allow some with --weights-dir."
            raise RequestError(message, status=403)
        root = Path(self.weights_dir).expanduser().resolve()
        try:
            folder = (root / path).resolve()
            if folder.is_relative_to(root) and all(
                entry.resolve().is_relative_to(root) for entry in folder.iterdir()
            ):
                return folder
        except (OSError, RuntimeError, ValueError):
            message = f"There is no folder {path!r:.200} under --weights-dir."
            raise RequestError(message, status=404) from None
        message = f"{path!r:.200}, or a link in it, leads out of --weights-dir."
        raise RequestError(message, status=403)

    def check_trainer(self, address: object) -> None:
        if address not in self.trainer_hosts and "*" not in self.trainer_hosts:
            message = f"To join a trainer at {address!r:.200}, start with it in --trainer-hosts."
            raise RequestError(message, status=403, param="master_address")


@dataclass(frozen=True, kw_only=True)
class ClusterArgs:
    """Replicas on Ray."""

    data_parallel_size: int = option(1, "replicas of the server; above 1 they run on Ray", ge=1)
    max_replicas: int | None = option(
        None, "let Ray add replicas up to this many, and take them away again", ge=1
    )
    target_ongoing_requests: float = option(
        8.0, "sessions and requests for each replica, which --max-replicas aims at", ge=0.1
    )
    enable_elastic_ep: bool = option(False, "let /scale_elastic_ep change the number of replicas")
    elastic_ep_max_dp_size: int | None = option(
        None, "the most that it may ask for (default: twice --data-parallel-size)", ge=1
    )
    replica_cpus: int | None = option(
        None,
        "cores for each replica (default: an equal share of this machine, or 2 in a cluster)",
        ge=1,
    )

    def __post_init__(self) -> None:
        flags.check(self)
        if self.enable_elastic_ep and self.max_replicas:
            raise StartupError("choose one of enable_elastic_ep and max_replicas, which autoscales")
        if self.elastic_ep_max_dp_size and not self.enable_elastic_ep:
            raise StartupError("elastic_ep_max_dp_size needs enable_elastic_ep")
        if self.replica_limit < self.data_parallel_size:
            bound = "max_replicas" if self.max_replicas else "elastic_ep_max_dp_size"
            raise StartupError(
                f"{bound} must be at least data_parallel_size, {self.data_parallel_size}"
            )

    @property
    def replica_limit(self) -> int:
        if self.enable_elastic_ep:
            return self.elastic_ep_max_dp_size or 2 * self.data_parallel_size
        return self.max_replicas or self.data_parallel_size

    @property
    def enabled(self) -> bool:
        return (
            self.data_parallel_size > 1 or self.max_replicas is not None or self.enable_elastic_ep
        )
