"""Settings of the routes that change a running server: a trainer's controls, and adapters."""

from dataclasses import dataclass
from pathlib import Path

from antiphon import flags
from antiphon.errors import RequestError, StartupError
from antiphon.flags import option


@dataclass(frozen=True, kw_only=True)
class ControlArgs:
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
        """The folder that a request names, if it and all in it lie under `weights_dir`."""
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
