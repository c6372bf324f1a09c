// A transcript's lines on the sheet, where a word can be corrected and a speaker renamed.

import { clock, delay, element, languageName } from "./dom.js";
import { corrected, fillTimes, remarkOn, runsOf, textOf } from "./formats.js";

const COLOURS = 6;
const NO_SPEECH = "There is sound here, but no speech was found in it. It may be music or singing.";

/** The server's labels hold for one request or connection. The page's names hold for a transcript. */
export class Speakers {
  #lines;
  #names = new Map(); // by label, each that it has had

  constructor(lines) {
    this.#lines = lines;
  }

  get names() {
    const names = this.#lines().flatMap(({ words }) => words.map(({ speaker }) => speaker));
    return [...new Set(names)].filter(Boolean);
  }

  /** A renaming that was undone is in no line, and so does not count. */
  nameOf(label) {
    const present = this.names;
    if (!this.#names.has(label)) {
      const taken = new Set([...present, ...[...this.#names.values()].flat()]);
      let number = this.#names.size + 1;
      while (taken.has(`Speaker ${number}`)) number++;
      this.#names.set(label, [`Speaker ${number}`]);
    }
    const own = this.#names.get(label);
    return own.findLast((name) => present.includes(name)) ?? own.at(-1);
  }

  /** For a label whose lines are on the sheet from an earlier visit. */
  know(label, name) {
    this.#names.set(label, [name]);
  }

  rename(from, to) {
    for (const own of this.#names.values()) if (own.includes(from)) own.push(to);
  }

  forgetLabels() {
    this.#names.clear();
  }
}

export class Lines {
  nodes = new WeakMap(); // by word
  #view;
  #options;
  #speakers = []; // in the order of their colours
  #closeField = null; // while one is open; it takes the button that gets the focus

  /**
   * `shown()` gives the lines, and `written()` those for a file, if they differ. The handlers are
   * `onRename(from, to)`, `onEdit` when a field opens, and `onWord(word)` for a click.
   */
  constructor(view, options) {
    [this.#view, this.#options] = [view, options];
    // Lines are too many to be stops for the Tab key, so the arrows lead through their buttons.
    const step = (by) => () => {
      const buttons = [...view.parts.list.querySelectorAll("button")];
      const at = buttons.indexOf(document.activeElement);
      if (!buttons.length || !view.parts.sheet.contains(document.activeElement)) return false;
      buttons[at < 0 ? buttons.findIndex((each) => this.isInSight(each)) : at + by]?.focus();
    };
    Object.assign(view.keys, { ArrowDown: step(1), ArrowUp: step(-1) });
    // Closing a field moves and redraws things, so it waits until a click has found its target.
    const endsEdit = ({ target }) => this.#closeField && target.closest("button, .word");
    view.root.addEventListener("mousedown", (event) => endsEdit(event) && event.preventDefault());
    view.root.addEventListener("click", (event) => endsEdit(event) && this.#passOn(event), true);
  }

  draw(line) {
    const { words, tentative = [], status, start, source, language, latency } = line;
    if (!words.length && !tentative.length && status !== "gap") return null;
    const [{ onWord }, time, remark] = [this.#options, clock(start), remarkOn(line)];
    const stable = runsOf(words).flatMap((run) => this.#drawRun(run));
    const paragraph = element(
      "p",
      { className: "words", dir: "auto", lang: (source ? null : language) ?? "" },
      element("span", { className: "stable" }, ...stable),
      element("span", { className: "tentative" }, textOf(tentative)),
    );
    const body = element("div", { className: "body" }, paragraph);
    if (source) body.append(element("p", { className: "note source", dir: "auto" }, source));
    if (remark) body.append(element("p", { className: "note remark" }, remark));
    if (line.noSpeech) body.append(element("p", { className: "note" }, NO_SPEECH));

    const facts = element("span", { className: "note facts" });
    if (language) facts.append(element("span", { className: "language" }, languageName(language)));
    if (typeof latency === "number")
      facts.append(element("span", { className: "latency" }, delay(latency)));
    if (words.length && status !== "open") {
      const correct = ({ target }) => this.#correct(line, paragraph, target);
      facts.append(button("Correct", `Correct the line at ${time}`, correct, "correct"));
      paragraph.ondblclick = correct;
    }
    const stamp = onWord
      ? button(time, `Go to ${time}`, () => onWord(words[0] ?? line))
      : element("span", { className: "note" }, time);
    return element("li", { className: `line ${status}` }, stamp, body, facts);
  }

  /** For formats.js, with what is missing said in its place. `sources` follow their translations. */
  passages({ sources = false } = {}) {
    let [shift, reached] = [0, { start: 0, end: 0 }];
    const { shown, written = shown } = this.#options;
    const passages = written().flatMap((line) => {
      // Lines that were cleared and brought back have a clock of their own.
      if (line.start + shift < reached.start && line.status !== "gap")
        shift = reached.end - line.start;
      const said = [...line.words, ...(line.tentative ?? [])];
      const end = line.end ?? said.at(-1)?.end ?? line.start;
      const words = fillTimes(said, line.start, end);
      const remark = remarkOn(line, said.length ? "Not finished" : null);
      const start = words.at(-1)?.end ?? line.start;
      if (remark)
        words.push({
          text: ` [${remark}]`,
          start,
          end: Math.max(start, end),
          speaker: words.at(-1)?.speaker,
        });
      reached = { start: line.start + shift, end: end + shift };
      const own = words.map((w) => ({ ...w, start: w.start + shift, end: w.end + shift }));
      if (!sources || !line.source) return [own];
      const text = `[Said in ${languageName(line.language)}: ${line.source.trim()}]`;
      return [own, [{ text, ...reached }]];
    });
    return passages.filter((words) => words.length);
  }

  isInSight(node) {
    const [own, sheet] = [node, this.#view.parts.sheet].map((each) => each.getBoundingClientRect());
    return own.top >= sheet.top && own.bottom <= sheet.bottom;
  }

  #drawRun(words) {
    const [{ speaker }] = words;
    const nodes = words.flatMap((word) => {
      const bare = word.text.trimStart();
      const node = element("span", { className: "word" }, bare);
      node.onclick = () => this.#options.onWord?.(word);
      this.nodes.set(word, node);
      return [word.text.slice(0, word.text.length - bare.length), node];
    });
    if (!speaker) return nodes;
    const name = button(speaker, `Rename ${speaker}`, () => this.#rename(name, speaker), "speaker");
    const run = element("span", { className: "run" }, name, ...nodes);
    if (!this.#speakers.includes(speaker)) this.#speakers = new Speakers(this.#options.shown).names;
    run.dataset.colour = this.#speakers.indexOf(speaker) % COLOURS;
    return [run];
  }

  /** Closes the field. If that redraws the clicked button, the new one gets the click. */
  #passOn(event) {
    const clicked = event.target.closest("button");
    this.#closeField(clicked);
    if (!clicked || clicked.isConnected) return;
    event.stopPropagation();
    document.activeElement.click();
  }

  /** `target` is the line's Correct button, or what was double-clicked. */
  #correct(line, paragraph, target) {
    const word = line.words.find((each) => this.nodes.get(each) === target);
    const [before, opener] = [textOf(line.words).trim(), target.closest("button")];
    const field = this.#edit(paragraph, opener, before, "Correction", (text) => {
      this.#view.work.edit("the correction", [line], ({ words }) => ({
        words: corrected(words, text),
      }));
    });
    if (!word) return;
    const end = textOf(line.words.slice(0, line.words.indexOf(word) + 1)).trimStart().length;
    field.setSelectionRange(end - word.text.trim().length, end);
  }

  #rename(node, from) {
    const field = this.#edit(node, node, from, "Name", (text) => {
      const to = text.replace(/\s+/g, " ");
      if (!to) return;
      const rename = (word) => (word.speaker === from ? { ...word, speaker: to } : word);
      const lines = this.#options.shown();
      const own = lines.filter(({ words }) => words.some(({ speaker }) => speaker === from));
      this.#options.onRename(from, to);
      this.#view.work.edit("the renaming", own, ({ words }) => ({ words: words.map(rename) }));
      this.#speakers = []; // two that have become one change the colours
      this.#view.draw(lines);
    });
    field.select();
  }

  /**
   * Puts a field in a node's place. Enter or leaving it saves, and Escape does not. Both keys give
   * the focus back to the `opener`, if a button opened it.
   */
  #edit(node, opener, value, ariaLabel, save) {
    const field = element("textarea", {
      className: "edit",
      value,
      ariaLabel,
      rows: 1,
      dir: "auto",
    });
    const finish = (moveFocus) => {
      this.#closeField = field.onblur = null;
      field.replaceWith(node);
      moveFocus?.();
      if (field.value.trim() !== value) save(field.value.trim());
    };
    const close = (next) =>
      finish(() => (next ?? this.#view.parts.sheet).focus({ preventScroll: true }));
    field.onblur = () => finish();
    field.ondblclick = (event) => event.stopPropagation();
    field.onkeydown = (event) => {
      if (!["Enter", "Escape"].includes(event.key) || event.isComposing) return;
      event.preventDefault();
      event.stopPropagation();
      if (event.key === "Escape") field.value = value;
      close(opener);
    };
    node.replaceWith(field);
    field.focus();
    this.#closeField = close;
    this.#options.onEdit?.();
    return field;
  }
}

function button(text, ariaLabel, onclick, className = "note") {
  return element("button", { className, ariaLabel, onclick, tabIndex: -1 }, text);
}
