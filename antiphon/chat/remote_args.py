"""Settings of another server that writes the replies of realtime sessions."""

import re
from dataclasses import dataclass

from antiphon import flags
from antiphon.errors import StartupError
from antiphon.flags import option


@dataclass(frozen=True, kw_only=True)
class RemoteChatArgs:
    chat_url: str | None = option(
        None, "base URL, with its /v1, of an OpenAI-compatible server that writes realtime replies"
    )
    chat_url_key: str | None = option(None, "the API key for --chat-url")
    chat_url_model: str | None = option(None, "the model to ask --chat-url for")
    chat_url_context: int = option(8192, "tokens in that model's context", least=64)

    def __post_init__(self) -> None:
        flags.check(self)
        if self.chat_url is None and (self.chat_url_key or self.chat_url_model):
            raise StartupError("--chat-url-key and --chat-url-model need --chat-url")
        if self.chat_url is not None and not re.match(r"https?://[^/\s]", self.chat_url):
            raise StartupError("--chat-url must look like http://HOST:PORT/v1")
        if self.chat_url_key and not re.fullmatch(r"[!-~]+", self.chat_url_key):
            raise StartupError("--chat-url-key must be ASCII without spaces or line ends")
