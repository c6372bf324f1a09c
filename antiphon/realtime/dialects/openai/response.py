"""Turns the progress of one reply into OpenAI's response events."""

import dataclasses
from typing import Any

import pydantic_core

from antiphon.audio.pcm import base64_pieces
from antiphon.chat.replies import ArgumentsDelta, CallStarted, ReplyEnded, TextDelta
from antiphon.errors import EngineError
from antiphon.realtime.commands import Event, Outputs, Progress, Resumption, Spoken, new_id
from antiphon.realtime.dialects.openai.conversation import Item, ItemHistory, ItemPart
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.dialects.openai.tools.toolset import ServerTool
from antiphon.runtime.wire import describe

_AUDIO_DELTA_BYTES = 19_200  # whole samples in any format; 0.4 s of the usual one
_MAX_CHARS_PER_SECOND = 18  # characters a second


class Response:
    def __init__(
        self,
        out: Outputs,
        setup: Setup,
        context: list[Item],
        conversation: ItemHistory | None,
        metadata: dict[str, str] | None = None,
    ) -> None:
        """The reply is to `context`. Its items join `conversation`, unless it is out of band."""
        self.id = new_id("resp")
        self.setup = setup
        self.context = context
        self.conversation = conversation
        self.reply_id: str | None = None  # set once all of the context is transcribed
        self.resumes: Resumption | None = None
        self.script = ""  # fixed words, which it says in the place of the model's
        self.hidden = False  # from the model
        self.calls: list[ServerCall] = []
        self.status = "in_progress"
        self._out = out
        self.metadata = metadata
        self._after = conversation.last_id if conversation else None
        self.items: list[Item] = []
        out.emit("response.created", response=self._describe())

    def advance(self, progress: Progress) -> None:
        match progress:
            case TextDelta(text):
                self._append_text("output_text", text)
                self._out.emit("response.output_text.delta", **self._part_place, delta=text)
            case Spoken(text, audio, seconds):
                clauses, place = self._append_text("output_audio", text).clauses, self._part_place
                if text:
                    clauses.append((text, 0.0))
                    self._out.emit("response.output_audio_transcript.delta", **place, delta=text)
                clauses[-1] = clauses[-1][0], clauses[-1][1] + seconds
                audio = b"" if self.setup.capabilities.track else audio
                for delta in base64_pieces(audio, _AUDIO_DELTA_BYTES):
                    self._out.emit("response.output_audio.delta", **place, delta=delta)
            case CallStarted(id, name) if tool := self.setup.toolset.by_name.get(name):
                type = "mcp_approval_request" if tool.approver else "mcp_call"
                details = {"server_label": tool.server.label, "name": tool.listed.name}
                self._open(item := Item(type=type, call_id=id, name=name, details=details))
                self.calls.append(ServerCall(self._out, self, self._place, item, tool))
            case CallStarted(id, name):
                self._open(Item(type="function_call", call_id=id, name=name))
            case ArgumentsDelta(text):
                self.items[-1].payload += text
                self._emit_about_call("delta", delta=text)
            case ReplyEnded(finish_reason="length"):
                self._end("incomplete", {"reason": "max_output_tokens"}, progress)
            case ReplyEnded(finish_reason="content_filter"):
                self._end("incomplete", {"reason": "content_filter"}, progress)
            case ReplyEnded(finish_reason="abort"):
                self.advance(EngineError("The server aborted the reply."))
            case ReplyEnded():
                self._end("completed", None, progress)
            case Exception():
                self._end("failed", {"error": describe(progress)[1]})

    @property
    def spoken(self) -> str:
        """The text of this response and of those it resumes, or "" unless it has only spoken."""
        if len(self.items) != 1 or not self.items[0].parts or not self.setup.voice:
            return ""
        earlier = self.resumes.text.removesuffix(self.resumes.unplayed) if self.resumes else ""
        return f"{earlier} {self.items[0].parts[0].text}".strip()

    def cancel(self, reason: str) -> None:
        for part in self.items[-1].parts if self.items else ():
            if part.clauses:  # the last may not have been synthesised to its end
                text, seconds = part.clauses[-1]
                minimum = len(text) / _MAX_CHARS_PER_SECOND / self.setup.settings.audio.output.speed
                part.clauses[-1] = text, max(seconds, minimum)
        self._end("cancelled", {"reason": reason})

    def _append_text(self, type: str, text: str) -> ItemPart:
        if not self.items or self.items[-1].type != "message":
            self._open(Item(role="assistant", hidden=self.hidden))
            self.items[-1].parts.append(ItemPart(type))
            self._emit_part("added")
        part = self.items[-1].parts[0]
        part.text = (part.text or "") + text
        return part

    def _open(self, item: Item) -> None:
        self._close("completed")
        item.status = "in_progress"
        self.items.append(item)
        self._out.emit("response.output_item.added", **self._place, item=item.describe())
        if self.conversation:
            # Right after what it answers, whatever the user has said since.
            self.conversation.insert(item, self._after)
            self.conversation.announce("added", item)
            self._after = item.id

    def _close(self, status: str) -> None:
        if not self.items:
            return
        item, place = self.items[-1], self._part_place
        item.status = status
        if item.type == "message":
            part = item.parts[0]
            if part.type == "output_text":
                self._out.emit("response.output_text.done", **place, text=part.text)
            else:
                self._out.emit("response.output_audio.done", **place)
                self._out.emit(
                    "response.output_audio_transcript.done", **place, transcript=part.text
                )
            self._emit_part("done")
        elif status == "completed":  # clients run the tool on this event
            item.payload = item.payload or "{}"
            self._emit_about_call("done", arguments=item.payload)
        if item.type.startswith("mcp_"):  # it is done once the server has dealt with it
            return
        if self.conversation:
            self.conversation.announce("done", item)
        self._out.emit("response.output_item.done", **self._place, item=item.describe())

    def _end(self, status: str, details: Event | None, ended: ReplyEnded | None = None) -> None:
        self._close("completed" if status == "completed" else "incomplete")
        self.status = status
        outcome = {
            "status_details": details and {"type": status, **details},
            "usage": _usage(ended or ReplyEnded(status, 0, 0)),
        }
        self._out.emit("response.done", response=self._describe() | outcome)

    def _emit_part(self, stage: str) -> None:
        part = self.items[-1].parts[0]
        shown = part.describe() | {"type": part.type.removeprefix("output_")}
        self._out.emit(f"response.content_part.{stage}", **self._part_place, part=shown)

    def _emit_about_call(self, stage: str, **fields: Any) -> None:
        call = self.items[-1]
        fields |= self._place | {"item_id": call.id}
        if call.type == "function_call":
            fields |= {"call_id": call.call_id} | ({"name": call.name} if stage == "done" else {})
        if call.type != "mcp_approval_request":
            self._out.emit(f"response.{call.type}_arguments.{stage}", **fields)

    @property
    def _place(self) -> Event:
        return {"response_id": self.id, "output_index": len(self.items) - 1}

    @property
    def _part_place(self) -> Event:
        return self._place | {"item_id": self.items[-1].id, "content_index": 0}

    def _describe(self) -> Event:
        settings, voice = self.setup.settings, self.setup.voice
        output = settings.audio.output
        response: Event = {
            "id": self.id,
            "object": "realtime.response",
            "status": self.status,
            "status_details": None,
            "output": [item.describe() for item in self.items],
            "conversation_id": self.conversation and self.conversation.id,
            "output_modalities": ["audio" if voice else "text"],
            "max_output_tokens": settings.max_output_tokens,
            "usage": None,
            "metadata": self.metadata,
        }
        if voice:
            name = voice.name or self.setup.capabilities.voice(None)
            sound = {"format": output.format.model_dump(), "voice": name}
            response["audio"] = {"output": sound}
        return response


@dataclasses.dataclass(eq=False)
class ServerCall:
    """A call that the server runs, or its request for approval. It outlives its response."""

    out: Outputs
    response: Response
    place: Event  # in the response's output
    item: Item
    tool: ServerTool

    @property
    def arguments(self) -> dict[str, Any] | None:
        try:
            arguments = pydantic_core.from_json(self.item.payload, allow_inf_nan=False)
        except ValueError:
            return None
        return arguments if isinstance(arguments, dict) else None

    @property
    def goes_on(self) -> bool:
        """Whether the server answers its result. A client with calls of its own asks for that."""
        response = self.response
        has_others = any(item.type == "function_call" for item in response.items)
        return bool(response.conversation and response.setup.goes_on and not has_others)

    def is_same(self, other: "ServerCall") -> bool:
        return self.tool[:2] == other.tool[:2] and self.arguments == other.arguments

    def approved(self) -> "ServerCall":
        """Return the call that this request was for, which takes its place for the model."""
        request, details = self.item, self.item.details | {"approval_request_id": self.item.id}
        item = dataclasses.replace(
            request, id=new_id("item"), type="mcp_call", details=details, result=None
        )
        request.hidden = True
        self.response.items.append(item)
        place = self.place | {"output_index": len(self.response.items) - 1}
        self.out.emit("response.output_item.added", **place, item=item.describe())
        if conversation := self.response.conversation:
            conversation.insert(item)
            conversation.announce("added", item)
        return dataclasses.replace(self, place=place, item=item)

    def emit(self, stage: str) -> None:
        index = self.place["output_index"]
        self.out.emit(f"response.mcp_call.{stage}", item_id=self.item.id, output_index=index)

    def announce_done(self) -> None:
        if self.response.conversation:
            self.response.conversation.announce("done", self.item)
        self.out.emit("response.output_item.done", **self.place, item=self.item.describe())


def _usage(ended: ReplyEnded) -> Event:
    """Describe the token usage. No token is audio, since the model reads and writes text."""
    prompt, completion, cached = ended.prompt_tokens, ended.completion_tokens, ended.cached_tokens
    return {
        "total_tokens": prompt + completion,
        "input_tokens": prompt,
        "output_tokens": completion,
        "input_token_details": {
            "text_tokens": prompt,
            "audio_tokens": 0,
            "cached_tokens": cached,
            "cached_tokens_details": {"text_tokens": cached, "audio_tokens": 0},
        },
        "output_token_details": {"text_tokens": completion, "audio_tokens": 0},
    }
