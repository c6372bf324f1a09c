"""Turn taking: when a response starts, and what cuts it short."""

from collections.abc import Callable

from antiphon.agents.phrases import phrases_for
from antiphon.asr.expectation import NO_EXPECTATION, Expectation, expected_after
from antiphon.chat.replies import NO_RESULT
from antiphon.errors import RequestError
from antiphon.realtime.commands import (
    Drop,
    Outputs,
    Progress,
    Spoken,
)
from antiphon.realtime.dialects.openai.conversation import Item, ItemHistory, turns_of
from antiphon.realtime.dialects.openai.playback import Playback
from antiphon.realtime.dialects.openai.replies import Replies
from antiphon.realtime.dialects.openai.response import Response
from antiphon.realtime.dialects.openai.resumption import Resumer
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.dialects.openai.tools.calls import ToolCalls

MAX_RESPONSES = 16  # at once; all but one are out of band
_MAX_LAST_SAID = 200  # characters


class Agent:
    """Decides when a session responds. Call `start_pending` after anything has changed."""

    def __init__(
        self, out: Outputs, conversation: ItemHistory, setup: Setup, has_played: Callable[[], bool]
    ) -> None:
        self.setup = setup
        self.playback = Playback()
        self.stated: Expectation | None = None  # by the client, for the next turn
        self.tools = ToolCalls(out, conversation, self.playback)
        self.replies = Replies(out)
        self._resumer = Resumer(self.playback)
        self._has_played = has_played
        self._out = out
        self._conversation = conversation
        self._responses: list[Response] = []
        self._user_speaks = self._user_dials = False
        self._response_due = False
        self._deferred: tuple[Setup, dict[str, str] | None] | None = None  # a client's request
        self._follow_up: Response | None = None  # to a result, which no client has asked for
        self._audible: Response | None = None  # the latest that has made a sound

    @property
    def waiting(self) -> bool:
        """Whether it is the user's turn, and they have not taken it."""
        busy = self._user_speaks or self._user_dials or self._response_due or self._answering
        return not (busy or self.playback.playing or self.tools.running)

    @property
    def speaking(self) -> bool:
        return self.playback.playing or self._audible in self._responses

    @property
    def expected(self) -> Expectation:
        """The answer that the client has stated, or else the one to what the user last heard."""
        if self.stated or not self.setup.converses:
            return self.stated or NO_EXPECTATION
        items = reversed(self._conversation.items)
        said = (item.text[-_MAX_LAST_SAID:] for item in items if item.role == "assistant")
        last, before = next(said, ""), next(said, "")
        return expected_after(self.playback.sentences if self.speaking else last, before)

    @property
    def setups(self) -> list[Setup]:
        """The settings of the session and of its responses, if it has any use for tools."""
        return [self.setup, *(each.setup for each in self._responses)] * self.setup.converses

    # What the client asks for

    def request(self, setup: Setup, metadata: dict[str, str] | None) -> None:
        """Answer the conversation for a client, once the server's own calls and words are over."""
        active = self._answering
        if active and active is self._follow_up:  # OpenAI's clients ask for what comes unasked here
            self._follow_up = None
            is_current = set(self._conversation.items) <= {*active.context, *active.items}
            if setup is self.setup and is_current and not metadata:
                return
            self.stop(active, "client_cancelled")
        if active.script if active else self.tools.busy:
            self._deferred = setup, metadata
        else:
            self.respond(setup, None, metadata)

    def say(self, words: str, *, hidden: bool = False) -> Response:
        """Say fixed words, without the chat model."""
        response = Response(self._out, self.setup, [], self._conversation)
        response.script, response.hidden = words, hidden
        self._responses.append(response)
        return response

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
            self._response_due, self._deferred = False, None
            self._resumer.forget()
            self.tools.on_model_start()
        context = list(self._conversation.items) if context is None else context
        conversation = self._conversation if in_band else None
        self._responses.append(Response(self._out, setup, context, conversation, metadata))

    def cancel(self, id: str | None) -> None:
        response = next((r for r in self._responses if r.id == id), None) if id else self._answering
        if self._deferred and not id:
            self._deferred = None
            if not response:
                return
        if not response:
            message = "Cancellation failed: no active response found."
            raise RequestError(message, code="response_cancel_not_active")
        self.stop(response, "client_cancelled")

    def stop(self, response: Response, reason: str) -> None:
        self._responses.remove(response)
        response.cancel(reason)
        self.tools.take(response)
        if response.reply_id:
            self._out.reply_commands.append(Drop(response.reply_id))

    def truncated(self, item: Item) -> None:
        if self._audible and item in self._audible.items:  # or else a later reply plays on
            self.tools.on_interruption(under_way=False, stops=False)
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
        stops = bool(self.setup.vad and self.setup.vad.interrupt_response)
        self.tools.on_interruption(under_way=bool(self._answering), stops=stops)
        if stops:
            # Whatever is said over a question may be its answer.
            audible = self._audible if self.speaking and not self.expected.asked else None
            self._resumer.note(
                audible, self._answering, is_audible=self._answering is self._audible
            )
            self.playback.stop()
            if response := self._answering:
                self.stop(response, "turn_detected")
        self.warm()

    def speech_paused(self, draft: Item) -> None:
        """Start on the answer to `draft`, in case the turn is over."""
        self.replies.drop_prepared()
        items = [*self._conversation.items, draft]
        ready = not self._answering and not any(item.pending for item in items)
        if self._auto_responds and ready and draft.text and not self.tools.busy:
            self.replies.prepare(self.setup.spec(turns_of(items)))

    def speech_ended(self, *, answer: bool) -> None:
        self._user_speaks = False
        self._response_due |= answer and self._auto_responds
        if not self._response_due:
            self._resumer.forget()

    # What the driver reports

    def response_of(self, reply_id: str) -> Response | None:
        return next((r for r in self._responses if r.reply_id == reply_id), None)

    def advance(self, reply_id: str, progress: Progress) -> None:
        if not (response := self.response_of(reply_id)):
            return
        if isinstance(progress, Spoken):
            self._audible = response
            self.playback.play(progress)
            reference = self.playback.reference if self.setup.cancels_echo else None
            for copy in filter(None, [reference, self.playback.recording]):
                if voice := response.setup.voice:
                    copy.play(progress.audio, voice.format)
        response.advance(progress)
        if response.status != "in_progress":
            self._responses.remove(response)
            self.tools.take(response)
            self.warm()

    def start_pending(self) -> None:
        """Start whatever has been waiting for a transcript or for its turn."""
        items = self._conversation.items
        busy = self._user_speaks or self._user_dials or self._answering
        is_owed = self._response_due or self._deferred or self.tools.results_due or self.tools.busy
        if is_owed and not busy and not any(item.pending for item in items):
            self._take_turn()
        for response in self._responses:
            lacks_tools = response.setup.toolset.unlisted and not response.script
            if not (response.reply_id or lacks_tools or any(i.pending for i in response.context)):
                response.reply_id = self.replies.start(response, self.setup.spec(turns_of(items)))
        if not self._user_speaks and not self._response_due:
            self.replies.drop_prepared()

    def warm(self) -> None:
        """Use the wait for the next turn to put all that comes before it in the cache."""
        if self.setup.converses and not (self._answering or self.tools.busy):
            self.replies.warm(self.setup.spec(turns_of(self._conversation.items)))

    @property
    def _answering(self) -> Response | None:
        return next((response for response in self._responses if response.conversation), None)

    @property
    def _auto_responds(self) -> bool:
        vad = self.setup.vad
        return self.setup.converses and vad is not None and vad.create_response

    def _take_turn(self) -> None:
        setup, tools = self.setup, self.tools
        if tools.busy:
            heard = (p.language for i in reversed(self._conversation.items) for p in i.parts)
            phrases = phrases_for(setup.stream_config.language or next(filter(None, heard), None))
            words, is_question = tools.advance(
                phrases._replace(**setup.options.phrases),
                has_played=self._has_played(),
                is_asked=self._response_due,
            )
            tools.results_due |= self._response_due and tools.running  # and answers the turn too
            self._response_due = False
            if words:  # which the model would imitate, and then ask for a yes by itself
                response = self.say(words, hidden=True)
                if is_question:
                    tools.confirmation.question = response
            if tools.busy:
                return
        if self._deferred:
            self.respond(self._deferred[0], None, self._deferred[1])
        elif tools.results_due and setup.converses:
            choice = "none" if tools.count >= setup.options.max_tool_calls else "auto"
            keeps = setup.settings.tool_choice in (choice, "none")
            self.respond(setup if keeps else setup.overridden({"tool_choice": choice}))
            self._follow_up = self._answering
        elif self._response_due:
            self._response_due = False
            if setup.converses and not self._resume():
                self._answer()

    def _answer(self) -> None:
        """Respond if a request is unanswered, which a noise without words does not count as."""
        turns = turns_of(self._conversation.items)
        last = turns[-1].messages[-1] if turns else None
        if last and last["role"] != "assistant" and last["content"] != NO_RESULT:
            self.respond(self.setup)

    def _resume(self) -> bool:
        """Go on with the interrupted reply if nothing has been said to it since."""
        voice = self.setup.voice
        if not (voice and (cut := self._resumer.take(self._conversation.items))):
            return False
        own = cut.response.setup
        setup = own if own.voice and own.voice.format == voice.format else self.setup
        self.respond(setup, cut.response.context, cut.response.metadata)
        self._responses[-1].resumes = cut.rest
        return True
