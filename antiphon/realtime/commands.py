"""The commands that a session gives its driver, and the progress of a reply that comes back."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from antiphon.agents.mcp_servers import ListedTool, McpServer, ToolResult
from antiphon.asr.live.events import StreamConfig
from antiphon.audio.pcm import Encoding
from antiphon.chat.replies import ReplyEvent
from antiphon.runtime.wire import describe

Event = dict[str, Any]  # as on the wire
Message = Mapping[str, Any]  # as in chat completions

DTMF = "input_audio_buffer.dtmf_event_received"  # the type of the event for a key of a telephone


class PcmFormat(NamedTuple):
    rate: int
    encoding: Encoding = "pcm"

    def seconds(self, audio: bytes) -> float:
        return len(audio) / self.rate / (2 if self.encoding == "pcm" else 1)


@dataclass(frozen=True, slots=True)
class Feed:
    audio: bytes
    format: PcmFormat
    config: StreamConfig
    played: bytes | None = None  # to be cancelled: the reply meanwhile, as PCM at 16 kHz
    channel: int = 0  # each has a listener of its own


@dataclass(frozen=True, slots=True)
class Commit:
    pass


@dataclass(frozen=True, slots=True)
class Clear:
    pass


@dataclass(frozen=True, slots=True)
class Transcribe:
    """Transcribe a clip apart from the stream. Its `Final` or `Failed` is reported under `id`."""

    id: str
    clip: Feed


@dataclass(frozen=True, slots=True)
class End:
    """Close the session."""


# These are carried out in order, and all before the client's next event is looked at.
AsrCommand = Feed | Commit | Clear | Transcribe | End


class ChatTurn(NamedTuple):
    """Messages that are kept or dropped together."""

    id: str
    messages: list[Message]


class Resumption(NamedTuple):
    """The state from which a spoken reply goes on after a false interruption."""

    text: str  # all of it so far
    unplayed: str  # the end of that, from the clause that was playing
    complete: bool  # False: there is more to write


class SpeechOutput(NamedTuple):
    name: str | None  # as the client gave it
    speed: float
    format: PcmFormat


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplySpec:
    """All the inputs of a reply. A reply that was prepared for one spec serves any equal one."""

    instructions: str
    turns: list[ChatTurn]
    tools: list[Message]
    tool_choice: str | Message
    parallel_tool_calls: bool
    max_tokens: int | None
    reasoning_effort: str | None
    retention: float | None  # share of a full context that is kept; None: never drop a turn
    history_tokens: int | None  # a bound on the turns, if lower than the context's
    voice: SpeechOutput | None  # None: a reply in text
    resumes: Resumption | None = None
    # False for a response with settings or input of its own, whose truncation must not outlast it.
    keeps_truncation: bool = field(default=True, compare=False)


@dataclass(frozen=True, slots=True)
class Reply:
    """Start a reply. While it is `held`, nothing of it is reported."""

    id: str
    spec: ReplySpec
    held: bool = False


@dataclass(frozen=True, slots=True)
class Release:
    id: str


@dataclass(frozen=True, slots=True)
class Drop:
    id: str


@dataclass(frozen=True, slots=True)
class Warm:
    """Put the prompt in the cache, for a turn that is yet to come."""

    spec: ReplySpec


ReplyCommand = Reply | Release | Drop | Warm


@dataclass(frozen=True, slots=True)
class Spoken:
    text: str  # a clause, or nothing if this is more sound of the last one
    audio: bytes
    seconds: float
    level: float  # RMS


Progress = ReplyEvent | Spoken | Exception


@dataclass(frozen=True, slots=True)
class ListTools:
    id: str
    server: McpServer


@dataclass(frozen=True, slots=True)
class CallTool:
    """Run a tool, whose `ToolResult` comes within `seconds`. A session has one at a time."""

    id: str
    server: McpServer
    name: str
    arguments: dict[str, Any]
    variables: dict[str, str]  # the session's, which the tool may read
    seconds: float


@dataclass(frozen=True, slots=True)
class Transfer:
    """Hand the caller over, and end the session if that works. A `ToolResult` tells."""

    id: str
    uri: str
    seconds: float


@dataclass(frozen=True, slots=True)
class HangUp:
    pass


@dataclass(frozen=True, slots=True)
class SetTimer:
    id: str
    seconds: float


@dataclass(frozen=True, slots=True)
class KeepRecord:
    """Store what `build` returns, once the session and its last call have ended."""

    build: Callable[[], Event]


@dataclass(frozen=True, slots=True)
class RecordSound:
    audio: bytes
    format: PcmFormat
    played: bytes  # the reply meanwhile, as PCM at 16 kHz


ToolCommand = ListTools | CallTool | Transfer | HangUp | SetTimer | KeepRecord | RecordSound


class ToolsListed(NamedTuple):
    server: McpServer
    tools: list[ListedTool] | None  # None if the server cannot be reached


ToolProgress = ToolsListed | ToolResult | None  # None: a timer has run out


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(11)}"


@dataclass
class Outputs:
    """The events and commands that a session has made, until its driver takes them."""

    events: list[Event] = field(default_factory=list)
    asr_commands: list[AsrCommand] = field(default_factory=list)
    reply_commands: list[ReplyCommand] = field(default_factory=list)
    tool_commands: list[ToolCommand] = field(default_factory=list)

    def emit(self, type: str, **fields: Any) -> None:
        """Send an event in OpenAI's dialect."""
        self.events.append({"type": type, "event_id": new_id("event"), **fields})

    def emit_error(self, error: Exception, cause: Event | None = None) -> None:
        """Send an error, with the id of the client's event that was its `cause`."""
        id = id if cause and isinstance(id := cause.get("event_id"), str) else None
        self.emit("error", error=describe(error)[1] | {"event_id": id})


def take_joined(commands: list[AsrCommand]) -> AsrCommand:
    """Remove and return the first command. A `Feed` absorbs the like ones that follow it."""
    first = commands.pop(0)
    while isinstance(first, Feed) and commands and isinstance(more := commands[0], Feed):
        if (more.format, more.config) != (first.format, first.config):
            break
        if more.played is not None or first.played is not None or more.channel != first.channel:
            break
        first = Feed(first.audio + more.audio, first.format, first.config, None, first.channel)
        del commands[0]
    return first
