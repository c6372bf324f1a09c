"""Fitting a conversation to the context, against a model whose tokens are words."""

import dataclasses
from unittest import mock

import pytest

from antiphon.chat.replies import ReplyEnded
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError
from antiphon.realtime.commands import ChatTurn
from antiphon.realtime.dialects.openai.conversation import Item, ItemPart, turns_of
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.replier import Replier
from tests.realtime.script import FakeCapabilities, Script
from tests.realtime.wire import message


class WordCounter:
    def __init__(self):
        self.prompts = []
        self.replier = Replier(mock.AsyncMock(return_value=self), None)

    async def remaining_tokens(self, request):
        return 2000 - sum(len(message["content"].split()) for message in request.messages)

    async def warm(self, request):
        self.prompts.append([line for m in request.messages for line in m["content"].split(" \n")])

    async def reply(self, request):
        await self.warm(request)
        yield ReplyEnded("stop", 2000 - await self.remaining_tokens(request), 0)

    async def tokens_read(self, spec):
        [ended] = [event async for event in self.replier.reply(spec, Urgency.CHAT)]
        return ended.prompt_tokens


def spec(count, **settings):
    turns = [ChatTurn("rule", [{"role": "system", "content": "Rhyme."}])]
    turns += [ChatTurn(f"t{n}", [{"role": "user", "content": f"{n} " * 100}]) for n in range(count)]
    given = {"instructions": "Be kind.", "output_modalities": ["text"]} | settings
    return Setup.initial(FakeCapabilities(), given).spec(turns)


async def test_a_long_conversation_keeps_its_instructions_and_seldom_moves_its_start():
    model = WordCounter()
    for count in range(1, 61):
        assert await model.tokens_read(spec(count)) <= 2000 - 256
        assert model.prompts[-1][0] == "Be kind.\n\nRhyme."
        assert model.prompts[-1][-1].startswith(f"{count - 1} ")
    assert 3 < len({prompt[1] for prompt in model.prompts}) < 8


async def test_what_a_response_with_its_own_instructions_must_drop_the_next_one_has_again():
    script, model = Script(given={"output_modalities": ["text"]}), WordCounter()
    for number in range(12):
        script.send("conversation.item.create", item=message(f"{number} " * 100))
    aside = {"conversation": "none", "instructions": "sum " * 1400}
    for response, has_first in ((aside, False), ({}, True)):
        script.send("response.create", response=response)
        await model.tokens_read(script.reply.spec)
        assert model.prompts[-1][1].startswith("0 ") == has_first


async def test_warming_drops_turns_before_a_reply_has_to():
    model = WordCounter()
    await model.replier.warm(spec(17))
    await model.tokens_read(spec(18))
    warmed, asked = model.prompts
    assert len(warmed) < 18
    assert asked[:-1] == [line.rstrip() for line in warmed]


async def test_the_client_can_tighten_or_disable_truncation():
    limits = {"retention_ratio": 0.8, "token_limits": {"post_instructions": 500}}
    tight = spec(9, truncation={"type": "retention_ratio", **limits})
    assert await WordCounter().tokens_read(tight) == 303
    assert await WordCounter().tokens_read(spec(30, truncation="disabled")) == 3003


@pytest.mark.parametrize("unanswered", [["word " * 100] * 30, ["word " * 3000]])
async def test_what_was_never_answered_gives_way_like_any_other_turn(unanswered):
    items = [Item(role="user", parts=[ItemPart("input_text", t)]) for t in [*unanswered, "Well?"]]
    model = WordCounter()
    assert await model.tokens_read(dataclasses.replace(spec(0), turns=turns_of(items))) < 2000
    assert model.prompts[-1][-1].splitlines()[-1] == "Well?"


def said(text, role="user"):
    return Item(role=role, parts=[ItemPart("input_text", text)])


@pytest.mark.parametrize("words", [1600, 50_000])
async def test_one_huge_result_costs_no_other_turn_its_place(words):
    call = Item(type="function_call", call_id="c", name="read", payload="{}")
    result = Item(type="function_call_output", call_id="c", payload="word " * words)
    items = [said("I am Ann. " * 100), said("Hello.", "assistant"), said("Read it."), call, result]
    model = WordCounter()
    for more in ([], [said("Done.", "assistant"), said("Who am I?")]):
        asked = dataclasses.replace(spec(0), turns=turns_of(items + more))
        tokens = await model.tokens_read(asked)
        await model.replier.warm(asked)
    assert tokens < 500 and model.prompts[-2][1].startswith("I am Ann.")
    assert "left out" in model.prompts[-2][-3]


@pytest.mark.parametrize("kind", ["note", "arguments"])
async def test_nor_does_a_huge_note_or_call(kind):
    huge = [said("word " * 3000, "system")]
    if kind == "arguments":
        call = Item(type="function_call", call_id="c", name="f", payload="word " * 3000)
        huge = [
            said("Save it."),
            call,
            Item(type="function_call_output", call_id="c", payload="ok"),
        ]
    items = [said("Rules.", "system"), said("I am Ann."), said("Hi.", "assistant"), *huge]
    model, asked = WordCounter(), [*items, said("Done.", "assistant"), said("Who am I?")]
    assert await model.tokens_read(dataclasses.replace(spec(0), turns=turns_of(asked))) < 500
    assert "I am Ann." in model.prompts[-1]


@pytest.mark.parametrize("between", [[], ["Go on."]])
async def test_endless_system_notes_leave_room_for_the_rules_the_news_and_a_reply(between):
    items, model = [said("The rules.", "system")], WordCounter()
    for number in range(300):
        items += [said(f"note{number} " * 20, "system"), *map(said, between)]
        asked = dataclasses.replace(spec(0), turns=turns_of([*items, said("Well?")]))
        assert await model.tokens_read(asked) <= 2000 - 256
        prompt = " ".join(model.prompts[-1])
        assert "The rules." in prompt and f"note{number} " in prompt


async def test_instructions_that_fill_the_context_are_blamed():
    with pytest.raises(RequestError, match="instructions"):
        await WordCounter().tokens_read(dataclasses.replace(spec(1), instructions="no " * 2001))
