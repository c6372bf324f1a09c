// Recordings, transcribed as they are sent, and then played along with their words. Each try is a
// *take*, an entry with a `file` to which lines belong, so a new one never replaces an old one.

import {
  announce,
  delay,
  fillSelect,
  languageName,
  modelName,
  setText,
  singleClick,
} from "../dom.js";
import { addExports, transcriptWriters } from "../exports.js";
import { hintsOf, offerHearing } from "../hearing.js";
import { Highlight } from "../highlight.js";
import * as jobs from "../jobs.js";
import { Lines } from "../lines.js";
import { Player } from "../player.js";
import { TakeQueue, UNREADABLE } from "../takes.js";
import { modelIsOff, View } from "../view.js";

const MAX_TAKES = 50;
const NO_SPEECH = "No speech was found";
const CHOOSE_A_FILE = ["Choose a file", () => picker.click()];

export const view = new View("upload", {
  draw: (line) => lines.draw(line),
  shown: () => withRest(current(), ["cut"]),
  cleared: () => [current(), ...linesOf(current())],
  onDrawn: showTake,
  onClear() {
    const { running } = queue;
    if (running && !work.entries.includes(running.take)) running.controller.abort();
    work.lastUndo.entries.forEach((take) => queue.dropJob(take));
  },
  onUndo: ([entry]) => turnTo(entry.take ?? entry.id),
  onEscape: stopAll,
  goesOnAlone: () => [queue.running.take, ...queue.waiting].every((take) => queue.remember(take)),
});
const { action, again, dock, name, outcome, picker, pick, progress, sheet, takes, unplaced } =
  view.parts;
const { work } = view;

const queue = new TakeQueue(view, {
  linesOf,
  onWords: reveal,
  onProgress: showTake,
  onDone(take) {
    const said = hasSpeech(take) ? ["The transcript is ready", ...lacksOf(take)] : [NO_SPEECH];
    announce(`${said.join(". ")}.`);
  },
  onFailure: fail,
});
const { files } = queue;
let wanted = []; // the takes that were last asked for, unless the user has turned to another thing

const lines = new Lines(view, {
  shown: () => linesOf(current()),
  written: () => withRest(current(), ["cut", "open"]),
  onRename: (from, to) =>
    queue.running?.take === current() && queue.running.speakers.rename(from, to),
  onEdit() {
    player.pause();
    current().edited = true;
    wanted = [];
  },
  onWord({ start }) {
    player.seek(start + 0.002); // browsers round the position, sometimes into the word before
    player.play();
  },
});
const highlight = new Highlight(sheet, lines);
const player = new Player(dock, (...time) => highlight.show(...time));

export async function offer({ speech }) {
  view.limit(speech ? null : modelIsOff("speech"));
  pick.disabled = !speech;
  offerHearing(view, speech ?? [], { translatesAlone: true });
  queue.retentionHours = speech?.[0].retention_hours;
  if (queue.retentionHours) await takeUpJobs();
}

/** Goes on with the jobs that a reload has cut off, and those of tabs that were closed. */
async function takeUpJobs() {
  const earlier = await jobs.remembered(allTakes().map(({ job }) => job));
  for (const { take, lines } of earlier) {
    if (allTakes().length >= MAX_TAKES || allTakes().some(({ job }) => job === take.job)) continue;
    const { id, ...values } = take;
    const status = lines && take.status === "done" ? "done" : "cut";
    const added = work.add({ ...values, status, segments: lines ? take.segments : 0 });
    for (const { id, ...line } of lines ?? []) work.add({ ...line, take: added.id });
  }
  for (const take of allTakes().filter(({ job, status }) => job && status === "cut")) {
    work.update(take, { status: "open" });
    queue.waiting.push(take);
  }
  queue.start();
}

function allTakes() {
  return work.entries.filter((entry) => entry.file);
}

/** The take on the sheet. A new one gets there with its first words, unless there is no other. */
function current() {
  return allTakes().find(({ id }) => id === work.fields.take) ?? allTakes().at(-1);
}

function choose(id) {
  work.setField("take", id);
}

/** For the user's own choice, which no take that comes later may replace. */
function turnTo(id) {
  wanted = [];
  choose(id);
}

/** Shows the first wanted take that has not failed, once it has something to show. */
function reveal() {
  const take = wanted.find((each) => work.entries.includes(each));
  if (!take || take.id === work.fields.take) return;
  const hasText = linesOf(take).length || (queue.running?.take === take && queue.running.waiting);
  if (hasText || take.status === "done") choose(take.id);
}

function linesOf(take) {
  const own = take ? work.entries.filter((line) => line.take === take.id) : [];
  return own.sort((a, b) => a.start - b.start); // gaps are reported last
}

function same(a, b) {
  return JSON.stringify(a) === JSON.stringify(b);
}

/** For these statuses, with one more line that stands for what the take has not transcribed. */
function withRest(take, statuses) {
  const own = linesOf(take);
  const rest = { status: "gap", start: own.at(-1)?.end ?? 0, end: take?.duration, words: [] };
  return statuses.includes(take?.status) ? [...own, rest] : own;
}

/** Gives the take of this file with the present settings, which is queued if it is new. */
function open(file) {
  const described = { name: file.name, size: file.size, modified: file.lastModified };
  const hints = hintsOf(view.parts);
  const earlier = allTakes().filter((take) => same(take.file, described));
  for (const take of earlier) files.set(take, file);
  const done = earlier.findLast((take) => take.status !== "cut" && same(take.hints, hints));
  if (done) return done;
  if (allTakes().length >= MAX_TAKES) {
    return view.complain(
      "full",
      `The page holds ${MAX_TAKES} transcripts. Clear one to add another.`,
    );
  }
  if (current()) choose(current().id);
  const take = work.add({ status: "open", file: described, hints });
  queue.add(take, file);
  if (allTakes().length === 1) choose(take.id);
  queue.start();
  return take;
}

function show(chosen) {
  wanted = chosen.map(open);
  reveal();
  view.draw();
}

export function openAll(chosen) {
  if (pick.disabled || !chosen.length) return;
  view.calm();
  show(chosen);
  sheet.focus();
}

function fail(take, error) {
  const isCleared = !work.entries.includes(take); // and then Undo must find it
  queue.dropJob(take);
  work.update(take, { status: "cut" });
  if (!isCleared && !linesOf(take).length) work.remove(take);
  if (queue.running.controller.signal.aborted) return;
  // The same file would only be refused again.
  const isRefused = error === UNREADABLE || error.status === 400 || error.status === 413;
  const file = files.get(take);
  const wayOn = isRefused || !file ? CHOOSE_A_FILE : ["Try again", () => show([file])];
  view.complain(`file ${take.file.name}`, `${take.file.name}: ${error.message}`, ...wayOn);
}

/** Transcribes the shown file with the present settings, in place of a try that has not ended. */
function transcribeAgain() {
  const [take, file] = [current(), files.get(current())];
  if (!file) {
    const sentence = "Choose the file again to transcribe it with these settings.";
    return view.complain("settings", sentence, ...CHOOSE_A_FILE);
  }
  if (queue.waiting.includes(take)) {
    queue.dropJob(take);
    work.remove(...queue.waiting.splice(queue.waiting.indexOf(take), 1));
  } else if (queue.running?.take === take) queue.running.controller.abort();
  show([file]);
  sheet.focus();
}

function stopAll() {
  const waiting = queue.waiting.splice(0);
  const goOn = () => openAll(waiting.flatMap((take) => files.get(take) ?? []));
  const names = waiting.map(({ file }) => file.name).join(", ");
  if (names) view.complain("queue", `These were not sent: ${names}.`, "Send them", goOn);
  waiting.forEach((take) => queue.dropJob(take));
  work.remove(...waiting);
  queue.running.controller.abort();
}

function showTake() {
  const [take, { running }] = [current(), queue];
  dock.hidden = !take;
  view.root.classList.toggle("loaded", Boolean(take));
  view.parts.clear.disabled = !take || queue.waiting.includes(take);
  showTakes(take);
  unplaced.textContent = running && running.take === take ? running.waiting : "";
  progress.hidden = !running;
  if (running?.share === undefined) progress.removeAttribute("value");
  else progress.value = running.share;
  setText(action, running ? "Stop" : "Another file");
  again.hidden =
    !take || pick.disabled || (take.status !== "cut" && same(take.hints, hintsOf(view.parts)));
  player.load(files.get(take));
  if (!take) return;
  const whose = running && running.take !== take ? `${running.take.file.name}: ` : "";
  const waiting = queue.waiting.length ? ` · ${queue.waiting.length} more to come` : "";
  setText(name, take.file.name);
  setText(outcome, running ? whose + running.report + waiting : outcomeOf(take));
  highlight.words = linesOf(take).flatMap(({ words }) => words);
  player.describe(take.duration, highlight.words);
}

function showTakes(chosen) {
  const options = allTakes().map(({ id, file, hints, status }, at) => {
    const [spoken, model] = [
      hints.language && languageName(hints.language),
      hints.model && modelName(hints.model),
    ];
    const into = hints.to_language && `into ${languageName(hints.to_language)}`;
    const facts = [
      `${at + 1}. ${file.name}`,
      spoken,
      into,
      model,
      hints.diarize && "speakers",
      status !== "done" && "not finished",
    ];
    return [String(id), facts.filter(Boolean).join(", ")];
  });
  // An open menu would close if it were filled anew.
  if (takes.dataset.filled !== (takes.dataset.filled = JSON.stringify(options)))
    fillSelect(takes, options);
  takes.hidden = options.length < 2;
  name.hidden = !takes.hidden;
  takes.value = chosen?.id;
}

function hasSpeech(take) {
  return linesOf(take).some(({ status }) => status !== "gap");
}

/** Counts the marked lines, which a long transcript would hide. */
function lacksOf(take) {
  const count = (status, noun, lack) => {
    const { length } = linesOf(take).filter((line) => line.status === status);
    return length ? [`${length} ${noun}${length > 1 ? "s" : ""} ${lack}`] : [];
  };
  return [
    ...count("gap", "part", "not transcribed"),
    ...count("untranslated", "line", "not translated"),
  ];
}

function outcomeOf(take) {
  const { status, duration, ms, hints } = take;
  if (status !== "done") return "Not finished";
  if (!hasSpeech(take)) return NO_SPEECH;
  const languages = new Set(linesOf(take).flatMap(({ language }) => language ?? []));
  const spoken = [...languages].map(languageName).join(", ");
  const speed = (1000 * duration) / ms;
  const pace = `${speed.toFixed(speed < 10 ? 1 : 0)}× real time`;
  const from = hints.to_language ? `From ${spoken}` : spoken;
  return [...lacksOf(take), from, delay(ms), pace].join(" · ");
}

/** A translation has its language before the extension, where players look for it. */
function downloadName() {
  const { file, hints } = current();
  const stem = file.name.replace(/\.[^.]*$/, "") || "transcript";
  return hints.to_language ? `${stem}.${hints.to_language}` : stem;
}

function rememberAll() {
  for (const take of allTakes()) queue.remember(take);
}

// The page may be closed without another event, and the corrections must be stored by then.
document.addEventListener("visibilitychange", rememberAll);
addEventListener("pagehide", rememberAll);
pick.onclick = () => picker.click();
action.onclick = singleClick(() => (queue.running ? stopAll() : picker.click()));
again.onclick = singleClick(transcribeAgain);
takes.onchange = () => turnTo(Number(takes.value));
picker.onchange = () => {
  openAll([...picker.files]);
  picker.value = ""; // so that the same file can be chosen again
};
view.keys[" "] = view.keys.p = () => view.parts.play.click();
addExports(view, downloadName, transcriptWriters(lines));
