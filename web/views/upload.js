// Recordings, transcribed as they are sent, and then played along with their words. Each try is a
// *take*, an entry with a `file` to which lines belong, so a new one never replaces an old one.
// Where the server has jobs, every file is sent at once, and its take has the id of its `job`.

import {
  announce,
  clock,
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
import { Lines, Speakers } from "../lines.js";
import { Player } from "../player.js";
import { stream } from "../server.js";
import { modelIsOff, View } from "../view.js";

const MAX_TAKES = 50;
const NO_SPEECH = "No speech was found";
const CAN_CLOSE = ". You may close this tab";
const CHOOSE_A_FILE = ["Choose a file", () => picker.click()];
const UNREADABLE = new Error("The browser cannot read it. It may have been moved or changed.");

export const view = new View("upload", {
  draw: (line) => lines.draw(line),
  shown: () => withRest(current(), ["cut"]),
  cleared: () => [current(), ...linesOf(current())],
  onDrawn: showTake,
  onClear() {
    if (running && !work.entries.includes(running.take)) running.controller.abort();
    work.lastUndo.entries.forEach(dropJob);
  },
  onUndo: ([entry]) => turnTo(entry.take ?? entry.id),
  onEscape: stopAll,
  goesOnAlone: () => [running.take, ...queue].every(remember),
});
const { action, again, dock, name, outcome, picker, pick, progress, sheet, takes, unplaced } =
  view.parts;
const { work } = view;

const files = new WeakMap(); // by take, until the page is left
const queue = []; // takes that wait
const sendings = new WeakMap(); // by take: {controller, ended}, for its file's way to a job
let lastSending = Promise.resolve();
let retentionHours; // if the server has jobs
let running = null; // {take, controller, speakers, report, share, waiting}
let wanted = []; // the takes that were last asked for, unless the user has turned to another thing

const lines = new Lines(view, {
  shown: () => linesOf(current()),
  written: () => withRest(current(), ["cut", "open"]),
  onRename: (from, to) => running?.take === current() && running.speakers.rename(from, to),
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
  retentionHours = speech?.[0].retention_hours;
  if (retentionHours) await takeUpJobs();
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
    queue.push(take);
  }
  if (queue.length && !running) drain();
}

/** Returns whether a later visit will find the take. */
function remember(take) {
  return Boolean(take.job && retentionHours) && jobs.remember(take, linesOf(take), retentionHours);
}

function dropJob(take) {
  sendings.get(take)?.controller.abort();
  if (!take.job) return;
  jobs.remove(take.job);
  work.update(take, { job: null });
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
  const hasText = linesOf(take).length || (running?.take === take && running.waiting);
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
  files.set(take, file);
  queue.push(take);
  if (retentionHours) sendLater(take);
  if (allTakes().length === 1) choose(take.id);
  if (!running) drain();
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

async function drain() {
  view.busy = true;
  while (queue.length) {
    const take = queue.shift();
    const speakers = new Speakers(() => linesOf(take));
    running = {
      take,
      speakers,
      controller: new AbortController(),
      report: "Sending…",
      waiting: "",
    };
    await (take.job || sendings.has(take) ? followJob : transcribe)(take).catch((error) => fail(take, error));
    reveal();
  }
  [running, view.busy] = [null, false];
  view.draw();
}

/** A browser reports a file that it cannot send as a failure of the network, or never. */
async function checkReadable(take, signal) {
  const firstByte = files.get(take).slice(0, 1).arrayBuffer();
  await firstByte.catch(() => Promise.reject(UNREADABLE));
  signal.throwIfAborted();
}

function showSent(take, share) {
  if (running?.take !== take) return;
  const report = share < 1 ? `Sending… ${Math.floor(100 * share)}%` : "Sent. Waiting for words…";
  Object.assign(running, { report, share });
  showTake();
}

/** Makes a job of the take, after the files before it have been sent. */
function sendLater(take) {
  const controller = new AbortController();
  const { signal } = controller;
  const ended = lastSending.then(async () => {
    await checkReadable(take, signal);
    const onSent = (share) => showSent(take, share);
    work.update(take, { job: await jobs.submit(files.get(take), take.hints, { signal, onSent }) });
    if (signal.aborted) dropJob(take);
    else remember(take);
  });
  lastSending = ended.catch(() => {}); // which `followJob` reports in its turn
  sendings.set(take, { controller, ended });
}

async function followJob(take) {
  const { signal } = running.controller;
  signal.addEventListener("abort", () => dropJob(take));
  view.draw();
  await sendings.get(take)?.ended;
  signal.throwIfAborted();
  const end = await jobs.follow(take.job, {
    signal,
    onState({ status, progress, metadata, segments, words, duration = take.duration }, first) {
      segments.forEach((segment, at) => {
        if (first + at >= (take.segments ?? 0)) return addLine(take, segment, words);
        const shown = linesOf(take).find(({ start }) => start === segment.start)?.words[0];
        if (segment.speaker && shown) running.speakers.know(segment.speaker, shown.speaker);
        takeWords(segment.text, words);
      });
      const done = status === "queued" ? "Queued" : `${Math.floor(100 * progress)}% done`;
      running.report = metadata?.warning ?? `${done}${remember(take) ? CAN_CLOSE : ""}`;
      running.share = progress || undefined;
      reveal();
      const count = Math.max(take.segments ?? 0, first + segments.length);
      work.update(take, { duration, segments: count });
    },
  });
  finish(take, end, Date.parse(`${end.completed}Z`) - Date.parse(`${end.created}Z`));
}

async function transcribe(take) {
  await checkReadable(take, running.controller.signal);
  const body = new FormData();
  const asked = {
    response_format: "verbose_json",
    "timestamp_granularities[]": "word",
    stream: true,
  };
  for (const [field, value] of Object.entries({ ...asked, ...take.hints })) {
    for (const each of [value ?? []].flat()) body.append(field, each);
  }
  body.set("file", files.get(take));
  const startedAt = performance.now();
  view.draw();
  return stream("v1/audio/transcriptions", {
    body,
    signal: running.controller.signal,
    onSent: (share) => showSent(take, share),
    onEvent(frame) {
      if (frame.type === "transcript.text.delta") advance(take, frame);
      if (frame.type === "transcript.text.done") finish(take, frame, performance.now() - startedAt);
    },
  });
}

/** Text comes first without times, and is shown faint until its segment follows. */
function advance(take, { delta, segments, words: timed, seconds_done, duration }) {
  running.waiting += delta;
  for (const segment of segments) {
    running.waiting = running.waiting.trimStart().slice(segment.text.trim().length);
    addLine(take, segment, timed);
  }
  reveal();
  running.share = duration ? seconds_done / duration : undefined;
  running.report = `${clock(seconds_done)}${duration ? ` of ${clock(duration)}` : ""} done`;
  work.update(take, { duration });
}

function addLine(take, segment, timed) {
  const { text, start, end, language, speaker, source_text: source, untranslated } = segment;
  const words = takeWords(text, timed, speaker && running.speakers.nameOf(speaker));
  const status = untranslated ? "untranslated" : "done";
  work.add({ take: take.id, status, start, end, language, source, words });
}

/** The last frame lists what the server could not transcribe or translate. */
function finish(take, { duration, untranscribed = [], untranslated = [] }, ms) {
  for (const line of linesOf(take)) {
    const middle = (line.start + line.end) / 2;
    if (untranslated.some(({ start, end }) => start <= middle && middle <= end))
      work.update(line, { status: "untranslated" });
  }
  for (const { start, end } of untranscribed)
    work.add({ take: take.id, status: "gap", noSpeech: true, start, end, words: [] });
  work.update(take, { status: "done", duration, ms });
  const said = hasSpeech(take) ? ["The transcript is ready", ...lacksOf(take)] : [NO_SPEECH];
  announce(`${said.join(". ")}.`);
}

/** Removes a segment's words from `timed`. They come bare, so their spaces come from its text. */
function takeWords(text, timed, speaker) {
  const taken = [];
  while (timed.length && text.trimStart().startsWith(timed[0].word)) {
    const { word, start, end } = timed.shift();
    const length = text.indexOf(word) + word.length;
    taken.push({ text: text.slice(0, length), start, end, speaker });
    text = text.slice(length);
  }
  return taken;
}

function fail(take, error) {
  const isCleared = !work.entries.includes(take); // and then Undo must find it
  dropJob(take);
  work.update(take, { status: "cut" });
  if (!isCleared && !linesOf(take).length) work.remove(take);
  if (running.controller.signal.aborted) return;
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
  if (queue.includes(take)) {
    dropJob(take);
    work.remove(...queue.splice(queue.indexOf(take), 1));
  } else if (running?.take === take) running.controller.abort();
  show([file]);
  sheet.focus();
}

function stopAll() {
  const waiting = queue.splice(0);
  const goOn = () => openAll(waiting.flatMap((take) => files.get(take) ?? []));
  const names = waiting.map(({ file }) => file.name).join(", ");
  if (names) view.complain("queue", `These were not sent: ${names}.`, "Send them", goOn);
  waiting.forEach(dropJob);
  work.remove(...waiting);
  running.controller.abort();
}

function showTake() {
  const take = current();
  dock.hidden = !take;
  view.root.classList.toggle("loaded", Boolean(take));
  view.parts.clear.disabled = !take || queue.includes(take);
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
  const waiting = queue.length ? ` · ${queue.length} more to come` : "";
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

// The page may be closed without another event, and the corrections must be stored by then.
document.addEventListener("visibilitychange", () => allTakes().forEach(remember));
addEventListener("pagehide", () => allTakes().forEach(remember));
pick.onclick = () => picker.click();
action.onclick = singleClick(() => (running ? stopAll() : picker.click()));
again.onclick = singleClick(transcribeAgain);
takes.onchange = () => turnTo(Number(takes.value));
picker.onchange = () => {
  openAll([...picker.files]);
  picker.value = ""; // so that the same file can be chosen again
};
view.keys[" "] = view.keys.p = () => view.parts.play.click();
addExports(view, downloadName, transcriptWriters(lines));
