"""The records of calls: what they hold, what they hide, and who may read them."""

import json
from pathlib import Path

import pytest

from antiphon.agents.records import redacted
from antiphon.errors import StartupError
from antiphon.realtime.commands import KeepRecord
from antiphon.storage.store import Record
from tests import fakes
from tests.agents.support import (
    CONFIRMED,
    RECORDS,
    AgentScript,
    agent_file,
    connected,
    eventually,
    listed,
    served,
    write_agent,
)
from tests.chat.scripted_server import calls, says
from tests.realtime.wire import WEATHER, listening, message

CAFE = {"prompt": {"id": "cafe"}}
CARD = "4111 1111 1111 1111"
FORMAT_1 = Path(__file__).with_name("format_1")


def record_of(script):
    script.session.dialect.close()
    return redacted(script.taken(KeepRecord)[0].build())


def test_records_need_a_folder_and_sound_cannot_be_redacted(tmp_path):
    path = write_agent(tmp_path, greeting="Hi", records=True)
    with pytest.raises(StartupError, match="line 2: records need --data-dir"), served(agent=[path]):
        pass
    path = write_agent(tmp_path, records={"audio": True, "redact": "pci, ssn"})
    refusal = pytest.raises(StartupError, match="line 3: Sound cannot be redacted")
    with refusal, served(agent=[path], data_dir=tmp_path / "data"):
        pass


def test_a_client_can_neither_shed_the_record_nor_be_promised_redacted_sound():
    script = AgentScript(agent_file(records={"audio": True}), agent_file("other"))
    for prompt in (None, {"id": "other"}):
        assert "keeps a record" in script.update(prompt=prompt)["message"]
    assert (
        "Sound cannot" in script.update(**listening(transcription={"redact": ["pci"]}))["message"]
    )


def test_a_record_tells_what_was_heard_and_what_became_of_each_call():
    script = AgentScript(agent_file(records=True, tools=[CONFIRMED, WEATHER]))
    script.says("A latte")
    for answer in ("No, tea", "Yes"):
        script.calls(("order", {"drink": answer}))
        script.speaks()
        script.append(3.0)
        script.says(answer)
    script.returns()
    script.calls(("get_weather", {}), ("stamp", {}), ("menu", {}), ("order", {}), text="Wait here.")
    script.session.dialect.close()
    script.returns("No card.", failed=True)
    record = record_of(script)
    assert [(each["name"], each["status"], each["confirmed"]) for each in record["tool_calls"]] == [
        *(("order", "declined", False), ("order", "completed", True)),
        *(("get_weather", "unanswered", False), ("stamp", "failed", False)),
        *(("menu", "not_run", False), ("order", "unconfirmed", False)),
    ]
    assert [turn["text"] for turn in record["turns"]][:3] == [
        *("A latte", "Order, with drink: No, tea. Is that right?", "No, tea")
    ]
    assert record["turns"][-1]["interrupted"] and not record["turns"][1]["interrupted"]


def test_a_call_that_was_never_read_back_is_not_recorded_as_declined():
    script = AgentScript(agent_file(records=True, tools=[CONFIRMED]))
    script.says("A latte")
    script.calls(("order", {}), ends=None)
    script.says("Wait")
    assert [call["status"] for call in record_of(script)["tool_calls"]] == ["not_run"]


def test_deeply_nested_text_is_redacted_and_does_not_lose_the_record():
    script, text = AgentScript(agent_file(records={"redact": ["pci"]})), f"my card is {CARD} too"
    for _ in range(4):
        text = "[" * 190 + json.dumps(text) + "]" * 190
    script.send("conversation.item.create", item=message(text))
    [turn] = record_of(script)["turns"]
    assert "my card is" in turn["text"] and "1111" not in turn["text"]


def test_redaction_reaches_turns_the_agents_words_calls_keys_and_variables_but_not_the_tool():
    agent = agent_file(records={"redact": ["pci", "phone_number"]}, tools=[CONFIRMED])
    prompt = {"id": "cafe", "variables": {"caller": "+12025550173", "shop": "Lantern"}}
    script = AgentScript(agent, given={"prompt": prompt})
    script.update(**listening(transcription={"redact": ["email_address"]}))
    script.send("conversation.item.create", item=message("(Keypad: 41)"))
    script.says(f"2 lattes on my card {CARD} please")
    card = {"number": 4111111111111111, "securityCode": "737"}
    arguments = {"count": 2, "cards": [card], "note": "for ann@example.org"}
    script.calls(("order", arguments))
    script.speaks()
    script.append(3.0)
    script.says("Yes")
    script.returns(json.dumps({"paid": {CARD: True}, "order": 12}))
    script.speaks(f"I charged {CARD}.")
    script.append(3.0)
    record = record_of(script)
    content = json.dumps([record["variables"], [turn["text"] for turn in record["turns"]]])
    [call] = record["tool_calls"]
    for secret in ("41", "111", "737", "555", "ann@"):
        assert secret not in content + call["arguments"] + call["output"]
    assert script.runs[0].arguments == arguments
    assert record["turns"][1]["text"] == "2 lattes on my card [CREDIT_CARD] please"
    assert (json.loads(call["arguments"])["count"], json.loads(call["output"])["order"]) == (2, 12)
    assert record["variables"] == {"caller": "[PHONE_NUMBER]", "shop": "Lantern"}


def test_a_record_is_for_the_key_that_opened_the_session_or_minted_its_secret(tmp_path):
    paths = [write_agent(tmp_path, records=True, tools=["hang_up"]), write_agent(tmp_path, "other")]
    with served(agent=paths, data_dir=tmp_path / "data", api_key=["ann", "bob"]) as http:
        http.chat.script = lambda _: calls("hang_up", {})
        ann, bob = ({"authorization": f"Bearer {key}"} for key in ("ann", "bob"))
        minted = http.post("/v1/realtime/client_secrets", json={"session": CAFE}, headers=ann)
        with connected(
            http, secret := minted.json()["value"], output_modalities=["text"]
        ) as socket:
            socket.ask("Bye")
            socket.until("response.mcp_call.completed")
        for id in ("cafe", "other"):
            with connected(http, "ann", prompt={"id": id}):
                pass
        second, first = listed(http, "ann")
        assert (first["outcome"], second["outcome"]) == ("agent_hung_up", "caller_left")
        assert listed(http, "ann", limit=1) == [second]
        assert listed(http, "ann", after=second["id"], agent="cafe") == [first]
        assert not listed(http, "bob") and not listed(http, "ann", agent="other")
        url = f"{RECORDS}/{first['id']}"
        assert {http.request(how, url, headers=bob).status_code for how in ("GET", "DELETE")} == {
            404
        }
        assert http.get(url, headers={"authorization": f"Bearer {secret}"}).status_code == 401
        assert http.get(f"{url}/audio", headers=ann).status_code == 404
        assert http.get(url, headers=ann).json()["sound"] is None


def test_a_full_folder_loses_the_sound_but_neither_the_call_nor_its_turns(tmp_path):
    path = write_agent(tmp_path, records={"audio": True})
    with served(agent=[path], data_dir=tmp_path / "data", max_data_bytes=30_000) as http:
        http.chat.script = lambda _: says("Lazy dog.")
        with connected(http, **CAFE) as socket:
            socket.say(fakes.tones(2.0, "brown fox", 1.0, rate=24_000))
            assert socket.reply() == "Lazy dog."
        record = http.get(f"{RECORDS}/{listed(http)[0]['id']}").json()
    assert (record["sound"], record["turns"][0]["text"]) == ("lost", "brown fox")


def test_files_of_format_1_still_open_for_the_operator_until_their_time_is_up(
    tmp_path, monkeypatch
):
    """Never change the files in format_1. They stand for what users have stored."""
    monkeypatch.setenv("SHOP_TOKEN", "tok-0123456789")
    monkeypatch.setattr("antiphon.agents.mcp_servers.McpConnection._serve", _unreachable)
    stored = json.loads((FORMAT_1 / "call.json").read_text())
    options = {"agent": [FORMAT_1 / "agent.yaml"], "data_dir": tmp_path, "api_key": ["ann"]}
    with served(**options, admin_key=["boss"], retention_hours=1e6) as http:
        store = http.app.state.runtime.store
        row = Record("call", "", stored["id"], "transferred", ended=stored["started_at"])
        http.portal.call(store.add, row, {"call.json": (FORMAT_1 / "call.json").read_bytes()})
        assert not listed(http, "ann") and len(listed(http, "boss")) == 1
        http.headers["authorization"] = "Bearer boss"
        assert http.get(f"{RECORDS}/{stored['id']}").json() == stored
        with connected(http, "boss", prompt={"id": "desk"}) as socket:
            assert socket.reply() == "Hello, stranger."
        written = http.get(f"{RECORDS}/{listed(http)[0]['id']}").json()
        assert written.keys() >= stored.keys() and written["format"] == 1
        assert written["turns"][0].keys() >= stored["turns"][0].keys()
    with served(**options, retention_hours=1e-4) as http:
        eventually(lambda: not listed(http, "ann"))


async def _unreachable(_):
    return False
