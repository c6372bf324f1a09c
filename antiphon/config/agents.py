"""Settings for the agents that the server holds, and for the tools that it may run."""

from dataclasses import dataclass
from pathlib import Path

from antiphon.config.flags import option
from antiphon.errors import StartupError


@dataclass(frozen=True, kw_only=True)
class AgentArgs:
    """Agents."""

    agent: tuple[str, ...] = option((), "agent files in YAML; the first answers telephone calls")
    allowed_mcp_urls: tuple[str, ...] = option((), "MCP servers that a client's mcp tool may name")

    def __post_init__(self) -> None:
        # A replica has another working directory.
        paths = tuple(str(Path(path).expanduser().absolute()) for path in self.agent)
        object.__setattr__(self, "agent", paths)
        if not all(url.startswith(("http://", "https://")) for url in self.allowed_mcp_urls):
            raise StartupError("--allowed-mcp-urls takes whole URLs, as in https://example.org/mcp")
