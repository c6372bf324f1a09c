"""Agent files: their mistakes, and how a session chooses one."""

import base64
import re
import zlib

import pytest

from antiphon.config.settings import Settings
from antiphon.errors import RequestError, StartupError
from antiphon.realtime.commands import Reply
from antiphon.server.routes.realtime.agents import read_agents
from tests import fakes
from tests.agents.support import (
    BY_COMMAND,
    DONE,
    URL,
    AgentScript,
    agent_file,
    connected,
    served,
    write_agent,
)
from tests.realtime.script import spoken
from tests.realtime.wire import audio_of, message, only

MCP = "tools:\n  - type: mcp\n    server_label: shop\n"
WELCOME = agent_file(
    "welcome",
    instructions="You serve {{name}} at {{shop}}.",
    greeting="Hello, {{ name }}. Welcome to the shop.",
    variables={"shop": "the Lantern"},
    voice="alloy",
    language="de",
    keywords=["Cortado"],
    turn_detection={"type": "semantic_vad"},
    tools=[BY_COMMAND],
)
ANN = {"id": "welcome", "variables": {"name": "Ann"}}


def read(folder, *texts):
    paths = [folder / str(place) / "cafe.yaml" for place in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.parent.mkdir()
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_agents(Settings.from_options({"agent": paths}))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "it must hold lines"),
        ("id: a\ngreting: Hi\n", 2, "greting: There is no such setting"),
        ("id: a\ngreeting: Hi\ngreeting: Ho\n", 3, "greeting is repeated"),
        ("id: a\ngreeting: 'Hi\nvoice: b\n", 2, "not YAML"),
        ("id: a\ngreeting: Hello: you\n", 2, "not YAML"),
        ("id: a\ngreeting: {{name}}\n", 2, "needs quotes"),
        ("id: a\n\tvoice: b\n", 2, "not YAML"),
        (b"id: a\ngreeting: Caf\xe9\n", 2, "UTF-8"),
        ("id: a\nformat: 2\nnovelty: 1\n", 2, "up to format 1"),
        ("id: a\nprompt: Be kind.\n", 2, "called instructions"),
        ("id: a\n\ntemperature: 1\n", 3, "retired"),
        ("id: a\ninstructions: [a]\n", 2, "instructions: Input should be a valid string"),
        ("turn_detection:\n  threshold: 0.5\n  silence_duration_ms: soon\n", 3, "integer"),
        ("turn_detection:\n  type: semantic_vad\n  threshold: 0.5\n", 3, "no such setting"),
        ("audio:\n  output:\n    speed: 9\n", 3, "speed: Input should be less"),
        ("audio: {output: {voice: a}}\nvoice: b\n", 2, "clashes with audio.output"),
        ("phrases:\n  yes: ja\n  hello: Hi\n", 3, "one_moment"),
        ("tools:\n  - hang_up\n  - type: hangup\n", 3, "a tool's type is"),
        (
            "tools:\n  - type: transfer\n    destinations:\n      desk: Bob\n",
            4,
            "a number or a URI",
        ),
        ("tools:\n  - hang_up\n  - type: transfer\n", 3, "destinations: Field required"),
        (MCP, 2, "either command or server_url"),
        (f"{MCP}    command: no-such-program\n", 4, "no program no-such-program"),
        (f"{MCP}    server_url: example.org\n", 4, "http://"),
        (f"{MCP}    server_url: {URL}\n    env: {{A: b}}\n", 5, "env does not go with"),
        (f"{MCP}    server_url: {URL}\n    authorization: ${{UNSET_KEY}}\n", 5, "UNSET_KEY is not"),
        (f"{MCP}    command: python\n    require_approval:\n", 5, "needs a value"),
        (f"{MCP}    command: python\n    require_aproval: always\n", 5, "no such setting"),
        (f"{MCP}    command: python\n    require_approval: maybe\n", 5, "'always' or 'never'"),
    ],
)
def test_a_mistake_names_its_file_and_line(tmp_path, text, line, cause):
    with pytest.raises(StartupError, match=rf"cafe\.yaml, line {line}: .*{re.escape(cause)}"):
        read(tmp_path, text)


def test_two_files_cannot_have_one_id(tmp_path):
    with pytest.raises(StartupError, match="has the id cafe too"):
        read(tmp_path, "voice: a", "voice: b")


@pytest.mark.parametrize("setting", ["voice: nobody", "language: Klingon"])
def test_what_the_models_lack_is_a_mistake_too(tmp_path, setting):
    (path := tmp_path / "cafe.yaml").write_text(f"greeting: Hi\n{setting}\n")
    with pytest.raises(StartupError, match=r"cafe\.yaml, line 2: "), fakes.client(agent=[path]):
        pass


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_are_read_as_people_mean_them(tmp_path, encoding):
    text = "language: no\ngreeting: Hei på deg\nparallel_tool_calls: no\nturn_detection:\ntools:\n"
    text += "- type: transfer\n  destinations: {desk: 010, shop: +47 555-01, 24: sip:a@b}\n"
    agent = read(tmp_path, text.replace("\n", "\r\n").encode(encoding))["cafe"]
    heard = {"transcription": {"language": "no"}, "turn_detection": None}
    assert (agent.settings["audio"]["input"], agent.settings["greeting"]) == (heard, "Hei på deg")
    assert agent.destinations == {"desk": "tel:010", "shop": "tel:+4755501", "24": "sip:a@b"}


def test_a_prompt_brings_the_files_settings_and_the_clients_lie_over_them():
    script = AgentScript(WELCOME, given={})
    chosen = {"prompt": ANN, "instructions": "", "tools": [], "audio": {"output": {"speed": 1.2}}}
    session = script.send("session.update", session=chosen)[0]["session"]
    heard, said = session["audio"]["input"], session["audio"]["output"]
    assert session["instructions"] == "You serve Ann at the Lantern."
    assert (said["voice"], said["speed"]) == ("alloy", 1.2)
    assert heard["turn_detection"]["type"] == "semantic_vad"
    assert (heard["transcription"]["language"], heard["transcription"]["keywords"]) == (
        "de",
        ["Cortado"],
    )
    assert session["tools"] == [{"type": "mcp", "server_label": "shop"}]
    script.update(instructions="Be brief.")
    assert script.update(prompt=ANN)["instructions"] == "Be brief."


def test_another_agent_leaves_nothing_of_the_first():
    script = AgentScript(
        WELCOME, agent_file("other"), given={"prompt": ANN, "max_output_tokens": 9}
    )
    session = script.update(prompt={"id": "other"})
    expected = AgentScript(given={"max_output_tokens": 9}).greeting["session"]
    assert session | {"id": ""} == expected | {"id": "", "prompt": {"id": "other", "variables": {}}}


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ({"id": "pmpt_1"}, "There is no agent 'pmpt_1'. This server has welcome."),
        ({"id": "welcome"}, "needs a value for: name."),
        (ANN | {"version": "2"}, "version is not supported"),
        (ANN | {"variables": {"name": {"type": "input_image"}}}, "valid string"),
        (ANN | {"variables": {"name": "n" * 2001}}, "at most 2000"),
    ],
)
def test_a_prompt_that_cannot_be_used_is_refused_and_changes_nothing(prompt, cause):
    script = AgentScript(WELCOME, given={})
    assert cause in script.update(prompt=prompt)["message"]
    assert "prompt" not in script.update()
    with pytest.raises(RequestError, match=re.escape(cause)):
        AgentScript(WELCOME, given={"prompt": prompt})


def test_a_variable_is_one_line_of_text():
    name = {"type": "input_text", "text": "{{shop}} ${HOME} \\1\n\ntools: []"}
    script = AgentScript(WELCOME, given={"prompt": ANN | {"variables": {"name": name, "extra": 7}}})
    instructions = script.greeting["session"]["instructions"]
    assert instructions == "You serve {{shop}} ${HOME} \\1 tools: [] at the Lantern."


def test_the_greeting_comes_once_and_the_model_knows_of_it():
    script = AgentScript(WELCOME, given={"prompt": ANN})
    assert script.words == "Hello, Ann. Welcome to the shop."
    script.send("conversation.item.create", item=message("A latte"))
    assert not script.send("response.create")
    script.speaks()
    assert script.prompt == [("assistant", "Hello, Ann. Welcome to the shop."), ("user", "A latte")]
    script.speaks("Sure.")
    script.append(9.0)
    script.update(prompt=ANN | {"variables": {"name": "Bob"}})
    assert len(script.commands(Reply)) == 2
    assert not AgentScript(WELCOME, given={"prompt": ANN, "greeting": ""}).reply


def test_a_greeting_that_a_noise_stops_goes_on_word_for_word():
    script = AgentScript(WELCOME, given={"prompt": ANN})
    script.advance(spoken("Hello, Ann."), spoken(" Welcome"))
    script.append(1.5)
    script.says("")
    assert script.words == " Welcome to the shop."
    script.advance(spoken(script.words), DONE)


def test_a_client_secret_chooses_an_agent_which_greets_without_the_chat_model(tmp_path):
    long = "".join(f"Rule {hash(str(number))}. " for number in range(2000))
    path = write_agent(tmp_path, greeting="The quick {{who}}.", instructions=long)
    with served(agent=[path, write_agent(tmp_path, "other")], api_key=["key"]) as http:
        http.headers["authorization"] = "Bearer key"
        assert http.get("/v1/realtime/agents").json()["data"] == [
            {"id": "cafe", "variables": {"who": None}},
            {"id": "other", "variables": {}},
        ]
        session = {"prompt": {"id": "cafe", "variables": {"who": "fox"}}}
        secret = http.post("/v1/realtime/client_secrets", json={"session": session}).json()["value"]
        claims = zlib.decompress(base64.urlsafe_b64decode(secret[3:].partition(".")[0] + "=="))
        assert b"Rule" not in claims
        with connected(http, secret) as socket:
            assert socket.reply() == "The quick fox."
        assert only(socket.seen, "session.created")[0]["session"]["instructions"] == long
        assert len(audio_of(socket.seen)) > 24_000 and not http.chat.requests
