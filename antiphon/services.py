"""The loaded models, and all else that routes and sessions share."""

import contextlib
import functools
import time

from antiphon.audio.vad import VoiceDetector
from antiphon.catalog import Catalog
from antiphon.chat.model import ChatModel
from antiphon.config import Settings
from antiphon.engine import text_worker
from antiphon.engine.client import Engine
from antiphon.engine.worker import Loader
from antiphon.speech import recognizer, synthesizer
from antiphon.speech.live.events import Listener, Listening
from antiphon.speech.live.listener import WhisperListener
from antiphon.speech.worker import WhisperWorker


class Services:
    """The constructor returns once every model is warm.

    Asking for a model that is off raises a `RequestError` that names the flag to load it.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.started = int(time.time())
        self.open_sessions = 0

        loaders: dict[str, Loader] = {}
        if settings.has_speech:
            loaders[recognizer.MODEL] = functools.partial(WhisperWorker, settings.speech)
        if settings.has_chat:
            loaders[text_worker.MODEL] = text_worker.TextWorker
        if load_voices := synthesizer.loader(settings.voices):
            loaders[synthesizer.MODEL] = load_voices

        with contextlib.ExitStack() as stack:
            self.engine = stack.enter_context(contextlib.closing(Engine(settings.engine, loaders)))
            self.voice_detector = stack.enter_context(contextlib.closing(VoiceDetector()))
            served = {kind: facts["name"] for kind, facts in self.engine.models.items()}
            self.catalog = Catalog(served, settings.model_alias)
            if settings.has_speech:
                self._recognizer = recognizer.Recognizer(self.engine)
            if settings.has_chat:
                self._chat = ChatModel(self.engine, settings.engine, settings.chat)
            if load_voices:
                self._synthesizer = synthesizer.Synthesizer(self.engine)
            self.close = stack.pop_all().close

    def recognizer(self, model: str | None = None) -> recognizer.Recognizer:
        self.catalog.resolve(recognizer.MODEL, model)
        return self._recognizer

    def listener(self, listening: Listening) -> Listener:
        return WhisperListener(self.recognizer(), self.voice_detector, listening)

    def chat(self, model: str | None = None) -> ChatModel:
        self.catalog.resolve(text_worker.MODEL, model)
        return self._chat

    def synthesizer(self, model: str | None = None) -> synthesizer.Synthesizer:
        synthesizer.require_piper(self.settings.voices)
        self.catalog.resolve(synthesizer.MODEL, model)
        return self._synthesizer
