"""Settings of speech synthesis."""

from dataclasses import dataclass

from antiphon.errors import StartupError
from antiphon.flags import option


@dataclass(frozen=True, kw_only=True)
class VoiceArgs:
    voice: tuple[str, ...] = option(
        ("en_US-ljspeech-medium",),
        "Piper voices, the default first: hub names, .onnx files or folders of them; or none",
    )

    def __post_init__(self) -> None:
        if "none" in self.voice and len(set(self.voice)) > 1:
            raise StartupError("--voice none cannot stand beside other voices")

    @property
    def wanted(self) -> tuple[str, ...]:
        return tuple(str(name) for name in self.voice if name != "none")
