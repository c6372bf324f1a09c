"""Messages and tools as OpenAI's chat completions shape them, checked."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, TypeAdapter, field_validator, model_validator
from pydantic_core import from_json

from antiphon.errors import RequestError

MAX_MESSAGES = 8192
MAX_TOOLS = 128

_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")


class Schema(BaseModel):
    """Unknown fields are ignored, and a null counts as absent."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        if isinstance(fields, dict):
            return {name: value for name, value in fields.items() if value is not None}
        return fields


class Audio(Schema):
    data: str  # a file in base64; its format is read from its content


class Part(Schema):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None
    input_audio: Audio | None = None

    @model_validator(mode="after")
    def _is_readable(self) -> Self:
        if self.type not in (*_TEXT_PARTS, "input_audio"):
            raise ValueError(
                f"{self.type[:50]!r} parts are not supported; send text or input_audio"
            )
        field = self.type if self.type in ("refusal", "input_audio") else "text"
        if getattr(self, field) is None:
            raise ValueError(f"a part of type {self.type} needs the field {field}")
        return self


class FunctionCall(Schema):
    name: str
    arguments: str | dict[str, Any] = "{}"

    @property
    def parsed(self) -> Any:
        """The arguments as data, or as they came if a reply was cut off in the middle of them."""
        if not isinstance(self.arguments, str):
            return self.arguments
        try:
            return from_json(self.arguments or "{}")
        except ValueError:
            return self.arguments


class ToolCall(Schema):
    id: str = ""
    function: FunctionCall


class Message(Schema):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[Part], Field(max_length=256)] = []
    name: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: Annotated[list[ToolCall], Field(max_length=MAX_TOOLS)] = []
    tool_call_id: str | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: Any) -> Any:
        parts = [content] if isinstance(content, str) else content
        if isinstance(parts, list):
            return [{"text": part} if isinstance(part, str) else part for part in parts]
        return parts

    @property
    def text(self) -> str:
        if any(part.type == "input_audio" for part in self.content):
            raise RequestError("input_audio is heard by /v1/chat/completions alone; send text.")
        return "\n".join(part.text or part.refusal or "" for part in self.content)


class Function(Schema):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/-]{1,128}$")]
    description: str = ""
    parameters: dict[str, Any] = {}
    strict: bool = False  # refuse a schema that cannot be enforced in full


class Tool(Schema):
    type: Literal["function"] = "function"
    function: Function


Tools = Annotated[list[Tool], Field(max_length=MAX_TOOLS)]
_TOOLS = TypeAdapter(Tools)


class Conversation(Schema):
    """All that decides a chat's prompt, and which tools its reply may call."""

    messages: Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES)]
    tools: Tools = []
    tool_choice: str | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    add_generation_prompt: bool | None = None  # by default, unless a message is continued
    continue_final_message: bool = False
    add_special_tokens: bool = False  # a template writes its own
    reasoning_effort: Annotated[str, Field(pattern=r"^[a-z]{1,16}$")] | None = None
    chat_template_kwargs: dict[str, Any] = {}

    @property
    def starts_reply(self) -> bool:
        return self.add_generation_prompt is not False and not self.continue_final_message

    @property
    def offered(self) -> list[Function]:
        """The functions that the reply may call."""
        functions = {tool.function.name: tool.function for tool in self.tools}
        names = self._choice()[1]
        return [functions[name] for name in (functions if names is None else names)]

    @property
    def must_call(self) -> bool:
        return self._choice()[0] == "required"

    @property
    def may_call_many(self) -> bool:
        is_named = isinstance(self.tool_choice, dict) and "function" in self.tool_choice
        return self.parallel_tool_calls and not is_named

    def _choice(self) -> tuple[str, list[str] | None]:
        """Whether a call is optional or required, and of which tools if not of any."""
        match self.tool_choice:
            case "auto" | "required" as mode:
                return mode, None
            case "none":
                return "auto", []
            case {"function": {"name": str(name)}}:
                return "required", [name]
            case {"allowed_tools": {"mode": "auto" | "required" as mode, "tools": list(tools)}}:
                return mode, [tool.function.name for tool in _TOOLS.validate_python(tools)]
        raise ValueError("tool_choice must be none, auto, required, a function or allowed_tools")

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        names = [tool.function.name for tool in self.tools]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"tools has two functions named {twice}")
        if unknown := [name for name in self._choice()[1] or () if name not in names]:
            raise ValueError(f"tool_choice names {unknown[0][:128]!r}, which is not among tools")
        if self.must_call and not self.offered:
            raise ValueError("tool_choice requires a call, but there are no tools")
        if self.must_call and not self.starts_reply:
            raise ValueError("tool_choice requires a call, which needs add_generation_prompt")
        if self.continue_final_message and self.add_generation_prompt:
            raise ValueError("continue_final_message and add_generation_prompt exclude each other")
        return self
