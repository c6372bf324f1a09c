"""A session does no I/O. It picks a dialect by the first distinctive event, and feeds it frames."""

from collections.abc import Sequence

import pydantic_core

from antiphon.errors import RequestError, explained
from antiphon.realtime.commands import Event, Outputs
from antiphon.realtime.dialect import Dialect
from antiphon.runtime.wire import check_values


class Session:
    def __init__(self, out: Outputs, dialects: Sequence[Dialect], presumed: Dialect) -> None:
        self.out, self.dialect = out, presumed
        self._candidates = dialects  # none once the choice is made

    def receive(self, frame: str | bytes) -> None:
        """Handle a frame. Whatever is wrong with it, the client is told and the session goes on."""
        event: Event = {}
        try:
            if isinstance(frame, bytes):
                self.dialect.receive_binary(frame)
                return
            event = _json_object(frame)
            buffered = self._choose(event) if isinstance(event.get("type"), str) else b""
            # An update says how to read the audio; any other event acts on it.
            if buffered and event["type"] != "session.update":
                self.dialect.append(buffered)
                buffered = b""
            try:
                self.dialect.receive(event)
            finally:
                if buffered:
                    self.dialect.append(buffered)
        except Exception as error:
            self.dialect.refuse(explained(error, "A realtime event failed"), event)

    def _choose(self, event: Event) -> bytes:
        """Choose the dialect if the event decides it. Returns the audio buffered before."""
        presumed = self.dialect
        claimant = next((each for each in self._candidates if each.claims(event)), None)
        if claimant or not presumed.defers_choice(event):
            self.dialect, self._candidates = claimant or presumed, ()
        return b"" if self.dialect is presumed else presumed.take_buffered_audio()


def _json_object(frame: str) -> Event:
    check_values(frame)
    try:
        event = pydantic_core.from_json(frame, allow_inf_nan=False)
    except ValueError as error:
        raise RequestError(f"Invalid JSON: {error}.", code="invalid_json") from None
    if not isinstance(event, dict):
        raise RequestError("An event must be a JSON object.", code="invalid_json")
    return event
