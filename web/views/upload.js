// Recordings, transcribed as they are sent, and then played along with their words. Each try is a
// *take*, an entry with a `file` to which lines belong, so a new one never replaces an old one.

import { announce, clock, delay, fillSelect, languageName, modelName, setText } from "../dom.js";
import { addExports, transcriptWriters } from "../exports.js";
import { hintsOf, offerHearing } from "../hearing.js";
import { Highlight } from "../highlight.js";
import { Lines, Speakers } from "../lines.js";
import { Player } from "../player.js";
import { stream } from "../server.js";
import { modelIsOff, View } from "../view.js";

const MOST_TAKES = 50;

export const view = new View("upload", {
  draw: (line) => lines.draw(line),
  shown: () => withRest(current(), ["cut"]),
  cleared: () => [current(), ...linesOf(current())],
  onDrawn: showTake,
  onClear: () => running && !work.entries.includes(running.take) && running.controller.abort(),
  onUndo: ([entry]) => choose(entry.take ?? entry.id),
  onEscape: stopAll,
});
const { action, dock, name, outcome, picker, pick, progress, sheet, takes, unplaced } = view.parts;
const { work } = view;

const files = new WeakMap(); // by take, until the page is left
const queue = []; // takes that wait
let running = null; // {take, controller, speakers, report, share, waiting}
let wanted = null; // the take to show once it has words, unless the user has turned to another thing

const lines = new Lines(view, {
  shown: () => linesOf(current()),
  written: () => withRest(current(), ["cut", "open"]),
  onRename: (from, to) => running?.take === current() && running.speakers.rename(from, to),
  onEdit() {
    player.pause();
    wanted = null;
  },
  onWord({ start }) {
    player.seek(start + 0.002); // browsers round the position, sometimes into the word before
    player.play();
  },
});
const highlight = new Highlight(sheet, lines);
const player = new Player(dock, (...time) => highlight.show(...time));

export function offer({ speech }) {
  view.limit(speech ? null : modelIsOff("speech"));
  pick.disabled = !speech;
  offerHearing(view.parts, speech ?? []);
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

function reveal(take) {
  if (take === wanted) choose(take.id);
}

function linesOf(take) {
  return take ? work.entries.filter((line) => line.take === take.id) : [];
}

/** For these statuses, with one more line that stands for what the take has not transcribed. */
function withRest(take, statuses) {
  const own = linesOf(take);
  const rest = { status: "gap", start: own.at(-1)?.end ?? 0, end: take?.duration, words: [] };
  return statuses.includes(take?.status) ? [...own, rest] : own;
}

function open(file, { shows = true } = {}) {
  const described = { name: file.name, size: file.size, modified: file.lastModified };
  const hints = hintsOf(view.parts);
  const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
  const earlier = allTakes().filter((take) => same(take.file, described));
  for (const take of earlier) files.set(take, file);
  const done = earlier.findLast((take) => take.status !== "cut" && same(take.hints, hints));
  if (done) return shows && choose(done.id);
  if (allTakes().length >= MOST_TAKES) {
    return view.complain(
      "full",
      `The page holds ${MOST_TAKES} transcripts. Clear one to add another.`,
    );
  }
  if (current()) choose(current().id);
  const take = work.add({ status: "open", file: described, hints });
  files.set(take, file);
  queue.push(take);
  if (shows) wanted = take;
  if (allTakes().length === 1) choose(take.id);
  if (!running) drain();
  view.draw();
}

export function openAll(chosen) {
  if (pick.disabled || !chosen.length) return;
  view.calm();
  chosen.forEach((file, index) => open(file, { shows: index === 0 }));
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
    await transcribe(take).catch((error) => fail(take, error));
  }
  [running, view.busy] = [null, false];
  view.draw();
}

function transcribe(take) {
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
    onSent(share) {
      const report =
        share < 1 ? `Sending… ${Math.floor(100 * share)}%` : "Sent. Waiting for words…";
      Object.assign(running, { report, share });
      showTake();
    },
    onEvent(frame) {
      if (frame.type === "transcript.text.delta") advance(take, frame);
      if (frame.type !== "transcript.text.done") return;
      work.update(take, {
        status: "done",
        duration: frame.duration,
        ms: performance.now() - startedAt,
      });
      reveal(take);
      announce(linesOf(take).length ? "The transcript is ready." : "No speech was found.");
    },
  });
}

/** Text comes first without times, and is shown faint until its segment follows. */
function advance(take, { delta, segments, words: timed, seconds_done, duration }) {
  running.waiting += delta;
  for (const { text, start, end, language, speaker, source_text: source } of segments) {
    const words = takeWords(text, timed, speaker && running.speakers.nameOf(speaker));
    running.waiting = running.waiting.trimStart().slice(text.trim().length);
    work.add({ take: take.id, status: "done", start, end, language, source, words });
  }
  if (segments.length || running.waiting) reveal(take);
  running.share = duration ? seconds_done / duration : undefined;
  running.report = `${clock(seconds_done)}${duration ? ` of ${clock(duration)}` : ""} done`;
  work.update(take, { duration });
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
  work.update(take, { status: "cut" });
  if (!linesOf(take).length) work.remove(take);
  if (running.controller.signal.aborted) return;
  // The same file would only be refused again.
  const isRefused = error.status === 400 || error.status === 413;
  const wayOn = isRefused
    ? ["Choose a file", () => picker.click()]
    : ["Try again", () => open(files.get(take))];
  view.complain(`file ${take.file.name}`, `${take.file.name}: ${error.message}`, ...wayOn);
}

function stopAll() {
  const waiting = queue.splice(0);
  const goOn = () => openAll(waiting.map((take) => files.get(take)));
  const names = waiting.map(({ file }) => file.name).join(", ");
  if (names) view.complain("queue", `These were not sent: ${names}.`, "Send them", goOn);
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

function outcomeOf(take) {
  const { status, duration, ms, hints } = take;
  if (status !== "done") return "Not finished";
  if (!linesOf(take).length) return "No speech was found";
  const spoken = [...new Set(linesOf(take).map(({ language }) => languageName(language)))].join(
    ", ",
  );
  const speed = (1000 * duration) / ms;
  const pace = `${speed.toFixed(speed < 10 ? 1 : 0)}× real time`;
  return [hints.to_language ? `From ${spoken}` : spoken, delay(ms), pace].join(" · ");
}

pick.onclick = () => picker.click();
action.onclick = ({ detail }) => detail > 1 || (running ? stopAll() : picker.click());
takes.onchange = () => {
  wanted = null;
  choose(Number(takes.value));
};
picker.onchange = () => {
  openAll([...picker.files]);
  picker.value = ""; // so that the same file can be chosen again
};
view.root.addEventListener("change", ({ target }) => {
  const file = files.get(current());
  if (!target.matches("[data-kept]") || !current()) return;
  view.calm();
  for (const take of queue) work.update(take, { hints: hintsOf(view.parts) });
  if (!file)
    return view.complain("settings", "Choose the file again to transcribe it with these settings.");
  if (running && files.get(running.take) === file) {
    work.update(running.take, { status: "cut" });
    running.controller.abort();
  }
  open(file);
});
view.keys[" "] = view.keys.p = () => view.parts.play.click();
addExports(
  view,
  () => current().file.name.replace(/\.[^.]*$/, "") || "transcript",
  transcriptWriters(lines),
);
