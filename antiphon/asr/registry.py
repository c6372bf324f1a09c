"""The families of speech model. A new one needs a folder, and a line here."""

from collections.abc import Callable
from typing import NamedTuple

from antiphon.asr.parakeet.recognizer import ParakeetRecognizer
from antiphon.asr.parakeet.worker import ParakeetWorker
from antiphon.asr.recognizer import Recognizer
from antiphon.asr.whisper.recognizer import WhisperRecognizer
from antiphon.asr.whisper.worker import WhisperWorker
from antiphon.config.engine import EngineArgs
from antiphon.config.models import SpeechArgs
from antiphon.engine.client import Engine
from antiphon.engine.worker import Worker
from antiphon.errors import StartupError
from antiphon.models.files import hub
from antiphon.models.files.checkpoint import read_settings


class Family(NamedTuple):
    worker: Callable[[SpeechArgs, EngineArgs], Worker]
    recognizer: Callable[[Engine, str], Recognizer]


# By the `model_type` in a checkpoint's config.json.
FAMILIES = {
    "whisper": Family(WhisperWorker, WhisperRecognizer),
    **{
        f"parakeet_{head}": Family(ParakeetWorker, ParakeetRecognizer)
        for head in ("tdt", "rnnt", "ctc")
    },
}


def family_of(name: str, args: EngineArgs) -> Family:
    folder = hub.fetch(name, cache=args.download_dir, weights=False)
    if (kind := read_settings(folder, "config.json").get("model_type")) not in FAMILIES:
        known = " or ".join(dict.fromkeys(kind.split("_")[0].title() for kind in FAMILIES))
        raise StartupError(f"the speech model must be a {known}, but {name} is a {kind}")
    return FAMILIES[kind]
