"""Every field that the openai package can send is honoured, refused by name, or listed as harmless.

A field counts as honoured if the schema that reads its object declares it. This fails when the
package gains a field, until someone has decided which it is.
"""

import dataclasses
import typing

import pytest
import typing_extensions
from openai.types import CompletionCreateParams, EmbeddingCreateParams, audio, chat, realtime
from openai.types.responses import InputTokenCountParams, ResponseCreateParams

from antiphon import SamplingParams
from antiphon.chat import conversation
from antiphon.realtime.dialects.openai import client_events, schema, translation
from antiphon.realtime.dialects.openai.tools import schema as tools
from antiphon.server.routes.audio.speech import SpeechRequest
from antiphon.server.routes.audio.transcription_request import Chunking, TranscriptionRequest
from antiphon.server.routes.chat import generation
from antiphon.server.routes.chat.completions import CompletionRequest
from antiphon.server.routes.chat.request import AudioOptions, ChatRequest
from antiphon.server.routes.pooling import requests
from antiphon.server.routes.realtime import sessions
from antiphon.server.routes.responses import request

SAMPLING = {field.name for field in dataclasses.fields(SamplingParams)}
BOOKKEEPING = "metadata safety_identifier service_tier store user"
CACHING = "prompt_cache_key prompt_cache_options prompt_cache_retention"  # all is cached anyway
ELSEWHERE = None  # the object is refused whole, is harmless whole, or is read without a schema

# For each object: what reads it, and the fields that it need not declare. An object that is not
# listed is treated as its nearest listed parent if that is ELSEWHERE, and otherwise fails.
AUDIT = {
    "chat": (ChatRequest, f"{BOOKKEEPING} {CACHING} prediction", SAMPLING),
    "chat.audio": (AudioOptions, ""),
    "chat.audio.voice": ELSEWHERE,
    "chat.messages": (conversation.Message, ""),
    "chat.messages.audio": (conversation.EarlierAudio, ""),
    "chat.messages.content": (conversation.Part, "prompt_cache_breakpoint"),
    "chat.messages.content.input_audio": (
        conversation.InputAudio,
        "format",
    ),  # read from its content
    "chat.messages.tool_calls": (conversation.ToolCall, ""),
    "chat.messages.tool_calls.function": (conversation.FunctionCall, ""),
    "chat.response_format": (conversation.ResponseFormat, ""),
    "chat.response_format.json_schema": (conversation.JsonSchema, ""),
    "chat.stream_options": (generation.StreamOptions, "include_obfuscation"),
    "chat.tool_choice": ELSEWHERE,
    "chat.tools": (conversation.Tool, ""),
    "chat.tools.function": (conversation.Function, ""),
    "completions": (CompletionRequest, "user", {"best_of", *SAMPLING}),
    "completions.stream_options": (generation.StreamOptions, "include_obfuscation"),
    "embeddings": (requests.EmbeddingRequest, "user"),
    "responses": (
        request.ResponseRequest,
        # The last three are about hosted tools and images, which are refused.
        f"{BOOKKEEPING} {CACHING} background_options storage_routing stream_options "
        "access_programs image max_tool_calls",
    ),
    # These describe how OpenAI made an earlier item.
    "responses.input": (
        request.InputItem,
        "async caller encrypted_content namespace phase status",
    ),
    "responses.input.content": (conversation.Part, "annotations logprobs prompt_cache_breakpoint"),
    "responses.input.output": (conversation.Part, "prompt_cache_breakpoint"),
    "responses.input.summary": (conversation.Part, ""),
    "responses.prompt_cache_options": (
        request.CacheOptions,
        "comparison_response_id mode ttl",
    ),
    "responses.reasoning": (request.Reasoning, "generate_summary summary"),  # all is sent
    "responses.text": (request.TextOptions, ""),
    "responses.text.format": (conversation.JsonSchema, ""),
    "responses.tool_choice": ELSEWHERE,
    "responses.tools": (request.FunctionTool, "output_schema"),  # results are shown whole
    "uploads": (TranscriptionRequest, "", {"file"}),
    "uploads.chunking_strategy": (Chunking, ""),
    # As with OpenAI's tts-1, which cannot follow them either: openai-agents always sends some.
    "speech": (SpeechRequest, "instructions"),
    "speech.voice": ELSEWHERE,
    "secret": (sessions.SecretRequest, ""),
    "secret.expires_after": (sessions.Expiry, ""),
    "secret.session": ELSEWHERE,  # as in session.update
    "translation": (translation.TranslationSettings, ""),
    "translation.audio": (translation.TranslationAudio, ""),
    "translation.audio.input": (translation.SourceAudio, ""),
    "translation.audio.input.noise_reduction": (schema.NoiseReduction, ""),
    "translation.audio.input.transcription": (translation.SourceHints, ""),
    "translation.audio.output": (translation.TargetAudio, ""),
    "session": (schema.SessionSettings, "tracing"),
    "session.audio": (schema.SessionAudio, ""),
    "session.audio.input": (schema.AudioInput, ""),
    "session.audio.input.noise_reduction": (schema.NoiseReduction, ""),
    "session.audio.input.format": (schema.AudioFormat, ""),
    "session.audio.input.transcription": (schema.TranscriptionHints, ""),
    "session.audio.input.turn_detection": (schema.ServerVad, "", schema.SemanticVad.model_fields),
    "session.audio.output": (schema.AudioOutput, ""),
    "session.audio.output.format": (schema.AudioFormat, ""),
    "session.audio.output.voice": ELSEWHERE,
    "session.reasoning": (schema.SessionReasoning, ""),
    "session.tool_choice": (tools.NamedTool, "", tools.NamedServer.model_fields),
    "session.prompt": (schema.StoredPrompt, ""),
    "session.prompt.variables": ELSEWHERE,  # a part that is not text is refused
    "session.tools": (
        tools.SessionTool,
        "defer_loading",
        tools.McpTool.model_fields,
        tools.McpTool.unsupported,
    ),
    "session.tools.allowed_tools": (tools.ToolFilter, ""),
    "session.tools.require_approval": (tools.ApprovalFilter, ""),
    "session.tools.require_approval.always": (tools.ToolFilter, ""),
    "session.tools.require_approval.never": (tools.ToolFilter, ""),
    "session.truncation": (schema.Retention, ""),
    "session.truncation.token_limits": (schema.TokenLimits, ""),
    "response": (client_events.ResponseOptions, "", schema.SessionSettings.model_fields),
    **{
        f"response.{part}": ELSEWHERE
        for part in ("audio", "input", "prompt", "reasoning", "tool_choice", "tools")
    },
    "item": (client_events.NewItem, "object status"),
    "item.content": (client_events.Content, "detail image_url"),  # images are refused
}
ROOTS = [
    ("chat", chat.CompletionCreateParams),
    ("completions", CompletionCreateParams),
    ("embeddings", EmbeddingCreateParams),
    ("responses", ResponseCreateParams),
    ("responses", InputTokenCountParams),
    ("uploads", audio.TranscriptionCreateParams),
    ("uploads", audio.TranslationCreateParams),
    ("speech", audio.SpeechCreateParams),
    ("secret", realtime.ClientSecretCreateParams),
    ("session", realtime.RealtimeSessionCreateRequestParam),
    ("session", realtime.RealtimeTranscriptionSessionCreateRequestParam),
    ("translation", realtime.RealtimeTranslationSessionCreateRequestParam),
    ("translation", realtime.RealtimeTranslationSessionUpdateRequestParam),
    ("response", realtime.RealtimeResponseCreateParamsParam),
    ("item", realtime.ConversationItemParam),
]
# An object with any other `type` is refused whole, by that type.
TYPES = """audio/pcm audio/pcma audio/pcmu auto function function_call function_call_output
    input_audio input_text item_reference json_object json_schema message output_audio output_text
    realtime reasoning reasoning_text refusal retention_ratio semantic_vad server_vad summary_text
    text transcription near_field far_field""".split()  # noqa: SIM905
SESSION_TYPES = [*TYPES, "mcp", "mcp_approval_response"]


def literals(hint):
    inner = typing.get_args(hint)
    return (
        set(inner)
        if typing.get_origin(hint) is typing.Literal
        else set().union(*map(literals, inner))
    )


def unaccounted(hint, path):
    if not typing_extensions.is_typeddict(hint):
        return {field for inner in typing.get_args(hint) for field in unaccounted(inner, path)}
    fields = typing_extensions.get_type_hints(hint)
    types = literals(fields.pop("type", None))
    lacks_its_audio = types == {"input_audio"} and "input_audio" not in fields  # and is refused
    known = SESSION_TYPES if path.startswith(("session", "item")) else TYPES
    if (types and types.isdisjoint(known)) or lacks_its_audio or AUDIT.get(path, 0) is ELSEWHERE:
        return set()
    if path not in AUDIT:
        return {path}
    reader, harmless, *read_by_others = AUDIT[path]
    declared = {field.alias or name for name, field in reader.model_fields.items()}
    honoured = declared.union(*read_by_others) & fields.keys()
    others = fields.keys() - honoured - {*getattr(reader, "unsupported", ()), *harmless.split()}
    inner = (unaccounted(fields[name], f"{path}.{name}") for name in honoured)
    return {f"{path}.{name}" for name in others}.union(*inner)


@pytest.mark.parametrize(("path", "hint"), ROOTS, ids=[path for path, _ in ROOTS])
def test_no_field_is_unaccounted_for(path, hint):
    assert unaccounted(hint, path) == set()


def test_a_new_field_would_be_noticed():
    class Later(chat.completion_create_params.CompletionCreateParamsNonStreaming):
        telepathy: bool

    assert unaccounted(Later, "chat") == {"chat.telepathy"}
