"""Which models are served, and the names by which a request may ask for them."""

import re
from collections.abc import Mapping, Sequence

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
}
# OpenAI's names for models that do what none here does, by the word that says so.
_NOT_OFFERED = {
    "diarize": "tell speakers apart",
    "translate": "translate live speech",
    "search": "search the web",
    "image": "make images",
}


class Catalog:
    def __init__(self, served: Mapping[str, str], aliases: Sequence[str]) -> None:
        """`served` maps each loaded kind to its id."""
        self.served = dict(served)
        self._aliases: set[tuple[str, str]] = set()
        for alias in aliases:
            name, target = alias.rsplit("=", 1) if "=" in alias else (alias, "")
            kinds = [kind for kind, id in served.items() if target in ("", id, kind)]
            if not kinds:
                raise StartupError(
                    f"--model-alias {alias} names no served model; served: {self._listing}"
                )
            self._aliases |= {(name, kind) for kind in kinds}

    def resolve(self, kind: str, name: str | None = None) -> str:
        """The id of the model of this kind, if `name` is absent or stands for it."""
        if name and not self.accepts(kind, name) and (ability := _not_offered(name)):
            problem = f"{name[:200]!r} is a model that can {ability}, and this server cannot."
        elif kind not in self.served:
            problem = f"This server has no {kind} model. Start it with {KINDS[kind][0]}."
        elif not name or self.accepts(kind, name):
            return self.served[kind]
        else:
            problem = (
                f"The model {name[:200]!r} is not this server's {kind} model. "
                f"Served: {self._listing}. To accept another name, start with --model-alias."
            )
        raise RequestError(problem, status=404, code="model_not_found", param="model")

    def kind_of(self, name: str) -> str:
        """The kind of model that a name stands for, which may be the kind itself."""
        kinds = [kind for kind in self.served if name == kind or self.accepts(kind, name)]
        kind = "chat" if "chat" in kinds or not kinds else kinds[0]
        self.resolve(kind, None if kinds else name)
        return kind

    def accepts(self, kind: str, name: str) -> bool:
        return (
            self.served.get(kind) in (name, whisper_id(name))
            or (name, kind) in self._aliases
            or bool(re.fullmatch(KINDS[kind][1], name[:200]) and not _not_offered(name))
        )

    @property
    def _listing(self) -> str:
        return ", ".join(f"{id} ({kind})" for kind, id in self.served.items()) or "nothing"


def _not_offered(name: str) -> str | None:
    is_openai = re.match(r"(chat)?gpt-|o\d", name)
    return next((what for word, what in _NOT_OFFERED.items() if is_openai and word in name), None)
