"""What the server has to offer, as far as a session must know it."""

from antiphon.runtime.catalog import KINDS
from antiphon.runtime.runtime import Runtime


class Capabilities:
    """Each method raises a `RequestError` for what the server lacks."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        served, remote = runtime.catalog.served, runtime.settings.remote_chat
        self.speech_model = served.get("speech")
        self.chat_model = served.get("chat")
        if remote.chat_url:
            self.chat_model = remote.chat_url_model or "remote"
        self.speaks = "voice" in served

    def check_model(self, name: str) -> None:
        """A session's model may be of any kind, since its type can change later."""
        catalog = self._runtime.catalog
        if name != self.chat_model and not any(catalog.accepts(kind, name) for kind in KINDS):
            catalog.resolve("chat" if "chat" in catalog.served else "speech", name)

    def check_speech_model(self, name: str | None = None) -> None:
        """Without a name, checks that there is one."""
        if not name or not self._runtime.catalog.accepts("speech", name):
            self._runtime.catalog.resolve("speech", name)

    def language(self, name: str) -> str:
        return self._runtime.recognizer().vocabulary.language(name)

    def language_to_decode(self, name: str | None = None, *, detecting: bool = False) -> str | None:
        if not name and not self.speech_model:
            return None
        return self._runtime.recognizer().vocabulary.language_to_decode(name, detecting=detecting)

    def voice(self, name: str | None) -> str:
        return self._runtime.synthesizer().voice(name)
