// Live captions from the microphone.

import { addExports, transcriptWriters } from "../exports.js";
import { hintsOf, offerHearing } from "../hearing.js";
import { Lines, Speakers } from "../lines.js";
import { INSECURE, Recorder } from "../recorder.js";
import { modelIsOff, View } from "../view.js";

export const view = new View("transcribe", {
  draw: (line) => lines.draw(line),
  onClear: () => recorder.captions?.clear(),
  onEscape: () => recorder.stop(),
});

const shown = () => view.work.entries;
const speakers = new Speakers(shown);
const lines = new Lines(view, { shown, onRename: (from, to) => speakers.rename(from, to) });
const recorder = new Recorder(view, {
  label: "Start listening",
  echoCancellation: false, // so that what the loudspeaker plays can be transcribed too
  speakers,
  settings: () => ({
    type: "transcription",
    include: ["antiphon.captions", "antiphon.word_times"],
    audio: { input: { transcription: hintsOf(view.parts) } },
  }),
});

export function offer({ speech }) {
  view.limit(speech ? INSECURE : modelIsOff("speech"));
  recorder.available = Boolean(speech);
  offerHearing(view, speech ?? []);
}

view.followEnd();
const name = () => (shown().some(({ source }) => source) ? "translation" : "transcript");
addExports(view, name, transcriptWriters(lines));
