"""Settings of how the chat model is served."""

from dataclasses import dataclass
from typing import Any

from antiphon import flags
from antiphon.errors import StartupError
from antiphon.flags import option


@dataclass(frozen=True, kw_only=True)
class ChatArgs:
    chat_template: str | None = option(
        None, "a Jinja chat template, or its file, to use instead of the chat model's own"
    )
    default_chat_template_kwargs: dict[str, Any] | None = option(
        None, "JSON with the template's variables for requests that do not set them"
    )
    fingerprint_mode: str = option(
        "full",
        "what a reply's system_fingerprint holds: the version and a hash of the settings, "
        "the hash alone, --fingerprint-value, or nothing",
        choices=("full", "hash", "custom", "none"),
    )
    fingerprint_value: str | None = option(None, "the fingerprint for --fingerprint-mode custom")

    def __post_init__(self) -> None:
        flags.check(self)
        if (self.fingerprint_mode == "custom") != bool(self.fingerprint_value):
            raise StartupError("--fingerprint-mode custom and --fingerprint-value need each other")
