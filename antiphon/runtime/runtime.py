"""The loaded models, and all else that routes and sessions share."""

import asyncio
import contextlib
import copy
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from antiphon.asr.live.events import StreamConfig
from antiphon.asr.live.listener import Listener
from antiphon.asr.live.smart_turn import SmartTurn, find_turn_model
from antiphon.asr.router import Router
from antiphon.asr.speakers import SpeakerFollower
from antiphon.audio.vad import VoiceDetector
from antiphon.chat.lora import LoRARequest
from antiphon.chat.model import ChatModel
from antiphon.chat.remote.client import RemoteChat
from antiphon.chat.replies import ReplyBackend
from antiphon.config.settings import Settings
from antiphon.control.async_controller import AsyncController
from antiphon.control.client import ControlClient
from antiphon.control.controller import Controller
from antiphon.diarize.diarizer import Diarizer
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError, StartupError
from antiphon.pooling.model import PoolingModel
from antiphon.runtime.accounts import ANONYMOUS, accounts_of
from antiphon.runtime.admission import Admission
from antiphon.runtime.catalog import Catalog, ServedModel, is_foreign
from antiphon.runtime.metrics import MeteredEngine
from antiphon.runtime.specs import NO_PIPER, ModelSpec, lacks_piper, specs_of
from antiphon.runtime.streams import LiveStreams, too_slow, try_a_sentence
from antiphon.translation.plan import TranslationPlan, written_by
from antiphon.tts.voices import Voices, realtime_first

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Runtime:
    """The constructor returns once every model is warm.

    Asking for a model that is off raises a `RequestError` that names the flag to load it.
    """

    replicated = False  # whether a caller's next request may go to another replica
    tenant = ""  # whose cached prompts and stored responses a caller may find

    def __init__(self, settings: Settings, specs: Iterable[ModelSpec] | None = None) -> None:
        self.settings = settings
        self.signers = settings.api_keys or (secrets.token_hex(),)  # of client secrets
        self._accounts = accounts_of(settings)
        self.account = self._accounts[ANONYMOUS]
        self.started = int(time.time())
        self._shared: dict[object, Any] = {}
        self._remote = RemoteChat(settings.remote_chat) if settings.remote_chat.chat_url else None
        keyed: dict[str, ModelSpec] = {}
        for spec in specs_of(settings) if specs is None else specs:
            keyed[spec.id if spec.kind in keyed else spec.kind] = spec
        with contextlib.ExitStack() as stack:
            self.engine = MeteredEngine(settings.engine, {k: s.load for k, s in keyed.items()})
            stack.callback(self.engine.close)
            self.voice_detector = stack.enter_context(contextlib.closing(VoiceDetector()))
            cache = settings.engine.download_dir
            self.diarizer = Diarizer(settings.speakers, self.voice_detector, cache)
            stack.callback(self.diarizer.close)
            self.catalog = self._catalog(keyed)
            self._fronts = {key: spec.front(self.engine, key) for key, spec in keyed.items()}
            hearing = [self._fronts[key] for key, spec in keyed.items() if spec.kind == "speech"]
            self._turn_model = None
            if hearing and (path := find_turn_model(settings.sessions, cache)):
                self._turn_model = stack.enter_context(contextlib.closing(SmartTurn(path)))
            if hearing:
                self._router = Router(hearing, settings.speech.default_language)
                self.diarizer.must_wait = lambda: self._router.passes_open(Urgency.FINAL) > 0
            self._speaking = self._voices_by_default()
            port, locate = ControlClient(self.engine.control), settings.controls.allowed_folder
            self.controls = AsyncController(
                Controller(port, self.engine.models, settings.engine, locate)
            )
            stack.callback(self.controls.close_transfers)
            for name, folder in settings.controls.adapters.items():
                try:
                    asyncio.run(self.load_lora(name, Path(folder)))
                except RequestError as error:
                    raise StartupError(f"--lora-modules {name}={folder}: {error}") from None
            self._written = written_by(self._writer(), settings.translation)
            self.admission = self._admission()
            self.engine.watch(settings.serving.max_step_seconds)
            self.close = stack.pop_all().close

    def _catalog(self, specs: Mapping[str, ModelSpec]) -> Catalog:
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
        served = [ServedModel(models[key]["name"], spec.kind, key) for key, spec in specs.items()]
        return Catalog(served, aliases, self._remote.name if self._remote else None)

    def _voices_by_default(self) -> dict[str | None, Voices]:
        """With each synthesizer's key, the voices as they are when it comes first."""
        every = [self._fronts[model.key] for model in self.catalog.models if model.kind == "voice"]
        if every and "auto" in self.settings.voices.voice[:1]:
            every = realtime_first(every)
        named = {first.key: Voices([first, *every]) for first in every}
        return named | ({None: Voices(every)} if every else {})

    def _admission(self) -> Admission:
        args, cost = self.settings.serving, 0.0
        keys = [model.key for model in self.catalog.models if model.kind == "speech"]
        if keys and not args.max_live_streams:
            cost = asyncio.run(try_a_sentence(self._router.members[0]))
            if advice := too_slow(self._router.members[0].name, cost):
                logger.warning(advice)
        sessions, rows = self.settings.sessions.max_sessions, self.settings.engine.max_num_seqs
        unmeasured = None if cost else sessions  # as there is no speech model
        streams = LiveStreams(cost, args.max_live_streams or unmeasured, keys)
        return Admission(args, self.engine, streams, max_sessions=sessions, rows=rows)

    def end_requests(self) -> None:
        """Fails all that is still open with a 503, here and at --chat-url."""
        reason = "The server is shutting down."
        self.engine.end(reason)
        if self._remote:
            self._remote.end(reason)

    def for_caller(self, tenant: str, key_name: str) -> Self:
        view = copy.copy(self)
        view.tenant, view.account = tenant, self._accounts[key_name]
        return view

    @property
    def rank(self) -> int:
        return 0

    async def on_each_replica(self, work: Callable[..., Awaitable[T]], *arguments: Any) -> list[T]:
        """What `work`, a module's function, gives with each replica's runtime."""
        return [await work(self, *arguments)]

    def shared(self, make: Callable[["Runtime"], T]) -> T:
        """What `make` gives, made once for the server: a route's store, or its budget."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]

    def recognizer(self, model: str | None = None) -> Router:
        self.catalog.resolve(["speech"], model)
        return self._router.only(self.catalog.speech_model(model))

    def listener(
        self, listening: StreamConfig, follower: SpeakerFollower | None = None
    ) -> Listener:
        return Listener(
            self.recognizer(), self.voice_detector, listening, follower, self._turn_model
        )

    def voices(self, model: str | None = None) -> Voices:
        """All of them. A `model` that names one synthesizer makes its voice the default."""
        if not self._speaking and lacks_piper(self.settings):
            raise RequestError(NO_PIPER, status=404, code="model_not_found")
        key = self.catalog.resolve(["voice"], model).key
        voices = self._speaking[key if model and not is_foreign("voice", model) else None]
        return voices.counting(self.account.count_characters)

    def chat(self, model: str | None = None) -> ChatModel:
        lora = self.controls.loras.get(model or "")
        served = self.catalog.resolve(["chat"], None if lora else model)
        return self._fronts[served.key].adapted(lora, self.tenant, self.account.count_tokens)

    def remote(self, model: str | None = None) -> RemoteChat | None:
        """The server at --chat-url. It answers to any name that means the default chat model."""
        remote, aliases = self._remote, self.settings.model_alias
        if remote and (not model or model in (remote.name, *aliases) or is_foreign("chat", model)):
            return remote.for_caller(self.tenant, self.account.count_tokens)
        return None

    def replier(self) -> ReplyBackend:
        return self.remote() or self.chat()

    def ways(self, speech_model: str | None = None) -> TranslationPlan:
        return TranslationPlan(self.recognizer(speech_model), self._writer(), self._written)

    def _writer(self) -> ReplyBackend | None:
        return self.replier() if self._remote or self.catalog.find(["chat"]) else None

    def pooler(self, kinds: Sequence[str], model: str | None = None) -> PoolingModel:
        return self._fronts[self.catalog.resolve(kinds, model).key].counting(
            self.account.count_tokens
        )

    async def load_lora(self, name: str, folder: Path) -> None:
        """Serve an adapter as a chat model of this name, in the place of any that has it."""
        if any(model.id == name for model in self.catalog.models):
            raise RequestError(f"{name!r} is the name of a served model.", param="lora_name")
        id = 1 + secrets.randbits(62)  # not counted, as another replica may load one too
        await self.controls.add_lora(LoRARequest(name, id, str(folder)))
