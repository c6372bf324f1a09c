"""Settings of the speech model."""

import re
from dataclasses import dataclass
from pathlib import Path

from antiphon import flags
from antiphon.flags import option

_SIZES = r"(tiny|base|small|medium)(\.en)?|large-v[23]|large-v3-turbo"
_OTHER_NAMES = {"large": "large-v3", "turbo": "large-v3-turbo"}


def whisper_id(name: str) -> str:
    """The hub id for a name that faster-whisper knows a model by. Any other name is kept."""
    size = re.sub(r"^Systran/faster-(distil-)?whisper-", r"\1", name)
    size = _OTHER_NAMES.get(size, size)
    if size == "large-v1":
        return "openai/whisper-large"
    if re.fullmatch(_SIZES, size):
        return f"openai/whisper-{size}"
    if re.fullmatch(r"distil-((small|medium)\.en|large-v(2|3|3\.5))", size):
        return f"distil-whisper/{size}"
    return name


@dataclass(frozen=True, kw_only=True)
class SpeechArgs:
    speech_model: str = option(
        "openai/whisper-base", "a Whisper hub id, a size such as large-v3, a folder, or none"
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
    encoder_cache_windows: int = option(
        16, "room for encoded audio, in windows of 30 s; uploads may take half", least=2
    )

    def __post_init__(self) -> None:
        flags.check(self)
        if not Path(self.speech_model).is_dir():
            object.__setattr__(self, "speech_model", whisper_id(str(self.speech_model)))
