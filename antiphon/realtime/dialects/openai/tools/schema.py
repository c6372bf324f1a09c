"""The shapes of a session's `tools` and `tool_choice`."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, Tag

from antiphon.agents.mcp_servers import ListedTool
from antiphon.realtime.dialects.shapes import Id, Shape, by_type
from antiphon.runtime.wire import dumps


def _finite(value: Any) -> Any:
    dumps(value)  # refuses a number such as 1e999, which could never be sent back
    return value


JsonObject = Annotated[dict[str, Any], AfterValidator(_finite)]


class SessionTool(Shape):
    type: Literal["function"] = "function"
    name: Id
    description: str | None = None
    parameters: JsonObject | None = None


class ToolFilter(Shape):
    tool_names: list[Id] | None = None
    read_only: bool | None = None

    def matches(self, tool: ListedTool) -> bool:
        is_named = self.tool_names is None or tool.name in self.tool_names
        return is_named and self.read_only in (None, tool.read_only)


def _listed_as(name: str) -> BeforeValidator:
    """Read a bare list as an object with this one field."""
    return BeforeValidator(lambda given: {name: given} if isinstance(given, list) else given)


Tools = Annotated[ToolFilter, _listed_as("tool_names")]


class ApprovalFilter(Shape):
    always: Tools | None = None
    never: Tools | None = None


class McpTool(Shape):
    unsupported: ClassVar = {
        **dict.fromkeys(["connector_id", "tunnel_id"], "use server_url"),
        "allowed_callers": "the model calls each tool directly",
        "command": "only an agent's file can name one",
    }

    type: Literal["mcp"]
    server_label: Id
    server_url: str | None = None
    server_description: str | None = None
    authorization: str | None = None
    headers: dict[str, str] | None = Field(default=None, max_length=32)
    allowed_tools: Tools | None = None
    require_approval: Annotated[
        Literal["always", "never"] | ApprovalFilter | None, _listed_as("always")
    ] = None

    def allows(self, tool: ListedTool) -> bool:
        return not self.allowed_tools or self.allowed_tools.matches(tool)

    def needs_approval(self, tool: ListedTool, *, by_default: bool = False) -> bool:
        """A tool that no filter names needs it, unless only those that `always` do are given."""
        rule = self.require_approval
        if not isinstance(rule, ApprovalFilter):
            return rule == "always" if rule else by_default
        if rule.always and rule.always.matches(tool):
            return True
        return not (rule.never.matches(tool) if rule.never else rule.always)


AnyTool = Annotated[
    Annotated[SessionTool, Tag("Function")] | Annotated[McpTool, Tag("Mcp")],
    by_type("mcp", "Mcp", otherwise="Function"),
]


class NamedServer(Shape):
    type: Literal["mcp"]
    server_label: Id
    name: Id | None = None


class NamedTool(Shape):
    type: Literal["function"]
    name: Id
