"""The server's settings. Each is a flag of `antiphon serve` and a keyword of `create_app`."""

import argparse
import dataclasses
import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from antiphon.config import flags
from antiphon.config.agents import AgentArgs
from antiphon.config.calls import CallArgs, TelephoneArgs
from antiphon.config.engine import (
    ADVISED_SAMPLING,
    DEFAULT_CHAT_MODEL,
    LARGE_CHAT_MODEL,
    AsyncEngineArgs,
)
from antiphon.config.flags import option
from antiphon.config.models import (
    AUTO_MODEL,
    AUTO_SMALL,
    NO_MODEL,
    ChatArgs,
    LoadingArgs,
    PoolingArgs,
    RemoteChatArgs,
    SpeakerArgs,
    SpeechArgs,
    TranslationArgs,
    VoiceArgs,
)
from antiphon.config.server import ClusterArgs, ControlArgs, ServingArgs, SessionArgs, UploadArgs
from antiphon.config.storage import StorageArgs
from antiphon.config.team import TeamArgs
from antiphon.config.vllm import add_vllm_flags
from antiphon.errors import StartupError

_COMMON = ("host", "port", "api_key", "speech_model", "chat_model", "voice", "device", "tls")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Access and model names."""

    host: str = option("127.0.0.1", "address to listen on")
    port: int = option(8000, "port to listen on; 0 picks a free one", ge=0)
    allowed_origins: tuple[str, ...] = option(
        (), "pages elsewhere that may use this server, such as https://example.org, or *"
    )
    api_key: tuple[str, ...] = option((), "keys of which every request must bring one", keys=True)
    allow_anonymous: bool = option(False, "serve beyond loopback although there is no key")
    single_tenant: bool = option(
        False, "the keys are all one party's, and share cached prompts and stored responses"
    )
    model_alias: tuple[str, ...] = option(
        (), "other model names to accept: NAME for any kind of model, or NAME=SERVED_ID for one"
    )
    chat_model: str = option(
        AUTO_MODEL,
        f"a chat model's hub id, a folder, or none; auto is {LARGE_CHAT_MODEL} where it can run, "
        f"and otherwise {AUTO_SMALL}, which is {DEFAULT_CHAT_MODEL} sampled as its makers advise",
    )
    served_model_name: tuple[str, ...] = option(
        (), "names for MODEL, or else for the chat model; replies give the first"
    )
    main_kind: str = "chat"  # the kind of model that `served_model_name` names

    team: TeamArgs = field(default_factory=TeamArgs)
    serving: ServingArgs = field(default_factory=ServingArgs)
    loading: LoadingArgs = field(default_factory=LoadingArgs)
    speech: SpeechArgs = field(default_factory=SpeechArgs)
    speakers: SpeakerArgs = field(default_factory=SpeakerArgs)
    voices: VoiceArgs = field(default_factory=VoiceArgs)
    chat: ChatArgs = field(default_factory=ChatArgs)
    remote_chat: RemoteChatArgs = field(default_factory=RemoteChatArgs)
    translation: TranslationArgs = field(default_factory=TranslationArgs)
    pooling: PoolingArgs = field(default_factory=PoolingArgs)
    sessions: SessionArgs = field(default_factory=SessionArgs)
    agents: AgentArgs = field(default_factory=AgentArgs)
    calls: CallArgs = field(default_factory=CallArgs)
    telephone: TelephoneArgs = field(default_factory=TelephoneArgs)
    uploads: UploadArgs = field(default_factory=UploadArgs)
    storage: StorageArgs = field(default_factory=StorageArgs)
    controls: ControlArgs = field(default_factory=ControlArgs)
    cluster: ClusterArgs = field(default_factory=ClusterArgs)
    engine: AsyncEngineArgs = field(default_factory=AsyncEngineArgs)

    def __post_init__(self) -> None:
        flags.check(self)
        # vLLM takes them as one JSON list.
        origins = re.findall(
            r'[^\s,"]+', re.sub(r"^\[(.*)\]$", r"\1", ",".join(self.allowed_origins))
        )
        object.__setattr__(self, "allowed_origins", tuple(origins))
        self.team.check_limits(self.key_names.values())
        controls = self.controls
        guarded = controls.admin_key or self.api_keys or is_loopback(self.host)
        if (controls.enable_controls or controls.weights_dir) and not guarded:
            raise StartupError(
                f"on {self.host}, anyone could change the models: "
                "--enable-controls and --weights-dir need --admin-key or --api-key there"
            )
        if self.engine.ray_address and not (self.cluster.enabled or self.engine.worker_use_ray):
            raise StartupError(
                "--ray-address needs --data-parallel-size, --max-replicas or --worker-use-ray"
            )
        if self.cluster.enabled and (ports := self.other_ports):
            raise StartupError(f"{flags.flag_of(ports[0])} is not offered with replicas")
        if self.storage.data_dir and self.cluster.enabled:
            raise StartupError("--data-dir belongs to one server, and is not offered with replicas")
        if controls.lora_modules and not (self.engine.enable_lora and self.has_chat):
            raise StartupError("--lora-modules needs --enable-lora and a chat model")

    def check_open(self, where: str) -> None:
        """Call before listening at a place that other machines may reach."""
        if not (self.api_keys or self.allow_anonymous):
            raise StartupError(
                f"anyone who can reach {where} could use this server: "
                "set --api-key, or accept that with --allow-anonymous"
            )

    @property
    def api_keys(self) -> tuple[str, ...]:
        return (*self.api_key, *self.team.names)

    @property
    def key_names(self) -> dict[str, str]:
        """Returns the name of each key. One without a name is called after its position."""
        if not self.api_keys:  # an admin's key opens all that they do, but alone closes no more
            return {}
        unnamed = {"admin": self.controls.admin_key, "key": self.api_key}
        return {
            key: f"{kind}-{place}"
            for kind, keys in unnamed.items()
            for place, key in enumerate(keys, 1)
        } | self.team.names

    @property
    def other_ports(self) -> list[str]:
        """Returns the options that ask for a port beside HTTP's."""
        ports = {"wyoming_port": self.calls.wyoming_port, "sip_port": self.telephone.sip_port}
        return [name for name, port in ports.items() if port is not None]

    @property
    def loads_eagerly(self) -> bool:
        """Returns whether the usual models load before the port opens, as some callers expect."""
        # Home Assistant asks for the voices first, and a telephone caller cannot be told to wait.
        is_called = bool(self.other_ports or self.telephone.twilio_auth_token)
        is_called |= bool(self.agents.agent)  # a file's voice is also checked at the start
        is_trained = self.controls.enable_controls
        return self.loading.eager_models or is_called or is_trained or self.cluster.enabled

    @property
    def has_speech(self) -> bool:
        return self.speech.speech_model != NO_MODEL

    @property
    def has_chat(self) -> bool:
        return self.chat_model != NO_MODEL

    @property
    def names_chat(self) -> bool:
        """Returns whether the chat model is named, or a flag is given that must suit its files."""
        engine = self.engine
        is_tuned = dataclasses.replace(self.chat, grounding="auto") != ChatArgs() or engine.is_tuned
        is_named = self.chat_model not in (AUTO_MODEL, AUTO_SMALL) or bool(self.served_model_name)
        return is_named or is_tuned or engine.enable_lora or engine.world_size > 1

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser) -> None:
        parser.usage = "%(prog)s [MODEL] [options]"
        parser.epilog = "A setting is also a variable: --speech-model is ANTIPHON_SPEECH_MODEL."
        flags.add_flags(parser, cls, without=["model"], env=True, common=_COMMON)
        add = parser.add_argument
        add("main_model", nargs="?", metavar="MODEL", help="a model of any kind, as vLLM takes it")
        add("--config", type=Path, metavar="FILE", help="a YAML file that sets any of these flags")
        add("--model", dest="flagged_model", help=argparse.SUPPRESS)
        runners = ("auto", "generate", "pooling")
        add("--runner", choices=runners, default="auto", help="MODEL's use, if its files mislead")
        add_vllm_flags(parser, server=True)

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        model = str(options.get("chat_model", options.get("model", AUTO_MODEL)))
        options = {**options, "chat_model": model, "model": model}
        if model in (AUTO_MODEL, AUTO_SMALL):  # `runtime.defaults` may yet choose the large one
            small = DEFAULT_CHAT_MODEL
            options |= {"model": small, "advised_sampling": ADVISED_SAMPLING[small]}
        return flags.build(cls, options)
