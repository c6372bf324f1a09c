import re

import pytest
from playwright.sync_api import expect

from tests import support
from tests.web.helpers import DELAY, button, expect_words, sent_events

# Holds the loudspeaker's clock soon after its first sound, so that the reply is still playing
# however long the interruption takes to come.
HOLD_PLAYBACK = """
const start = AudioBufferSourceNode.prototype.start;
window.sounds = [];
AudioBufferSourceNode.prototype.start = function (when) {
  const { context, buffer } = this;
  window.held ??= new Promise((resolve) => setTimeout(resolve, 500))
    .then(() => context.suspend())
    .then(() => context.currentTime - context.outputLatency);
  sounds.push([when, when + buffer.duration]);
  start.call(this, when);
};"""
STORYTELLER = "You tell long stories."


def of_type(events, type):
    return [event for event in events if event["type"] == type]


def test_a_reply_is_cut_at_what_was_heard_and_a_new_session_is_told_only_that(page, visit, say):
    say("Tell me about the ocean.")
    page.add_init_script(HOLD_PLAYBACK)
    sent = sent_events(page)
    panel = visit("talk")
    questions, replies = panel.locator(".user"), panel.locator(".assistant")
    panel.get_by_label("Instructions").fill(STORYTELLER)
    button(panel, "Start talking").click()
    expect(replies.locator(".note")).to_have_text(re.compile(f"First sound in ({DELAY})"))
    expect_words(questions, "about the ocean")
    assert sent[0]["session"]["instructions"] == STORYTELLER
    assert sent[0]["session"]["audio"]["output"]["voice"] == support.VOICE
    held = page.evaluate("held")

    # Speak over it, through another microphone.
    say("What is the capital of France?")
    panel.get_by_role("combobox", name="Microphone").select_option(index=1)
    expect(replies.first).to_contain_text("Interrupted")
    [cut] = of_type(sent, "conversation.item.truncate")
    played = sum(max(0, min(end, held) - start) for start, end in page.evaluate("sounds"))
    assert cut["audio_end_ms"] == pytest.approx(1000 * played, abs=50)
    assert support.words(replies.first.locator(".unheard").text_content())
    expect_words(questions.nth(1), "the capital of france")

    # Cut the next one with the button.
    expect(replies.nth(1)).to_contain_text("First sound in")
    button(panel, "Interrupt").click()
    expect(replies.nth(1)).to_contain_text("Interrupted")
    button(panel, "Stop").click()

    say()
    heard = list(filter(None, panel.locator(".user .words, .heard").all_text_contents()))
    answers = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda f: answers.append(f)))
    button(panel, "Start talking").click()
    while sum("conversation.item.done" in answer for answer in answers) < len(heard):
        assert not panel.get_by_role("alert").text_content()
        page.wait_for_timeout(50)
    told = [e["item"]["content"][0]["text"] for e in of_type(sent, "conversation.item.create")]
    assert told == heard
