"""The modules that have no page of their own: audio and subtitle formats."""

import itertools
import random
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests import support
from tests.asr.test_formats import NEWS, cues, read_out, subtitles, transcript
from tests.web.helpers import expect_words

RESAMPLE = """async ([rate, hertz, chunk]) => {
  const { Resampler } = await import("./web/audio.js");
  const turn = (2 * Math.PI * hertz) / rate;
  const tone = Array.from({ length: rate / 10 }, (_, index) => Math.sin(turn * index));
  const [resampler, output] = [new Resampler(rate), []];
  while (tone.length) output.push(...resampler.push(tone.splice(0, chunk)));
  return output;
}"""
PLAY = """async (lengths) => {
  const { Speaker } = await import("./web/audio.js");
  const [starts, start] = [[], AudioBufferSourceNode.prototype.start];
  AudioBufferSourceNode.prototype.start = function (when) {
    starts.push(when * this.context.sampleRate);
    start.call(this, when);
  };
  const speaker = new Speaker();
  for (const length of lengths) speaker.play(btoa("\\0\\0".repeat(length)), "item");
  const playing = speaker.playing;
  speaker.stop();
  return [starts, playing, speaker.playing];
}"""


@pytest.fixture
def formats(page, visit):
    visit("chat")
    call = "async ([name, ...args]) => (await import('./web/formats.js'))[name](...args)"
    return lambda *arguments: page.evaluate(call, list(arguments))


def word(text, start=None, end=None):
    return {"text": text, "start": start, "end": end}


def test_any_rate_is_resampled_cleanly_however_it_is_chunked(page, visit):
    visit("chat")
    for rate, chunk in itertools.product([8000, 44_100, 192_000], [7, 128]):
        output = np.array(page.evaluate(RESAMPLE, [rate, 1000, chunk]))
        assert 2300 < len(output) <= 2400
        tone = np.sin(2 * np.pi * 1000 * np.arange(len(output)) / 24_000)
        assert np.abs(output - tone)[100:].max() < 0.005
    too_high = np.array(page.evaluate(RESAMPLE, [48_000, 15_000, 128]))
    assert np.abs(too_high[100:]).max() < 0.005


def test_chunks_are_played_without_a_gap(page, visit):
    visit("chat")
    lengths = [240_001, 9600, 7, 333]
    starts, playing, playing_after_stop = page.evaluate(PLAY, lengths)
    assert np.diff(starts) == pytest.approx(lengths[:-1], abs=1e-6)
    assert playing and not playing_after_stop


def test_the_page_in_the_manual_holds_a_conversation(page, server, say):
    manual = (support.ROOT / "docs/console.md").read_text()
    html = re.search(r"```html\n(.*?)```", manual, re.DOTALL)[1]
    html = html.replace("ws://127.0.0.1:8000/v1/realtime", server.socket_url)
    page.context.grant_permissions(["local-network-access"])  # a routed page has no address
    page.route("**/web/mine.html", lambda route: route.fulfill(body=html, content_type="text/html"))
    say("What is the capital of France?")
    page.goto(f"{server.url}/web/mine.html")
    page.get_by_role("button").click()
    expect_words(page.locator("pre"), "what is the capital of france")
    expect(page.locator("pre")).to_contain_text(re.compile(r"Reply: \S"))


def test_subtitles_keep_every_word_in_short_cues_that_never_overlap(formats):
    chance, now, words = random.Random(1), 3590.0, []
    for _ in range(400):
        start = now + chance.choice([0, 0, 0, 0, 0.1, -0.05, 1.5])
        now = start + chance.choice([0, 0.2, 0.6])
        words.append(
            word(" " + "x" * chance.randint(1, 14) + chance.choice("aaaaaa,."), start, now)
        )
    cues = [cue.split("\n") for cue in formats("srt", [words]).strip().split("\n\n")]

    assert [int(cue[0]) for cue in cues] == list(range(1, len(cues) + 1))
    times = [time for cue in cues for time in cue[1].split(" --> ")]
    assert times == sorted(times) and times[0] < "01:00:00,000" < times[-1]
    assert all(len(cue) <= 4 and max(map(len, cue[2:])) <= 42 for cue in cues)
    said = " ".join(line for cue in cues for line in cue[2:])
    assert said == "".join(each["text"] for each in words).strip()


@pytest.mark.parametrize("speed", [8, 19, 27])
def test_subtitles_are_those_that_the_server_writes(formats, speed):
    spoken = transcript(read_out(f"{NEWS} 好的，我们 明天 见。 " * 3, speed))
    words = [word(each.text, each.start, each.end) for each in spoken.words]
    ours, theirs = cues(formats("srt", [words])), cues(subtitles(spoken, "srt"))
    assert [cue[2] for cue in ours] == [cue[2] for cue in theirs]
    assert np.allclose([cue[:2] for cue in ours], [cue[:2] for cue in theirs], rtol=0, atol=0.0015)


def test_subtitles_keep_markup_as_text(formats):
    passages = [[word("<i>a&b\n\n-->", 0, 1)]]
    assert formats("vtt", passages).endswith("00:00:01.000\n&lt;i&gt;a&amp;b --&gt;\n\n")
    assert formats("srt", passages).endswith("00:00:01,000\n<\u2060i>a&b -\u2060->\n\n")


def test_words_without_times_share_what_their_neighbours_leave(formats):
    words = [word("a"), word("b"), word("c", 3, 4), word("d")]
    timed = formats("fillTimes", words, 1, 6)
    assert [(each["start"], each["end"]) for each in timed] == [(1, 2), (2, 3), (3, 4), (4, 6)]
