"""Finds the files of Piper voices."""

import re
from pathlib import Path

from antiphon.config.models import VoiceArgs
from antiphon.errors import StartupError
from antiphon.models.files import hub
from antiphon.models.files.checkpoint import read_settings
from antiphon.tts.piper.pinyin import fetch_pinyin

REPOSITORY = "rhasspy/piper-voices"
_HUB_NAME = re.compile(r"(?P<locale>(?P<language>[a-z]+)_[A-Z]+)-(?P<speaker>\w+)-(?P<quality>\w+)")


def fetch_voices(args: VoiceArgs, cache: str | None) -> dict[str, Path]:
    """Returns each voice's model by its name, the default first."""
    voices: dict[str, Path] = {}
    for model in (model for name in args.piper for model in _models(name, cache)):
        if not config_of(model).exists():
            raise StartupError(f"cannot load the voice {model}: {config_of(model).name} is missing")
        if voices.setdefault(model.stem, model) != model:
            raise StartupError(f"two voices are called {model.stem}; rename one")
    return voices


def fetch_piper(args: VoiceArgs, cache: str | None) -> list[Path]:
    """Returns all that the voices need."""
    models = list(fetch_voices(args, cache).values())
    return [*models, *(fetch_pinyin(cache) if any(map(reads_pinyin, models)) else ())]


def config_of(model: Path) -> Path:
    return model.with_name(f"{model.name}.json")


def reads_pinyin(model: Path) -> bool:
    return read_settings(model.parent, config_of(model).name).get("phoneme_type") == "pinyin"


def _models(name: str, cache: str | None) -> list[Path]:
    path = Path(name).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        if models := sorted(path.rglob("[!.]*.onnx")):
            return models
        raise StartupError(f"cannot load voices from {name}: it holds no .onnx file")
    if not (parts := _HUB_NAME.fullmatch(name)):
        raise StartupError(
            f"cannot load the voice {name}: it is not auto, kokoro, a Kokoro voice such as "
            f"af_heart, a file, a folder or a name in {REPOSITORY} such as en_US-ljspeech-medium"
        )
    model = "{language}/{locale}/{speaker}/{quality}/".format(**parts.groupdict()) + f"{name}.onnx"
    try:
        folder = hub.fetch_matching(
            REPOSITORY, [model, f"{model}.json"], cache, wanted="that voice"
        )
    except StartupError as error:
        raise type(error)(f"--voice {name}: {error}") from None
    return [folder / model]
