"""Which models the settings ask for, and how and when each is fetched, loaded and reached."""

import dataclasses
import importlib.util
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from antiphon.asr.language.codes import EVERY_LANGUAGE
from antiphon.asr.registry import FAMILIES, family_of
from antiphon.chat.model import ChatModel
from antiphon.config.engine import LARGE_CHAT_MODEL, EngineArgs
from antiphon.config.models import AUTO_MODEL, CACHE_WINDOWS, NO_MODEL, ChatArgs, VoiceArgs
from antiphon.config.settings import Settings
from antiphon.diarize.models import SpeakerNetworks, fetch_networks
from antiphon.engine.client import Engine
from antiphon.engine.loading import platform_for
from antiphon.engine.text_worker import TextWorker, cached_tokenizer, fetch_chat
from antiphon.engine.worker import Loader
from antiphon.models.files import hub
from antiphon.models.files.checkpoint import count_weights, read_settings
from antiphon.pooling.model import PoolingModel
from antiphon.pooling.worker import PoolingWorker
from antiphon.runtime.defaults import SMALL, TURBO, can_run, wants_large_chat
from antiphon.translation.plan import KNOWN_LANGUAGES
from antiphon.tts.kokoro.files import fetch_kokoro
from antiphon.tts.kokoro.worker import KokoroWorker
from antiphon.tts.piper.voices import fetch_piper
from antiphon.tts.piper.worker import PiperWorker
from antiphon.tts.synthesizer import JobSynthesizer

logger = logging.getLogger(__name__)

NO_PIPER = "Spoken output needs packages that are not installed: pip install 'antiphon[voice]'"

_TRANSLATOR_TOKENS, _TRANSLATOR_CACHE_BYTES = 2048, 2**30  # a sentence and its context need no more
_SMALLER = "A smaller Whisper takes its place, and makes more errors."
_ON_DEMAND_GPU_BYTES = 12 * 10**9  # the three Whispers and the translator, with their caches
_INT4_BYTES = 0.7  # for each weight, since some stay in int8


class LoadPolicy(Enum):
    AT_START = auto()  # before the server is healthy
    BACKGROUND = auto()  # once the port is open
    ON_DEMAND = auto()  # for its first request


class ModelSpec(NamedTuple):
    kind: str
    id: str
    load: Loader
    client: Callable[[Engine, str], Any]  # what routes and sessions use, given the worker's key
    fetch: Callable[[], Iterable[Path]] = tuple  # downloads its files, and gives their paths
    policy: LoadPolicy = LoadPolicy.AT_START
    facts: Mapping[str, Any] | None = None  # enough for its client, ahead of the first load
    weight_bytes: float = 1.0  # in memory, for each weight of a checkpoint
    stand_in: str = ""  # says what happens on a host that cannot get it
    pinned: bool = False  # it is never unloaded
    prepare: Callable[[], object] = tuple  # gives what its loads share for as long as it is held
    model_type: str = ""  # of a default, which says what it translates before it is loaded

    @property
    def is_named(self) -> bool:
        return self.policy is LoadPolicy.AT_START

    @property
    def is_large_default(self) -> bool:
        return self.policy is LoadPolicy.ON_DEMAND and bool(self.stand_in)

    def resident_bytes(self, paths: Iterable[Path]) -> int:
        """Estimates the memory that its weights take, from what `fetch` gave."""
        sizes = (
            count_weights(path) * self.weight_bytes if path.is_dir() else path.stat().st_size
            for path in paths
        )
        return round(sum(sizes))


def specs_of(settings: Settings, *, any_machine: bool = False) -> Iterator[ModelSpec]:
    """Yield a spec for each model that the settings ask for. A kind's first is its default.

    `any_machine` includes the defaults that this one is too slow or too small for.
    """
    engine = settings.engine

    def runs(model: str) -> bool:
        return any_machine or can_run(model, settings)

    has_large_chat = wants_large_chat(settings) and runs(LARGE_CHAT_MODEL)
    if settings.has_speech:
        yield from _speech_specs(settings, runs)
    for kind, id in settings.pooling.models.items():
        fetch = partial(_fetch_checkpoint, id, engine)
        yield ModelSpec(
            kind, id, partial(PoolingWorker, kind, id), PoolingModel, fetch, weight_bytes=4
        )
    if settings.has_chat:
        yield from _chat_specs(settings, has_large_chat, any_machine)
    if lacks_piper(settings):
        logger.warning(NO_PIPER)
    else:
        yield from _voice_specs(settings)
    if settings.has_speech:
        chat_translates = has_large_chat and settings.translation.chat_translates
        yield from _translator_specs(settings, runs(LARGE_CHAT_MODEL) and not chat_translates)
        yield from speaker_specs(settings)


def lacks_piper(settings: Settings) -> bool:
    """Return whether voices are wanted without Piper's package, which Kokoro needs too."""
    return bool(settings.voices.names) and not all(map(importlib.util.find_spec, ("piper", "onnx")))


def _speech_specs(settings: Settings, runs: Callable[[str], bool]) -> Iterator[ModelSpec]:
    args, engine = settings.speech, settings.engine

    def spec(id: str, policy: LoadPolicy = LoadPolicy.AT_START) -> ModelSpec:
        is_named = policy is LoadPolicy.AT_START
        worker, recognizer = family_of(id, engine) if is_named else FAMILIES["whisper"]
        windows = args.encoder_cache_windows
        if windows and id != args.models[0]:  # it takes only a share of the streams
            windows = min(windows, CACHE_WINDOWS)
        own = dataclasses.replace(args, speech_model=id, encoder_cache_windows=windows)
        load = partial(worker, own)
        fetch = partial(_fetch_checkpoint, id, engine)
        facts = None if is_named else _whisper_facts(id)
        size = _weight_bytes(engine)
        stand_in = _SMALLER if policy is LoadPolicy.ON_DEMAND else ""
        return ModelSpec("speech", id, load, recognizer, fetch, policy, facts, size, stand_in)

    if args.speech_model != AUTO_MODEL:
        yield from map(spec, args.models)
        return
    first, quickest = args.models
    yield spec(first)
    for id in [TURBO, SMALL] if runs(TURBO) else [SMALL]:
        yield spec(id, LoadPolicy.ON_DEMAND)
    yield spec(quickest, LoadPolicy.BACKGROUND)


def _whisper_facts(id: str) -> dict[str, Any]:
    """Return what the worker of a default Whisper will say. Only large-v3 knows Cantonese."""
    languages = [code for code in EVERY_LANGUAGE.codes if code != "yue" or id == TURBO]
    return {"name": id, "languages": languages, "translates": id != TURBO}


def _chat_specs(settings: Settings, is_large: bool, any_machine: bool) -> Iterator[ModelSpec]:
    """Yield the chat model. The small default follows the large one, to stand in for it."""
    engine = settings.engine
    if settings.controls.enable_controls and engine.quantization == "auto":
        engine = dataclasses.replace(engine, quantization="none")  # for a trainer's logprobs
    if settings.speech.speech_model == AUTO_MODEL:
        engine = dataclasses.replace(engine, on_demand_bytes=_ON_DEMAND_GPU_BYTES)
    policy = _policy(settings.names_chat)
    if is_large:
        own: dict[str, Any] = {"model": LARGE_CHAT_MODEL, "tokenizer": None, "advised_sampling": {}}
        args = dataclasses.replace(engine, quantization=_large_quantization(engine), **own)
        translates = (
            settings.speech.speech_model == settings.translation.translation_model == AUTO_MODEL
        )
        yield _text_spec("chat", args, settings.chat)._replace(
            policy=LoadPolicy.BACKGROUND if settings.loads_eagerly else LoadPolicy.ON_DEMAND,
            model_type="smollm3" if translates else "",
            stand_in=f"{engine.model} replies in its place, and is poor with tools.",
        )
        policy = policy if any_machine else LoadPolicy.ON_DEMAND
    elif settings.chat_model == AUTO_MODEL and not settings.remote_chat.chat_url:
        cause = "this machine is too slow or too small for"
        cause = cause if wants_large_chat(settings) else "the flags may not suit"
        logger.warning("The chat model is %s, as %s %s.", engine.model, cause, LARGE_CHAT_MODEL)
    is_pinned = engine.enable_lora or engine.world_size > 1
    yield _text_spec("chat", engine, settings.chat)._replace(policy=policy, pinned=is_pinned)


def _large_quantization(engine: EngineArgs) -> str | None:
    is_packed = engine.quantization == "auto" and platform_for(engine).bits
    return "int4" if is_packed else engine.quantization


def _translator_specs(settings: Settings, may_add: bool) -> Iterator[ModelSpec]:
    id, policy = settings.translation.translation_model, LoadPolicy.AT_START
    if id == AUTO_MODEL and may_add and _needs_translator(settings):
        id, policy = LARGE_CHAT_MODEL, LoadPolicy.ON_DEMAND
    if id in (AUTO_MODEL, NO_MODEL):
        return
    engine = settings.engine
    args = engine.for_model(
        id,
        quantization=_large_quantization(engine) if id == LARGE_CHAT_MODEL else engine.quantization,
        max_model_len=_TRANSLATOR_TOKENS,
        kv_cache_memory_bytes=_TRANSLATOR_CACHE_BYTES,
    )
    spec = _text_spec("translation", args, ChatArgs())
    stand_in = "Whisper translates instead, and only into English."
    yield spec._replace(policy=policy, model_type="smollm3", stand_in=stand_in)


def _needs_translator(settings: Settings) -> bool:
    """Return whether the operator has left translation to the defaults."""
    engine, languages = settings.engine, tuple(settings.translation.translation_languages)
    if settings.speech.speech_model != AUTO_MODEL or settings.remote_chat.chat_url:
        return False
    is_named = settings.has_chat and not engine.advised_sampling
    if languages == (NO_MODEL,) or not (is_named and settings.translation.chat_translates):
        return languages != (NO_MODEL,)
    if languages != (AUTO_MODEL,):
        return False
    folder = hub.fetch(
        engine.model, revision=engine.revision, cache=engine.download_dir, weights=False
    )
    return read_settings(folder, "config.json").get("model_type") not in KNOWN_LANGUAGES


def _text_spec(kind: str, args: EngineArgs, chat: ChatArgs) -> ModelSpec:
    client = partial(ChatModel, engine_args=args, chat_args=chat)
    fetch, size = partial(fetch_chat, args), _weight_bytes(args, chat=True) / args.world_size
    spec = ModelSpec(kind, args.model, lambda _: TextWorker(args), client, fetch, weight_bytes=size)
    return spec._replace(prepare=partial(cached_tokenizer, args))


def _voice_specs(settings: Settings) -> list[ModelSpec]:
    args, cache = settings.voices, settings.engine.download_dir
    policy = _policy(tuple(args.voice) != VoiceArgs.voice)
    piper = partial(PiperWorker, args), JobSynthesizer, partial(fetch_piper, args, cache)
    specs = [ModelSpec("voice", id, *piper, policy) for id in args.piper[:1]]
    if args.kokoro:
        files = partial(KokoroWorker, args), JobSynthesizer, partial(fetch_kokoro, args, cache)
        # Where it is only a default, the server can do without it.
        policy = _policy(args.requires_kokoro or args.kokoro_model != VoiceArgs.kokoro_model)
        kokoro = ModelSpec("voice", "kokoro", *files, policy, stand_in="Piper speaks in its place.")
        specs.insert(0 if args.names[0] in args.kokoro else 1, kokoro)
    return specs


def speaker_specs(settings: Settings) -> Iterator[ModelSpec]:
    args = settings.speakers
    if args.diarization != "off":
        fetch = partial(fetch_networks, args, settings.engine.download_dir)
        policy = LoadPolicy.AT_START if args.diarization == "eager" else LoadPolicy.ON_DEMAND
        load = partial(SpeakerNetworks, args)
        yield ModelSpec("speakers", SpeakerNetworks.NAME, load, lambda *_: None, fetch, policy)


def _policy(is_named: object) -> LoadPolicy:
    """Return the policy of a model that most servers use."""
    return LoadPolicy.AT_START if is_named else LoadPolicy.BACKGROUND


def _fetch_checkpoint(id: str, args: EngineArgs) -> list[Path]:
    return [hub.fetch(id, cache=args.download_dir, weights=args.load_format != "dummy")]


def _weight_bytes(args: EngineArgs, *, chat: bool = False) -> float:
    platform = platform_for(args, chat=chat)
    return {8: 1.0, 4: _INT4_BYTES}.get(platform.bits, platform.dtype.itemsize)
