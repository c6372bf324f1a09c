"""Turn taking: when a response starts, what is prepared for it, and what cuts it short."""

from dataclasses import replace
from typing import NamedTuple

from antiphon.asr.live.interruption import has_question, is_backchannel
from antiphon.errors import RequestError
from antiphon.realtime.commands import (
    Drop,
    Outputs,
    Progress,
    Release,
    Reply,
    ReplySpec,
    Resumption,
    Spoken,
    Warm,
    new_id,
)
from antiphon.realtime.dialects.openai.conversation import Item, ItemHistory, turns_of
from antiphon.realtime.dialects.openai.playback import Playback
from antiphon.realtime.dialects.openai.response import Response
from antiphon.realtime.dialects.openai.setup import Setup

MAX_RESPONSES = 16  # at once; all but one are out of band
_MAX_LAST_SAID = 200  # characters


class Interrupted(NamedTuple):
    """A spoken reply that the user has stopped, perhaps without meaning to."""

    response: Response
    rest: Resumption
    item: Item  # that it was speaking


class Agent:
    """Decides when a session responds. Call `start_pending` after anything has changed."""

    def __init__(self, out: Outputs, conversation: ItemHistory, setup: Setup) -> None:
        self.setup = setup
        self.playback = Playback()
        self._out = out
        self._conversation = conversation
        self._responses: list[Response] = []
        self._user_speaks = self._user_dials = False
        self._response_due = False
        self._prepared: Reply | None = None
        self._warmed: ReplySpec | None = None
        self._audible: Response | None = None  # the latest that has made a sound
        self._interrupted: Interrupted | None = None
        self._resumed: Interrupted | None = None  # the last that was

    @property
    def waiting(self) -> bool:
        """Whether it is the user's turn, and they have not taken it."""
        busy = self._user_speaks or self._user_dials or self._response_due or self._answering
        return not busy and not self.playback.playing

    @property
    def speaking(self) -> bool:
        return self.playback.playing or self._audible in self._responses

    @property
    def last_said(self) -> str:
        """The end of what the user has heard."""
        if self.speaking:
            return self.playback.sentences
        items = reversed(self._conversation.items)
        return next((item.text[-_MAX_LAST_SAID:] for item in items if item.role == "assistant"), "")

    # What the client asks for

    def respond(
        self,
        setup: Setup,
        context: list[Item] | None = None,
        metadata: dict[str, str] | None = None,
        *,
        in_band: bool = True,
    ) -> None:
        if in_band and (active := self._answering):
            raise RequestError(
                f"Conversation already has an active response in progress: {active.id}.",
                code="conversation_already_has_active_response",
            )
        if not in_band and len(self._responses) >= MAX_RESPONSES:
            message = f"At most {MAX_RESPONSES} responses can run at once."
            raise RequestError(message, code="too_many_responses")
        if in_band:
            self._response_due, self._interrupted = False, None
        context = list(self._conversation.items) if context is None else context
        conversation = self._conversation if in_band else None
        self._responses.append(Response(self._out, setup, context, conversation, metadata))

    def cancel(self, id: str | None) -> None:
        response = next((r for r in self._responses if r.id == id), None) if id else self._answering
        if not response:
            message = "Cancellation failed: no active response found."
            raise RequestError(message, code="response_cancel_not_active")
        self.stop(response, "client_cancelled")

    def stop(self, response: Response, reason: str) -> None:
        self._responses.remove(response)
        response.cancel(reason)
        if response.reply_id:
            self._out.reply_commands.append(Drop(response.reply_id))

    def truncated(self, item: Item) -> None:
        if self._audible and item in self._audible.items:  # or else a later reply plays on
            self.playback.stop()
        self.warm()

    # What the user does

    def speech_started(self) -> None:
        self._user_speaks = True
        self._barge_in()

    def keys_started(self) -> None:
        self._user_dials = True
        self._barge_in()

    def keys_ended(self) -> None:
        self._user_dials = False
        self._response_due |= self._auto_responds

    def _barge_in(self) -> None:
        if self.setup.vad and self.setup.vad.interrupt_response:
            self._note_interruption()
            self.playback.stop()
            if response := self._answering:
                self.stop(response, "turn_detected")
        self.warm()

    def speech_paused(self, draft: Item) -> None:
        """Start on the answer to `draft`, in case the turn is over."""
        self.drop_prepared()
        items = [*self._conversation.items, draft]
        ready = not self._answering and not any(item.pending for item in items)
        if self._auto_responds and ready and draft.text:
            self._prepared = Reply(new_id("reply"), self.setup.spec(turns_of(items)), held=True)
            self._out.reply_commands.append(self._prepared)

    def speech_ended(self, *, answer: bool) -> None:
        self._user_speaks = False
        self._response_due |= answer and self._auto_responds
        if not self._response_due:
            self._interrupted = None

    # What the driver reports

    def response_of(self, reply_id: str) -> Response | None:
        return next((r for r in self._responses if r.reply_id == reply_id), None)

    def advance(self, reply_id: str, progress: Progress) -> None:
        if not (response := self.response_of(reply_id)):
            return
        if isinstance(progress, Spoken):
            self._audible = response
            self.playback.play(progress)
            if self.setup.cancels_echo and (voice := response.setup.voice):
                self.playback.reference.play(progress.audio, voice.format)
        response.advance(progress)
        if response.status != "in_progress":
            self._responses.remove(response)
            self.warm()

    def start_pending(self) -> None:
        """Start whatever has been waiting for a transcript or for its turn."""
        items = self._conversation.items
        busy = self._user_speaks or self._user_dials or self._answering
        free = self._response_due and not busy
        if free and not any(item.pending for item in items):
            self._response_due = False
            if self.setup.converses and not self._resume():
                self._answer()
        for response in self._responses:
            if not response.reply_id and not any(item.pending for item in response.context):
                response.reply_id = self._start(response)
        if not self._user_speaks and not self._response_due:
            self.drop_prepared()

    def warm(self) -> None:
        """Use the wait for the next turn to put all that comes before it in the cache."""
        if self.setup.converses and not self._answering:
            spec = self.setup.spec(turns_of(self._conversation.items))
            if spec != self._warmed:
                self._warmed = spec
                self._out.reply_commands.append(Warm(spec))

    @property
    def _answering(self) -> Response | None:
        return next((response for response in self._responses if response.conversation), None)

    @property
    def _auto_responds(self) -> bool:
        vad = self.setup.vad
        return self.setup.converses and vad is not None and vad.create_response

    def _answer(self) -> None:
        """Respond if a request is unanswered, which a noise without words does not count as."""
        turns = turns_of(self._conversation.items)
        if turns and turns[-1].messages[-1]["role"] != "assistant":
            self.respond(self.setup)

    def _note_interruption(self) -> None:
        response, answering = self._audible, self._answering
        if answering and answering.resumes and answering is not response:
            self._interrupted = self._resumed  # it is stopped again before its first sound
        elif not (response and response.conversation and response.spoken and self.speaking):
            return
        # Whatever is said over a question may be its answer.
        elif response.status != "cancelled" and not has_question(self.playback.sentences):
            complete = response.status != "in_progress"
            rest = Resumption(response.spoken, self.playback.unplayed, complete)
            self._interrupted = Interrupted(response, rest, response.items[0])

    def _resume(self) -> bool:
        """Go on with the interrupted reply if nothing has been said to it since."""
        cut, self._interrupted, items = self._interrupted, None, self._conversation.items
        if not (cut and cut.item in items and self.setup.voice):
            return False
        if not all(map(_is_backchannel, items[items.index(cut.item) + 1 :])):
            return False
        cut.item.parts[0].take_back(cut.rest.unplayed)
        own = cut.response.setup
        setup = own if own.voice and own.voice.format == self.setup.voice.format else self.setup
        self.respond(setup, cut.response.context, cut.response.metadata)
        self._responses[-1].resumes, self._resumed = cut.rest, cut
        return True

    def _start(self, response: Response) -> str:
        spec = response.setup.spec(turns_of(response.context))
        keeps_truncation = spec == self.setup.spec(turns_of(self._conversation.items))
        spec = replace(spec, resumes=response.resumes, keeps_truncation=keeps_truncation)
        if (reply := self._prepared) and reply.spec == spec:
            self._prepared = None
            self._out.reply_commands.append(Release(reply.id))
        else:
            if response.conversation:  # first, so that the new reply is the urgent one
                self.drop_prepared()
            reply = Reply(new_id("reply"), spec)
            self._out.reply_commands.append(reply)
        return reply.id

    def drop_prepared(self) -> None:
        if self._prepared:
            self._out.reply_commands.append(Drop(self._prepared.id))
            self._prepared = None


def _is_backchannel(item: Item) -> bool:
    return [part.type for part in item.parts] == ["input_audio"] and is_backchannel(item.text)
