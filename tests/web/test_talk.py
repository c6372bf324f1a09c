import contextlib
import re

import pytest
from playwright.sync_api import expect

from tests import support
from tests.chat.scripted_server import says, stalls_after
from tests.web.helpers import (
    DELAY,
    Relay,
    button,
    download,
    expect_words,
    option,
    sent_events,
    start_listening,
)
from tests.web.microphone import (
    SCRIPTED_MICROPHONE,
    SCRIPTED_STREAM,
    feed_microphone,
    play_microphone,
    tones,
)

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
STORY = "Once upon a time, " + "a dragon flew over the hills and far away. " * 12 + "The end."
STORYTELLER = "You tell long stories."


def of_type(events, type):
    return [event for event in events if event["type"] == type]


@pytest.mark.chromium  # whose frames Playwright can watch
def test_a_reply_is_cut_at_what_was_heard_and_a_new_session_is_told_only_that(page, visit, say):
    say("Tell me about the ocean.")
    page.add_init_script(HOLD_PLAYBACK)
    sent = sent_events(page)
    panel = visit("talk")
    questions, replies = panel.locator(".user"), panel.locator(".assistant")
    panel.get_by_label("Instructions").fill(STORYTELLER)
    panel.get_by_label("Voice", exact=True).select_option(support.VOICE)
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
    expect(button(panel, "Start talking")).to_be_visible()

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


@pytest.mark.parametrize(
    "connection", ["WebSocket", pytest.param("WebRTC", marks=pytest.mark.chromium)]
)
def test_stop_in_a_reply_records_only_what_was_played(page, visit, fake_url, remote, connection):
    remote.script = lambda _: says(STORY)
    page.add_init_script(SCRIPTED_MICROPHONE + SCRIPTED_STREAM)
    page.clock.install()
    panel = visit("talk", fake_url)
    option(panel, "Connection").select_option(label=connection)
    start_listening(panel)
    panel.get_by_label("Instructions").fill(STORYTELLER)  # and it keeps the focus
    page.clock.fast_forward(1000)  # for which the page waits for more typing
    play_microphone(page, spoken := tones(0.6, "the quick brown fox", 1.0))
    feed_microphone(page, spoken)
    expect(panel.locator(".user .note")).to_have_text(re.compile(f"English.*Heard in ({DELAY})"))
    expect(panel.locator(".assistant")).to_contain_text(re.compile("far away.*First sound in"))
    button(panel, "Stop").click()
    expect(button(panel, "Start talking")).to_be_visible()
    expect(panel.locator(".unheard")).to_contain_text("far away")
    question, reply = download(panel, "text")[1].splitlines()
    assert "fox" in question and reply.endswith("[Interrupted]") and "The end" not in reply
    assert remote.requests[-1]["messages"][0]["content"] == STORYTELLER
    expect(panel.get_by_role("alert")).to_be_empty()


def test_a_question_is_answered_though_the_connection_is_cut_before_the_reply(
    page, visit, fake_url, remote
):
    remote.script = lambda _: stalls_after("")
    page.add_init_script(SCRIPTED_MICROPHONE)
    with contextlib.closing(Relay(fake_url)) as relay:
        panel = visit("talk", relay.url)
        start_listening(panel)
        feed_microphone(page, tones(0.6, "the quick brown fox", 1.0))
        expect(panel.locator(".user .note")).to_contain_text("Heard in")
        relay.cut()
        remote.script = lambda _: says("It is wet.")
        relay.mend()
        expect(panel.locator(".assistant .words")).to_have_text(["It is wet."])
    assert "fox" in remote.requests[-1]["messages"][-1]["content"]


def test_a_voice_can_be_heard_before_it_is_chosen(page, visit):
    page.add_init_script("Audio.prototype.play = async function () { window.played = this; }")
    button(visit("talk"), "Hear a sample").click()
    while not page.evaluate("window.played?.duration > 1"):
        page.wait_for_timeout(50)
    expect(page.get_by_role("alert").first).to_be_empty()
