"""A chat completion's chunks as a response and its events. It does no I/O."""

import itertools
import secrets
import time
from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import from_json, to_json

from antiphon.server.routes.chat.generation import Json

# For each type of item: its id's prefix, and the name of the events that carry its text.
_TYPES = {
    "reasoning": ("rs", "reasoning_text"),
    "message": ("msg", "output_text"),
    "function_call": ("fc", "function_call_arguments"),
}
_CUT_OFF = {
    "length": "max_output_tokens",
    "repetition": "max_output_tokens",
    "content_filter": "content_filter",
}


def item_id(prefix: str, response_id: str, index: int | str) -> str:
    return f"{prefix}_{response_id.removeprefix('resp_')}_{index}"


class ResponseWriter:
    """Call `begin`, `read` for each chunk, and `end`. `response` is always what stands so far."""

    def __init__(self, echo: Json, model: str, count_tokens: Callable[[str], int]) -> None:
        self.response: Json = {
            "id": f"resp_{secrets.token_hex(16)}",
            "object": "response",
            "created_at": int(time.time()),
            "completed_at": None,
            "status": "queued" if echo.get("background") else "in_progress",
            "model": model,
            "output": [],
            "usage": None,
            "error": None,
            "incomplete_details": None,
            **echo,
        }
        self._count_tokens = count_tokens
        self._serials = itertools.count()
        self._item: Json | None = None  # the one that is open
        self._logprobs: list[Json] = []  # of tokens whose text is still held back
        self._reasoning = ""
        self._finish_reason: str | None = None

    def begin(self) -> Iterator[Json]:
        yield self._event("created", response=self.response)
        self.response["status"] = "in_progress"
        yield self._event("in_progress", response=self.response)

    def read(self, chunk: Json) -> Iterator[Json]:
        for choice in chunk["choices"]:
            delta = choice["delta"]
            self._logprobs += (choice.get("logprobs") or {}).get("content") or ()
            if text := delta.get("reasoning"):
                self._reasoning += text
                yield from self._write("reasoning", text)
            if text := delta.get("content") or delta.get("refusal"):
                yield from self._write("message", text)
            for call in delta.get("tool_calls", ()):
                function = call["function"]
                if "id" in call:
                    signed = {name: call[name] for name in call.keys() & {"extra_content"}}
                    yield from self._open(
                        "function_call", call_id=call["id"], name=function["name"], **signed
                    )
                if function["arguments"]:
                    yield from self._write("function_call", function["arguments"])
            if delta.get("reasoning") or delta.get("tool_calls"):
                self._logprobs = []
            self._finish_reason = choice["finish_reason"] or self._finish_reason
        if usage := chunk.get("usage"):
            self.response["usage"] = self._usage(usage)

    def end(self, error: Json | None = None) -> Iterator[Json]:
        """Yields the last events. An unfinished chat has failed with `error`, or is cancelled."""
        response, reason = self.response, self._finish_reason
        if error:
            status = "failed"
            response["error"] = {"code": "server_error", "message": error["message"]}
        elif reason in _CUT_OFF:
            status = "incomplete"
            response["incomplete_details"] = {"reason": _CUT_OFF[reason]}
        elif reason in (None, "abort"):
            status = "cancelled"
        else:
            status, response["completed_at"] = "completed", int(time.time())
            if not response["output"]:
                yield from self._open("message")
        yield from self._close("completed" if status == "completed" else "incomplete")
        response["status"] = status
        yield self._event("incomplete" if status == "cancelled" else status, response=response)

    def _open(self, type: str, **call: Any) -> Iterator[Json]:
        yield from self._close("completed")
        prefix, part_type = _TYPES[type]
        output = self.response["output"]
        id = item_id(prefix, self.response["id"], len(output))
        item: Json = {"id": id, "type": type, "status": "in_progress"}
        part: Json = {"type": part_type, "text": ""}
        if type == "function_call":
            item |= {**call, "arguments": ""}
        elif type == "reasoning":
            item |= {"summary": [], "content": []}
        else:
            item |= {"role": "assistant", "content": []}
            part |= {"annotations": [], "logprobs": []}
        self._item = item
        output.append(item)
        yield self._event("output_item.added", output_index=len(output) - 1, item=item)
        if "content" in item:
            item["content"].append(part)
            yield self._item_event(item, "content_part.added", part=part)

    def _write(self, type: str, text: str) -> Iterator[Json]:
        if self._item is None or self._item["type"] != type:
            yield from self._open(type)
        item = self.response["output"][-1]
        scores = {}
        if type == "function_call":
            item["arguments"] += text
        else:
            item["content"][0]["text"] += text
        if type == "message":
            scores["logprobs"], self._logprobs = self._logprobs, []
            item["content"][0]["logprobs"] += scores["logprobs"]
        yield self._item_event(item, f"{_TYPES[type][1]}.delta", delta=text, **scores)

    def _close(self, status: str) -> Iterator[Json]:
        item, self._item = self._item, None
        if item is None:
            return
        item["status"] = status
        done = f"{_TYPES[item['type']][1]}.done"
        if item["type"] == "function_call":
            yield self._item_event(item, done, name=item["name"], arguments=item["arguments"])
        else:
            [part] = item["content"]
            yield self._item_event(
                item, done, **{k: part[k] for k in ("text", "logprobs") if k in part}
            )
            yield self._item_event(item, "content_part.done", part=part)
        index = len(self.response["output"]) - 1
        yield self._event("output_item.done", output_index=index, item=item)

    def _item_event(self, item: Json, name: str, /, **fields: Any) -> Json:
        place = {"item_id": item["id"], "output_index": len(self.response["output"]) - 1}
        return self._event(
            name, **place, **({"content_index": 0} if "content" in item else {}), **fields
        )

    def _event(self, name: str, /, **fields: Any) -> Json:
        heading = {"type": f"response.{name}", "sequence_number": next(self._serials)}
        return heading | from_json(to_json(fields))  # a copy, as the items go on changing

    def _usage(self, usage: Json) -> Json:
        reported = usage.get("completion_tokens_details", {}).get("reasoning_tokens")
        reasoned = reported or min(self._count_tokens(self._reasoning), usage["completion_tokens"])
        return {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": {**usage["prompt_tokens_details"], "cache_write_tokens": 0},
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": reasoned},
            "total_tokens": usage["total_tokens"],
        }
