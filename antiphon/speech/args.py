"""Settings of the speech model."""

from dataclasses import dataclass

from antiphon import flags
from antiphon.flags import option


@dataclass(frozen=True, kw_only=True)
class SpeechArgs:
    speech_model: str = option("openai/whisper-base", "a Whisper hub id, a folder, or none")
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
