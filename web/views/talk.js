// A spoken conversation. The user's turns are lines, as in captions.js. A reply has its `text`, and
// if it was interrupted, `heard`: how many of those characters were played.

import { offerAgents, promptOf, showAgent } from "../agents.js";
import { Speaker } from "../audio.js";
import { announce, delay, element, languageName } from "../dom.js";
import { addExports } from "../exports.js";
import { remarkOn, textOf } from "../formats.js";
import { hintsOf, offerHearing } from "../hearing.js";
import { INSECURE, Recorder } from "../recorder.js";
import { drawTurn, writeTurn } from "../turns.js";
import { modelIsOff, View } from "../view.js";
import { offerVoices } from "../voices.js";

const NO_VOICE =
  "This server has no voice, so replies are only written. " +
  "Install antiphon[voice] and start it with --voice to hear them.";
const REMEMBERED_TURNS = 40; // told to a new connection, so that it goes on where the last one ended
const GOODBYE_MS = 1000; // by which the loudspeaker may be behind the server's hang-up
const CHARACTERS_PER_MS = 0.015; // to guess what was heard, until the server has said

export const view = new View("talk", {
  draw,
  onClear() {
    recorder.session?.forgetHeard();
    startOver();
  },
  onUndo: startOver,
  onEscape: () => (reply ? interruptReply() : recorder.stop()),
});
const { agent, instructions, interrupt, transport, variables, voice } = view.parts;

let speaker = null;
// Until it has been played or cut: its responses' `ids`, its `turn`, and its `itemId`, whose text
// begins at `offset`; `since` when it is awaited, and `soundAt`; the last response whose sound is
// `onTheLine` of a call; and whether it `isWritten`, `isShort`, or `isForeign` to this connection.
let reply = null;
let isAnswerOwed = false; // to the last turn, whatever becomes of the connection
let hasHungUp = false; // the agent
let lastCut = null; // the reply of which the server will say how much was heard

const recorder = new Recorder(view, {
  label: "Start talking",
  echoCancellation: true,
  isCall: () => transport.value === "webrtc",
  settings: () => ({
    type: "realtime",
    include: ["antiphon.captions"],
    ...(agent.value ? agentSettings() : ownSettings()),
  }),
  activity() {
    if (reply?.isWritten && !isPlaying()) endReply({ status: "done" });
    return !reply ? "Listening" : isPlaying() ? "Speaking" : "Thinking";
  },
  onStart() {
    speaker = new Speaker();
    isAnswerOwed = hasHungUp = false;
  },
  onConnect() {
    const { session, captions } = recorder;
    if (reply && !reply.isWritten) endReply({ status: "cut" });
    if (reply) reply.isForeign = true;
    const turns = view.work.entries.filter((turn) => !captions.isStale(turn) && saidIn(turn));
    for (const turn of turns.slice(-REMEMBERED_TURNS)) {
      const type = turn.role === "user" ? "input_text" : "output_text";
      const item = { role: turn.role, content: [{ type, text: saidIn(turn) }] };
      session.send({ type: "conversation.item.create", item });
    }
    if (isAnswerOwed && turns.length && !session.isStopping)
      session.send({ type: "response.create" });
  },
  onEvent(event) {
    const id = event.response_id ?? event.response?.id;
    if (!id || reply?.ids.includes(id) || event.type === "response.created")
      handlers[event.type]?.(event);
  },
  onStop: interruptReply,
  onEnd() {
    cutReply();
    const ended = speaker;
    if (hasHungUp) setTimeout(() => ended.close(), GOODBYE_MS);
    else ended.close();
  },
});

const handlers = {
  "input_audio_buffer.speech_started"() {
    isAnswerOwed = false;
    cutReply(); // the server cancels the response by itself
  },
  "conversation.item.input_audio_transcription.completed"({ transcript }) {
    isAnswerOwed = Boolean(transcript);
  },
  "response.created"({ response: { id } }) {
    if (recorder.session.isStopping) return recorder.session.send({ type: "response.cancel" });
    if (agent.value && reply?.isWritten && !reply.isForeign && isPlaying()) {
      reply.ids.push(id); // the agent goes on after a tool
      reply.isWritten = false;
      return;
    }
    cutReply();
    const turn = view.work.add({ role: "assistant", status: "open", text: "" });
    const isGreeting = !view.work.entries.some(saidIn) && agent.value;
    const since = isGreeting ? performance.now() : recorder.captions.endedAt;
    reply = { ids: [id], turn, offset: 0, since };
    interrupt.disabled = false;
  },
  "response.output_text.delta": write,
  "response.output_audio_transcript.delta"(event) {
    if (recorder.session.link?.isCall) reply.onTheLine = event.response_id;
    write(event);
  },
  "response.output_audio.delta"({ item_id, delta }) {
    sound(performance.now() + speaker.play(delta, (reply.itemId = item_id)));
  },
  "output_audio_buffer.started"({ response_id }) {
    reply.onTheLine ??= response_id;
    sound(performance.now());
  },
  "output_audio_buffer.stopped"({ response_id }) {
    if (reply.onTheLine === response_id) reply.onTheLine = null;
  },
  "response.output_text.done": ({ text }) => announce(text),
  "response.done"({ response: { status, status_details } }) {
    reply.isWritten = true;
    reply.isShort = status !== "completed";
    if (status === "completed") view.calm("reply");
    if (status_details?.error)
      view.complain("reply", `The reply failed. ${status_details.error.message}`);
  },
  "conversation.item.retrieved"({ item }) {
    if (item.id === lastCut.itemId)
      view.work.update(lastCut.turn, { heard: lastCut.offset + item.content[0].transcript.length });
  },
  "conversation.item.done"({ item }) {
    if (item.server_label !== "antiphon" || item.name !== "hang_up" || item.error) return;
    hasHungUp = true;
    if (reply) endReply({ status: "done" });
    recorder.session.close();
  },
};

function ownSettings() {
  const audio = {
    input: { transcription: hintsOf(view.parts) },
    output: { voice: voice.value || null },
  };
  return { instructions: instructions.value, audio };
}

/** A conversation that goes on is not greeted again. */
function agentSettings() {
  const goesOn = view.work.entries.some(saidIn);
  return { prompt: promptOf(view.parts), ...(goesOn && { greeting: "" }) };
}

export async function offer({ speech, chat, voice: voices }) {
  const lack = !speech ? modelIsOff("speech") : !chat ? modelIsOff("chat") : null;
  view.limit(lack ?? INSECURE ?? (voices ? null : NO_VOICE));
  recorder.available = !lack;
  offerHearing(view, speech ?? []);
  await Promise.all([offerVoices(view, voices ?? []), offerAgents(view)]);
}

function write({ item_id, delta }) {
  const { turn, since } = reply;
  if (turn.text && item_id !== reply.itemId)
    [reply.offset, delta] = [turn.text.length + 1, ` ${delta}`];
  [reply.itemId, isAnswerOwed] = [item_id, false];
  view.work.update(turn, {
    text: turn.text + delta,
    firstWords: turn.firstWords ?? performance.now() - since,
  });
}

function sound(at) {
  if (reply.soundAt) return;
  reply.soundAt = at;
  view.work.update(reply.turn, { firstSound: at - reply.since });
}

function isPlaying() {
  return speaker.playing || (reply.onTheLine && !reply.isForeign);
}

function interruptReply() {
  const { session } = recorder;
  isAnswerOwed = false;
  if (reply && !reply.isWritten) session.send({ type: "response.cancel" });
  if (reply && session.link?.isCall) session.send({ type: "output_audio_buffer.clear" });
  cutReply();
}

/** Silences the reply, and has the server forget the part that was not heard. */
function cutReply() {
  if (!reply) return;
  if (reply.isWritten && !isPlaying()) return endReply({ status: "done" });
  const { turn, itemId: item_id, soundAt, onTheLine, isForeign } = reply;
  if (!soundAt) return endReply({ status: "cut" });
  speaker.stop();
  const audio_end_ms = onTheLine ? performance.now() - soundAt : speaker.heardMs(item_id);
  if (!onTheLine && !isForeign) {
    recorder.session.send({
      type: "conversation.item.truncate",
      item_id,
      content_index: 0,
      audio_end_ms,
    });
  }
  if (!isForeign) recorder.session.send({ type: "conversation.item.retrieve", item_id });
  lastCut = reply;
  endReply({
    status: "cut",
    heard: Math.max(0, `${turn.text} `.lastIndexOf(" ", audio_end_ms * CHARACTERS_PER_MS)),
  });
}

function endReply(values) {
  const { turn, isShort } = reply;
  [reply, interrupt.disabled] = [null, true];
  view.work.update(turn, isShort ? { ...values, status: "cut" } : values);
  if (!turn.text) view.work.remove(turn);
}

/** A new connection is told the conversation as it now stands. */
function startOver() {
  if (!recorder.session) return;
  interruptReply();
  recorder.session.reconnect();
}

function saidIn({ role, words, text, heard }) {
  return role === "user" ? textOf(words) : text.slice(0, heard);
}

function lackOf(turn, open) {
  return turn.heard === undefined ? remarkOn(turn, open) : "Interrupted";
}

function draw(turn) {
  const { role, tentative = [], text, heard, language, latency, firstWords, firstSound } = turn;
  const after = (what, ms) => typeof ms === "number" && `${what} in ${delay(ms)}`;
  const part = (tag, className, words) => element(tag, { className }, words);
  if (role === "assistant") {
    const played = [part("span", "heard", saidIn(turn)), part("s", "unheard", text.slice(heard))];
    const notes = [
      after("First sound", firstSound) || after("First words", firstWords),
      lackOf(turn),
    ];
    return drawTurn(role, heard === undefined ? [text] : played, notes);
  }
  if (!saidIn(turn) && !tentative.length && turn.status !== "gap") return null;
  const words = [
    part("span", "stable", saidIn(turn)),
    part("span", "tentative", textOf(tentative)),
  ];
  return drawTurn(role, words, [
    language && languageName(language),
    after("Heard", latency),
    lackOf(turn),
  ]);
}

view.followEnd();
interrupt.onclick = interruptReply;
transport.onchange = variables.onchange = startOver;
agent.onchange = () => {
  showAgent(view);
  startOver();
};
addExports(view, () => "conversation", {
  txt: () =>
    view.work.entries
      .filter((turn) => saidIn(turn) || turn.status !== "open")
      .map((turn) => writeTurn(turn.role, saidIn(turn), lackOf(turn, "Not finished")))
      .join(""),
});
