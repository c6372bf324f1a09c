"""The loaded models, which the server and the Python API both use."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence

from antiphon.asr.live.events import StreamConfig
from antiphon.asr.live.listener import Listener
from antiphon.asr.live.smart_turn import SmartTurn, find_turn_model
from antiphon.asr.router import Router
from antiphon.asr.speakers import SpeakerFollower
from antiphon.audio.vad import VoiceDetector
from antiphon.caller import PerCaller
from antiphon.chat.model import ChatModel
from antiphon.chat.remote.client import RemoteChat
from antiphon.chat.replies import ReplyBackend
from antiphon.config.settings import Settings
from antiphon.diarize.diarizer import Diarizer
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError
from antiphon.pooling.model import PoolingModel
from antiphon.runtime.catalog import Catalog, ServedModel, is_vendor_name
from antiphon.runtime.metrics import MeteredEngine
from antiphon.runtime.specs import NO_PIPER, ModelSpec, lacks_piper, specs_of
from antiphon.translation.plan import TranslationPlan, trusted_languages
from antiphon.tts.voices import Voices, realtime_first


class Models(PerCaller):
    """Loads the models and hands them out. The constructor returns once all are warm.

    Asking for a model that is off raises a `RequestError` that names the flag to load it.
    """

    def __init__(self, settings: Settings, specs: Iterable[ModelSpec] | None = None) -> None:
        self.settings = settings
        self._remote = RemoteChat(settings.remote_chat) if settings.remote_chat.chat_url else None
        keyed: dict[str, ModelSpec] = {}
        for spec in specs_of(settings) if specs is None else specs:
            keyed[spec.id if spec.kind in keyed else spec.kind] = spec
        main = settings.main_kind if settings.main_kind in keyed else next(iter(keyed), "")
        names = {main: settings.served_model_name[0]} if settings.served_model_name else {}
        loaders, cache = {key: s.load for key, s in keyed.items()}, settings.engine.download_dir
        with contextlib.ExitStack() as stack:
            self.engine = MeteredEngine(settings.engine, loaders, names)
            stack.callback(self.engine.close)
            self.catalog = self._catalog(keyed)
            self._clients = {key: spec.client(self.engine, key) for key, spec in keyed.items()}
            self._recognizers = [self._clients[k] for k, s in keyed.items() if s.kind == "speech"]
            self.voice_detector = stack.enter_context(contextlib.closing(VoiceDetector()))
            self.diarizer = Diarizer(settings.speakers, self.voice_detector, cache, self._in_finals)
            stack.callback(self.diarizer.close)
            self._turn_model = None
            if self._recognizers:
                self._router = Router(self._recognizers, settings.speech.default_language)
                if path := find_turn_model(settings.sessions, cache):
                    self._turn_model = stack.enter_context(contextlib.closing(SmartTurn(path)))
            self._voices = self._voices_by_default()
            self._trusted = trusted_languages(self._translator(), settings.translation)
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def end_requests(self) -> None:
        """Fail all that is still open with a 503, here and at --chat-url."""
        reason = "The server is shutting down."
        self.engine.end(reason)
        if self._remote:
            self._remote.end(reason)

    def recognizer(self, model: str | None = None) -> Router:
        self.catalog.resolve(["speech"], model)
        return self._router.only(self.catalog.speech_model(model))

    def listener(self, config: StreamConfig, follower: SpeakerFollower | None = None) -> Listener:
        return Listener(self.recognizer(), self.voice_detector, config, follower, self._turn_model)

    def voices(self, model: str | None = None) -> Voices:
        """Return all voices. A `model` that names one synthesizer makes its voice the default."""
        if not self._voices and lacks_piper(self.settings):
            raise RequestError(NO_PIPER, status=404, code="model_not_found")
        key = self.catalog.resolve(["voice"], model).key
        voices = self._voices[key if model and not is_vendor_name("voice", model) else None]
        return voices.for_caller(self.caller)

    def chat(self, model: str | None = None) -> ChatModel:
        return self._clients[self.catalog.resolve(["chat"], model).key].for_caller(self.caller)

    def remote(self, model: str | None = None) -> RemoteChat | None:
        """Return the server at --chat-url, for any name that means the default chat model."""
        remote, aliases = self._remote, self.settings.model_alias
        if remote and (
            not model or model in (remote.name, *aliases) or is_vendor_name("chat", model)
        ):
            return remote.for_caller(self.caller)
        return None

    def replier(self) -> ReplyBackend:
        return self.remote() or self.chat()

    def translation_plan(self, speech_model: str | None = None) -> TranslationPlan:
        return TranslationPlan(self.recognizer(speech_model), self._translator(), self._trusted)

    def pooler(self, kinds: Sequence[str], model: str | None = None) -> PoolingModel:
        return self._clients[self.catalog.resolve(kinds, model).key].for_caller(self.caller)

    def _translator(self) -> ReplyBackend | None:
        return self.replier() if self._remote or self.catalog.find(["chat"]) else None

    def _in_finals(self) -> bool:
        return any(each.passes_open[Urgency.FINAL] for each in self._recognizers)

    def _catalog(self, specs: Mapping[str, ModelSpec]) -> Catalog:
        """Build the catalog, in which a renamed model still answers to its own name."""
        models, aliases = self.engine.models, list(self.settings.model_alias)
        for key, facts in models.items():
            if source := facts.get("source"):
                aliases = [alias.replace(f"={source}", f"={key}") for alias in aliases]
                aliases += [f"{name}={key}" for name in (*self.settings.served_model_name, source)]
        served = [ServedModel(models[key]["name"], spec.kind, key) for key, spec in specs.items()]
        return Catalog(served, aliases, self._remote.name if self._remote else None)

    def _voices_by_default(self) -> dict[str | None, Voices]:
        """Map each synthesizer's key to the voices as they are when it comes first."""
        every = [self._clients[m.key] for m in self.catalog.models if m.kind == "voice"]
        if every and "auto" in self.settings.voices.voice[:1]:
            every = realtime_first(every)
        named = {first.key: Voices([first, *every]) for first in every}
        return named | ({None: Voices(every)} if every else {})
