"""Others' clients in a browser: OpenAI's agents over WebRTC, and MediaRecorder to /v1/listen."""

import pytest

from tests import support
from tests.chat.scripted_server import calls, says, scripted_server
from tests.web.microphone import RATE, SCRIPTED_STREAM, play_microphone

BUNDLE = support.ROOT / "tests/clients/node_modules/@openai/agents-realtime/dist/bundle"
STORY = "Once upon a time, " + "a dragon flew over the hills and far away. " * 30 + "The end."

AGENT = """async (url) => {
  const { RealtimeAgent, RealtimeSession, tool } = OpenAIAgentsRealtime;
  const seen = (window.seen = { cities: [], errors: [], types: [] });
  const city = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
  const weather = tool({
    name: "get_weather",
    description: "The weather",
    parameters: { ...city, additionalProperties: false },
    execute: async ({ city }) => (seen.cities.push(city), "sunny"),
  });
  const session = (window.session = new RealtimeSession(
    new RealtimeAgent({ name: "Helper", tools: [weather] }),
    { tracingDisabled: true },
  ));
  session.on("error", (error) => seen.errors.push(JSON.stringify(error)));
  session.on("transport_event", (event) => seen.types.push(event.type));

  const minted = await fetch("/v1/realtime/client_secrets", {
    method: "POST",
    headers: { authorization: "Bearer key" },
  });
  await session.connect({ apiKey: (await minted.json()).value, url });
}"""

PLAYED = """async () => {
  const reports = await session.transport.connectionState.peerConnection.getStats();
  return [...reports.values()].find((each) => each.type === "inbound-rtp").totalAudioEnergy;
}"""

RECORDER = """async (url) => {
  const socket = new WebSocket(url, ["token", "any"]);
  await new Promise((onopen, onerror) => Object.assign(socket, { onopen, onerror }));
  const recorder = new MediaRecorder(await navigator.mediaDevices.getUserMedia({ audio: true }));
  recorder.ondataavailable = ({ data }) => data.size && socket.send(data);
  recorder.start(250);
  const { data } = await new Promise((resolve) => (socket.onmessage = socket.onclose = resolve));
  return JSON.parse(data);
}"""

WITH_VIDEO = """async ([bundlePolicy, kinds]) => {
  const peer = new RTCPeerConnection({ bundlePolicy });
  const transceivers = kinds.map((kind) => peer.addTransceiver(kind));
  const channel = peer.createDataChannel("oai-events");
  const greeting = new Promise((resolve) => (channel.onmessage = resolve));
  const { track } = transceivers[kinds.indexOf("audio")].receiver;
  const sound = new Promise((resolve) => (track.onunmute = resolve));
  await peer.setLocalDescription();
  const body = peer.localDescription.sdp;
  const answer = await fetch("/v1/realtime/calls", { method: "POST", body });
  await peer.setRemoteDescription({ type: "answer", sdp: await answer.text() });
  const late = new Promise((_, reject) => setTimeout(reject, 30000, `${bundlePolicy}: ${kinds}`));
  const [{ data }] = await Promise.race([Promise.all([greeting, sound]), late]);
  peer.close();
  return JSON.parse(data).type;
}"""


def reply(body):
    last = body["messages"][-1]
    words = last["content"].lower()
    if last["role"] == "tool":
        return says(f"It is {words}.")
    if "weather" in words:
        return calls("get_weather", {"city": "Paris"})
    return says(STORY if "story" in words else "All right.")


@pytest.fixture
def blank(page):
    def visit(url):
        page.goto(f"{url}/health")
        page.mouse.click(1, 1)  # sound needs a gesture

    return visit


@pytest.mark.chromium  # Firefox makes no call to loopback
def test_openai_s_agent_talks_calls_a_tool_and_is_interrupted(page, blank):
    if not BUNDLE.exists():
        support.unavailable("needs @openai/agents-realtime: make .venv-clients/.ready")

    def say_until(text, type, count):
        play_microphone(page, support.speak(text, RATE))
        page.wait_for_function(f"seen.types.filter(type => type === '{type}').length >= {count}")

    page.add_init_script(SCRIPTED_STREAM)
    with scripted_server() as brain:
        brain.script = reply
        flags = "--chat-model", "none", "--chat-url", brain.url, "--api-key", "key"
        with support.serve(*support.SMALL_MODELS, *flags) as server:
            blank(server.url)
            page.add_script_tag(path=BUNDLE / "openai-realtime-agents.umd.js")
            page.evaluate(AGENT, f"{server.url}/v1/realtime/calls")
            say_until("Tell me the weather in Paris.", "output_audio_buffer.stopped", 1)
            assert page.evaluate(PLAYED) > 0.001
            say_until("Please tell me a story.", "output_audio_buffer.started", 2)
            page.wait_for_timeout(1500)
            say_until("Stop, that is enough for now.", "output_audio_buffer.stopped", 2)
            seen, history = page.evaluate("[seen, session.history]")
    assert (seen["cities"], seen["errors"]) == (["Paris"], [])
    assert "output_audio_buffer.cleared" in seen["types"]
    said = [item["content"][0]["transcript"] for item in history if item.get("role") == "assistant"]
    assert said[0] == "It is sunny." and said[-1] == "All right."
    assert said[1].startswith("Once upon") and len(said[1]) < 400


def test_a_media_recorder_is_heard_while_it_records(page, blank, server, say):
    say("Please close the door.")
    blank(server.url)
    final = page.evaluate(RECORDER, f"{server.url.replace('http', 'ws')}/v1/listen?language=en")
    assert final["channel"]["alternatives"][0]["transcript"] == "please close the door"


@pytest.mark.chromium
def test_a_browser_that_offers_video_still_gets_sound_and_events(page, blank):
    with support.serve(*support.NO_MODELS) as server:
        blank(server.url)
        for policy in ("balanced", "max-bundle", "max-compat"):
            for kinds in (["audio", "video"], ["video", "audio"]):
                assert page.evaluate(WITH_VIDEO, [policy, kinds]) == "session.created"
        assert "Traceback" not in server.log
