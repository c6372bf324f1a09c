import json
import re

from playwright.sync_api import expect

from tests.web.helpers import button

MARKUP = '<img src="x" onerror="document.title = 1"><b>bold</b>'
ROUTE = "**/v1/chat/completions"


def ask(panel, question):
    panel.get_by_label("Message").fill(question)
    panel.get_by_label("Message").press("Enter")


def with_options(page, **options):
    """Adds to the page's requests, so that the real model's reply is predictable."""

    def add(route):
        route.continue_(post_data=json.dumps(route.request.post_data_json | options))

    page.route(ROUTE, add)


def test_replies_stream_with_their_speed_and_the_history_is_sent(page, visit):
    with_options(page, temperature=0, max_tokens=12)
    panel = visit("chat")
    panel.get_by_label("Instructions").fill("Be brief.")
    ask(panel, "What is the capital of France?")
    expect(panel.locator(".assistant")).to_contain_text(re.compile(r"Paris.*\d tokens/s"))
    expect(button(panel, "Send")).to_be_visible()
    answer = panel.locator(".assistant .words").text_content()

    with page.expect_request(ROUTE) as second:
        ask(panel, "And of Italy?")
    contents = [message["content"] for message in second.value.post_data_json["messages"]]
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

    ask(panel, "Go on.")
    expect(panel.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(panel.get_by_label("Message")).to_have_value("Go on.")
    relay.mend()
    button(panel, "Try again").click()
    expect(panel.locator(".assistant").nth(1)).to_contain_text("tokens/s")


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


def test_a_conversation_that_outgrows_the_model_can_start_afresh(page, visit):
    with_options(page, max_tokens=1)
    panel = visit("chat")
    ask(panel, "Hello.")
    expect(button(panel, "Clear")).to_be_enabled()
    expect(button(panel, "Send")).to_be_visible()
    ask(panel, "1" * 9000)
    button(panel, "Start afresh").click()
    expect(panel.get_by_role("listitem")).to_have_count(0)
    expect(panel.get_by_label("Message")).to_have_value("1" * 9000)
