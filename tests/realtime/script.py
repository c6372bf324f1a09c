"""A session without models or a socket, whose listener and replies are played by the test."""

import base64
import json

from antiphon.asr.language.codes import Languages
from antiphon.asr.live import events as live
from antiphon.asr.transcript import Piece, Word
from antiphon.config.server import SessionArgs
from antiphon.errors import RequestError
from antiphon.realtime.commands import Reply, Spoken
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.dialects.registry import open_session
from antiphon.realtime.truncation import messages_of
from tests.realtime.wire import validated


class FakeCapabilities:
    speech_model, chat_model, has_voice = "ears", "brain", True
    cancels_echo, track, transfers = False, None, True

    def __init__(self, agents=(), mcp_urls=()):
        self.agents, self.mcp_urls = {agent.id: agent for agent in agents}, mcp_urls

    def check_speech_model(self, name=None):
        if name == "unknown":
            raise RequestError(f"no model {name}", status=404, code="model_not_found")

    check_model = check_speech_model

    def check_translation(self, config, param="to_language"):
        if config.to_language == "ja":
            raise RequestError("cannot translate into Japanese", param=param)

    def speech_model_for(self, name=None):
        return self.speech_model

    def languages(self, model, needed):
        return Languages(["en", "de", "fr", "es"])

    def voice(self, name):
        return "mouth"


def words(text):
    texts = [word if i == 0 else f" {word}" for i, word in enumerate(text.split(" ")) if word]
    return tuple(Word(word, (Piece(1, word.encode(), -0.5),)) for word in texts)


def spoken(text, seconds=1.0):
    return Spoken(text, bytes(round(48_000 * seconds)), seconds, level=0.1)


class Script:
    """Each method returns the events that it caused. Commands gather until they are taken."""

    def __init__(self, *, hinted=True, strict=True, given=None, capabilities=None, **args):
        setup = Setup.initial(capabilities or FakeCapabilities(), given or {})
        self.session = open_session(setup, SessionArgs(**args), created=7, hinted=hinted)
        self.strict = strict and hinted
        self.reply = None  # the latest
        [self.greeting] = self._events()

    def frame(self, frame):
        self.session.receive(frame)
        return self._events()

    def send(self, type, **fields):
        return self.frame(json.dumps({"type": type, **fields}))

    def update(self, **session):
        [event] = self.send("session.update", session=session)
        return event.get("session") or event["error"]

    def append(self, seconds=0.1):
        audio = base64.b64encode(bytes(round(48_000 * seconds))).decode()
        return self.send("input_audio_buffer.append", audio=audio)

    def hear(self, *heard):
        for event in heard:
            self.session.dialect.on_asr_event(event)
        return self._events()

    def user_says(self, number, text):
        return self.hear(live.SpeechStarted(number, 1.0)) + self.user_ends(number, text)

    def user_ends(self, number, text):
        stopped, committed = live.SpeechStopped(number, 3.0), live.Committed(number, 1.0, 3.0)
        return self.hear(stopped, committed, live.Final(number, words(text), "en"))

    def advance(self, *progress, reply=None):
        for step in progress:
            self.session.dialect.on_reply_progress((reply or self.reply).id, step)
        return self._events()

    def commands(self, *kinds):
        out = self.session.out
        taken, out.asr_commands[:], out.reply_commands[:] = (
            out.asr_commands + out.reply_commands,
            [],
            [],
        )
        return [command for command in taken if isinstance(command, kinds)]

    @property
    def prompt(self):
        """The latest reply's messages, as (role, content)."""
        return [(m["role"], m["content"]) for m in messages_of(self.reply.spec.turns)]

    def _events(self):
        out = self.session.out
        self.reply = next(
            (c for c in reversed(out.reply_commands) if isinstance(c, Reply)), self.reply
        )
        events, out.events[:] = json.loads(json.dumps(out.events, allow_nan=False)), []
        return list(map(validated, events)) if self.strict else events
