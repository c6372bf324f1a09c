// A recording, transcribed as it is sent, and then played along with its words.

import { announce, clock, delay, element, fillLanguages } from "../dom.js";
import { addExports } from "../exports.js";
import { Player } from "../player.js";
import { events } from "../server.js";
import { modelIsOff, View } from "../view.js";

const LINGER = 0.4; // seconds that a word stays lit into a pause

export const view = new View("upload");
const { action, choose, dock, exports, language, list, name, outcome } = view.parts;
const { picker, progress, translate, unplaced } = view.parts;

let file = null;
let running = null; // the controller of the request under way
let passages = [];
let words = []; // of all passages, each with its `node`
let current; // the last word that the player has reached

const player = new Player(dock, light);

export function offer({ speech }) {
  view.limit(speech ? null : modelIsOff("speech"));
  choose.disabled = !speech;
  fillLanguages(language, speech?.languages);
}

function open(chosen) {
  if (!chosen || choose.disabled) return;
  file = chosen;
  name.textContent = file.name;
  dock.hidden = false;
  view.root.classList.add("loaded");
  view.parts.sheet.focus();
  player.load(file);
  transcribe();
}

async function transcribe() {
  running?.abort();
  const { signal } = (running = new AbortController());
  view.calm();
  [passages, words] = [[], []];
  list.replaceChildren();
  unplaced.textContent = "";
  exports.disabled = true;
  progress.removeAttribute("value");
  report("Sending…", { busy: true });

  const route = translate.checked ? "v1/audio/translations" : "v1/audio/transcriptions";
  const startedAt = performance.now();
  try {
    for await (const frame of events(route, form(), signal)) {
      if (frame.type === "transcript.text.done") conclude(frame, performance.now() - startedAt);
      else advance(frame);
    }
  } catch (error) {
    if (signal !== running.signal) return; // a later request has the view now
    report(signal.aborted ? "Stopped" : "Not finished");
    if (signal.aborted) return;
    // The same file would only be refused again.
    const refused = error.status === 400 || error.status === 413;
    if (refused) view.complain(error.message, "Choose a file", () => picker.click());
    else view.complain(error.message, "Try again", transcribe);
  }
}

function form() {
  const body = new FormData();
  body.set("response_format", "verbose_json");
  body.set("timestamp_granularities[]", "word");
  body.set("stream", "true");
  body.set("language", language.value);
  body.set("file", file);
  return body;
}

/** Text comes first without times, and is shown faint until its segment follows. */
function advance({ delta, segments, words: timed, seconds_done, duration }) {
  let waiting = unplaced.textContent + delta;
  for (const segment of segments) {
    addPassage(takeWords(segment.text, timed), translate.checked ? "en" : segment.language);
    waiting = waiting.trimStart().slice(segment.text.trim().length);
  }
  unplaced.textContent = waiting;
  if (duration) progress.value = seconds_done / duration;
  report(`${clock(seconds_done)}${duration ? ` of ${clock(duration)}` : ""} done`, { busy: true });
  if (segments.length) player.describe(duration, words);
}

function conclude({ duration, language: heard }, ms) {
  unplaced.textContent = "";
  player.describe(duration, words);
  const from = heard[0].toUpperCase() + heard.slice(1);
  const speed = (1000 * duration) / ms;
  const facts = [
    translate.checked ? `From ${from}` : from,
    delay(ms),
    `${speed.toFixed(speed < 10 ? 1 : 0)}× real time`,
  ];
  report(words.length ? facts.join(" · ") : "No speech was found");
  announce(words.length ? "The transcript is ready." : outcome.textContent);
}

/** Removes a segment's words from `timed`. They come bare, so their spaces come from its text. */
function takeWords(text, timed) {
  const taken = [];
  while (timed.length && text.trimStart().startsWith(timed[0].word)) {
    const { word, start, end } = timed.shift();
    const length = text.indexOf(word) + word.length;
    taken.push({ text: text.slice(0, length), start, end });
    text = text.slice(length);
  }
  return taken;
}

function addPassage(passage, lang) {
  if (!passage.length) return;
  const paragraph = element("p", { className: "words", dir: "auto", lang });
  for (const word of passage) {
    const bare = word.text.trimStart();
    word.node = element("span", { className: "word", onclick: () => seek(word) }, bare);
    paragraph.append(word.text.slice(0, word.text.length - bare.length), word.node);
  }
  // Words are too many to be stops for the Tab key, so each passage has one.
  const time = clock(passage[0].start);
  const jump = element("button", { className: "note", ariaLabel: `Go to ${time}` }, time);
  jump.onclick = () => seek(passage[0]);
  list.append(element("li", { className: "line" }, jump, paragraph));
  passages.push(passage);
  words.push(...passage);
  exports.disabled = false;
}

function seek(word) {
  player.seek(word.start + 0.002); // browsers round the position, sometimes into the word before
}

/** Lights the word at this time, and keeps it in sight unless the reader has scrolled away. */
function light(seconds) {
  const word = words.findLast(({ start }) => start < seconds);
  if (word !== current) {
    const following = !player.playing || !current || isShown(current.node);
    if (word && following && !isShown(word.node)) word.node.scrollIntoView({ block: "center" });
    current?.node.classList.remove("lit");
    current = word;
  }
  word?.node.classList.toggle("lit", seconds < word.end + LINGER);
}

function isShown(node) {
  const [word, sheet] = [node.getBoundingClientRect(), view.parts.sheet.getBoundingClientRect()];
  return word.top >= sheet.top && word.bottom <= sheet.bottom;
}

function report(text, { busy = false } = {}) {
  outcome.textContent = text;
  progress.hidden = !busy;
  action.textContent = busy ? "Stop" : "Another file";
}

choose.onclick = () => picker.click();
action.onclick = () => (progress.hidden ? picker.click() : running.abort());
picker.onchange = () => {
  open(picker.files[0]);
  picker.value = ""; // so that the same file can be chosen again
};
language.onchange = translate.onchange = () => file && transcribe();
addExports(view, () => ({ name: file.name.replace(/\.[^.]*$/, "") || "transcript", passages }));

// A file may be dropped anywhere. Left to itself, the browser would open it in the page's place.
const bringsFiles = (event) => event.dataTransfer.types.includes("Files");
addEventListener("dragover", (event) => {
  if (!bringsFiles(event)) return;
  event.preventDefault();
  document.body.classList.add("dropping");
});
addEventListener("dragleave", () => document.body.classList.remove("dropping"));
addEventListener("drop", (event) => {
  document.body.classList.remove("dropping");
  if (!bringsFiles(event)) return;
  event.preventDefault();
  view.tab.click();
  open(event.dataTransfer.files[0]);
});
