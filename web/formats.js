// A transcript as text and as subtitles. A transcript is a list of passages, a passage a list of
// words, and a word `{text, start, end}`: with its leading space, and in seconds.

import { cuesOf } from "./cues.js";

const VTT_ESCAPES = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };

export function textOf(words) {
  return words.map((word) => word.text).join("");
}

export function txt(passages) {
  return passages.map((words) => `${textOf(words).trim()}\n`).join("");
}

export function srt(passages) {
  // SubRip has no escapes, but players see no tag or timing in what a word joiner breaks up.
  const defuse = (text) => text.replace(/[<{\\]|-(?=->)/g, "$&\u2060");
  return cues(passages)
    .map((cue, index) => `${index + 1}\n${timing(cue, ",")}\n${defuse(cue.text)}\n\n`)
    .join("");
}

export function vtt(passages) {
  const escape = (text) => text.replace(/[&<>]/g, (character) => VTT_ESCAPES[character]);
  const blocks = cues(passages).map((cue) => `${timing(cue, ".")}\n${escape(cue.text)}\n\n`);
  return `WEBVTT\n\n${blocks.join("")}`;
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

function cues(passages) {
  return cuesOf(passages.flat()).map((cue) => ({ ...cue, text: cue.lines.join("\n") }));
}

function timing({ start, end }, point) {
  const stamp = (ms) => {
    const hours = String(Math.floor(ms / 3_600_000)).padStart(2, "0");
    return hours + new Date(ms).toISOString().slice(13, 23).replace(".", point);
  };
  return `${stamp(start)} --> ${stamp(end)}`;
}
