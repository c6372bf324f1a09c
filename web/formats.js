// A transcript as text and as subtitles. A transcript is a list of passages, a passage a list of
// words, and a word `{text, start, end, speaker}`: with its leading space, and in seconds.

import { cuesOf } from "./cues.js";
import { clock } from "./dom.js";

const VTT_ESCAPES = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };
const UNSPACED = "\\u2e80-\\u9fff\\uf900-\\ufaff"; // Chinese and Japanese
const WORD = new RegExp(`\\s*(?:[${UNSPACED}]\\p{P}*|[^\\s${UNSPACED}]+)`, "gu");
const NEEDS_A_SPACE = new RegExp(`^[^\\s${UNSPACED}]`, "u");

export function textOf(words) {
  return words.map((word) => word.text).join("");
}

export function wordsOf(text) {
  return text.match(WORD) ?? [];
}

/** Each speaker's stretch of the words. */
export function runsOf(words) {
  const runs = [];
  for (const word of words) {
    if (!runs.length || runs.at(-1)[0].speaker !== word.speaker) runs.push([]);
    runs.at(-1).push(word);
  }
  return runs;
}

/** What a line lacks, if anything. */
export function remarkOn({ status, start, end }, open = null) {
  const gap = `Not transcribed: ${clock(start)} to ${end ? clock(end) : "the end"}`;
  return { gap, open, cut: "Cut off", untranslated: "Not translated" }[status];
}

export function txt(passages) {
  return passages
    .flatMap(runsOf)
    .map((words) => `${labelOf(words[0])}${textOf(words).trim()}\n`)
    .join("");
}

export function srt(passages) {
  // SubRip has no escapes, but players see no tag or timing in what a word joiner breaks up.
  const defuse = (text) => text.replace(/[<{\\]|-(?=->)/g, "$&\u2060");
  return cues(passages, { named: true })
    .map((cue, index) => `${index + 1}\n${timing(cue, ",")}\n${defuse(cue.text)}\n\n`)
    .join("");
}

export function vtt(passages) {
  const escape = (text) => text.replace(/[&<>]/g, (character) => VTT_ESCAPES[character]);
  const blocks = cues(passages).map((cue) => {
    const voice = cue.speaker ? `<v ${escape(cue.speaker)}>`.replace("-->", "-- >") : "";
    return `${timing(cue, ".")}\n${voice}${escape(cue.text)}\n\n`;
  });
  return `WEBVTT\n\n${blocks.join("")}`;
}

/** The words of `text`. Those that stand where they stood keep their times, and others share the rest. */
export function corrected(words, text) {
  const texts = wordsOf(text);
  const same = (at) => words.at(at).text.trim() === texts.at(at).trim();
  const most = Math.min(words.length, texts.length);
  let [head, tail] = [0, 0];
  while (head < most && same(head)) head++;
  while (head + tail < most && same(-1 - tail)) tail++;
  const [old, fresh] = [words, texts].map((all) => all.slice(head, all.length - tail));
  const like = old[0] ?? words[head - 1] ?? words[0];
  const changed = fresh.map((text, at) => {
    const own = old[Math.floor((at * old.length) / fresh.length)];
    const times = old.length === fresh.length ? {} : { start: null, end: null };
    return { ...(own ?? like), ...times, text };
  });
  const timed =
    like.start === null ? changed : fillTimes(changed, like.start, (old.at(-1) ?? like).end);
  const all = [...words.slice(0, head), ...timed, ...words.slice(words.length - tail)];
  return all.map((word, at) => ({ ...word, text: texts[at] }));
}

/** Gives words that were never aligned even shares of the time that their neighbours leave. */
export function fillTimes(words, start, end) {
  let reached = start;
  return words.map((word, index) => {
    if (word.start === null || word.end === null) {
      const rest = words.slice(index);
      const next = rest.findIndex((later) => later.start !== null && later.end !== null);
      const [until, count] = next < 0 ? [end, rest.length] : [rest[next].start, next];
      word = { ...word, start: reached, end: reached + Math.max(0, until - reached) / count };
    }
    reached = word.end;
    return word;
  });
}

function labelOf({ speaker }) {
  return speaker ? `${speaker}: ` : "";
}

function cues(passages, options) {
  const words = passages.flatMap(([first, ...rest]) => [
    { ...first, text: first.text.replace(NEEDS_A_SPACE, " $&") },
    ...rest,
  ]);
  return cuesOf(words, options).map((cue) => ({ ...cue, text: cue.lines.join("\n") }));
}

function timing({ start, end }, point) {
  const stamp = (ms) => {
    const hours = String(Math.floor(ms / 3_600_000)).padStart(2, "0");
    return hours + new Date(ms).toISOString().slice(13, 23).replace(".", point);
  };
  return `${stamp(start)} --> ${stamp(end)}`;
}
