"""JSON and errors as they cross the wire, over HTTP and in a session alike."""

import contextlib
import dataclasses
import json
import typing
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import pydantic
from pydantic import BeforeValidator
from starlette.exceptions import HTTPException

from antiphon.config.transcription import replacement_texts, unsupported
from antiphon.engine.client import EngineEnded
from antiphon.errors import AntiphonError, RequestError

S = TypeVar("S", bound=pydantic.BaseModel)
MAX_JSON_VALUES = 2**21
_MAX_PROBLEMS = 10_000  # listing more would take seconds


class KnownFields(pydantic.BaseModel):
    """Refuses any other field by its name, unless it is off or cannot change the result."""

    model_config = pydantic.ConfigDict(allow_inf_nan=False)
    idle: ClassVar[Mapping[str, object]] = {}  # other fields' harmless values; ... stands for any

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_others(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name, value in given.items():
            is_off = not value or value in ("false", "False")
            if not (name in cls.model_fields or is_off or cls.idle.get(name) in (..., value)):
                raise unsupported(name[:64], "This server does not offer it.")
        return {name: value for name, value in given.items() if value not in (None, "")}


def dumps(value: Any) -> str:
    """Return compact JSON in ASCII, so that no text can break a frame or fail to encode."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def check_values(text: str | bytearray) -> None:
    """Refuse JSON of so many small values that it would take many times its size, once parsed."""
    if len(text) > MAX_JSON_VALUES:
        data = text.encode() if isinstance(text, str) else text
        if sum(map(data.count, b",[{")) > MAX_JSON_VALUES:
            message = f"The JSON has more than {MAX_JSON_VALUES} commas and brackets."
            raise RequestError(message, status=413, code="too_many_values")


def parse(schema: type[S], value: Any) -> S:
    with validation_errors():
        return schema.model_validate(value)


def schema_from(options: type, *, nullable: bool = False, without: str = "") -> Any:
    """Return a model with the fields of a dataclass. In a form, a list may be one string."""
    hints, fields = typing.get_type_hints(options), {}
    for field in dataclasses.fields(options):
        hint, default = hints[field.name], field.default
        if choices := field.metadata.get("choices"):
            hint = Literal[choices]
        elif field.name == "replace":
            hint, default = Annotated[list[str], BeforeValidator(_replacements)], []
        elif default == ():
            hint, default = Annotated[list[str], Listed], []
        if field.name != without:
            fields[field.name] = (hint | None, None) if nullable else (hint, default)
    return pydantic.create_model(options.__name__, **fields)  # type: ignore[call-overload]


def from_json(value: Any) -> Any:
    """Parse a form's field if it holds a JSON list or object, as hand-made forms often do."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _listed(value: Any) -> Any:
    value = from_json(value[0] if isinstance(value, list) and len(value) == 1 else value)
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


Listed = BeforeValidator(_listed)


def _replacements(value: Any) -> list[str]:
    """Read replacements, which commas do not separate, as they may be a part of one."""
    items = [from_json(each) for each in (value if isinstance(value, list) else [value])]
    return [text for item in items for text in replacement_texts(item)]


@contextlib.contextmanager
def validation_errors() -> Iterator[None]:
    try:
        yield
    except pydantic.ValidationError as error:
        raise refusal(error) from None


def refusal(error: pydantic.ValidationError) -> RequestError:
    """Turn a validation error into a `RequestError` that names the deepest field at fault."""
    if (count := error.error_count()) > _MAX_PROBLEMS:
        return RequestError(f"{count} values do not fit the schema.", code="invalid_value")
    problem = max(error.errors(include_input=False), key=lambda problem: len(problem["loc"]))
    if isinstance(cause := problem.get("ctx", {}).get("error"), RequestError) and cause.param:
        return cause
    # Pydantic puts the names of a union's types among those of the fields.
    path = [str(part) for part in problem["loc"]]
    param = ".".join(p for p in path if (p.islower() and p.isidentifier()) or p.isdigit())
    message = problem["msg"].removeprefix("Value error, ")
    return RequestError(
        f"{param}: {message}" if param else message, code="invalid_value", param=param or None
    )


def describe(error: Exception) -> tuple[int, dict[str, Any]]:
    """Return the status and OpenAI's error object for any exception."""
    status, code, param, message = 500, None, None, str(error)
    if isinstance(error, RequestError):
        status, code, param = error.status, error.code, error.param
    elif isinstance(error, EngineEnded):
        status, code = 503, "server_shutting_down"
    elif isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif not isinstance(error, AntiphonError):
        message = "The server failed; its log says why."
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return status, {"message": message, "type": kind, "param": param, "code": code}


def _name_of(voice: Any) -> Any:
    return voice.get("id", voice) if isinstance(voice, dict) else voice


VoiceName = Annotated[str, BeforeValidator(_name_of)]  # a name, or {"id": name}
