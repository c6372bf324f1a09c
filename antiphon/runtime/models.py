"""The served models, which the server and the Python API both use."""

import contextlib
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from antiphon.asr.language.codes import EVERY_LANGUAGE
from antiphon.asr.live.events import StreamConfig
from antiphon.asr.live.listener import Listener
from antiphon.asr.live.smart_turn import SmartTurn, find_turn_model
from antiphon.asr.recognizer import Recognizer
from antiphon.asr.router import Router
from antiphon.asr.speakers import SpeakerFollower
from antiphon.audio.vad import VoiceDetector
from antiphon.caller import PerCaller
from antiphon.chat.model import ChatModel
from antiphon.chat.remote.client import RemoteChat
from antiphon.chat.replies import ReplyBackend
from antiphon.config.settings import Settings
from antiphon.diarize.diarizer import Diarizer
from antiphon.engine.loading import platform_for
from antiphon.engine.messages import Urgency
from antiphon.errors import ModelNotReady, ModelUnavailable, RequestError, StartupError
from antiphon.formatting.live import LiveFormatter
from antiphon.models import text_language
from antiphon.pooling.model import PoolingModel
from antiphon.runtime.catalog import Catalog, ServedModel, is_vendor_name
from antiphon.runtime.manager import ModelManager
from antiphon.runtime.metrics import MeteredEngine
from antiphon.runtime.slots import ModelSlot
from antiphon.runtime.specs import NO_PIPER, LoadPolicy, ModelSpec, lacks_piper, specs_of
from antiphon.translation.plan import (
    KNOWN_LANGUAGES,
    TextTranslator,
    TranslationPlan,
    trusted_languages,
)
from antiphon.tts.voices import Voices, realtime_first


class Models(PerCaller):
    """Hands out the models. The constructor returns once those that load at the start are warm.

    Asking for a model that is off raises a `RequestError` that names the flag to load it, and
    asking for one that is not loaded waits for it.
    """

    def __init__(self, settings: Settings, specs: Iterable[ModelSpec] | None = None) -> None:
        self.settings = settings
        self._remote = RemoteChat(settings.remote_chat) if settings.remote_chat.chat_url else None
        keyed: dict[str, ModelSpec] = {}
        for spec in specs_of(settings) if specs is None else specs:
            keyed[spec.id if spec.kind in keyed else spec.kind] = spec
        main = settings.main_kind if settings.main_kind in keyed else next(iter(keyed), "")
        names = {main: settings.served_model_name[0]} if settings.served_model_name else {}
        loaders = {key: s.load for key, s in keyed.items() if s.policy is LoadPolicy.AT_START}
        self._recognizers: list[Recognizer] = []
        self._voices: dict[tuple[str | None, ...], Voices] = {}  # by the default, and all keys
        with contextlib.ExitStack() as stack:
            if "speech" in keyed:
                threading.Thread(target=text_language.load).start()  # beside the first models
            self.engine = MeteredEngine(settings.engine, loaders, names, _on_cpu(settings, keyed))
            stack.callback(self.engine.close)
            self.manager = ModelManager(settings, self.engine, keyed, self._in_finals)
            stack.callback(self.manager.close)
            self.catalog, slots = self._catalog(keyed), self.manager.slots
            self._recognizers += [slot.client for slot in self._slots_of("speech")]
            self.voice_detector = stack.enter_context(contextlib.closing(VoiceDetector()))
            self.diarizer = Diarizer(slots.get("speakers"), self.voice_detector, self._in_finals)
            stack.callback(self.diarizer.close)
            self._turn_model = None
            if self._recognizers:
                self._router = Router(self._recognizers, settings.speech.default_language)
                if path := find_turn_model(settings.sessions, settings.engine.download_dir):
                    self._turn_model = stack.enter_context(contextlib.closing(SmartTurn(path)))
            self._trusted = self._trusted_languages()
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def end_requests(self) -> None:
        """Fail all that is still open with a 503, here and at --chat-url."""
        reason = "The server is shutting down."
        self.engine.end(reason)
        self.manager.call_off()
        if self._remote:
            self._remote.end(reason)

    def recognizer(self, model: str | None = None) -> Router:
        self.catalog.resolve(["speech"], model)
        return self._router.only(self.catalog.speech_model(model))

    def listener(self, config: StreamConfig, follower: SpeakerFollower | None = None) -> Listener:
        router, detector = self.recognizer(), self.voice_detector
        return Listener(router, detector, config, follower, self._turn_model, LiveFormatter(config))

    async def voices(self, model: str | None = None) -> Voices:
        """Return all voices. A `model` that names one synthesizer makes its voice the default."""
        named, slots = self._named_voice(model), self._slots_of("voice")
        for slot in [slot for slot in slots if not slot.client and named in (None, slot.key)]:
            is_optional = not named and any(not other.error for other in slots if other is not slot)
            try:
                if not (is_optional and slot.error):
                    await slot.loaded_client()
            except ModelNotReady:
                if not (is_optional and slot.error):
                    raise
        return self._voices_so_far(named)

    def known_voices(self) -> Voices | None:
        """Return what `voices` would, if that takes no waiting."""
        self._named_voice(None)
        slots = [slot for slot in self._slots_of("voice") if slot.client or not slot.error]
        return self._voices_so_far(None) if slots and all(s.client for s in slots) else None

    async def chat(self, model: str | None = None) -> ChatModel:
        """Return a chat model, or the default's stand-in on a host that cannot get it."""
        wanted, others = self.catalog.resolve(["chat"], model), self._slots_of("chat")[1:]
        if others and wanted.key == "chat" and model != wanted.id:
            with contextlib.suppress(ModelUnavailable):
                if self.manager.slots["chat"].is_available:
                    return await self._client(["chat"])
            model = others[0].spec.id
        return await self._client(["chat"], model)

    def remote(self, model: str | None = None) -> RemoteChat | None:
        """Return the server at --chat-url, for any name that means the default chat model."""
        remote, aliases = self._remote, self.settings.model_alias
        if remote and (
            not model or model in (remote.name, *aliases) or is_vendor_name("chat", model)
        ):
            return remote.for_caller(self.caller)
        return None

    async def replier(self) -> ReplyBackend:
        return self.remote() or await self.chat()

    async def pooler(self, kinds: Sequence[str], model: str | None = None) -> PoolingModel:
        return await self._client(kinds, model)

    def translation_plan(self, speech_model: str | None = None) -> TranslationPlan:
        slots = self.manager.slots  # the small chat model, as a stand-in, cannot translate
        own = slots.get("translation") or (slots["chat"] if self._slots_of("chat")[1:] else None)
        backend: TextTranslator = (lambda: self._client([own.key])) if own else self.replier
        languages = self._trusted if not own or own.is_available else frozenset()
        is_optional = bool(own and not own.spec.is_named)
        return TranslationPlan(self.recognizer(speech_model), backend, languages, is_optional)

    async def _client(self, kinds: Sequence[str], model: str | None = None) -> Any:
        slot = self.manager.slots[self.catalog.resolve(kinds, model).key]
        return (await slot.loaded_client()).for_caller(self.caller)

    def _slots_of(self, kind: str) -> list[ModelSlot]:
        return [slot for slot in self.manager.slots.values() if slot.spec.kind == kind]

    def _in_finals(self) -> bool:
        return any(each.passes_open[Urgency.FINAL] for each in self._recognizers)

    def _catalog(self, specs: Mapping[str, ModelSpec]) -> Catalog:
        """Build the catalog, in which a renamed model still answers to its own name."""
        models, aliases = self.engine.models, list(self.settings.model_alias)
        for key, facts in models.items():
            if source := facts.get("source"):
                aliases = [alias.replace(f"={source}", f"={key}") for alias in aliases]
                aliases += [f"{name}={key}" for name in (*self.settings.served_model_name, source)]
        served = [
            ServedModel(models[key]["name"] if key in models else spec.id, spec.kind, key)
            for key, spec in specs.items()
        ]
        return Catalog(served, aliases, self._remote.name if self._remote else None)

    def _trusted_languages(self) -> frozenset[str]:
        slots, args = self.manager.slots, self.settings.translation
        slot = slots.get("translation")
        if not slot and self._remote:
            return trusted_languages(EVERY_LANGUAGE.codes, args)
        if not (slot := slot or (slots.get("chat") if args.chat_translates else None)):
            return trusted_languages(None, args)
        model_type = slot.client.model_type if slot.client else slot.spec.model_type
        languages = trusted_languages(KNOWN_LANGUAGES.get(model_type, ()), args)
        if slot.spec.kind == "translation" and not languages:
            raise StartupError(f"--translation-languages must say which ones {slot.spec.id} knows")
        return languages

    def _named_voice(self, model: str | None) -> str | None:
        """Return the key of the synthesizer that a request names. It refuses an unknown name."""
        if not self._slots_of("voice") and lacks_piper(self.settings):
            raise RequestError(NO_PIPER, status=404, code="model_not_found")
        key = self.catalog.resolve(["voice"], model).key
        return key if model and not is_vendor_name("voice", model) else None

    def _voices_so_far(self, named: str | None) -> Voices:
        every = {slot.key: slot.client for slot in self._slots_of("voice") if slot.client}
        if (keys := (named, *every)) not in self._voices:
            order = list(every.values())
            if named:
                order.insert(0, every[named])
            elif "auto" in self.settings.voices.voice[:1]:
                order = realtime_first(order)
            self._voices[keys] = Voices(order)
        return self._voices[keys].for_caller(self.caller)


def _on_cpu(settings: Settings, specs: Mapping[str, ModelSpec]) -> list[str]:
    """Return the keys of the models that stay on the CPU while the others are on a GPU."""
    voices = [key for key, spec in specs.items() if spec.kind == "voice"]
    return voices if voices and platform_for(settings.engine).device.type != "cpu" else []
