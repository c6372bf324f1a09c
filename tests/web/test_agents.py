import pytest
from playwright.sync_api import expect

from tests import fakes
from tests.agents.support import write_agent
from tests.chat.scripted_server import calls, says, scripted_server
from tests.web.helpers import button, option
from tests.web.microphone import (
    SCRIPTED_MICROPHONE,
    SCRIPTED_STREAM,
    feed_microphone,
    play_microphone,
    tones,
)


@pytest.fixture(scope="module")
def agent_url(tmp_path_factory):
    fields = {
        "greeting": "Hello, {{name}}.",
        "instructions": "Serve {{name}}.",
        "tools": ["hang_up"],
    }
    with scripted_server() as remote:
        remote.script = lambda _: [*says("Bye.")[:-1], *calls("hang_up", {})]
        path = write_agent(tmp_path_factory.mktemp("agents"), **fields)
        with fakes.serve("--chat-url", remote.url, "--agent", path) as server:
            yield server.url, remote


@pytest.mark.parametrize(
    "connection", ["WebSocket", pytest.param("WebRTC", marks=pytest.mark.chromium)]
)
def test_a_chosen_agent_greets_with_its_variables_and_hangs_up(page, visit, agent_url, connection):
    url, remote = agent_url
    page.add_init_script(SCRIPTED_MICROPHONE + SCRIPTED_STREAM)
    panel = visit("talk", url)
    option(panel, "Connection").select_option(label=connection)
    panel.get_by_label("Agent").select_option("cafe")
    expect(panel.get_by_label("Instructions")).to_be_hidden()
    button(panel, "Start talking").click()
    expect(panel.get_by_role("alert")).to_contain_text("needs a value for: name")

    panel.get_by_label("name", exact=True).fill("Ann")
    button(panel, "Start talking").click()
    expect(panel.locator(".assistant")).to_contain_text("Hello, Ann.First sound in")
    play_microphone(page, spoken := tones(1.5, "the quick brown fox", 1.0))
    feed_microphone(page, spoken)
    expect(button(panel, "Start talking")).to_be_visible()
    expect(panel.locator(".assistant").last).to_contain_text("Bye.")
    expect(panel.locator(".assistant").last).not_to_contain_text("Interrupted")
    assert not panel.get_by_role("alert").text_content()
    assert remote.requests[-1]["messages"][0]["content"] == "Serve Ann."


def test_a_server_without_agents_offers_none(visit, fake_url):
    expect(visit("talk", fake_url).get_by_label("Agent")).to_be_hidden()
