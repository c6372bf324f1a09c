"""An agent's file: a session's settings, and the things that only the server may know."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field

from antiphon.agents.destinations import destination_uri
from antiphon.agents.document import Keys, YamlDocument
from antiphon.agents.mcp_servers import ListedTool, McpServer
from antiphon.agents.phrases import Phrases
from antiphon.config.flags import BOOLEANS
from antiphon.config.transcription import REDACTIONS
from antiphon.errors import RequestError

FORMAT = 1
BUILT_IN = McpServer(label="antiphon")  # to a client, the built-in tools are this server's
HANG_UP, TRANSFER = "hang_up", "transfer"
VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")

_TEMPLATES = ("instructions", "greeting")
_FROM_ENVIRONMENT = re.compile(r"\$\{(\w+)\}")
# The settings that may also stand at the top of a file, and the groups in which a session has them.
_SHORT_FORMS = {
    "voice": ("audio", "output"),
    "language": ("audio", "input", "transcription"),
    "keywords": ("audio", "input", "transcription"),
    "turn_detection": ("audio", "input"),
}


class _Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True, frozen=True)


def _joined(value: Any) -> Any:
    return ", ".join(map(str, value)) if isinstance(value, list) else value


def _split(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def _split_list(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


class RecordOptions(_Section):
    audio: bool = False
    redact: Annotated[tuple[Literal[REDACTIONS], ...], BeforeValidator(_split_list)] = ()  # type: ignore[valid-type]


def _switched(value: Any) -> Any:
    is_on = BOOLEANS.get(str(value).lower())
    return value if is_on is None else {} if is_on else None


class AgentOptions(_Section):
    """The fields at the top of a file that are not a session's."""

    format: int = Field(default=FORMAT, ge=1)
    id: str = ""
    variables: dict[str, str] = {}
    phrases: dict[Literal[Phrases._fields], Annotated[str, BeforeValidator(_joined)]] = {}  # type: ignore[valid-type]
    records: Annotated[RecordOptions | None, BeforeValidator(_switched)] = None
    tool_timeout_seconds: float = Field(default=30, gt=0, le=600)
    max_tool_calls: int = Field(default=10, ge=1, le=100)


class _ServerFields(_Section):
    """The fields of an `mcp` tool that stay on the server."""

    command: Annotated[list[str], BeforeValidator(_split)] = []
    env: dict[str, str] = {}
    server_url: str = ""
    headers: dict[str, str] = {}
    authorization: str = ""
    read_back: dict[str, Annotated[str, Field(min_length=1)]] = {}


class _HangUpTool(_Section):
    type: str
    description: str = "End the call, once the caller has said goodbye or needs nothing more."


class _TransferTool(_Section):
    type: str
    description: str = "Put the caller through to someone else, if they ask for that."
    destinations: dict[str, Annotated[str, BeforeValidator(destination_uri)]] = Field(min_length=1)


class AgentFile:
    """Checks all but the session's settings, which are left to the session's own schema."""

    def __init__(self, path: Path) -> None:
        self.document = document = YamlDocument(path)
        self.settings = settings = {
            name: value
            for name, value in document.data.items()
            if value is not None or name == "turn_detection"
        }
        if isinstance(format := settings.get("format"), int) and format > FORMAT:
            raise document.mistake(["format"], f"this version reads files up to format {FORMAT}")
        if "records" in document.data and "records" not in settings:
            raise document.mistake(["records"], "records must be true, false or a group of options")
        if "prompt" in settings:
            raise document.mistake(["prompt"], "an agent's prompt is called instructions")
        self.options: AgentOptions = self._take(AgentOptions, settings)
        self.id = self.options.id or path.stem
        self.servers: dict[str, McpServer] = {}  # by label
        self.rules: dict[str, Any] = {}  # each server's `mcp` tool, by label
        self.read_backs: dict[str, dict[str, str]] = {}  # by label, and then by tool
        self.built_ins: list[ListedTool] = []
        self.destinations: dict[str, str] = {}
        self._expand_short_forms()
        if isinstance(tools := settings.get("tools"), list):
            # Each keeps its place, by which a mistake finds its line.
            settings["tools"] = [
                self._read_tool(tool, ("tools", at)) for at, tool in enumerate(tools)
            ]

    @property
    def variables(self) -> dict[str, str | None]:
        """The variables that the file uses, each with its default if it has one."""
        texts = " ".join(str(self.settings.get(name)) for name in _TEMPLATES)
        return {name: self.options.variables.get(name) for name in VARIABLE.findall(texts)}

    def session(self, variables: Mapping[str, str]) -> dict[str, Any]:
        """Return the session's settings. A variable's value is one line, and is never expanded."""
        required = {name for name, default in self.variables.items() if default is None}
        if missing := sorted(required - variables.keys()):
            message = f"The agent {self.id!r} needs a value for: {', '.join(missing)}."
            raise RequestError(message, code="missing_required_parameter", param="prompt.variables")
        values = self.options.variables | {k: " ".join(v.split()) for k, v in variables.items()}
        session = dict(self.settings)
        for name in session.keys() & _TEMPLATES:
            session[name] = VARIABLE.sub(lambda found: values[found[1]], session[name])
        if tools := session.get("tools"):
            session["tools"] = [tool for at, tool in enumerate(tools) if tool not in tools[:at]]
        return session

    def _take(self, section: type[_Section], fields: dict[str, Any], *keys: str | int) -> Any:
        """Remove a section's fields from the others, and return them checked."""
        own = {name: fields.pop(name) for name in section.model_fields if name in fields}
        with self.document.checking(*keys):
            return section.model_validate(own)

    def _expand_short_forms(self) -> None:
        lines = self.document.lines
        for name in [name for name in _SHORT_FORMS if name in self.settings]:
            group, keys = self.settings, _SHORT_FORMS[name]
            for depth, key in enumerate(keys, 1):
                group = group.setdefault(key, {})
                lines.setdefault(keys[:depth], lines[name,])
                if not isinstance(group, dict) or name in group:
                    raise self.document.mistake([name], f"{name} clashes with {'.'.join(keys)}")
            group[name] = self.settings.pop(name)
            lines |= {(*keys, *at): line for at, line in lines.items() if at[:1] == (name,)}

    def _read_tool(self, tool: Any, keys: Keys) -> Any:
        """Return what a client may see of a tool, and keep the rest."""
        tool = {"type": tool} if isinstance(tool, str) else tool
        kind = tool.get("type") if isinstance(tool, dict) else None
        if kind == "mcp":
            self._read_server(tool := dict(tool), keys)
        elif kind in (HANG_UP, TRANSFER):
            if any(known.name == kind for known in self.built_ins):
                raise self.document.mistake(keys, f"{kind} is repeated")
            with self.document.checking(*keys):
                own: Any = (_HangUpTool if kind == HANG_UP else _TransferTool).model_validate(tool)
            parameters: dict[str, Any] = {"type": "object", "properties": {}}
            if kind == TRANSFER:
                self.destinations = own.destinations
                choice = {"type": "string", "enum": list(own.destinations)}
                parameters |= {"properties": {"destination": choice}, "required": ["destination"]}
            self.built_ins.append(ListedTool(kind, own.description, parameters))
            self.servers[BUILT_IN.label] = BUILT_IN
            return self.rules.setdefault(
                BUILT_IN.label, {"type": "mcp", "server_label": "antiphon"}
            )
        elif kind != "function":
            message = f"a tool's type is mcp, {HANG_UP}, {TRANSFER} or function"
            raise self.document.mistake((*keys, "type"), message)
        return tool

    def _read_server(self, tool: dict[str, Any], keys: Keys) -> None:
        own: _ServerFields = self._take(_ServerFields, tool, *keys)
        label, folder, secrets = str(tool.get("server_label")), self.document.path.parent, []

        def refuse(message: str, *at: str) -> Exception:
            return self.document.mistake((*keys, *at), message)

        def expanded(text: str, *at: str) -> str:
            for name in _FROM_ENVIRONMENT.findall(text):
                if not os.environ.get(name):
                    raise refuse(f"the environment variable {name} is not set", *at)
                secrets.append(os.environ[name].strip())
            return _FROM_ENVIRONMENT.sub(lambda found: os.environ[found[1]].strip(), text)

        for name in ("allowed_tools", "require_approval"):
            if name in tool and tool[name] is None:  # it would let every tool run unasked
                raise refuse(f"{name} needs a value", name)
        if label in (*self.servers, BUILT_IN.label):
            raise refuse(f"the label {label} is taken", "server_label")
        if bool(own.command) == bool(own.server_url):
            raise refuse("an mcp tool needs either command or server_url")
        for name in ("headers", "authorization") if own.command else ("env",):
            if getattr(own, name):
                raise refuse(
                    f"{name} does not go with {'command' if own.command else 'a URL'}", name
                )
        url = expanded(own.server_url, "server_url")
        if url and not re.match(r"https?://[^\s/]+\S*$", url):
            raise refuse("server_url must begin with http:// or https://", "server_url")
        if command := [expanded(part, "command") for part in own.command]:
            # Antiphon's own environment comes first, as its Python has the SDK.
            path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
            program = str(folder / command[0]) if os.sep in command[0] else command[0]
            if not (found := shutil.which(program, path=path)):
                raise refuse(f"there is no program {own.command[0]}", "command")
            command[0] = found
        headers = {name: expanded(text, "headers", name) for name, text in own.headers.items()}
        if own.authorization:
            headers["Authorization"] = f"Bearer {expanded(own.authorization, 'authorization')}"
        self.rules[label], self.read_backs[label] = tool, own.read_back
        self.servers[label] = McpServer(
            label=label,
            url=url,
            headers=tuple(headers.items()),
            command=tuple(command),
            env=tuple((name, expanded(text, "env", name)) for name, text in own.env.items()),
            folder=str(folder),
            source=self.document.where(keys),
            named_tools=frozenset([*own.read_back, *_listed_names(tool)]),
            secrets=tuple(secrets),
        )


def _listed_names(value: Any) -> Iterator[str]:
    """Yield the names in a tool's filters."""
    if isinstance(value, list):
        yield from map(str, value)
    elif isinstance(value, dict):
        for each in value.values():
            yield from _listed_names(each)


def find_agent(agents: Mapping[str, AgentFile], id: str, *, param: str) -> AgentFile:
    if not (agent := agents.get(id)):
        known = ", ".join(agents) or "none, as it was started without --agent"
        message = f"There is no agent {id[:100]!r}. This server has {known}."
        raise RequestError(message, status=404, code="prompt_not_found", param=param)
    return agent
