import asyncio

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.responses import ResponseStreamEvent

from antiphon.errors import RequestError
from antiphon.runtime.responses import MAX_BACKGROUND, ResponseStore, StoredResponse
from antiphon.server.routes.responses.request import ResponseRequest
from antiphon.server.routes.responses.writer import ResponseWriter

EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
TEXT = st.text(min_size=1, max_size=4)
DELTAS = st.one_of(
    TEXT.map(lambda text: {"reasoning": text}),
    TEXT.map(lambda text: {"content": text}),
    TEXT.map(
        lambda text: {"tool_calls": [{"id": "c", "function": {"name": "f", "arguments": text}}]}
    ),
)
ENDINGS = {"stop": "completed", "length": "incomplete", "abort": "cancelled", None: "failed"}


@given(st.lists(DELTAS, max_size=6), st.sampled_from(list(ENDINGS)))
def test_any_reply_gives_valid_events_whose_deltas_join_to_its_items(deltas, reason):
    writer = ResponseWriter(ResponseRequest(input="Hi").echo(), "model", len)
    events = list(writer.begin())
    for delta in [*deltas, {}]:
        choice = {"delta": delta, "finish_reason": None if delta else reason}
        events += writer.read({"choices": [choice]})
    events += writer.end(None if reason else {"message": "It broke."})
    for event in events:
        EVENT.validate_python(event)
    final = events[-1]["response"]
    assert final["status"] == ENDINGS[reason]
    assert [e["item"] for e in events if e["type"].endswith("item.done")] == final["output"]
    for item in final["output"]:
        joined = "".join(e.get("delta", "") for e in events if e.get("item_id") == item["id"])
        assert joined == (item.get("arguments") or item["content"][0]["text"])


def test_a_full_store_forgets_what_was_used_longest_ago():
    store = ResponseStore(max_bytes=250)
    for id, size in (("a", 100), ("b", 100), ("huge", 300), ("c", 100)):
        store.keep(StoredResponse({"id": id}, bytes(size)))
        store.get("", "a")
    assert store.get("", "c")
    for id in ("b", "huge"):
        with pytest.raises(RequestError, match="no response"):
            store.get("", id)


async def test_only_so_many_responses_run_in_the_background():
    async def endless():
        yield await asyncio.Future()

    store = ResponseStore()
    for id in range(MAX_BACKGROUND):
        await store.run(StoredResponse({"id": str(id)}, b"[]"), endless())
    with pytest.raises(RequestError, match="try again"):
        await store.run(StoredResponse({"id": "late"}, b"[]"), endless())
    await store.delete("", "0")
    await store.run(StoredResponse({"id": "0"}, b"[]"), endless())
    for id in range(MAX_BACKGROUND):
        await store.delete("", str(id))
