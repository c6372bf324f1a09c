"""Settings of realtime sessions."""

from dataclasses import dataclass

from antiphon import flags
from antiphon.flags import option


@dataclass(frozen=True, kw_only=True)
class SessionArgs:
    max_frame_bytes: int = option(21 * 2**20, "largest WebSocket message", least=1024)
    max_sessions: int = option(256, "most realtime sessions at once", least=1)
    max_buffered_bytes: int = option(
        16 * 2**20, "input that a session holds unheard in memory", least=1024
    )
    max_spooled_bytes: int = option(
        2 * 2**30, "room on disk for more, of which one session may take an eighth", least=0
    )
    max_unsent_bytes: int = option(
        16 * 2**20, "output that a client may leave unread before it is dropped", least=1024
    )
    max_conversation_chars: int = option(
        2**19, "text that a conversation holds before it forgets its oldest items", least=1024
    )
    max_idle_seconds: float = option(
        3600.0, "close a session that has sent and been sent nothing for this long", least=0.1
    )
    ignore_echo: bool = option(True, "while a reply plays, ignore speech as faint as its echo")

    def __post_init__(self) -> None:
        flags.check(self)
