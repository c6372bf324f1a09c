"""The shapes of a client's events, apart from the settings in them."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import pydantic
from pydantic import Field

from antiphon.asr.expectation import MAX_CODE, Expectation
from antiphon.errors import RequestError
from antiphon.realtime.dialects.openai.schema import NOT_IN_A_SESSION
from antiphon.realtime.dialects.shapes import Id, Shape


class Content(Shape):
    type: Literal["input_text", "input_audio", "output_text", "output_audio", "text"]
    text: str | None = None
    audio: str | None = None
    transcript: str | None = None


class NewItem(Shape):
    type: Literal[
        "message",
        "function_call",
        "function_call_output",
        "item_reference",
        "mcp_approval_response",
    ] = "message"
    id: Id | None = None
    role: Literal["system", "user", "assistant"] | None = None
    content: list[Content] | None = Field(default=None, max_length=128)
    call_id: Id | None = None
    name: Id | None = None
    arguments: str | None = None
    output: str | None = None
    approval_request_id: Id | None = None
    approve: pydantic.StrictBool | None = None
    reason: str | None = Field(default=None, max_length=2000)

    @pydantic.model_validator(mode="after")
    def _whole(self) -> "NewItem":
        needs = {
            "message": ("role", "content"),
            "function_call": ("name", "arguments"),
            "function_call_output": ("call_id", "output"),
            "item_reference": ("id",),
            "mcp_approval_response": ("approval_request_id", "approve"),
        }
        if missing := [name for name in needs[self.type] if getattr(self, name) is None]:
            raise ValueError(f"an item of type {self.type} needs {' and '.join(missing)}")
        return self


class ItemCreate(Shape):
    item: NewItem
    previous_item_id: Id | None = None


class Mark(Shape):
    name: str = Field(max_length=256)


class Expect(Shape):
    answer: Literal["digits", "spelling", "yes_no", "any"] | None = None  # None takes one back
    length: list[Annotated[int, Field(ge=1, le=MAX_CODE, strict=True)]] = Field(
        default_factory=list, max_length=MAX_CODE
    )

    @pydantic.field_validator("length", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        return given if isinstance(given, list) else [given]

    def stated(self, serial: int) -> Expectation | None:
        expected = Expectation(self.answer or "any", self.answer != "any", tuple(self.length))
        if self.length and not expected.is_code:
            message = "length needs an answer of digits or spelling."
            raise RequestError(message, code="invalid_value", param="length")
        return replace(expected, serial=serial) if self.answer else None


class ItemNamed(Shape):
    item_id: Id


class ItemTruncate(ItemNamed):
    content_index: Literal[0] = 0
    audio_end_ms: int = Field(ge=0, le=2**31)


class ResponseOptions(Shape):
    """The fields that a response does not share with the session."""

    unsupported: ClassVar = NOT_IN_A_SESSION | {"prompt": "choose an agent in session.update"}

    conversation: Literal["auto", "none"] = "auto"
    input: list[NewItem] | None = Field(default=None, max_length=2048)
    metadata: dict[str, str] | None = None


class ResponseCancel(Shape):
    response_id: Id | None = None
