"""When a tool runs, and what is said around it. Every event is checked with the openai package."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antiphon.agents.mcp_servers import timed_out
from antiphon.agents.phrases import PHRASES, is_yes
from antiphon.asr.live import events as live
from antiphon.chat.replies import ArgumentsDelta, CallStarted, ReplyEnded
from antiphon.chat.tools.outcomes import is_error, is_retriable
from antiphon.realtime.commands import (
    Drop,
    HangUp,
    ListTools,
    Release,
    Reply,
    SetTimer,
    ToolsListed,
    Transfer,
)
from antiphon.realtime.dialects.openai.tools.toolset import MAX_SERVERS
from tests.agents.support import BY_COMMAND, CONFIRMED, DONE, TOOLS, URL, AgentScript, agent_file
from tests.realtime.script import spoken, words
from tests.realtime.wire import WEATHER, message, only, types

LATTE = "order", {"drink": "latte", "size": "large"}
LEAVING = ["hang_up", {"type": "transfer", "destinations": {"desk": "+1 555 0100"}}]
PLAIN, CAREFUL = agent_file(tools=[BY_COMMAND, *LEAVING]), agent_file(tools=[CONFIRMED, *LEAVING])


def ordering(agent=PLAIN, *calls):
    script = AgentScript(agent)
    script.says("A large latte")
    script.events = script.calls(*calls or [LATTE])
    return script


def read_back(agent=CAREFUL, *calls):
    script = ordering(agent, *calls)
    script.speaks()
    return script


def test_a_call_has_openais_items_and_events_and_the_agent_goes_on_by_itself():
    script = ordering()
    assert types(script.opening) == [
        *("conversation.item.added", "mcp_list_tools.in_progress"),
        *("mcp_list_tools.completed", "conversation.item.done"),
    ]
    assert [tool["name"] for tool in script.opening[-1]["item"]["tools"]] == script.offered[:3]
    assert script.offered == ["order", "stamp", "menu", "hang_up", "transfer"]
    assert types(script.events) == [
        *("response.output_item.added", "conversation.item.added"),
        *("response.mcp_call_arguments.delta", "response.mcp_call_arguments.done"),
        *("response.done", "response.mcp_call.in_progress"),
    ]
    assert [(run.name, run.arguments) for run in script.runs] == [LATTE]
    events = script.returns()
    assert types(events) == [
        *("response.mcp_call.completed", "conversation.item.done"),
        *("response.output_item.done", "response.created"),
    ]
    item = events[1]["item"]
    assert (item["type"], item["server_label"], item["output"]) == ("mcp_call", "shop", "Number 7.")
    assert script.prompt == [("user", "A large latte"), ("assistant", ""), ("tool", "Number 7.")]


@pytest.mark.parametrize(
    ("code", "error"),
    [
        (None, {"type": "tool_execution_error"}),
        (-32001, {"type": "protocol_error", "code": -32001}),
    ],
)
def test_a_failure_is_told_to_the_model_and_the_client(code, error):
    script = ordering()
    failed, done, *_ = script.returns("No milk.", failed=True, code=code)
    assert failed["type"] == "response.mcp_call.failed"
    assert done["item"]["error"] == error | {"message": "No milk."}
    assert script.prompt[-1] == ("tool", "Error: No milk.")


def test_the_chat_models_checks_can_tell_what_was_not_done_and_what_must_not_be_retried():
    """Otherwise they would let it say that a declined order has been placed."""
    declined, failed, late, repeated = read_back(), ordering(), ordering(), ordering()
    declined.says("No")
    failed.returns("No milk.", failed=True)
    late.report(late.runs[0].id, timed_out(30))
    repeated.says("Hello?")
    repeated.speaks()
    repeated.returns()
    repeated.calls(LATTE)
    scripts = declined, failed, late, repeated
    results = [dict(script.prompt)["tool"] for script in scripts]
    assert list(map(is_error, results)) == [True, True, True, False]
    assert list(map(is_retriable, results)) == [False, True, False, False]


def test_a_reply_waits_for_the_list_and_is_told_if_there_is_none():
    script = AgentScript(PLAIN, lists=False)
    script.says("A latte")
    assert not script.reply
    [command] = script.taken(ListTools)
    assert "mcp_list_tools.failed" in types(
        script.report(command.id, ToolsListed(command.server, None))
    )
    assert script.offered == ["hang_up", "transfer"]
    assert "shop cannot be reached" in script.prompt[0][1]


@pytest.mark.parametrize("ends", [ReplyEnded("length", 1, 1), RuntimeError("broken"), None])
def test_a_response_that_does_not_complete_runs_none_of_its_calls(ends):
    script = AgentScript(PLAIN)
    script.says("Two lattes")
    events = script.calls(LATTE, LATTE, ends=ends) + script.says("No, tea")
    assert not script.runs and len(only(events, "response.mcp_call.failed")) == 2
    assert [role for role, _ in script.prompt] == ["user"]


def test_arguments_that_are_no_object_are_refused():
    script = AgentScript(PLAIN)
    script.says("A latte")
    script.advance(CallStarted("call_1", "order"), ArgumentsDelta('{"drink": NaN'), DONE)
    assert not script.runs and "not a JSON object" in script.prompt[-1][1]


def test_calls_run_in_their_order_and_are_answered_together():
    script = ordering(PLAIN, LATTE, LATTE)
    assert len(script.runs) == 1 and "response.created" not in types(script.returns("Number 1."))
    script.returns("Number 2.")
    assert [text for role, text in script.prompt if role == "tool"] == ["Number 1.", "Number 2."]


def test_calls_in_a_row_are_bounded_even_if_the_model_ignores_that():
    script = ordering(agent_file(tools=[BY_COMMAND], max_tool_calls=2))
    script.returns()
    script.calls(("stamp", {}))
    script.returns()
    assert script.reply.spec.tool_choice == "none"
    assert "response.created" not in types(script.calls(("menu", {})))
    script.says("And the menu?")
    script.calls(("menu", {}))
    assert [run.name for run in script.runs] == ["order", "stamp", "menu"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({}, "One moment, please."),
        ({"language": "de"}, "Einen Moment, bitte."),
        ({"phrases": {"one_moment": "Bear with me."}}, "Bear with me."),
    ],
)
def test_a_slow_tool_gets_a_few_words_of_which_the_model_knows_nothing(fields, said):
    script = ordering(agent_file(tools=[BY_COMMAND], **fields))
    script.times_out()
    assert script.words == said
    script.speaks()
    assert not script.append(5.0)
    script.returns()
    assert script.prompt[1:] == [("assistant", ""), ("tool", "Number 7.")]


def test_a_quick_tool_gets_no_such_words():
    script = ordering()
    script.returns()
    script.speaks("It is number 7.")
    assert not script.times_out() and not script.append(5.0)


def test_an_interruption_neither_loses_a_result_nor_runs_the_call_again():
    script = ordering()
    script.says("Hello, are you there?")
    assert script.words == "One moment, please."
    script.speaks()
    script.returns()
    assert script.prompt[-2:] == [("tool", "Number 7."), ("user", "Hello, are you there?")]
    script.calls(("order", {"size": "large", "drink": "latte"}))
    assert len(script.runs) == 1 and script.prompt[-1][1].endswith("result was: Number 7.")
    script.speaks("It is number 7.")
    script.append(5.0)
    script.says("The same again")
    script.calls(LATTE)
    assert len(script.runs) == 2


def test_a_call_is_read_back_from_its_arguments_and_runs_after_a_yes():
    script = ordering(CAREFUL)
    [done] = only(script.events, "conversation.item.done")
    assert done["item"]["type"] == "mcp_approval_request"
    assert script.words == "Order, with drink: latte, size: large. Is that right?"
    script.speaks()
    script.append(3.0)
    assert not script.runs
    items = [
        event["item"] for event in only(script.says("Yes, please."), "conversation.item.added")
    ]
    assert [item["type"] for item in items] == ["message", "mcp_approval_response", "mcp_call"]
    assert items[1]["approve"] and items[2]["approval_request_id"] == done["item"]["id"]
    assert [(run.name, run.arguments) for run in script.runs] == [LATTE]
    script.returns()
    assert [role for role, _ in script.prompt] == ["user", "assistant", "tool"]


def test_the_files_sentence_gets_defaults_and_hides_no_argument():
    tool = BY_COMMAND | {"read_back": {"order": "A {{drink}} with {{ milk }} milk."}}
    script = ordering(agent_file(tools=[tool]), LATTE, ("order", {"drink": "{{milk}}"}))
    assert script.words == (
        "A latte with whole milk. size: large. A {{milk}} with whole milk. Is that right?"
    )


@pytest.mark.parametrize(
    "answer",
    ["No.", "Uh-uh", "Yes, but a small one.", "That's not right", "Oat.", "Two", "2", "How much?"],
)
def test_a_no_or_a_correction_goes_to_the_model_and_runs_nothing(answer):
    script = read_back()
    script.append(3.0)
    script.says(answer)
    assert script.prompt[-1] == ("user", answer) and "did not confirm" in script.prompt[-2][1]
    script.speaks("What would you like?")
    script.append(3.0)
    script.says("Yes")
    assert not script.runs


@pytest.mark.parametrize(
    ("heard", "answer"),
    [
        *((1.0, early) for early in ("Yes", "")),
        *((3.0, unclear) for unclear in ("Mm-hm", "This", "This, please.", "Can you repeat that?")),
    ],
)
def test_an_early_or_unclear_answer_gets_the_question_again(heard, answer):
    script = read_back()
    script.append(heard)
    assert "response.created" in types(script.says(answer))
    assert not script.runs and script.words.startswith("Order, with")
    script.speaks()
    script.append(2.5)
    script.says("Yes")
    assert len(script.runs) == 1


def test_the_third_unclear_answer_goes_to_the_model_and_a_typed_one_at_once():
    script = read_back()
    for _ in range(2):
        script.append(3.0)
        script.says("Tuesday")
        assert script.words.startswith("Order, with")
        script.speaks()
    script.says("Tuesday")
    assert not script.words and script.prompt[-1][1].endswith("Tuesday")
    script = read_back()
    script.send("conversation.item.create", item=message("Tuesday"))
    assert not script.runs and not script.words and script.prompt[-1] == ("user", "Tuesday")


def test_a_silence_that_times_out_gets_the_question_again():
    script = read_back()
    script.update(audio={"input": {"turn_detection": {"idle_timeout_ms": 1000}}})
    events = script.append(3.0) + script.append(1.0) + script.append()
    assert only(events, "response.created") and script.words.startswith("Order, with")
    script.speaks()
    script.append(3.0)
    script.says("Yes")
    assert len(script.runs) == 1


def test_a_yes_from_before_the_question_does_not_count():
    script = AgentScript(CAREFUL)
    script.update(audio={"input": {"turn_detection": {"interrupt_response": False}}})
    script.says("A large latte")
    script.says("Yes")
    script.calls(LATTE)
    assert not script.runs and script.words.startswith("Order, with")


def test_a_yes_counts_only_for_the_calls_that_were_read_back():
    script = read_back()
    script.append(3.0)
    script.send("response.create", response={"input": [message("A tea")]})
    script.calls(("order", {"drink": "tea"}))
    script.says("Yes")
    assert not script.runs and "latte" in script.words and "tea" in script.words


def test_a_yes_in_the_language_of_the_question_counts_whatever_language_was_heard():
    script = read_back()
    script.append(3.0)
    turn = live.SpeechStarted(9, 1.0), live.Committed(9, 1.0, 2.0)
    script.hear(*turn, live.Final(9, words("Yes."), "nl"))
    assert len(script.runs) == 1


def test_what_follows_an_unconfirmed_call_does_not_run_ahead_of_it():
    script = read_back(CAREFUL, LATTE, ("stamp", {}), ("hang_up", {}))
    script.append(9.0)
    assert not script.runs and not script.taken(HangUp)


@pytest.mark.parametrize("approve", [True, False])
def test_a_watching_client_may_answer_for_the_caller_but_only_once(approve):
    script = read_back()
    [done] = only(script.events, "conversation.item.done")
    item = {"type": "mcp_approval_response", "approval_request_id": done["item"]["id"]}
    script.send("conversation.item.create", item=item | {"approve": approve})
    [refusal] = script.send("conversation.item.create", item=item | {"approve": True})
    assert len(script.runs) == approve and "is open" in refusal["error"]["message"]


def test_a_typed_yes_counts_and_the_clients_own_request_makes_no_second_response():
    script = read_back()
    events = script.send("conversation.item.create", item=message("yes"))
    events += script.send("response.create") + script.returns()
    assert len(only(events, "response.created")) == 1 and not only(events, "error")


def test_a_client_that_asks_for_the_follow_up_as_at_openai_gets_one_response():
    script = ordering()
    assert len(only(script.returns() + script.send("response.create"), "response.created")) == 1
    assert "error" in types(script.send("response.create"))


def test_a_clients_own_tool_needs_its_approval_and_no_spoken_yes_will_do():
    tool = {"type": "mcp", "server_label": "own", "server_url": URL, "authorization": "hush-hush"}
    script = AgentScript(given={"tools": [tool]})
    assert "hush" not in str([script.greeting, script.update(instructions="Hi")])
    script.says("A large latte")
    [done] = only(script.calls(LATTE), "conversation.item.done")
    script.says("Yes")
    assert not script.runs and not script.words and "awaits approval" in script.prompt[-2][1]
    item = {"type": "mcp_approval_response", "approval_request_id": done["item"]["id"]}
    script.send("conversation.item.create", item=item | {"approve": True})
    assert dict(script.runs[0].server.headers) == {"Authorization": "Bearer hush-hush"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"server_url": f"{URL}/../other"}, "--allowed-mcp-urls"),
        ({"server_url": URL, "headers": {"HOST": "other"}}, "Host"),
        ({"command": ["true"]}, "only an agent's file"),
        ({"connector_id": "connector_gmail"}, "use server_url"),
        ({"server_label": "shop"}, "needs a server_url"),
        ({"server_label": "antiphon"}, "needs a server_url"),
    ],
)
def test_a_client_may_name_only_servers_that_the_operator_lists(fields, cause):
    script = AgentScript(PLAIN, given={})
    tool = {"type": "mcp", "server_label": "own"} | fields
    assert cause in script.update(tools=[tool])["message"] and not script.tool_commands


@pytest.mark.parametrize("fails", [False, True])
def test_servers_that_have_not_answered_or_have_failed_count_towards_a_sessions_limit(fails):
    script = AgentScript(given={}, lists=False)
    tool = {"type": "mcp", "server_label": "own", "server_url": URL}
    for number in range(MAX_SERVERS + 4):
        session = {"tools": [tool | {"authorization": str(number)}]}
        events = script.send("session.update", session=session)
        if fails and not only(events, "error"):
            command = script.taken(ListTools)[-1]
            script.report(command.id, ToolsListed(command.server, None))
    assert len(script.taken(ListTools)) == MAX_SERVERS and "at most" in str(events)


@pytest.mark.parametrize(("name", "runs"), [("order", 0), ("menu", 1), ("stamp", 0)])
def test_a_tool_that_neither_filter_names_needs_approval(name, runs):
    rule = {"always": {"tool_names": ["order"]}, "never": {"tool_names": ["menu"]}}
    script = ordering(agent_file(tools=[BY_COMMAND | {"require_approval": rule}]), (name, {}))
    assert len(script.runs) == runs


def test_a_client_can_narrow_an_agents_tools_but_not_widen_them_or_waive_a_yes():
    script = AgentScript(agent_file(tools=[CONFIRMED | {"allowed_tools": ["order", "menu"]}]))
    wish = {"type": "mcp", "server_label": "shop", "require_approval": "never"}
    script.update(
        tools=[wish | {"allowed_tools": {"read_only": False}}, WEATHER | {"name": "order"}]
    )
    script.says("A large latte")
    assert script.offered == ["order", "shop_order"]
    script.calls(("shop_order", {}))
    assert not script.runs and script.words == "Order. Is that right?"


def test_a_named_server_is_forced_once_and_an_out_of_band_response_gets_none():
    script = AgentScript(PLAIN)
    script.send("response.create", response={"conversation": "none"})
    assert script.offered == []
    script.update(tool_choice={"type": "mcp", "server_label": "shop", "name": "menu"})
    script.says("What is there?")
    assert (script.offered, script.reply.spec.tool_choice) == (["menu"], "required")
    script.calls(("menu", {}))
    script.returns()
    assert script.reply.spec.tool_choice == "auto"


@pytest.mark.parametrize("text", ["", "Enjoy!"])
def test_hanging_up_waits_until_a_goodbye_has_been_played(text):
    script = AgentScript(PLAIN)
    script.says("That's all")
    script.calls(("hang_up", {}), text=text)
    if not text:
        assert script.words == "Goodbye."
        script.speaks(seconds=1.0)
    script.append(0.9)
    assert not script.taken(HangUp)
    script.append(0.2)
    assert len(script.taken(HangUp)) == 1


def test_a_client_that_sends_no_audio_is_hung_up_on_after_the_goodbyes_length():
    script = read_back(PLAIN, ("hang_up", {}))
    assert script.taken(SetTimer)[-1].seconds > 3
    script.times_out()
    assert script.taken(HangUp)


def test_a_caller_who_speaks_over_the_goodbye_is_not_hung_up_on():
    script = read_back(PLAIN, ("hang_up", {}))
    script.says("Wait, one more thing")
    script.times_out()
    script.append(9.0)
    assert not script.taken(HangUp) and script.prompt[-1] == ("user", "Wait, one more thing")


def test_a_transfer_goes_only_to_a_listed_destination_and_its_failure_is_told():
    script = ordering(PLAIN, ("transfer", {"destination": "tel:+19005550100"}))
    assert "no such destination" in script.prompt[-1][1]
    script.calls(("transfer", {"destination": "desk"}))
    script.speaks()
    script.append(3.1)
    [transfer] = script.taken(Transfer)
    assert transfer.uri == "tel:+15550100"
    script.runs.append(transfer)
    script.returns("Busy here.", failed=True)
    assert script.prompt[-1] == ("tool", "Error: Busy here.")


def test_a_transfer_is_not_offered_where_the_link_cannot_do_it():
    script = AgentScript(PLAIN)
    script.session.dialect.agent.setup.capabilities.transfers = False
    script.says("Put me through")
    assert script.offered == [*(tool.name for tool in TOOLS), "hang_up"]


@pytest.mark.parametrize(
    ("language", "yeses", "others"),
    [
        (
            "en",
            "Yes.|Yeah, that’s right, thank you!|OK, go ahead.",
            "|Thanks.|Yes, no.|Right size?",
        ),
        ("de", "Ja, bitte.|Das stimmt.", "Nein.|Das stimmt nicht.|Yes"),
        ("fr", "Oui, c'est ça.", "Non merci.|Merci."),
        ("es", "¡Sí, por favor!", "No, gracias.|Sí, pero pequeño."),
    ],
)
def test_a_yes_is_a_yes_and_nothing_else(language, yeses, others):
    assert all(is_yes(text, PHRASES[language]) for text in yeses.split("|"))
    assert not any(is_yes(text, PHRASES[language]) for text in others.split("|"))


class Scene:
    """Plays the driver and a model that keeps making the same two calls."""

    def __init__(self):
        self.script = AgentScript(CAREFUL)
        self.script.strict = False
        self.held, self.released = {}, []  # replies
        self.open_runs, self.results, self.ran = [], [], []
        self.speaking = None  # the number of the utterance under way
        self.unplayed = self.clock = 0.0
        self.asked = self.heard = False  # of a read-back, since the latest yes was used
        self.said_yes = False
        self.untold = set()  # the tools that ran since the caller last waited for a whole answer
        self.interrupted = set()  # those of them that an interruption has followed

    def step(self, name):
        script = self.script
        getattr(self, name)()
        for command in script.commands(Reply, Release, Drop):
            if isinstance(command, Reply):
                self.held[command.id] = command
            if isinstance(command, Drop):
                self.held.pop(command.id, None)
                self.released = [each for each in self.released if each.id != command.id]
            elif not getattr(command, "held", False):
                self.released.append(self.held.pop(command.id))
        for run in script.runs[len(self.ran) :]:
            assert not self.open_runs and run.id not in self.ran
            assert run.name not in self.interrupted, "it ran twice"
            if run.name == "order":
                assert self.said_yes, "it ran unconfirmed"
                self.said_yes = self.asked = False
            self.open_runs.append(run)
            self.ran.append(run.id)
            self.untold.add(run.name)

    def start(self):
        if self.speaking is None:
            self.script.turns = self.speaking = self.script.turns + 1
            self.heard = self.asked and self.unplayed <= 1
            if not (self.released or self.open_runs or self.unplayed > 1):
                self.untold = set()
            self.interrupted = set(self.untold)
            self.asked &= self.heard
            self.unplayed = 0.0
            self.script.hear(live.SpeechStarted(self.speaking, 1.0))

    def pause(self):
        """Even if the driver reported a reply that is held, that would run nothing."""
        self.start()
        self.script.hear(live.Paused(self.speaking, "Yes", words("Yes")))
        before = len(self.script.runs)
        if self.script.reply and self.script.reply.held and self.script.reply not in self.released:
            self.script.calls(("stamp", {}))
        assert len(self.script.runs) == before, "it ran speculatively"

    def resume(self):
        if self.speaking:
            self.script.hear(live.Resumed(self.speaking))

    def yes(self, text="Yes"):
        self.start()
        self.said_yes = text == "Yes" and (self.heard or self.said_yes)
        number, self.speaking = self.speaking, None
        self.script.user_ends(number, text)

    def no(self):
        self.yes("No")

    def cancel(self):
        self.script.send("response.cancel")

    def listen(self):
        self.unplayed = 0.0
        self.script.append(0.1)
        self.script.session.dialect.on_input_gap(60.0)

    def wait(self):
        if self.script.taken(SetTimer):
            self.script.times_out()

    def result(self):
        if self.open_runs:
            self.results.append(f"Result {len(self.results)}.")
            self.open_runs.pop()
            self.script.returns(self.results[-1])

    def talk(self, call=None):
        if not self.released:
            return
        self.script.reply = reply = self.released.pop(0)
        if not (words := self.script.words):
            told = [text for role, text in self.script.prompt if role == "tool"]
            assert set(self.results) <= set(told), "a result was lost"
        if call and not words:
            self.script.calls(call)
        else:
            self.unplayed += 3.0
            self.asked |= bool(words and words.endswith("?"))
            self.script.advance(spoken(words or "Well.", 3.0), DONE, reply=reply)

    def order(self):
        self.talk(LATTE)

    def stamp(self):
        self.talk(("stamp", {}))


STEPS = [
    *("start", "pause", "resume", "yes", "no", "cancel", "listen", "wait", "result", "talk"),
    *("order", "stamp", "yes order talk", "yes order talk listen yes", "yes stamp", "result stamp"),
]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(STEPS), min_size=8, max_size=25))
def test_no_order_of_events_runs_a_tool_twice_speculatively_or_unconfirmed(steps):
    scene = Scene()
    for step in " ".join(steps).split():
        scene.step(step)


def test_a_noise_starts_no_response_while_a_clients_tool_has_no_result():
    script = ordering(agent_file(tools=[WEATHER]), ("get_weather", {"city": "Rome"}))
    assert "response.created" not in types(script.says(""))
