"""What a caller gets from a model whose words and probabilities are scripted."""

import asyncio
import json
import math
import re

import pytest

from antiphon.chat.grounding import prompts
from antiphon.chat.model import ChatModel
from antiphon.chat.parser import TAGS
from antiphon.chat.replies import NO_RESULT, ArgumentsDelta, CallStarted, ReplyRequest, TextDelta
from antiphon.config.engine import EngineArgs
from antiphon.config.models import ChatArgs
from antiphon.engine.messages import Tokens, TokenScore
from antiphon.errors import RequestError
from antiphon.models.files import hub
from tests.chat.support import TAGGED_TEMPLATE, assistant, result, tool, user
from tests.support import CHAT_MODEL

END, OTHER = 2, 100  # the end token, and one that no script has
ORDER = tool(
    "order",
    "Order a drink.",
    drink={"enum": ["tea", "iced tea", "cocoa"]},
    size={"enum": ["small", "medium", "large"]},
    roast={"enum": ["medium roast", "dark roast"]},
    guest="string",
    phone="string",
)
ORDER["function"]["parameters"]["required"] = ["drink"]
BOOK = tool("book", "Book a table.", people="integer", time="string")


def call(function, **arguments):
    return TAGS.write(function, json.dumps(arguments))


class ScriptedEngine:
    """Gives the `replies` in turn. A token is all but certain, unless a table gives its chance."""

    def __init__(self):
        folder = hub.fetch(CHAT_MODEL, weights=False)
        facts = {"name": "scripted", "model_type": "llama", "folder": folder, "eos_tokens": [END]}
        facts |= {"tokenizer_folder": folder, "max_model_len": 2048, "vocab_size": 49_152}
        self.models = {"chat": facts | dict.fromkeys(("device", "kernels", "quantization"))}
        self.tokenizer = None

    def script(self, replies, told, untold, rival=None):
        """The `rival` text, if any, has all the chance that a token lacks."""
        self.replies, self.told, self.untold = list(replies), told, untold
        self.rival = self.tokenizer.encode(rival)[0] if rival else OTHER
        self.prompts, self.baselines, self.scored, self.open = [], [], [], 0

    def scores(self, token, chances):
        chance = chances.get(self.tokenizer.text_of(token).strip(), 0.9999)
        rival = TokenScore(self.rival, math.log(1 - chance), 2)
        both = TokenScore(token, math.log(chance), 1), rival
        return [both[0], *sorted(both, key=lambda each: -each.logprob)]

    async def generate(self, command):
        prompt = self.tokenizer.decode(command.prompt)
        if command.sampling.prompt_logprobs is not None:
            is_baseline = re.search(r"user\n(Order a drink|Book a table)\.|\?\)<\|im_end", prompt)
            self.scored.append(prompt)
            self.baselines += [prompt] if is_baseline else []
            chances = self.untold if is_baseline else self.told
            scores = [
                self.scores(each, chances) for each in command.prompt[-command.given_output :]
            ]
            yield Tokens(command.id, [END], prompt_scores=scores, finish_reason="length")
            return
        self.prompts.append(prompt)
        self.open += 1
        try:
            for token in [*self.tokenizer.encode(self.replies.pop(0)), END]:
                await asyncio.sleep(0)
                reason = "stop" if token == END else None
                yield Tokens(
                    command.id, [token], [self.scores(token, self.told)], finish_reason=reason
                )
        finally:
            self.open -= 1


@pytest.fixture(scope="module")
def model():
    engine = ScriptedEngine()
    model = ChatModel(engine, "chat", EngineArgs(), ChatArgs(chat_template=TAGGED_TEMPLATE))
    engine.tokenizer, model.engine = model.frontend.tokenizer, engine
    return model


@pytest.fixture
def ask(model):
    async def ask(messages, *replies, told=None, untold=None, rival=None, **fields):
        model.engine.script(replies, told or {}, untold or told or {}, rival)
        messages = [user(messages)] if isinstance(messages, str) else messages
        text, calls = "", []
        async for event in model.reply(
            ReplyRequest(messages=messages, tools=[ORDER, BOOK], **fields)
        ):
            match event:
                case TextDelta(more):
                    text += more
                case CallStarted():
                    calls.append("")
                case ArgumentsDelta(more):
                    calls[-1] += more
        assert (model.engine.replies, model.engine.open) == ([], 0)
        return text, [json.loads(each) for each in calls]

    return ask


async def test_values_that_were_said_need_no_baseline(ask, model):
    said = {"drink": "iced tea", "size": "large", "guest": "Nowak"}
    assert await ask("A LARGE iced-tea for N-O-W-A-K.", call("order", **said)) == ("", [said])
    said = {"people": 12, "time": "19:30"}
    assert await ask("Twelve of us at half past seven.", call("book", **said)) == ("", [said])
    assert model.engine.baselines == []


@pytest.mark.parametrize(
    ("words", "told", "untold", "is_kept"),
    [
        ("A tea.", 0.99, 0.98, False),  # the model's usual guess
        ("A tea.", 0.1, 0.001, False),
        ("A tea, a big one.", 0.99, 0.3, True),
        ("A tea, but not a large one.", 0.001, 0.3, False),
    ],
)
async def test_an_optional_value_stays_only_if_the_words_make_it_likely(
    ask, words, told, untold, is_kept
):
    draft = call("order", drink="tea", size="large")
    _, [made] = await ask(words, draft, told={"large": told}, untold={"large": untold})
    assert made == {"drink": "tea"} | ({"size": "large"} if is_kept else {})


@pytest.mark.parametrize(
    ("words", "written", "rival", "size"),
    [
        ("A Large tea.", "large", "Large", "large"),
        ("A Large tea.", "small", "Large", "large"),
        ("A tea.", "small", "Large", None),
        ("A tea, and I mean no Large one.", "large", "none", None),
    ],
)
async def test_an_option_stands_if_the_model_wanted_the_user_s_spelling_of_it(
    ask, words, written, rival, size
):
    draft = call("order", drink="tea", size=written)
    _, [made] = await ask(words, draft, told={written: 0.02}, rival=rival)
    assert made.get("size") == size


async def test_a_word_supports_one_value(ask):
    draft = call("order", drink="tea", size="medium", roast="medium roast")
    _, [made] = await ask("A medium roast iced tea.", draft)
    assert made == {"drink": "iced tea", "roast": "medium roast"}


async def test_a_value_of_an_earlier_order_is_not_carried_over(ask):
    earlier = [user("A large tea."), assistant(order='{"drink": "tea", "size": "large"}')]
    history = [*earlier, result("order", "ok"), assistant("Done."), user("And a cocoa.")]
    draft = call("order", drink="cocoa", size="large")
    assert await ask(history, draft, told={"large": 0.7}) == ("", [{"drink": "cocoa"}])


async def test_a_required_value_is_asked_for_unless_a_call_is_required(ask, model):
    draft, words = call("book", people=2, time="19:00"), "A table at 7 PM."
    assert await ask(words, draft, "For how many?", told={"2": 0.8}) == ("For how many?", [])
    assert "not said the people" in model.engine.prompts[-1]
    _, [made] = await ask(words, draft, told={"2": 0.8}, tool_choice="required")
    assert made == {"people": 2, "time": "19:00"}


async def test_of_two_calls_the_complete_one_is_made(ask):
    draft = f"{call('book', people=2, time='noon')}\n{call('order', drink='tea')}"
    assert await ask("A tea, and a table.", draft) == ("", [{"drink": "tea"}])


async def test_a_second_call_does_not_inherit_the_first_one_s_guess(ask, model, monkeypatch):
    scores, last = model.engine.scores, []

    def surer_each_time(token, chances):
        if model.engine.tokenizer.text_of(token) == "large" and chances is model.engine.told:
            chances = {"large": 0.9999} if last else chances
            last.append(token)
        return scores(token, chances)

    monkeypatch.setattr(model.engine, "scores", surer_each_time)
    draft = "\n".join(call("order", drink=drink, size="large") for drink in ("tea", "cocoa"))
    made = await ask("A tea and a cocoa.", draft, told={"large": 0.6}, untold={"large": 0.5})
    assert made == ("", [{"drink": "tea"}, {"drink": "cocoa"}])


async def test_a_number_that_the_model_has_completed_is_no_detail(ask):
    draft = call("book", people=4, time="May 3, 10:45")
    told, untold = {"1": 0.3}, {"May": 0.001}
    assert await ask("Four on May 3.", draft, "When?", told=told, untold=untold) == ("When?", [])


QUESTION = [user("A table at 7 PM."), assistant("For how many?")]


async def test_an_answer_that_completes_a_call_makes_it(ask, model):
    draft = call("book", people=2, time="19:00")
    for answer in ("Two.", "Me and my wife."):
        _, [made] = await ask([*QUESTION, user(answer)], draft, untold={"2": 0.3})
        assert made == {"people": 2, "time": "19:00"}
        assert f"A table at 7 PM. (For how many?) {answer}" in model.engine.prompts[0]


async def test_an_answer_that_adds_nothing_makes_no_call(ask):
    history = [user("Two at 7 PM."), assistant("Shall I book it?"), user("Hang on.")]
    draft = call("book", people=2, time="19:00")
    assert await ask(history, draft, "Of course.") == ("Of course.", [])


async def test_a_correction_of_a_declined_call_makes_it_anew(ask, model):
    declined = assistant(order='{"drink": "tea"}'), result("order", "Error: Not confirmed.")
    history = [user("A tea."), *declined, assistant("A tea?"), user("No, a large one.")]
    _, [made] = await ask(history, call("order", drink="tea", size="large"))
    assert made == {"drink": "tea", "size": "large"}
    assert "A tea. (A tea?) No, a large one." in model.engine.prompts[0]


async def test_one_value_in_a_remark_is_no_order(ask):
    history = [user("Hi."), assistant("What would you like?"), user("I had a tea once.")]
    drafts = call("order", drink="tea"), "I see."
    assert await ask(history, *drafts, told={"<": 0.1}) == ("I see.", [])


async def test_instructions_to_confirm_first_are_not_passed_over(ask):
    rules = {"role": "system", "content": "Always confirm before you book."}
    assert await ask([rules, *QUESTION, user("Two.")], "Two at 7?") == ("Two at 7?", [])


async def test_a_call_after_the_model_s_own_question_waits_for_the_answer(ask):
    text, calls = await ask(
        "Is the tea good?", f"Would you like one?\n{call('order', drink='tea')}"
    )
    assert (text.strip(), calls) == ("Would you like one?", [])


@pytest.mark.parametrize("claim", ["Your tea has been ordered.", '{"name": "order"}'])
async def test_a_claim_becomes_the_call_that_does_it(ask, claim):
    text, calls = await ask("A tea.", f"Sure! {claim}", call("order", drink="tea"))
    assert (text, calls) == ("Sure!", [{"drink": "tea"}])


async def test_a_claim_that_no_tool_can_make_good_is_never_sent(ask):
    claim, unwilling = "I have cancelled it.", {"<": 0.001}
    drafts = claim, call("order", drink="tea")
    assert await ask("Cancel my tea.", *drafts, "I cannot.", told=unwilling) == ("I cannot.", [])
    assert await ask("Cancel my tea.", *drafts, claim, told=unwilling) == (prompts.APOLOGY, [])


async def test_a_claim_is_not_made_good_once_the_user_has_called_it_off(ask):
    history = [user("A tea."), assistant("Shall I order it?"), user("No, forget it.")]
    assert await ask(history, "I'll order it.", "All right.") == ("All right.", [])


async def test_a_greeting_is_shown_as_an_answer(ask, model):
    await ask([assistant("Welcome."), user("Thanks.")], "Good day.")
    assert "user\nHello?<|im_end|>\n<|im_start|>assistant\nWelcome." in model.engine.prompts[0]


async def test_a_true_claim_stands_and_is_not_acted_on_twice(ask):
    done = [user("A tea."), assistant(order='{"drink": "tea"}'), result("order", "ok")]
    claim = "It has been ordered."
    assert await ask(done, claim) == (claim, [])
    later = [*done, assistant("Done."), user("Is my tea on order?")]
    assert await ask(later, claim, call("order", drink="tea"), claim) == (claim, [])


async def test_a_failed_call_is_no_deed(ask):
    failed = [user("A tea."), assistant(order='{"drink": "tea"}'), result("order", "Error: closed")]
    assert await ask(failed, "It has been ordered.", "We are closed.") == ("We are closed.", [])


@pytest.mark.parametrize(("answer", "is_evidence"), [("At 7 PM.", False), ("Yes, at 7 PM.", True)])
async def test_the_agent_s_own_guess_is_evidence_only_after_a_yes(ask, model, answer, is_evidence):
    history = [user("A table."), assistant("That is for 6 people. When?"), user(answer)]
    await ask(history, call("book", people=6, time="19:00"), untold={"6": 0.1})
    assert any("assistant\nWhen?" in each for each in model.engine.scored) != is_evidence


async def test_a_call_that_is_still_running_is_no_deed_and_is_not_made_again(ask):
    running = [user("A tea."), assistant(order='{"drink": "tea"}'), result("order", NO_RESULT)]
    drafts = "It has been ordered.", call("order", drink="tea"), "One moment."
    assert await ask(running, *drafts) == ("One moment.", [])


async def test_a_question_that_makes_a_claim_is_put_plainly(ask):
    drafts = call("book", people=2, time="19:00"), "I'll book that. For how many?"
    assert await ask("At 7 PM.", *drafts, told={"2": 0.8}) == ("Could you tell me the people?", [])


async def test_a_name_that_nobody_said_must_be_all_but_certain(ask):
    draft = call("order", drink="tea", guest="Anna")
    _, [made] = await ask("A tea.", draft, told={"Anna": 0.6}, untold={"Anna": 0.0001})
    assert made == {"drink": "tea"}


async def test_a_name_is_no_telephone_number(ask):
    draft = call("order", drink="tea", phone="Ann Lee")
    assert await ask("A tea for Ann Lee.", draft) == ("", [{"drink": "tea"}])


async def test_smollm3_decides_without_examples_and_speaks_after_them(ask, model, monkeypatch):
    monkeypatch.setitem(model.engine.models["chat"], "model_type", "smollm3")
    assert await ask("A tea.", call("order", drink="tea")) == ("", [{"drink": "tea"}])
    assert await ask("Who wrote Emma?", "I cannot say.", "Austen.") == ("Austen.", [])
    assert ["moon" in each for each in model.engine.prompts] == [False, True]


async def test_values_that_are_struck_out_do_not_count_against_max_tokens(ask, model):
    room = len(model.frontend.tokenizer.encode(call("order", drink="tea"))) + 1
    draft = call("order", drink="tea", size="large", roast="dark roast")
    assert await ask("A tea.", draft, max_tokens=room) == ("", [{"drink": "tea"}])
    assert await ask("Hello.", "Good day to you", max_tokens=2) == ("Good day", [])


async def test_a_caller_that_leaves_frees_the_draft(model):
    model.engine.script(["One, two, three, four."], {}, {})
    events = model.reply(ReplyRequest(messages=[user("Count.")], tools=[ORDER]))
    assert await anext(events) == TextDelta("One,")
    await events.aclose()
    assert model.engine.open == 0


async def test_arguments_are_not_taken_from_a_thought(ask):
    thought = '<think>{"drink": "tea"}</think>Sure! I have ordered it.'
    _, calls = await ask("A tea.", thought, call("order", drink="tea"))
    assert calls == [{"drink": "tea"}]


async def test_a_key_that_comes_twice_is_checked_in_its_last_place(ask):
    draft = TAGS.write("order", '{"size": "small", "guest": "Bo", "drink": "tea", "size": "large"}')
    assert await ask("A tea.", draft) == ("", [{"drink": "tea"}])


async def test_a_result_with_a_lone_surrogate_is_refused(ask):
    with pytest.raises(RequestError, match="surrogate"):
        await ask([user("A tea."), assistant(order="{}"), result("order", "\ud83d")])
