"""The loaded models, and all else that routes and sessions share."""

import asyncio
import contextlib
import copy
import dataclasses
import functools
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from antiphon.asr.live.events import Listener, Listening
from antiphon.asr.live.listener import WhisperListener
from antiphon.asr.whisper import recognizer
from antiphon.asr.whisper.worker import WhisperWorker
from antiphon.audio.vad import VoiceDetector
from antiphon.chat.lora import LoRARequest
from antiphon.chat.model import ChatModel
from antiphon.config.engine import EngineArgs
from antiphon.config.settings import Settings
from antiphon.control.async_controller import AsyncController
from antiphon.control.controller import Controller
from antiphon.control.port import Port
from antiphon.engine import text_worker
from antiphon.engine.worker import Loader, Worker
from antiphon.errors import RequestError, StartupError
from antiphon.pooling import worker as pooling_worker
from antiphon.pooling.model import PoolingModel
from antiphon.runtime.admission import Admission
from antiphon.runtime.catalog import Catalog
from antiphon.runtime.metrics import MeteredEngine
from antiphon.runtime.streams import try_a_sentence
from antiphon.tts import synthesizer

T = TypeVar("T")


class Runtime:
    """The constructor returns once every model is warm.

    Asking for a model that is off raises a `RequestError` that names the flag to load it.
    """

    replicated = False  # whether a caller's next request may go to another replica
    tenant = ""  # whose cached prompts and stored responses a caller may find

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.signers = settings.api_key or (secrets.token_hex(),)  # of client secrets
        self.started = int(time.time())

        loaders: dict[str, Loader] = {}
        if settings.has_speech:
            loaders[recognizer.MODEL] = functools.partial(WhisperWorker, settings.speech)
        loaders |= pooling_worker.loaders(settings.pooling.models)
        if settings.has_chat:
            trained = settings.controls.enable_controls
            loaders[text_worker.MODEL] = _trainable_chat if trained else text_worker.TextWorker
        if load_voices := synthesizer.loader(settings.voices):
            loaders[synthesizer.MODEL] = load_voices

        with contextlib.ExitStack() as stack:
            self.engine = MeteredEngine(settings.engine, loaders)
            stack.callback(self.engine.close)
            self.voice_detector = stack.enter_context(contextlib.closing(VoiceDetector()))
            self.catalog = self._catalog()
            if settings.has_speech:
                self._recognizer = recognizer.Recognizer(self.engine)
            if settings.has_chat:
                self._chat = ChatModel(self.engine, settings.engine, settings.chat)
            if load_voices:
                self._synthesizer = synthesizer.Synthesizer(self.engine)
            self._poolers = {k: PoolingModel(self.engine, k) for k in settings.pooling.models}
            port, locate = Port(self.engine.control), settings.controls.allowed_folder
            self.controls = AsyncController(
                Controller(port, self.engine.models, settings.engine, locate)
            )
            stack.callback(self.controls.close_transfers)
            for name, folder in settings.controls.adapters.items():
                try:
                    asyncio.run(self.load_lora(name, Path(folder)))
                except RequestError as error:
                    raise StartupError(f"--lora-modules {name}={folder}: {error}") from None
            self.admission = self._admission()
            self.engine.watch(settings.serving.max_step_seconds)
            self.close = stack.pop_all().close

    def _catalog(self) -> Catalog:
        """A renamed model goes by that name everywhere, and still answers to its own."""
        settings, models = self.settings, dict(self.engine.models)
        aliases = list(settings.model_alias)
        if settings.served_model_name and models:
            kind = settings.main_kind if settings.main_kind in models else next(iter(models))
            source, (name, *others) = models[kind]["name"], settings.served_model_name
            models[kind] = {**models[kind], "name": name, "source": source}
            aliases = [alias.replace(f"={source}", f"={kind}") for alias in aliases]
            aliases += [f"{alias}={kind}" for alias in (*others, source)]
            self.engine.models = models
        return Catalog({kind: facts["name"] for kind, facts in models.items()}, aliases)

    def _admission(self) -> Admission:
        args, cost = self.settings.serving, 0.0
        if self.settings.has_speech and not args.max_live_streams:
            cost = asyncio.run(try_a_sentence(self._recognizer))
        sessions, rows = self.settings.sessions.max_sessions, self.settings.engine.max_num_seqs
        return Admission(args, self.engine, max_sessions=sessions, rows=rows, stream_cost=cost)

    def for_tenant(self, tenant: str) -> Self:
        view = copy.copy(self)
        view.tenant = tenant
        return view

    @property
    def rank(self) -> int:
        return 0

    async def on_each_replica(self, work: Callable[..., Awaitable[T]], *arguments: Any) -> list[T]:
        """What `work`, a module's function, gives with each replica's runtime."""
        return [await work(self, *arguments)]

    def recognizer(self, model: str | None = None) -> recognizer.Recognizer:
        self.catalog.resolve(recognizer.MODEL, model)
        return self._recognizer

    def listener(self, listening: Listening) -> Listener:
        return WhisperListener(self.recognizer(), self.voice_detector, listening)

    def chat(self, model: str | None = None) -> ChatModel:
        if not (lora := self.controls.loras.get(model or "")):
            self.catalog.resolve(text_worker.MODEL, model)
        return self._chat.adapted(lora, self.tenant)

    def pooler(self, kinds: Sequence[str], model: str | None = None) -> PoolingModel:
        """The first of these kinds of pooling model that is served under this name."""
        served = [kind for kind in kinds if kind in self._poolers]
        named = [kind for kind in served if not model or self.catalog.accepts(kind, model)]
        kind = (named or served or kinds)[0]
        self.catalog.resolve(kind, model)
        return self._poolers[kind]

    async def load_lora(self, name: str, folder: Path) -> None:
        """Serve an adapter as a chat model of this name, in the place of any that has it."""
        if name in self.catalog.served.values():
            raise RequestError(f"{name!r} is the name of a served model.", param="lora_name")
        id = 1 + secrets.randbits(62)  # not counted, as another replica may load one too
        await self.controls.add_lora(LoRARequest(name, id, str(folder)))

    def synthesizer(self, model: str | None = None) -> synthesizer.Synthesizer:
        synthesizer.require_piper(self.settings.voices)
        self.catalog.resolve(synthesizer.MODEL, model)
        return self._synthesizer


def _trainable_chat(args: EngineArgs) -> Worker:
    """A trainer wants logprobs that match its own, so int8 must be asked for."""
    quantization = "none" if args.quantization == "auto" else args.quantization
    return text_worker.TextWorker(dataclasses.replace(args, quantization=quantization))
