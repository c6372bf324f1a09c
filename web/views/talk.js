// A spoken conversation.

import { Speaker } from "../audio.js";
import { Caption } from "../caption.js";
import { announce, delay, element, fillSelect } from "../dom.js";
import { INSECURE, Recorder } from "../recorder.js";
import { clientSecret } from "../server.js";
import { modelIsOff, turn, View } from "../view.js";

const NO_VOICE =
  "This server has no voice, so replies are only written. " +
  "Install antiphon[voice] and start it with --voice to hear them.";
const REMEMBERED_TURNS = 40; // told to a new session, so that it goes on where the last one ended

export const view = new View("talk");
const { clear, instructions, interrupt, list, voice } = view.parts;

const turns = new Map(); // by item id
let speaker = null;
let reply = null; // the latest: {id, itemId, since, done, cut}
let pauseEndedAt = 0;

const recorder = new Recorder(view, {
  label: "Start talking",
  echoCancellation: true,
  onStart(session) {
    speaker = new Speaker();
    session.update(settings());
    for (const [id, { role, said }] of [...turns].slice(-REMEMBERED_TURNS)) {
      const content = [{ type: role === "user" ? "input_text" : "output_text", text: said }];
      if (said) session.send({ type: "conversation.item.create", item: { id, role, content } });
    }
  },
  onEvent: (event) => handlers[event.type]?.(event),
  onLevel() {
    if (!reply) return;
    recorder.state = speaker.playing ? "Speaking" : replying() ? "Thinking" : "Listening";
    interrupt.disabled = !replying();
  },
  onEnd() {
    speaker.close();
    reply = null;
    interrupt.disabled = true;
  },
});

const handlers = {
  "input_audio_buffer.speech_started": cutReply, // the server cancels the response by itself
  "input_audio_buffer.speech_stopped"({ audio_end_ms }) {
    pauseEndedAt = recorder.session.timeOf(audio_end_ms);
  },
  "antiphon.caption"(event) {
    const mine = turnOf(event.item_id, "user");
    (mine.caption ??= new Caption(mine.text)).hear(event);
    mine.said = mine.text.textContent;
    mine.node.hidden = !mine.said;
    if (event.final && !mine.said) remove(event.item_id); // it was a noise
  },
  "conversation.item.input_audio_transcription.failed"({ error }) {
    view.complain(`That could not be transcribed. ${error.message}`);
  },
  "response.created"({ response }) {
    reply = { id: response.id, since: pauseEndedAt };
  },
  "response.output_text.delta": write,
  "response.output_audio_transcript.delta": write,
  "response.output_audio.delta"({ item_id, delta }) {
    if (reply.cut) return;
    const heardAt = performance.now() + speaker.play(delta, item_id);
    if (!reply.itemId) note(item_id, `First sound in ${delay(heardAt - reply.since)}`);
    reply.itemId = item_id;
  },
  "response.output_text.done": ({ text }) => announce(text),
  "response.done"({ response }) {
    if (response.id === reply?.id) reply.done = true;
    const error = response.status_details?.error;
    if (error) view.complain(`The reply failed. ${error.message}`);
  },
  "conversation.item.retrieved"({ item }) {
    const theirs = turns.get(item.id);
    if (!theirs) return;
    const heard = item.content[0].transcript;
    const unheard = element("s", { className: "unheard" }, theirs.said.slice(heard.length));
    theirs.text.replaceChildren(element("span", { className: "heard" }, heard), unheard);
    theirs.said = heard;
    note(item.id, "Interrupted");
  },
  error({ error }) {
    if (error.code !== "response_cancel_not_active") view.complain(error.message);
  },
};

export async function offer({ speech, chat, voice: voices }) {
  fillSelect(voice, voices?.voices.map((name) => [name, name]) ?? [["", "No voice"]]);
  voice.disabled = !voices;
  // With --chat-url the replies come from a model that only a session names.
  const replies = chat ?? (await clientSecret().catch(() => null))?.session.model;
  const lack = !speech ? modelIsOff("speech") : !replies ? modelIsOff("chat") : null;
  view.limit(lack ?? INSECURE ?? (voices ? null : NO_VOICE));
  recorder.available = !lack;
}

function settings() {
  return {
    type: "realtime",
    instructions: instructions.value,
    include: ["antiphon.captions"],
    audio: { output: { voice: voice.value || undefined } },
  };
}

function replying() {
  return reply !== null && !reply.cut && (!reply.done || speaker.playing);
}

/** Silences the reply, and has the server forget the part that was not heard. */
function cutReply() {
  if (!replying()) return;
  reply.cut = true;
  speaker.stop();
  if (!reply.itemId) return;
  const [{ session }, item_id] = [recorder, reply.itemId];
  const audio_end_ms = speaker.heardMs(item_id);
  session.send({ type: "conversation.item.truncate", item_id, content_index: 0, audio_end_ms });
  session.send({ type: "conversation.item.retrieve", item_id });
}

function write({ item_id, delta }) {
  if (reply.cut) return;
  const theirs = turnOf(item_id, "assistant");
  theirs.text.textContent = theirs.said += delta;
}

function note(id, text) {
  turnOf(id, "assistant").note.append(element("span", {}, text));
}

function turnOf(id, role) {
  if (!turns.has(id)) {
    turns.set(id, { ...turn(role), said: "" });
    list.append(turns.get(id).node);
    clear.disabled = false;
  }
  return turns.get(id);
}

function remove(id) {
  turns.get(id).node.remove();
  turns.delete(id);
  clear.disabled = !turns.size;
}

view.followEnd();
instructions.onchange = voice.onchange = () => recorder.session?.update(settings());
interrupt.onclick = () => {
  if (!reply.done) recorder.session.send({ type: "response.cancel" });
  cutReply();
};
clear.onclick = () => {
  const live = recorder.session;
  live?.close();
  for (const id of turns.keys()) remove(id);
  if (live) recorder.start();
};
