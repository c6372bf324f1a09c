"""Which models are loaded, and how each kind is served."""

import dataclasses
import re
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from antiphon.config import flags
from antiphon.config.flags import option
from antiphon.errors import StartupError

NO_MODEL, AUTO_MODEL, AUTO_SMALL = "none", "auto", "auto-small"

_AUTO_SPEECH = ["nvidia/parakeet-tdt-0.6b-v3", "openai/whisper-base"]  # the first and the last
_SIZES = r"(tiny|base|small|medium)(\.en)?|large-v[23]|large-v3-turbo"
_OTHER_NAMES = {"large": "large-v3", "turbo": "large-v3-turbo"}
_AUTO_VOICES = ["kokoro", "en_US-ljspeech-medium"]


def whisper_id(name: str) -> str:
    """Returns the hub id for one of faster-whisper's names, and any other name as it is."""
    size = re.sub(r"^Systran/faster-(distil-)?whisper-", r"\1", name)
    size = _OTHER_NAMES.get(size, size)
    if size == "large-v1":
        return "openai/whisper-large"
    if re.fullmatch(_SIZES, size):
        return f"openai/whisper-{size}"
    if re.fullmatch(r"distil-((small|medium)\.en|large-v(2|3|3\.5))", size):
        return f"distil-whisper/{size}"
    return name


CACHE_WINDOWS = 16  # a Whisper's by default, and the fewest that Parakeet has by default


@dataclass(frozen=True, kw_only=True)
class LoadingArgs:
    """Loading and unloading models."""

    eager_models: bool = option(False, "load the usual default models before the port opens")
    max_model_wait_seconds: float = option(
        45.0, "how long a request waits for its model before it gets a 503", ge=0
    )
    unload_idle_seconds: float | None = option(
        None, "unload a model, but for the first, once it has been idle for this long", ge=0
    )
    max_model_memory_bytes: int | None = option(
        None,
        "most memory for all weights, such as 3G (default: fitted to the machine)",
        ge=1,
    )

    def __post_init__(self) -> None:
        flags.check(self)


@dataclass(frozen=True, kw_only=True)
class SpeechArgs:
    """Speech recognition."""

    speech_model: str = option(
        AUTO_MODEL,
        "Parakeet or Whisper hub ids, sizes such as large-v3, or folders, joined by commas; the "
        "first that can do a job takes it. auto is Parakeet, with Whispers for other languages. "
        "Or none",
    )
    default_language: str | None = option(
        None, "the language of requests that name none, or auto (default: the model's, or auto)"
    )
    encoder_input: str = option(
        "auto",
        "tail encodes only a clip's own audio; padded encodes 30 s, as Whisper's authors do; "
        "auto pads the finals of any model on which the tail has not been measured",
        choices=("auto", "tail", "padded"),
    )
    encoder_cache_windows: int | None = option(
        None,
        "the first speech model's room for encoded audio: Whisper's windows of 30 s (default: 16), "
        "or Parakeet's live streams (default: what fits in a tenth of the memory)",
        ge=2,
    )

    def __post_init__(self) -> None:
        flags.check(self)
        if self.speech_model == AUTO_MODEL:
            return
        names = [name if Path(name).is_dir() else whisper_id(name) for name in self.models]
        if not all(names) or ({NO_MODEL, AUTO_MODEL} & {*names} and len(names) > 1):
            raise StartupError(
                "--speech-model takes models joined by commas, or auto or none alone"
            )
        object.__setattr__(self, "speech_model", ",".join(dict.fromkeys(names)))

    @property
    def models(self) -> list[str]:
        """Returns the models' names, but for those that `auto` loads on demand.

        A folder is one model, even with a comma in its name.
        """
        if (text := str(self.speech_model)) == AUTO_MODEL:
            return _AUTO_SPEECH
        return [text] if Path(text).is_dir() else [name.strip() for name in text.split(",")]


@dataclass(frozen=True, kw_only=True)
class SpeakerArgs:
    """Telling speakers apart."""

    diarization: str = option(
        "lazy",
        "lazy loads the two models below for the first request that needs them, and eager at the "
        "start; off refuses such requests",
        choices=("lazy", "eager", "off"),
    )
    segmentation_model: str = option(
        "onnx-community/pyannote-segmentation-3.0/onnx/model.onnx",
        "pyannote's segmentation 3.0 in ONNX: a file, its folder, or a hub id and the file's path",
    )
    speaker_model: str = option(
        "csukuangfj/speaker-embedding-models/"
        "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
        "3D-Speaker's CAM++ in ONNX: a file, its folder, or a hub id and the file's path",
    )

    def __post_init__(self) -> None:
        flags.check(self)


@dataclass(frozen=True, kw_only=True)
class VoiceArgs:
    """Speech synthesis."""

    voice: tuple[str, ...] = option(
        ("auto",),
        "voices, the default first: kokoro or one of its voices, and Piper's by hub name, .onnx "
        "file or folder; auto loads Kokoro and one of Piper's, and prefers Kokoro if the machine "
        "is fast enough. Or none",
    )
    kokoro_model: str = option(
        "onnx-community/Kokoro-82M-v1.0-ONNX", "Kokoro's hub id, or a folder with the same files"
    )

    def __post_init__(self) -> None:
        if "none" in self.voice and len(set(self.voice)) > 1:
            raise StartupError("--voice none cannot stand beside other voices")

    @property
    def names(self) -> tuple[str, ...]:
        names = (_AUTO_VOICES if name == "auto" else [str(name)] for name in self.voice)
        return tuple(dict.fromkeys(name for each in names for name in each if name != "none"))

    @property
    def kokoro(self) -> tuple[str, ...]:
        return tuple(filter(_is_kokoro, self.names))

    @property
    def piper(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if not _is_kokoro(name))

    @property
    def requires_kokoro(self) -> bool:
        return any(_is_kokoro(str(name)) for name in self.voice)


def _is_kokoro(name: str) -> bool:
    """Returns whether a voice is Kokoro's, and not a folder of Piper's with such a name."""
    return bool(re.fullmatch(r"kokoro|[abefhijpz][fm]_[a-z]+", name)) and not any(
        Path(name).glob("**/*.onnx.json")
    )


@dataclass(frozen=True, kw_only=True)
class ChatArgs:
    """Chat."""

    chat_template: str | None = option(
        None, "a Jinja chat template, or its file, to use instead of the chat model's own"
    )
    default_chat_template_kwargs: dict[str, Any] | None = option(
        None, "JSON with the template's variables for requests that do not set them"
    )
    grounding: str = option(
        "auto",
        "keep a local model from inventing arguments and claiming deeds; auto does so in sessions, "
        "and elsewhere if the server chose the model",
        choices=("auto", "on", "off"),
    )
    fingerprint_mode: str = option(
        "full",
        "what a reply's system_fingerprint holds: the version and a hash of the settings, "
        "the hash alone, --fingerprint-value, or nothing",
        choices=("full", "hash", "custom", "none"),
    )
    fingerprint_value: str | None = option(None, "the fingerprint for --fingerprint-mode custom")

    def __post_init__(self) -> None:
        flags.check(self)
        if (self.fingerprint_mode == "custom") != bool(self.fingerprint_value):
            raise StartupError("--fingerprint-mode custom and --fingerprint-value need each other")


@dataclass(frozen=True, kw_only=True)
class RemoteChatArgs:
    """Another server that writes replies."""

    chat_url: str | None = option(
        None, "base URL, with its /v1, of an OpenAI-compatible server that writes the replies"
    )
    chat_url_key: str | None = option(None, "the API key for --chat-url")
    chat_url_model: str | None = option(None, "the model to ask --chat-url for")
    chat_url_context: int = option(8192, "tokens in that model's context", ge=64)
    # Keys each tenant's `cache_salt`. It is a setting so that all replicas have the same.
    salt_secret: str = dataclasses.field(
        default_factory=secrets.token_hex, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        flags.check(self)
        if self.chat_url is None and (self.chat_url_key or self.chat_url_model):
            raise StartupError("--chat-url-key and --chat-url-model need --chat-url")
        if self.chat_url is not None and not re.match(r"https?://[^/\s]", self.chat_url):
            raise StartupError("--chat-url must look like http://HOST:PORT/v1")
        if self.chat_url_key and not re.fullmatch(r"[!-~]+", self.chat_url_key):
            raise StartupError("--chat-url-key must be ASCII without spaces or line ends")


@dataclass(frozen=True, kw_only=True)
class TranslationArgs:
    """Translation."""

    translation_model: str = option(
        AUTO_MODEL,
        "a chat model that only translates, by hub id or folder, or none; beside the default "
        "speech models, auto is SmolLM3-3B, unless the chat model or --chat-url translates",
    )
    translation_languages: tuple[str, ...] = option(
        ("auto",),
        "codes of the languages between which that model, the chat model or --chat-url translates, "
        "or all, or none; auto is all for --chat-url, and else SmolLM3's",
    )
    chat_translates: bool = True  # False leaves it to `translation_model`, whatever chat knows


# The kinds of model, as the engine and the catalog name them.
EMBEDDING, RERANK, CLASSIFY = KINDS = ("embedding", "rerank", "classify")


@dataclass(frozen=True, kw_only=True)
class PoolingArgs:
    """Embeddings, reranking and classification."""

    embedding_model: str = option("none", "an embedding model's hub id, a folder, or none")
    rerank_model: str = option("none", "a cross-encoder's hub id, a folder, or none")
    classify_model: str = option("none", "a text classifier's hub id, a folder, or none")

    @property
    def models(self) -> dict[str, str]:
        """Returns the names of the models to load, by kind."""
        names = (self.embedding_model, self.rerank_model, self.classify_model)
        return {kind: str(name) for kind, name in zip(KINDS, names, strict=True) if name != "none"}
