"""The bodies of the pooling routes: OpenAI's, vLLM's and Cohere's."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field, StrictInt, model_validator

from antiphon.chat.conversation import Schema
from antiphon.pooling.frontend import TokenizeOptions

MAX_INPUTS = 2048  # in one request, as with OpenAI


def _as_batch(value: Any) -> Any:
    is_tokens = isinstance(value, list) and value and isinstance(value[0], int)
    return value if isinstance(value, list) and not is_tokens else [value]


def _as_text(value: Any) -> Any:
    """Unwraps a document, which rerankers' clients send as {"text": ...} and Cohere's as parts."""
    match value:
        case {"content": list(parts)}:
            texts = [_as_text(part) for part in parts]
            return "\n".join(texts) if all(isinstance(t, str) for t in texts) else texts
        case {"text": text}:
            return text
        case dict():
            raise ValueError("an object here needs a text; images are not supported")
    return value


Text = Annotated[str, BeforeValidator(_as_text)]
_BATCH = BeforeValidator(_as_batch)
_SIZE = Field(min_length=1, max_length=MAX_INPUTS)
Texts = Annotated[list[Text], _SIZE, _BATCH]
Inputs = Annotated[list[str | list[StrictInt]], _SIZE, _BATCH]


class PoolingBody(Schema):
    model_config = ConfigDict(extra="allow")
    unsupported: ClassVar = {
        "messages": "pooling models read plain text, so send input",
        "images": "these models read text alone",
        "data": "there are no processor plugins",
        "prompt_embeds": "send text or token ids",
        "instruction": "put it in the query",
    }

    model: str | None = None
    truncate_prompt_tokens: int | None = None
    truncation_side: Literal["left", "right"] = "right"
    add_special_tokens: bool = True
    use_activation: bool | None = None

    @model_validator(mode="after")
    def _has_no_old_name(self) -> Self:
        """Refuses old names, even if false, which `unsupported` would let pass."""
        if old := {"activation", "normalize", "softmax"} & (self.model_extra or {}).keys():
            raise ValueError(f"{min(old)} is not supported; use use_activation")
        return self

    def options(self, **more: Any) -> TokenizeOptions:
        return TokenizeOptions(
            truncate=self.truncate_prompt_tokens,
            cut=self.truncation_side,
            special_tokens=self.add_special_tokens,
            **more,
        )


class ClassifyRequest(PoolingBody):
    input: Inputs


class EmbeddingRequest(ClassifyRequest):
    encoding_format: Literal["float", "base64"] = "float"
    embed_dtype: Literal["float32", "float16"] = "float32"
    endianness: Literal["native", "little", "big"] = "native"
    dimensions: int | None = None


class PoolingRequest(EmbeddingRequest):
    task: Literal["embed", "token_embed", "classify"] | None = None


class PairsBody(PoolingBody):
    max_tokens_per_doc: Annotated[int, Field(ge=0)] = 0  # 0 keeps all
    task: Literal["score", "embed", "classify", "token_embed"] = "score"


class ScoreRequest(PairsBody):
    queries: Texts = Field(validation_alias=AliasChoices("queries", "text_1", "data_1"))
    documents: Texts = Field(
        validation_alias=AliasChoices("documents", "items", "text_2", "data_2")
    )


class RerankRequest(PairsBody):
    query: Text
    documents: Texts
    top_n: Annotated[int, Field(ge=0)] = 0  # 0 keeps all
    return_documents: bool = True


class CohereEmbedRequest(PoolingBody):
    texts: Texts = Field(validation_alias=AliasChoices("texts", "inputs"))
    input_type: str | None = None
    embedding_types: list[Literal["float", "base64", "binary", "ubinary"]] = Field(
        default=["float"]
    )
    output_dimension: int | None = None
    truncate: Literal["NONE", "START", "END"] = "END"
    max_tokens: Annotated[int, Field(ge=1)] | None = None
