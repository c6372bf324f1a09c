"""The calls that the server runs itself: when each may start, and what is said around it."""

import time
from collections import deque

from antiphon.agents.file import BUILT_IN, HANG_UP
from antiphon.agents.mcp_servers import ToolResult
from antiphon.agents.phrases import Phrases
from antiphon.errors import RequestError
from antiphon.realtime.commands import CallTool, HangUp, Outputs, SetTimer, Transfer, new_id
from antiphon.realtime.dialects.openai.conversation import Item, ItemHistory
from antiphon.realtime.dialects.openai.playback import Playback
from antiphon.realtime.dialects.openai.response import Response, ServerCall
from antiphon.realtime.dialects.openai.tools.confirmation import TAIL_SECONDS, Confirmation

_SLOW_SECONDS = 1.0  # after which the caller is asked to wait
_GRACE_SECONDS = 2.0  # beyond a goodbye's length, for a client whose playback cannot be followed
# The chat model's checks know a failure by this word, and a final one by "Do not retry".
_ERROR = "Error: "
_AWAITED = f"{_ERROR}Not run yet, as it awaits approval. Do not retry."
DECLINED = f"{_ERROR}Not run, because the user did not confirm it. Do not retry until they ask."
_REPEATED = "This call has already been run, and was not run again. Its result was: "


class ToolCalls:
    """Only a completed response starts a call, and nothing stops one. They run one at a time."""

    def __init__(self, out: Outputs, conversation: ItemHistory, playback: Playback) -> None:
        self._out, self._conversation, self._playback = out, conversation, playback
        self.results_due = False  # whether the model has a result to tell
        self.count = 0  # of calls since the user's last turn
        self.confirmation = Confirmation()
        self._turn: Item | None = None
        self._queue: deque[ServerCall] = deque()  # the first is running
        self._awaiting: dict[str, ServerCall] = {}  # by the id of the request for approval
        self._is_closed = False
        self._leaving: ServerCall | None = None  # a built-in call that waits for the goodbye
        self._has_said_goodbye = False
        self._timer, self._is_late = "", False
        self._was_cut = False  # whether the user has spoken over something that they should hear
        self._untold: list[ServerCall] = []  # that ran, though the user may not know
        self._guarded: list[ServerCall] = []  # those of them that an interruption has followed

    @property
    def running(self) -> bool:
        return bool(self._queue or self._leaving)

    @property
    def busy(self) -> bool:
        """Whether the model must wait, as whatever it said would lack a result."""
        return self.running or bool(self._to_confirm)

    @property
    def _to_confirm(self) -> list[ServerCall]:
        calls = self._awaiting.values()
        return [c for c in calls if c.tool.approver == "caller" and c.response.conversation]

    # What the model does

    def on_model_start(self) -> None:
        """Note that the model is about to answer the conversation as it now stands."""
        items = reversed(self._conversation.items)
        turn = next((item for item in items if item.role in ("user", "system")), None)
        if self._was_cut:
            self._guarded = list(self._untold)
        elif turn is not self._turn and not self.results_due:
            self._untold, self._guarded = [], []
        if turn is not self._turn:
            self._turn, self.count = turn, 0
        self._was_cut = self.results_due = False

    def take(self, response: Response) -> None:
        """Take the calls of a response that has ended."""
        options, awaits = response.setup.options, False
        self._was_cut |= bool(response.conversation) and response.status != "completed"
        for call in response.calls:
            self.count += 1
            earlier = next((each for each in self._guarded if each.is_same(call)), None)
            if response.status != "completed" or self._is_closed:
                call.item.hidden = True
                self._refuse(call, "Not run, as its response did not complete.", tell=False)
            elif self.count > options.max_tool_calls:
                too_many = "Not run, after too many calls in a row. Do not retry, but answer now."
                self._refuse(call, too_many, tell=response.setup.settings.tool_choice != "none")
            elif call.arguments is None:
                self._refuse(call, "Not run, as its arguments are not a JSON object.")
            elif earlier:
                self._refuse(call, told := _REPEATED + str(earlier.item.result))
                if "output" in earlier.item.details:  # it is done, so this is no error
                    call.item.result = told
            elif call.tool.approver:
                call.item.result, awaits, self.confirmation.question = _AWAITED, True, None
                self._awaiting[call.item.id] = call
                call.announce_done()
            elif awaits or (call.tool.server is BUILT_IN and len(response.calls) > 1):
                self._refuse(call, "Not run. Call it again once the other calls have results.")
            else:
                self._enqueue(call)
        for old in list(self._awaiting.values())[: -options.max_tool_calls]:
            self._decide(old, approve=False, reason="Newer requests have replaced it.", tell=False)

    # What the user and the client do

    def on_interruption(self, *, under_way: bool, stops: bool = True) -> None:
        """Note that the user or the client has cut in, perhaps on a response `under_way`."""
        if under_way or self.running or self._playback.remaining > TAIL_SECONDS:
            self._was_cut = self.confirmation.was_cut = True
        if stops and (call := self._leaving):
            self._leaving = None
            self._finish(call, ToolResult("Not done, as the user spoke again.", failed=True))

    def answer(self, id: str, request_id: str, *, approve: bool, reason: str | None) -> None:
        if not (call := self._awaiting.get(request_id)):
            message = f"No request for approval {request_id!r} is open."
            raise RequestError(message, code="invalid_value", param="item.approval_request_id")
        self._decide(call, approve=approve, reason=reason, id=id)

    def advance(self, phrases: Phrases, *, has_played: bool, is_asked: bool) -> tuple[str, bool]:
        """Go on while nobody has the floor. Returns any words to say, and if they are a read-back.

        The user `is_asked` to wait again if they have spoken in the meantime.
        """
        if call := self._leaving:
            return self._leave(call, phrases, has_played=has_played), False
        if not self._queue:
            return self._confirm(phrases), True
        if (self._is_late or is_asked) and has_played and self._queue[0].tool.server != BUILT_IN:
            self._timer, self._is_late = "", False
            return phrases.one_moment, False
        return "", False

    def _confirm(self, phrases: Phrases) -> str:
        """Act on the user's answer to the calls that await one, or return their read-back."""
        if not (calls := self._to_confirm):
            return ""
        verdict = self.confirmation.judge(calls, self._conversation.items, phrases)
        for call in calls if verdict in ("approve", "decline") else ():
            self._decide(call, approve=verdict == "approve")
        return self.confirmation.ask(calls, phrases) if verdict == "ask" else ""

    def _decide(
        self,
        call: ServerCall,
        *,
        approve: bool,
        reason: str | None = None,
        id: str | None = None,
        tell: bool = True,
    ) -> None:
        request = self._awaiting.pop(call.item.id).item
        if not self._to_confirm:
            self.confirmation = Confirmation()
        details = {"approval_request_id": request.id, "approve": approve, "reason": reason}
        answer = Item(id=id or new_id("item"), type="mcp_approval_response", details=details)
        self._conversation.add(answer)
        if approve:
            self._enqueue(call.approved())
        else:
            request.result = f"{DECLINED} {reason or ''}".strip()
            self.results_due |= tell and call.goes_on

    def _leave(self, call: ServerCall, phrases: Phrases, *, has_played: bool) -> str:
        goodbye = phrases.goodbye if call.tool.listed.name == HANG_UP else phrases.transfer
        if goodbye and not self._has_said_goodbye:
            self._has_said_goodbye = True
            return goodbye
        if has_played or self._is_late:
            self._leaving = None
            self._run_in_turn(call)
        elif not self._timer:
            self._start_timer(self._playback.remaining + _GRACE_SECONDS)
        return ""

    # Running

    def _enqueue(self, call: ServerCall) -> None:
        if call.tool.server is not BUILT_IN:
            self._run_in_turn(call)
        elif self._leaving or not (call.tool.listed.name == HANG_UP or _destination(call)):
            self._refuse(call, "Not done. There is no such destination, or the call is ending.")
        else:
            self._leaving, self._timer, self._is_late = call, "", False
            self._has_said_goodbye = any(item.text.strip() for item in call.response.items)

    def _run_in_turn(self, call: ServerCall) -> None:
        self._queue.append(call)
        if len(self._queue) == 1:
            self._run(call)

    def _run(self, call: ServerCall) -> None:
        setup, item, commands = call.response.setup, call.item, self._out.tool_commands
        item.started, seconds = time.time(), setup.options.tool_timeout_seconds
        call.emit("in_progress")
        if not call.response.conversation:
            self._conversation.log(item)
        if call.tool.server is not BUILT_IN:
            name, arguments = call.tool.listed.name, call.arguments or {}
            variables = setup.variables
            commands.append(
                CallTool(item.id, call.tool.server, name, arguments, variables, seconds)
            )
            if not call.tool.listed.read_only:
                self._untold = [*self._untold[-setup.options.max_tool_calls :], call]
            if call.goes_on:
                self._start_timer(_SLOW_SECONDS)
        elif uri := _destination(call):
            commands.append(Transfer(item.id, uri, seconds))
        else:
            self._finish(call, ToolResult("The call has ended."))
            commands.append(HangUp())

    def _start_timer(self, seconds: float) -> None:
        self._timer, self._is_late = new_id("timer"), False
        self._out.tool_commands.append(SetTimer(self._timer, seconds))

    def on_timer(self, id: str) -> None:
        self._is_late |= id == self._timer

    def on_result(self, result: ToolResult) -> None:
        call = self._queue.popleft()
        self._finish(call, result)
        self.results_due |= call.goes_on and (result.failed or call.tool.server is not BUILT_IN)
        self._timer, self._is_late = "", False
        if self._queue:
            self._run(self._queue[0])

    def close(self) -> None:
        """Give up all but the call that is running, whose result is still to come."""
        unstarted = [*list(self._queue)[1:], *filter(None, [self._leaving])]
        self._queue, self._leaving, self._is_closed = deque(list(self._queue)[:1]), None, True
        self._awaiting.clear()
        for call in unstarted:
            self._refuse(call, "Not run, as the session ended first.", tell=False)

    def _refuse(self, call: ServerCall, why: str, *, tell: bool = True) -> None:
        self.results_due |= tell and call.goes_on
        if call.item.type == "mcp_call":
            self._finish(call, ToolResult(why, failed=True))
        else:
            call.announce_done()
            self._awaiting[call.item.id] = call
            self._decide(call, approve=False, reason=why, tell=False)
            call.item.result = _ERROR + why

    def _finish(self, call: ServerCall, result: ToolResult) -> None:
        item, (text, failed, code) = call.item, result
        item.result, item.ended = text, item.started and time.time()
        if failed:
            kind = {"type": "protocol_error", "code": code} if code else {}
            item.details["error"] = {"type": "tool_execution_error", "message": text} | kind
            item.result = _ERROR + text
        else:
            item.details["output"] = text
        call.emit("failed" if failed else "completed")
        call.announce_done()


def _destination(call: ServerCall) -> str | None:
    agent, name = call.response.setup.agent, str((call.arguments or {}).get("destination"))
    return agent.destinations.get(name) if agent and call.tool.listed.name != HANG_UP else None
