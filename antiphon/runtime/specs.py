"""Which models the settings ask for, and how each is loaded and reached."""

import dataclasses
import importlib.util
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from antiphon.asr.registry import family_of
from antiphon.chat.model import ChatModel
from antiphon.config.engine import EngineArgs
from antiphon.config.models import VoiceArgs
from antiphon.config.settings import Settings
from antiphon.engine.client import Engine
from antiphon.engine.text_worker import TextWorker
from antiphon.engine.worker import Loader, Worker
from antiphon.pooling.model import PoolingModel
from antiphon.pooling.worker import PoolingWorker
from antiphon.tts.kokoro.files import find_kokoro
from antiphon.tts.kokoro.worker import KokoroWorker
from antiphon.tts.piper.worker import PiperWorker
from antiphon.tts.synthesizer import JobSynthesizer

logger = logging.getLogger(__name__)

NO_PIPER = "Spoken output needs packages that are not installed: pip install 'antiphon[voice]'"


class ModelSpec(NamedTuple):
    kind: str
    id: str
    load: Loader  # runs on the engine's thread
    client: Callable[[Engine, str], Any]  # what routes and sessions use, given the worker's key


def specs_of(settings: Settings) -> Iterator[ModelSpec]:
    """Yield a spec for each model that the settings ask for. A kind's first is its default."""
    for speech in settings.speech.each() if settings.has_speech else ():
        worker, recognizer = family_of(speech.speech_model, settings.engine)
        yield ModelSpec("speech", speech.speech_model, partial(worker, speech), recognizer)
    for kind, id in settings.pooling.models.items():
        yield ModelSpec(kind, id, partial(PoolingWorker, kind, id), PoolingModel)
    if settings.has_chat:
        load = _trainable_chat if settings.controls.enable_controls else TextWorker
        client = partial(ChatModel, engine_args=settings.engine, chat_args=settings.chat)
        yield ModelSpec("chat", settings.chat_model, load, client)
    if lacks_piper(settings):
        logger.warning(NO_PIPER)
    else:
        yield from _voice_specs(settings.voices, settings.engine.download_dir)


def lacks_piper(settings: Settings) -> bool:
    """Return whether voices are wanted without Piper's package, which Kokoro needs too."""
    return bool(settings.voices.names) and not all(map(importlib.util.find_spec, ("piper", "onnx")))


def _voice_specs(args: VoiceArgs, cache: str | None) -> list[ModelSpec]:
    piper = partial(PiperWorker, args)
    specs = [ModelSpec("voice", id, piper, JobSynthesizer) for id in args.piper[:1]]
    if args.kokoro and find_kokoro(args, cache):
        kokoro = ModelSpec("voice", "kokoro", partial(KokoroWorker, args), JobSynthesizer)
        specs.insert(0 if args.names[0] in args.kokoro else 1, kokoro)
    return specs


def _trainable_chat(args: EngineArgs) -> Worker:
    """Load the chat model unquantized by default, so that its logprobs match a trainer's."""
    quantization = "none" if args.quantization == "auto" else args.quantization
    return TextWorker(dataclasses.replace(args, quantization=quantization))
