"""Which models are served, and the names by which a request may ask for them."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from antiphon.config.models import whisper_id
from antiphon.errors import RequestError, StartupError

# For each kind of model: the flag that loads it, and OpenAI's or Cohere's names for theirs.
KINDS = {
    "speech": ("--speech-model", r"whisper-1|gpt-.*(transcribe|whisper).*"),
    "chat": ("--chat-model", r"(?!.*(transcribe|whisper|tts))((chat)?gpt-.*|o\d(-.*)?)"),
    "voice": ("--voice", r"tts-1.*|gpt-.*tts.*"),
    "embedding": ("--embedding-model", r"text-embedding-.*|embed-.*"),
    "rerank": ("--rerank-model", r"rerank-.*"),
    "classify": ("--classify-model", r"(?!)"),
    "translation": ("--translation-model", r"(?!)"),
    "speakers": ("--diarization", r"(?!)"),
}
# OpenAI's names for models that do what none here does, by the word that says so.
_NOT_OFFERED = {
    "search": "search the web",
    "image": "make images",
}


class ServedModel(NamedTuple):
    id: str
    kind: str
    key: str  # of its worker: the kind for that kind's default model, and else the id


class Catalog:
    def __init__(
        self, models: Sequence[ServedModel], aliases: Sequence[str], remote: str | None = None
    ) -> None:
        """`remote` is the name of the model at --chat-url, which only refusals mention."""
        self.models, self._remote = models, remote
        self._aliases: set[tuple[str, str]] = set()
        for alias in aliases:
            name, target = alias.rsplit("=", 1) if "=" in alias else (alias, "")
            if not (keys := [m.key for m in models if target in ("", m.id, m.kind)]) and (
                target or not remote
            ):
                raise StartupError(
                    f"--model-alias {alias} names no served model; served: {self._listing}"
                )
            self._aliases |= {(name, key) for key in keys}

    def find(self, kinds: Iterable[str], name: str | None = None) -> ServedModel | None:
        """Return the model of this name, or else the default, of the first kind that has one."""
        models = [model for kind in kinds for model in self.models if model.kind == kind]
        return next((model for model in models if not name or self._accepts(model, name)), None)

    def resolve(self, kinds: Sequence[str], name: str | None = None) -> ServedModel:
        """Return what `find` does, or raise a 404 that says why there is no such model."""
        if model := self.find(kinds, name):
            return model
        if name and is_translation_model(name):
            problem = f"{name[:200]!r} is served by the WebSocket at /v1/realtime/translations."
        elif name and (ability := _not_offered(name)):
            problem = f"{name[:200]!r} is a model that can {ability}, and this server cannot."
        elif self._remote and kinds[0] == "chat" and (name == self._remote or not self.find(kinds)):
            problem = (
                f"Chat completions, responses and sessions can use {self._remote}, at --chat-url. "
                "Other routes and other names need a chat model of this server's own, or for "
                "another name --model-alias."
            )
        elif name and (default := self.find(kinds)):
            problem = (
                f"The model {name[:200]!r} is not this server's {default.kind} model. "
                f"Served: {self._listing}. To accept another name, start with --model-alias."
            )
        else:
            problem = f"This server has no {kinds[0]} model. Start it with {KINDS[kinds[0]][0]}."
        raise RequestError(problem, status=404, code="model_not_found", param="model")

    def speech_model(self, name: str | None) -> str:
        """Return the id of the only speech model of this name, or else all ids with commas."""
        models = [model for model in self.models if model.kind == "speech"]
        named = [model for model in models if name and self._accepts(model, name)]
        return ",".join(model.id for model in (named if len(named) == 1 else models))

    def key_of(self, name: str) -> str:
        """Return the worker's key for a model of any kind, chat first. The name may be a kind."""
        model = self.find([name]) or self.find(["chat", *KINDS], name)
        return (model or self.resolve(["chat"], None if name == "chat" else name)).key

    def _accepts(self, model: ServedModel, name: str) -> bool:
        return (
            model.id in (name, whisper_id(name))
            or (name, model.key) in self._aliases
            or is_vendor_name(model.kind, name)
            or ("," in name and {*name.split(",")} <= self._ids_of(model.kind))
        )

    def _ids_of(self, kind: str) -> set[str]:
        return {model.id for model in self.models if model.kind == kind}

    @property
    def _listing(self) -> str:
        return ", ".join(f"{model.id} ({model.kind})" for model in self.models) or "nothing"


def is_vendor_name(kind: str, name: str) -> bool:
    """Return whether this is OpenAI's or Cohere's name for a model of this kind."""
    return bool(
        re.fullmatch(KINDS[kind][1], name[:200])
        and not (_not_offered(name) or is_translation_model(name))
    )


def is_translation_model(name: str) -> bool:
    """Return whether this is OpenAI's name for a model that translates live speech."""
    return name.startswith("gpt-") and "translate" in name


def is_diarization_model(name: str | None) -> bool:
    """Return whether this is OpenAI's name for a speech model that tells speakers apart."""
    return name is not None and is_vendor_name("speech", name) and "diarize" in name


def _not_offered(name: str) -> str | None:
    is_openai = re.match(r"(chat)?gpt-|o\d", name)
    return next((what for word, what in _NOT_OFFERED.items() if is_openai and word in name), None)
