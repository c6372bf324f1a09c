// Live captions from the microphone.

import { Caption } from "../caption.js";
import { clock, delay, element, fillLanguages } from "../dom.js";
import { addExports } from "../exports.js";
import { fillTimes } from "../formats.js";
import { INSECURE, Recorder } from "../recorder.js";
import { modelIsOff, View } from "../view.js";

export const view = new View("transcribe");
const { clear, exports, language, list } = view.parts;

/** An utterance. Its times are seconds in its session, which began at `offset`. */
class Line {
  caption = new Caption(element("p", { className: "words", dir: "auto" }));
  latency = element("span", { className: "note latency" });
  end = null;
  endedAt = null; // on the page's clock

  constructor(offset, start) {
    Object.assign(this, { offset, start });
    const time = element("span", { className: "note" }, clock(offset + start));
    this.node = element("li", { className: "line" }, time, this.caption.paragraph, this.latency);
  }

  get words() {
    const { offset } = this;
    const words = fillTimes(this.caption.words, this.start, this.end ?? listenedSeconds());
    return words.map(({ text, start, end }) => ({
      text,
      start: offset + start,
      end: offset + end,
    }));
  }
}

const lines = new Set();
const unfinished = new Map(); // lines by item id
let offset = 0; // all earlier sessions' seconds, so that times run on after a stop
let closing = null; // after Stop: "committing", and then "draining"

const recorder = new Recorder(view, {
  label: "Start listening",
  echoCancellation: false, // so that what the loudspeaker plays can be transcribed too
  onStart: (session) => session.update(settings()),
  onEvent(event) {
    handlers[event.type]?.(event);
    if (closing === "draining" && !unfinished.size) recorder.session.close();
  },
  onStop(session) {
    closing = "committing";
    session.send({ type: "input_audio_buffer.commit" });
  },
  onEnd() {
    for (const id of unfinished.keys()) finish(id);
    offset += listenedSeconds();
    closing = null;
  },
});

const handlers = {
  "input_audio_buffer.speech_started"({ item_id, audio_start_ms }) {
    lineOf(item_id, audio_start_ms / 1000);
  },
  "input_audio_buffer.speech_stopped"({ item_id, audio_end_ms }) {
    const endedAt = recorder.session.timeOf(audio_end_ms);
    Object.assign(lineOf(item_id), { end: audio_end_ms / 1000, endedAt });
  },
  "input_audio_buffer.committed"({ item_id }) {
    lineOf(item_id).endedAt ??= recorder.session.timeOf(recorder.session.audioMs);
    closing &&= "draining";
  },
  "antiphon.caption"(event) {
    const line = lineOf(event.item_id);
    line.caption.hear(event);
    if (line.caption.words.length && !lines.has(line)) {
      lines.add(line);
      list.append(line.node);
      enableButtons();
    }
    if (event.final) {
      line.latency.textContent = delay(performance.now() - line.endedAt);
      finish(event.item_id);
    }
  },
  "conversation.item.input_audio_transcription.failed"({ item_id, error }) {
    view.complain(`Some speech could not be transcribed. ${error.message}`);
    finish(item_id);
  },
  error({ error }) {
    if (error.code === "input_audio_buffer_commit_empty") closing = "draining";
    else recorder.session.close(new Error(error.message));
  },
};

export function offer({ speech }) {
  view.limit(speech ? INSECURE : modelIsOff("speech"));
  recorder.available = Boolean(speech);
  fillLanguages(language, speech?.languages);
}

function settings() {
  return {
    type: "transcription",
    include: ["antiphon.captions", "antiphon.word_times"],
    audio: { input: { transcription: { language: language.value || null } } },
  };
}

function listenedSeconds() {
  return recorder.session.audioMs / 1000;
}

function lineOf(id, start = listenedSeconds()) {
  if (!unfinished.has(id)) unfinished.set(id, new Line(offset, start));
  return unfinished.get(id);
}

function finish(id) {
  const line = lineOf(id);
  unfinished.delete(id);
  line.end ??= listenedSeconds();
  if (!line.caption.words.length) remove(line); // it was a noise
}

function remove(line) {
  lines.delete(line);
  line.node.remove();
  enableButtons();
}

function enableButtons() {
  exports.disabled = clear.disabled = !lines.size;
}

view.followEnd();
language.onchange = () => recorder.session?.update(settings());
clear.onclick = () => {
  lines.forEach(remove);
  if (!recorder.session) offset = 0;
};
addExports(view, () => ({ name: "transcript", passages: [...lines].map((line) => line.words) }));
