"""Checks and carries out a client's requests about items and responses."""

from antiphon.errors import RequestError
from antiphon.realtime.commands import (
    Event,
    Outputs,
    new_id,
)
from antiphon.realtime.dialects.openai import client_events
from antiphon.realtime.dialects.openai.agent import Agent
from antiphon.realtime.dialects.openai.conversation import Item, ItemHistory, ItemPart
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.dialects.openai.transcripts import InputTranscript
from antiphon.realtime.dialects.openai.user_audio import UserAudio
from antiphon.realtime.dialects.shapes import decode_audio
from antiphon.runtime.wire import dumps, parse


class ClientRequests:
    def __init__(
        self,
        out: Outputs,
        conversation: ItemHistory,
        agent: Agent,
        audio: UserAudio,
        max_chars: int,
    ) -> None:
        self._out, self._conversation, self._agent = out, conversation, agent
        self._audio, self._max_chars = audio, max_chars

    @property
    def _setup(self) -> Setup:
        return self._agent.setup

    def create_item(self, event: Event) -> None:
        request = parse(client_events.ItemCreate, event)
        new, after, conversation = request.item, request.previous_item_id, self._conversation
        if new.id and (new.id == "root" or conversation.find(new.id)):
            message = f"The conversation already has an item {new.id!r}."
            raise RequestError(message, code="item_create_duplicate_item_id", param="item.id")
        if after not in (None, "root"):
            conversation.require(str(after), "invalid_value", "previous_item_id")
        calls = [item.call_id for item in conversation.items if item.type == "function_call"]
        if new.type == "function_call_output" and new.call_id not in calls:
            message = f"The conversation has no function call {new.call_id!r}."
            raise RequestError(message, code="invalid_tool_call_id", param="item.call_id")
        if new.type == "mcp_approval_response":
            id, request_id = new.id or new_id("item"), str(new.approval_request_id)
            self._agent.tools.answer(id, request_id, approve=bool(new.approve), reason=new.reason)
            return
        item, clips = self._item_of(new)
        conversation.add(item, after)
        self._audio.transcribe(clips, shown=True)

    def retrieve_item(self, event: Event) -> None:
        id = parse(client_events.ItemNamed, event).item_id
        item = self._conversation.require(id, "item_retrieve_invalid_item_id")
        self._out.emit("conversation.item.retrieved", item=item.describe())

    def delete_item(self, event: Event) -> None:
        id = parse(client_events.ItemNamed, event).item_id
        self._conversation.items.remove(
            self._conversation.require(id, "item_delete_invalid_item_id")
        )
        self._out.emit("conversation.item.deleted", item_id=id)

    def truncate_item(self, event: Event) -> None:
        request = parse(client_events.ItemTruncate, event)
        item = self._conversation.require(request.item_id, "item_truncate_invalid_item_id")
        if not item.parts or not (part := item.parts[0]).clauses:
            message = "Only an item that the assistant has spoken can be truncated."
            raise RequestError(message, code="unsupported_content_type", param="item_id")
        played = request.audio_end_ms / 1e3
        part.played = played if part.played is None else min(played, part.played)
        self._out.emit("conversation.item.truncated", **request.model_dump())
        self._agent.truncated(item)

    def create_response(self, event: Event) -> None:
        if not self._setup.converses:
            message = "A transcription session makes no responses. Set its type to realtime."
            raise RequestError(message, code="invalid_value", param="type")
        given = event.get("response") or {}
        options = parse(client_events.ResponseOptions, given)
        if options.conversation == "none" and given.get("tools") is None:
            # A response that the user knows nothing of must not act for them, unless it is told to.
            tools = self._setup.chosen.get("tools", [])
            given = given | {"tools": [tool for tool in tools if tool.get("type") != "mcp"]}
        setup = self._setup.overridden(given)
        setup.check_tool_choice()
        context, clips = [], []
        for new in options.input or ():
            if new.type == "item_reference":
                context.append(self._conversation.require(str(new.id), "invalid_value", "input"))
            else:
                item, more = self._item_of(new)
                context.append(item)
                clips += more
        size = sum(item.size for item in context) + len(dumps([setup.chosen, options.metadata]))
        self.check_size(size // 2, "response")  # it may hold a conversation and a session
        in_band, has_input = options.conversation == "auto", options.input is not None
        if in_band and not has_input:
            self._agent.request(setup, options.metadata)
        else:
            self._agent.respond(
                setup, context if has_input else None, options.metadata, in_band=in_band
            )
        self._audio.transcribe(clips, shown=False)

    def cancel_response(self, event: Event) -> None:
        self._agent.cancel(parse(client_events.ResponseCancel, event).response_id)

    def _item_of(
        self, new: client_events.NewItem
    ) -> tuple[Item, list[tuple[InputTranscript, bytes]]]:
        """Return the new item, and the audio of its parts that must still be transcribed."""
        if new.type in ("item_reference", "mcp_approval_response"):
            place = "a response's input" if new.type == "item_reference" else "the conversation"
            message = f"An {new.type} belongs in {place}."
            raise RequestError(message, code="invalid_value", param="item.type")
        item, clips = Item(id=new.id or new_id("item"), type=new.type), []
        if new.type != "message":
            item.call_id, item.name = new.call_id or new_id("call"), new.name or ""
            item.payload = (new.arguments if new.type == "function_call" else new.output) or ""
        else:
            item.role = str(new.role)
            side = "output" if new.role == "assistant" else "input"
            for index, content in enumerate(new.content or ()):
                kind = "audio" if "audio" in content.type and new.role != "system" else "text"
                part = ItemPart(f"{side}_{kind}", content.text or content.transcript or "")
                item.parts.append(part)
                if content.audio and not part.text:
                    self._setup.capabilities.check_speech_model()
                    if self._setup.stream_config.to_language:
                        message = "to_language translates the input buffer, not an item's audio."
                        raise RequestError(message, code="unsupported_value", param="item.content")
                    part.text = None
                    clips.append(
                        (InputTranscript(item.id, part, index), decode_audio(content.audio))
                    )
        self.check_size(item.size, "item")
        return item, clips

    def check_size(self, characters: int, what: str) -> None:
        if characters > self._max_chars:
            message = f"The {what} is larger than --max-conversation-chars allows."
            raise RequestError(message, code="invalid_value", param=what)
