"""Validates messages and tools in the shapes of OpenAI's chat completions."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, field_validator, model_validator
from pydantic_core import from_json

from antiphon.chat.schema_prompt import describe_schema
from antiphon.errors import RequestError

MAX_MESSAGES = 8192
MAX_TOOLS = 128
LEFT_OUT = " (The rest was too long, and is left out.)"  # tells the model that a text is cut

_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_SDK_FIELDS = ("index", "parsed", "parsed_arguments")
_VERBOSITY = {"low": "Keep your answer short.", "high": "Give a thorough, detailed answer."}


class Schema(BaseModel):
    """A request model that ignores unknown fields, and takes a null as absent."""

    # Ignoring these would give a plausible wrong reply, so each is refused with its advice, unless
    # a subclass declares it as a field.
    unsupported: ClassVar[dict[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        if isinstance(fields, dict):
            for name, advice in cls.unsupported.items():
                is_set = fields.get(name) or fields.get(name) == {}  # {} asks for the defaults
                if is_set and name not in cls.model_fields:
                    raise ValueError(f"{name} is not supported; {advice}")
            return {name: value for name, value in fields.items() if value is not None}
        return fields


class Passthrough(Schema):
    """A request model that keeps unknown fields for the server at --chat-url."""

    model_config = ConfigDict(extra="allow")

    @property
    def extras(self) -> dict[str, Any]:
        """Returns the unknown fields, less empty lists and what the openai package adds."""
        extras = (self.model_extra or {}).items()
        return {name: value for name, value in extras if name not in _SDK_FIELDS and value != []}


class InputAudio(Schema):
    data: str  # a file in base64; its format is read from its content
    audio_track: Annotated[int, Field(ge=1)] | Literal["all"] | None = None
    allow_damaged: bool = False


class Part(Passthrough):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None
    input_audio: InputAudio | None = None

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


class FunctionCall(Passthrough):
    name: str
    arguments: str | dict[str, Any] = "{}"

    @property
    def parsed(self) -> Any:
        """Returns the arguments as data, or as text if the reply was cut off within them."""
        if not isinstance(self.arguments, str):
            return self.arguments
        try:
            return from_json(self.arguments or "{}")
        except ValueError:
            return self.arguments


class ToolCall(Passthrough):
    id: str = ""
    function: FunctionCall


class EarlierAudio(Schema):
    id: str


class Message(Passthrough):
    unsupported: ClassVar = {"function_call": "use tool_calls"}

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[Part], Field(max_length=256)] = []
    audio: EarlierAudio | None = None  # a spoken reply, until its transcript takes its place
    refusal: str | None = None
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
        if self.audio or any(part.type == "input_audio" for part in self.content):
            field = "audio" if self.audio else "input_audio"
            raise RequestError(f"{field} is heard by /v1/chat/completions alone; send text.")
        texts = [part.text or part.refusal or "" for part in self.content]
        return "\n".join([*texts, self.refusal] if self.refusal else texts)

    @property
    def instructs(self) -> bool:
        return self.role in ("system", "developer")

    def rewritten(self, text: str) -> Self:
        return self.model_copy(update={"content": [Part(text=text)], "refusal": None})


class Function(Schema):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/-]{1,128}$")]
    description: str = ""
    parameters: dict[str, Any] = {}
    strict: bool = False  # refuse a schema that cannot be enforced in full

    @property
    def summary(self) -> str:
        """Returns the first line of its description, or else its name in words."""
        return self.description.strip().partition("\n")[0] or self.name.replace("_", " ")


class Tool(Schema):
    type: Literal["function"] = "function"
    function: Function


Tools = Annotated[list[Tool], Field(max_length=MAX_TOOLS)]
_TOOLS = TypeAdapter(Tools)


class JsonSchema(Schema):
    content: dict[str, Any] = Field(alias="schema")
    name: str = "reply"
    description: str = ""
    strict: bool = False  # for another server; here every schema is enforced


class ResponseFormat(Schema):
    model_config = ConfigDict(extra="allow")

    type: Literal["text", "json_object", "json_schema", "structural_tag"]
    json_schema: JsonSchema | None = None

    def structured_outputs(self) -> dict[str, Any] | None:
        if self.type == "json_schema":
            if self.json_schema is None:
                raise RequestError("response_format lacks json_schema.", param="response_format")
            return {"json": self.json_schema.content}
        if self.type == "structural_tag":
            return {"structural_tag": self.model_extra}
        return {"json_object": True} if self.type == "json_object" else None

    @property
    def instructions(self) -> list[str]:
        """Returns what to tell the model, as no grammar can hold it to a description."""
        if self.type != "json_schema" or not self.json_schema:
            return []
        return [
            *filter(None, [self.json_schema.description]),
            *_schema_instructions(self.json_schema.content),
        ]


def _schema_instructions(schema: Any) -> list[str]:
    return [f"Answer in JSON of this form:\n{form}"] if (form := describe_schema(schema)) else []


def split_rules(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """Returns the instructions that open a conversation, and the messages after them."""
    rules = list(itertools.takewhile(lambda each: each.instructs, messages))
    return rules, list(messages[len(rules) :])


class Conversation(Schema):
    """All that decides a chat's prompt, and which tools its reply may call."""

    messages: Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES)]
    tools: Tools = []
    tool_choice: str | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    add_generation_prompt: bool | None = None  # by default, unless a message is continued
    continue_final_message: bool = False
    add_special_tokens: bool = False  # a template writes its own
    response_format: ResponseFormat | None = None
    structured_outputs: Any = None
    verbosity: Literal["low", "medium", "high"] = "medium"
    reasoning_effort: Annotated[str, Field(pattern=r"^[a-z]{1,16}$")] | None = None
    chat_template_kwargs: dict[str, Any] = {}

    @property
    def prompt_messages(self) -> list[Message]:
        """Returns the messages, with what the other fields have to say written into them."""
        messages = list(self.messages)
        users = [index for index, message in enumerate(messages) if message.role == "user"]
        if len({messages[index].name for index in users} - {None}) > 1:  # few templates show names
            for index in users:
                if name := messages[index].name:
                    messages[index] = messages[index].rewritten(f"{name}: {messages[index].text}")
        notes = (
            self.response_format.instructions if self.response_format else self._json_instructions
        )
        notes += filter(None, [_VERBOSITY.get(self.verbosity)])
        if notes:  # late in the prompt, so that all before stays in the cache
            last = users[-1] if users else 0
            messages[last] = messages[last].rewritten("\n\n".join([messages[last].text, *notes]))
        return messages

    @property
    def _json_instructions(self) -> list[str]:
        """Returns what to tell the model of a schema in vLLM's `structured_outputs`."""
        wanted = self.structured_outputs
        schema = wanted.get("json") if isinstance(wanted, dict) else None
        if isinstance(schema, str):
            with contextlib.suppress(ValueError):  # the grammar will refuse it
                schema = from_json(schema)
        return _schema_instructions(schema) if isinstance(schema, dict) else []

    @property
    def starts_reply(self) -> bool:
        return self.add_generation_prompt is not False and not self.continue_final_message

    @property
    def allowed_functions(self) -> list[Function]:
        """Returns the functions that the reply may call."""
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
        """Returns whether a call is optional or required, and the tools allowed unless all are."""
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
    def _check_consistency(self) -> Self:
        names = [tool.function.name for tool in self.tools]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"tools has two functions named {twice}")
        if unknown := [name for name in self._choice()[1] or () if name not in names]:
            raise ValueError(f"tool_choice names {unknown[0][:128]!r}, which is not among tools")
        if self.must_call and not self.allowed_functions:
            raise ValueError("tool_choice requires a call, but there are no tools")
        if self.must_call and not self.starts_reply:
            raise ValueError("tool_choice requires a call, which needs add_generation_prompt")
        if self.continue_final_message and self.add_generation_prompt:
            raise ValueError("continue_final_message and add_generation_prompt exclude each other")
        return self
