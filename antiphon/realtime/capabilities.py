"""Checks a session's settings against the models that the server has loaded."""

from antiphon.asr.language.codes import Languages
from antiphon.asr.live.events import StreamConfig
from antiphon.config.transcription import SpeechOptions
from antiphon.realtime.commands import PcmFormat
from antiphon.runtime.catalog import KINDS, is_vendor_name
from antiphon.runtime.runtime import Runtime
from antiphon.tts.voices import DEFAULT_ALIAS


class Capabilities:
    """Each method raises a `RequestError` for what the server lacks."""

    def __init__(
        self, models: Runtime, track: PcmFormat | None = None, *, transfers: bool = False
    ) -> None:
        self._models = models
        self.transfers = transfers  # whether the link can hand a caller over
        self.agents, self.mcp_urls = models.agents, models.settings.agents.allowed_mcp_urls
        self.track = track  # in a call, the format in which replies go to its track
        catalog = self._catalog = models.catalog
        chat, remote = catalog.find(["chat"]), models.remote()
        self.chat_model = remote.name if remote else chat.id if chat else None
        self.has_voice = bool(catalog.find(["voice"]))
        self.cancels_echo = models.settings.sessions.cancel_echo  # unless a session says

    def check_model(self, name: str) -> None:
        """Check that the name is a model of any kind, since a session's type can change later."""
        if not self._models.remote(name) and not any(is_vendor_name(kind, name) for kind in KINDS):
            self._catalog.resolve(["chat", *KINDS], name)

    def check_speech_model(self, name: str | None = None) -> None:
        """Check that this speech model is loaded, or without a name that any is."""
        if not (name and is_vendor_name("speech", name)):
            self._catalog.resolve(["speech"], name)

    def check_diarization(self, options: SpeechOptions) -> None:
        self._models.diarizer.check()
        self._models.diarizer.known_voices(options)

    def check_translation(self, config: StreamConfig, param: str = "to_language") -> None:
        if config.to_language:
            self._models.translation_plan().check(config.to_language, config.wanted, param)

    def speech_model_for(self, name: str | None = None) -> str | None:
        """Return the id of the recognizer of this name, or else the ids of all."""
        return self._catalog.speech_model(name) or None

    def languages(self, model: str | None, *, needed: bool) -> Languages:
        return self._models.recognizer(model).languages if model or needed else Languages(())

    def voice(self, name: str | None) -> str:
        """Return the voice's own name. While the voices load, it is the reply that checks it."""
        voices = self._models.known_voices()
        return voices.find(name).name if voices else name or DEFAULT_ALIAS
