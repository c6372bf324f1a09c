"""What the server offers, as the answer to `describe`."""

from wyoming import info

from antiphon.config.version import __version__
from antiphon.runtime.runtime import Runtime

PROGRAM = "antiphon"


def describe(runtime: Runtime) -> info.Info:
    def about(name: str, description: str) -> tuple[str, info.Attribution, bool, str, str]:
        return name, info.Attribution("Antiphon", ""), True, description, __version__

    offered = info.Info()
    if runtime.catalog.find(["speech"]):
        names = [model.id for model in runtime.catalog.models if model.kind == "speech"]
        models = [
            info.AsrModel(*about(name, name), list(runtime.recognizer(name).languages.codes))
            for name in names
        ]
        offered.asr = [
            info.AsrProgram(*about(PROGRAM, "Antiphon"), models, supports_transcript_streaming=True)
        ]
    if runtime.catalog.find(["voice"]) and (known := runtime.known_voices()):
        voices = [
            info.TtsVoice(*about(name, name), [voice.locale] if voice.locale else [])
            for name, voice in known.all.items()
        ]
        offered.tts = [
            info.TtsProgram(*about(PROGRAM, "Antiphon"), voices, supports_synthesize_streaming=True)
        ]
    return offered
