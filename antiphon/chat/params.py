"""How a caller asks for text to be generated, under vLLM's names."""

import copy
import dataclasses
import enum
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator
from pydantic.dataclasses import dataclass

MAX_CHOICES = 128

ChoiceCount = Annotated[int, Field(ge=1, le=MAX_CHOICES)]

# What passes here reaches the engine's loop, which every caller shares.
_CHECKED = ConfigDict(extra="forbid", validate_assignment=True, allow_inf_nan=False)


def _listed(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str) else value


Count = Annotated[int, Field(ge=0, lt=2**31)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Phrase = Annotated[str, Field(min_length=1, max_length=1024)]


class RequestOutputKind(enum.Enum):
    CUMULATIVE = 0  # each output holds all the text so far
    DELTA = 1  # each holds what is new
    FINAL_ONLY = 2


def _kind(value: Any) -> Any:
    return RequestOutputKind.__members__.get(value.upper(), value) if type(value) is str else value


@dataclass(config=ConfigDict(extra="ignore"))
class StructuredOutputsParams:
    """The form that the output must have. Exactly one field is set."""

    json: str | dict[str, Any] | None = None  # a JSON schema
    regex: str | None = None
    choice: Annotated[list[str], Field(min_length=1)] | None = None
    grammar: str | None = None  # Lark, GBNF, or llguidance's serialised form
    json_object: bool | None = None
    structural_tag: str | dict[str, Any] | None = None

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if sum(value not in (None, False) for value in vars(self).values()) != 1:
            raise ValueError(f"set exactly one of {', '.join(vars(self))}")
        return self


@dataclass(config=_CHECKED, kw_only=True, repr=False)
class SamplingParams:
    """How tokens are chosen, when that ends, and what is reported. A bad value is a ValueError."""

    n: ChoiceCount = 1
    temperature: Annotated[float, Field(ge=0, le=100)] = 1.0  # 0 is greedy
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] = 0  # 0 and -1 keep all
    min_p: Annotated[float, Field(ge=0, le=1)] = 0.0
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None

    presence_penalty: Penalty = 0.0
    frequency_penalty: Penalty = 0.0
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    logit_bias: dict[Count, Annotated[float, Field(ge=-100, le=100)]] | None = None
    allowed_token_ids: Annotated[list[Count], Field(min_length=1)] | None = None
    bad_words: Annotated[list[Phrase] | None, BeforeValidator(_listed), Field(max_length=512)] = (
        None
    )
    structured_outputs: StructuredOutputsParams | None = None

    max_tokens: Annotated[int, Field(ge=1)] | None = 16  # None: until the context is full
    min_tokens: Count = 0
    stop: Annotated[list[Phrase] | None, BeforeValidator(_listed), Field(max_length=64)] = None
    stop_token_ids: Annotated[list[Count], Field(max_length=1024)] | None = None
    ignore_eos: bool = False
    stop_looping: bool = False  # finish with "repetition" once the output only repeats itself
    truncate_prompt_tokens: Annotated[int, Field(ge=-1)] | None = None  # -1: as many as fit

    logprobs: Count | None = None
    prompt_logprobs: Count | None = None
    detokenize: bool = True
    skip_special_tokens: bool = True
    include_stop_str_in_output: bool = False
    output_kind: Annotated[RequestOutputKind, BeforeValidator(_kind)] = RequestOutputKind.CUMULATIVE

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.max_tokens is not None and self.min_tokens > self.max_tokens:
            raise ValueError(f"min_tokens ({self.min_tokens}) is above max_tokens")
        if self.stop and not self.detokenize:
            raise ValueError("stop strings need detokenize=True")
        if self.truncate_prompt_tokens == 0:
            raise ValueError("truncate_prompt_tokens must be -1 or at least 1")
        if self.structured_outputs and (self.allowed_token_ids or self.ignore_eos):
            raise ValueError("structured output excludes allowed_token_ids and ignore_eos")
        return self

    def clone(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        shown = (f"{f.name}={v!r}" for f, v in values if v != f.default and v != [])
        return f"SamplingParams({', '.join(shown)})"
