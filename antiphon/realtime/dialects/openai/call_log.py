"""Gathers what a session's record will hold, which outlasts the conversation's own memory."""

import time
from typing import Any

from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.realtime.commands import Event, KeepRecord, Outputs, PcmFormat, RecordSound
from antiphon.realtime.dialects.openai.conversation import Item
from antiphon.realtime.dialects.openai.playback import Playback
from antiphon.realtime.dialects.openai.reference import EchoReference
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.dialects.openai.tools.calls import DECLINED

_MAX_CHARS = 2**22
_MAX_GAP_SECONDS = 60.0


class CallLog:
    def __init__(self, out: Outputs, setup: Setup, playback: Playback, ids: Event) -> None:
        assert setup.options.records
        self._out = out
        self._playback, self._started, self._ended = playback, time.time(), 0.0
        self._items: list[tuple[float, Item]] = []  # each with the time of its start
        self._size = 0
        self._redact: set[str] = set()
        self.follow(setup)
        playback.recording = EchoReference() if setup.options.records.audio else None
        out.tool_commands.append(KeepRecord(lambda: ids | self._record()))

    def follow(self, setup: Setup) -> None:
        """Take the session's latest settings. What was once to be redacted stays so."""
        assert setup.options.records
        self._setup = setup
        self._redact.update(setup.options.records.redact, setup.stream_config.redact)

    def add(self, item: Item) -> None:
        self._size += self._items[-1][1].size if self._items else 0  # as it has been filled by now
        if self._size <= _MAX_CHARS:
            wait = self._playback.remaining if item.role == "assistant" else 0.0
            self._items.append((time.time() + wait, item))

    def add_sound(self, audio: bytes, format: PcmFormat) -> None:
        if recording := self._playback.recording:
            played = recording.advance(format.seconds(audio))
            self._out.tool_commands.append(RecordSound(audio, format, played))

    def add_silence(self, seconds: float) -> None:
        if self._playback.recording:
            samples = round(min(seconds, _MAX_GAP_SECONDS) * SAMPLE_RATE)
            self.add_sound(bytes(2 * samples), PcmFormat(SAMPLE_RATE))

    def close(self) -> None:
        """Note the end of the session, and cut short what had not been played by then."""
        if self._ended:
            return
        self._ended, unplayed = time.time(), self._playback.remaining
        for part in (part for _, item in reversed(self._items) for part in item.parts):
            if part.clauses and part.played is None and unplayed > 0:
                part.played = max(0.0, part.seconds - unplayed)
                unplayed -= part.seconds

    def _record(self) -> Event:
        self.close()
        setup, items = self._setup, [item for _, item in self._items]
        outputs = {i.call_id: i.payload for i in items if i.type == "function_call_output"}
        approvals = {i.details["approval_request_id"]: i for i in items if "approve" in i.details}
        turns, calls, language = [], [], setup.stream_config.language or "en"
        for start, item in self._items:
            language = next((part.language for part in item.parts if part.language), language)
            start, end, entry = item.started or start, item.ended or start, None
            if item.type == "message" and any(part.text for part in item.parts):
                if (part := item.parts[0]).clauses:
                    end = start + (part.seconds if part.played is None else part.played)
                is_cut = item.status != "completed" or any(p.words != p.text for p in item.parts)
                turns.append(entry := {"role": item.role, "text": item.text, "interrupted": is_cut})
            elif item.call_id and item.type != "function_call_output":
                answer = approvals.get(item.id)
                if not (answer and answer.details["approve"]):  # or else its call follows
                    calls.append(entry := _call(item, bool(answer), outputs.get(item.call_id)))
            if entry:
                entry |= {
                    "language": language,
                    "start": self._since(start),
                    "end": self._since(end),
                }
        return {
            "agent": setup.agent and setup.agent.id,
            "variables": setup.variables,
            "started_at": round(self._started, 3),
            "seconds": self._since(self._ended),
            "redact": sorted(self._redact),
            "complete": self._size <= _MAX_CHARS,
            "turns": turns,
            "tool_calls": calls,
        }

    def _since(self, moment: float) -> float:
        return round(max(0.0, moment - self._started), 3)


def _call(item: Item, is_answered: bool, output: str | None) -> dict[str, Any]:
    error = item.details.get("error")
    if item.type == "function_call":
        status = "unanswered" if output is None else "completed"
    elif item.type == "mcp_approval_request":
        is_declined = (item.result or "").startswith(DECLINED)
        status = "declined" if is_declined else "not_run" if is_answered else "unconfirmed"
    else:
        status = "not_run" if not item.started else "failed" if error else "completed"
    return {
        "server_label": item.details.get("server_label"),
        "name": item.details.get("name", item.name),
        "arguments": item.payload,
        "status": status,
        "confirmed": "approval_request_id" in item.details,
        "output": item.details.get("output", output),
        "error": error and error["message"],
    }
