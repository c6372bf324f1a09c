import json
import re

import pytest
from playwright.sync_api import expect

from tests.chat.scripted_server import says, stalls_after
from tests.web.helpers import button, download

MARKUP = '<img src="x" onerror="document.title = 1"><b>bold</b>'
ADD_OPTIONS = """{
  const send = XMLHttpRequest.prototype.send;
  XMLHttpRequest.prototype.send = function (body) {
    send.call(this, JSON.stringify({ ...(window.asked = JSON.parse(body)), ...OPTIONS }));
  };
}"""


def ask(panel, question):
    panel.get_by_label("Message").fill(question)
    panel.get_by_label("Message").press("Enter")


def with_options(page, **options):
    """Adds to the page's requests, so that the real model's reply is predictable."""
    page.add_init_script(ADD_OPTIONS.replace("OPTIONS", json.dumps(options)))


def test_replies_stream_with_their_speed_and_the_history_is_sent(page, visit):
    with_options(page, temperature=0, max_tokens=12)
    panel = visit("chat")
    panel.get_by_label("Instructions").fill("Be brief.")
    ask(panel, "What is the capital of France?")
    expect(panel.locator(".assistant")).to_contain_text(re.compile(r"Paris.*\d tokens/s"))
    expect(button(panel, "Send")).to_be_enabled()
    answer = download(panel, "text")[1].partition("Reply: ")[2].partition(" [Cut")[0].strip()

    ask(panel, "And of Italy?")
    contents = [message["content"].strip() for message in page.evaluate("asked.messages")]
    assert contents == ["Be brief.", "What is the capital of France?", answer, "And of Italy?"]


def test_stop_keeps_the_text_and_frees_the_server(page, visit, server):
    with_options(page, ignore_eos=True)
    panel = visit("chat")
    button(panel, "Why is the sky blue?").click()
    expect(panel.locator(".assistant")).to_contain_text("tokens/s")
    button(panel, "Stop").click()
    expect(panel.locator(".assistant .note")).to_contain_text("Stopped")
    expect(panel.locator(".assistant .words")).not_to_be_empty()
    server.wait_until_idle()


def test_markup_from_the_user_or_the_model_stays_text(page, visit):
    with_options(page, structured_outputs={"choice": [MARKUP]})
    panel = visit("chat")
    ask(panel, MARKUP)
    expect(panel.locator(".turn .words")).to_have_text([MARKUP, MARKUP])
    expect(panel.locator("img, b")).to_have_count(0)


def test_a_lost_connection_keeps_the_reply_and_the_next_question(page, visit, relay):
    with_options(page, ignore_eos=True)
    panel = visit("chat", relay.url)
    ask(panel, "Count to a thousand.")
    expect(panel.locator(".assistant")).to_contain_text("tokens/s")
    relay.cut()
    expect(panel.get_by_role("alert")).to_contain_text("connection to the server was lost")
    expect(panel.locator(".assistant .words")).not_to_be_empty()
    assert download(panel, "text")[1].endswith(" [Cut off]\n")

    ask(panel, "Go on.")
    expect(panel.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(panel.get_by_label("Message")).to_have_value("Go on.")
    relay.mend()
    button(panel, "Try again").click()
    expect(panel.locator(".assistant").nth(1)).to_contain_text("tokens/s")
    expect(panel.get_by_role("alert")).to_be_empty()


def test_the_end_is_followed_until_the_reader_scrolls_back(page, visit):
    with_options(page, max_tokens=1)
    panel = visit("chat")
    ask(panel, "Line\n" * 60)
    expect(panel.locator(".assistant .note")).to_contain_text("length limit")
    page.set_viewport_size({"width": 360, "height": 480})  # as when a phone's keyboard opens
    expect(panel.locator(".assistant .note")).to_be_in_viewport()

    two_frames = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
    panel.get_by_role("region").evaluate("(sheet) => sheet.scrollTo(0, 0)")
    page.evaluate(two_frames)
    page.set_viewport_size({"width": 360, "height": 500})
    page.evaluate(two_frames)
    expect(panel.locator(".assistant .note")).not_to_be_in_viewport()


def test_a_message_that_is_too_long_costs_neither_the_chat_nor_itself(page, visit):
    with_options(page, max_tokens=1)
    panel = visit("chat")
    ask(panel, "Hello.")
    expect(panel.locator(".assistant .note")).to_contain_text("length limit")
    ask(panel, "1" * 9000)
    button(panel, "Send it alone").click()
    expect(panel.get_by_role("alert")).to_contain_text("Shorten this message")
    expect(panel.get_by_role("listitem")).to_have_count(2)
    expect(panel.get_by_label("Message")).to_have_value("1" * 9000)


def test_a_reload_keeps_the_chat_the_draft_and_the_instructions_and_clear_can_be_undone(
    page, visit, fake_url, remote
):
    panel = visit("chat", fake_url)
    panel.get_by_label("Instructions").fill("Be brief.")
    ask(panel, "Hello.")
    expect(panel.locator(".assistant")).to_contain_text(
        re.compile("All right.*tokens/s", re.DOTALL)
    )
    panel.get_by_label("Message").fill("A draft")
    page.reload()
    expect(panel.get_by_label("Instructions")).to_have_value("Be brief.")
    expect(panel.get_by_label("Message")).to_have_value("A draft")
    button(panel, "Clear").click()
    expect(panel.get_by_role("listitem")).to_have_count(0)
    page.keyboard.press("Control+z")
    expect(panel.locator(".words")).to_have_text(["Hello.", "All right."])


def test_a_double_click_sends_and_escape_stops_from_anywhere(page, visit, fake_url, remote):
    remote.script = lambda _: stalls_after("Well")
    panel = visit("chat", fake_url)
    panel.get_by_label("Message").fill("Hello.")
    button(panel, "Send").dblclick()
    expect(panel.locator(".assistant .words")).to_have_text("Well")
    expect(button(panel, "Stop")).to_be_visible()
    page.get_by_role("heading", name="Antiphon").click()
    page.keyboard.press("Escape")
    expect(panel.locator(".assistant .note")).to_contain_text("Stopped")


def test_markdown_is_drawn_with_code_that_scrolls_and_nothing_that_runs_or_loads(
    page, visit, fake_url, remote
):
    links = "[run](javascript:alert(1)) ![a picture](http://127.0.0.1:9/a)"
    text = f"**Bold** {links}\n\n```\n{'x' * 300}\n```"
    remote.script = lambda _: says(text)
    panel = visit("chat", fake_url)
    ask(panel, "Hello.")
    expect(panel.locator("pre")).to_have_text("x" * 300)
    expect(panel.locator("strong")).to_have_text("Bold")
    expect(panel.locator("a[href]")).to_have_text(["a picture"])
    expect(panel.locator("img")).to_have_count(0)
    expect(panel.locator("pre code")).to_have_css("font-family", re.compile("monospace"))
    assert panel.locator("pre").evaluate("code => (code.scrollLeft = 99, code.scrollLeft)") > 90
    assert panel.get_by_role("region").evaluate("sheet => sheet.scrollWidth <= sheet.clientWidth")


def test_a_remote_that_breaks_off_is_told_in_words(visit, fake_url, remote):
    remote.script = lambda _: says("Well then")[:-1]
    panel = visit("chat", fake_url)
    ask(panel, "Hello.")
    expect(panel.get_by_role("alert")).to_contain_text("--chat-url failed")
    expect(panel.locator(".assistant .note")).to_contain_text("Cut off")


def test_markdown_takes_no_sign_out_of_arithmetic_ranges_or_names(page, visit, fake_url, remote):
    plain = [
        "2*3*4 = 24",
        "x**2 + y**2 and 2**n - 2**m",
        "(a+b)*(c+d)*e, π*r*r and 2*-3*$4",
        "3~5 or 7~9 days",
        "__init__ and snake_case_name",
    ]
    marked = "*so 2*3*4*, **N**ational, 这是**重点**吗, ~~old~~, __two words__, `2*3*4`"
    remote.script = lambda _: says("\n\n".join([*plain, marked]))
    panel = visit("chat", fake_url)
    ask(panel, "Hello.")
    expect(panel.locator(".assistant code")).to_have_text("2*3*4")
    assert panel.locator(".assistant .words p").all_text_contents()[:-1] == plain
    styled = panel.locator(".assistant :is(em, strong, del)")
    expect(styled).to_have_text(["so 2*3*4", "N", "重点", "old", "two words"])


def test_a_temperature_is_sent_only_while_one_is_set(page, visit, fake_url, remote):
    panel = visit("chat", fake_url)
    for count, value in enumerate(["", "0", "0.25", ""], 1):
        panel.get_by_label("Temperature").fill(value)
        page.reload()
        expect(button(panel, "Send")).to_be_enabled()
        ask(panel, "Hello.")
        expect(panel.locator(".assistant .words")).to_have_text(["All right."] * count)
        expect(button(panel, "Send")).to_be_enabled()
    sent = [request.get("temperature", "none") for request in remote.requests]
    assert sent == ["none", 0, 0.25, "none"]


@pytest.mark.parametrize("typed", ["2.5", "-1", "1e"])
def test_a_bad_temperature_is_refused_and_costs_no_message(visit, fake_url, remote, typed):
    panel = visit("chat", fake_url)
    panel.get_by_label("Temperature").press_sequentially(typed)
    ask(panel, "Hello.")
    expect(panel.get_by_role("alert")).to_contain_text("temperature must be a number from 0 to 2")
    expect(panel.get_by_label("Message")).to_have_value("Hello.")
    assert remote.requests == []
