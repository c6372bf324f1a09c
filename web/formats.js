// A transcript as text and as subtitles. A transcript is a list of passages, a passage a list of
// words, and a word `{text, start, end}`: with its leading space, and in seconds.

const LINE_COLUMNS = 42;
const LONGEST_CUE = 7; // seconds
const SHORTEST_CUE = 0.8; // a cue lingers this long unless the next is due
const PAUSE = 1; // ends a cue
const SENTENCE_END = /[.?!。？！]["'”’)]*$/u;
const WIDE = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}]/gu;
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

/** Cues in milliseconds, in order and apart. */
function cues(passages) {
  const runs = passages.flatMap(sentences).flatMap(divide);
  let written = 0;
  return runs.map((words, index) => {
    const due = runs[index + 1]?.[0].start ?? Infinity;
    const until = Math.min(Math.max(words.at(-1).end, words[0].start + SHORTEST_CUE), due);
    const start = Math.max(Math.round(1000 * words[0].start), written);
    written = Math.max(Math.round(1000 * until), start + 1);
    return { start, end: written, text: lines(words).join("\n") };
  });
}

function sentences(words) {
  const found = [];
  let last = null;
  for (const word of words.filter(({ text }) => text.trim())) {
    if (!last || SENTENCE_END.test(last.text) || word.start - last.end >= PAUSE) found.push([]);
    found.at(-1).push((last = word));
  }
  return found;
}

/** Halves a run of words until each part fits a cue. */
function divide(words) {
  const brief = words.at(-1).end - words[0].start <= LONGEST_CUE;
  if (words.length === 1 || (brief && widest(lines(words)) <= LINE_COLUMNS)) return [words];
  const middle = Math.floor(words.length / 2);
  return [...divide(words.slice(0, middle)), ...divide(words.slice(middle))];
}

/** One line if that is enough, or else the two most even. */
function lines(words) {
  const line = (part) => textOf(part).trim().replace(/\s+/g, " ");
  let best = [line(words)];
  if (widest(best) <= LINE_COLUMNS) return best;
  for (let cut = 1; cut < words.length; cut++) {
    const pair = [line(words.slice(0, cut)), line(words.slice(cut))];
    if (widest(pair) < widest(best)) best = pair;
  }
  return best;
}

function widest(texts) {
  return Math.max(...texts.map((text) => text.replace(WIDE, "..").length));
}

function timing({ start, end }, point) {
  const stamp = (ms) => {
    const hours = String(Math.floor(ms / 3_600_000)).padStart(2, "0");
    return hours + new Date(ms).toISOString().slice(13, 23).replace(".", point);
  };
  return `${stamp(start)} --> ${stamp(end)}`;
}
