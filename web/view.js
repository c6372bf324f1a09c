// What the four views share: their work, drawn on a sheet; their notices; and their keys.

import { announce, element, partsOf, setText, singleClick, stamp } from "./dom.js";
import { Work } from "./work.js";

const NEAR_THE_END = 16; // pixels
const UNKEPT = "This tab cannot keep this work through a reload. Download what you need.";

export class View {
  keys = {}; // what a key does while the focus is in the view, and not in a field
  #options;
  #nodes = new WeakMap(); // by entry
  #notices = new Map(); // by topic
  #limit = element("p", { className: "notice", hidden: true });
  #unkept = element("p", { className: "notice", hidden: true }, UNKEPT);
  #problems = element("div", { className: "problem", role: "alert" });

  /**
   * `draw(entry)` gives an entry's node, or nothing. The other options are `shown()` and `cleared()`,
   * if those are not all entries; `onDrawn`, `onClear` and `onUndo`; and for a busy view,
   * `onEscape` and `goesOnAlone()`, which says whether its work outlives the page.
   */
  constructor(id, options) {
    this.root = document.getElementById(id);
    this.tab = document.querySelector(`[aria-controls="${id}"]`);
    for (const slot of this.root.querySelectorAll("[data-template]")) {
      stamp(slot, slot.dataset.template);
    }
    const { sheet, clear, undo } = (this.parts = partsOf(this.root));
    this.#options = { shown: () => this.work.entries, ...options };
    this.work = new Work(id, (changed) => this.draw(changed));
    const notices = [this.#limit, this.#unkept, this.#problems];
    const stage = element("div", { className: "stage" });
    sheet.before(stage);
    stage.append(element("div", { className: "notices" }, ...notices), sheet);
    this.restoreFields();
    this.root.addEventListener("input", ({ target }) => this.keep(target));
    this.root.addEventListener("keydown", (event) => this.#press(event));
    sheet.addEventListener("pointerdown", capturePress);
    clear.onclick = singleClick(() => this.#clear());
    undo.onclick = () => this.#undo();
  }

  get busy() {
    return this.root.classList.contains("live");
  }

  set busy(busy) {
    this.root.classList.toggle("live", busy);
  }

  get canBeLeft() {
    return this.isKept && (!this.busy || Boolean(this.#options.goesOnAlone?.()));
  }

  get isKept() {
    return this.work.isKept || !(this.work.entries.length || Object.keys(this.work.fields).length);
  }

  draw(changed = []) {
    const { list, clear, undo, exports } = this.parts;
    for (const entry of changed) this.#nodes.delete(entry);
    const nodes = this.#options.shown().flatMap((entry) => this.#nodeOf(entry) ?? []);
    // The nodes that stay are not moved, so that the focus and the selection stay too.
    const wanted = new Set(nodes);
    const unwanted = [...list.children].filter((node) => !wanted.has(node));
    const focused = document.activeElement;
    const left = unwanted.find((node) => node.contains(focused));
    if (left) this.parts.sheet.focus({ preventScroll: true });
    if (left && focused.matches("textarea")) return this.draw(); // leaving it may have saved it
    for (const node of unwanted) node.remove();
    nodes.reduce((next, node) => {
      if (node !== next) list.insertBefore(node, next);
      return node.nextSibling;
    }, list.firstChild);
    const redrawn = left && nodes.find((node) => node.dataset.id === left.dataset.id);
    if (redrawn) sameButton(focused, left, redrawn)?.focus({ preventScroll: true });
    exports.disabled = clear.disabled = !nodes.length;
    undo.hidden = !this.work.lastUndo;
    undo.title = `Undo ${this.work.lastUndo?.label}`;
    this.#unkept.hidden = this.isKept;
    this.#options.onDrawn?.();
  }

  /** Stores a field's value with the work, if it is one of those that are marked. */
  keep(field) {
    if (!field.matches("[data-kept]")) return;
    this.work.setField(field.dataset.part, field.type === "checkbox" ? field.checked : field.value);
  }

  /** A choice that the server does not offer at present is passed over, and not forgotten. */
  restoreFields() {
    for (const field of this.root.querySelectorAll("[data-kept]")) {
      const value = this.work.fields[field.dataset.part];
      const isOffered =
        !field.options || [...field.options].some((each) => each.value === value && !each.disabled);
      const property = field.type === "checkbox" ? "checked" : "value";
      if (value !== undefined && isOffered && field[property] !== value) field[property] = value;
    }
  }

  /** Says what this server or this address cannot do. Without a sentence, there is no limit. */
  limit(sentence) {
    this.#limit.textContent = sentence ?? "";
    this.#limit.hidden = !sentence;
  }

  /** Says what went wrong, until it is dismissed or calmed. A `label` adds a button for `wayOn`. */
  complain(topic, sentence, label, wayOn) {
    this.#notify(topic, sentence, label, wayOn).dismiss.hidden = false;
  }

  /** As `complain`, for trouble that is still going on, and so cannot be dismissed. */
  warn(topic, sentence, label, wayOn) {
    this.#notify(topic, sentence, label, wayOn).dismiss.hidden = true;
  }

  /** Without a topic, all of them. */
  calm(topic) {
    for (const each of topic ? [topic] : this.#notices.keys()) {
      this.#notices.get(each)?.remove();
      this.#notices.delete(each);
    }
  }

  /** Closes or stops one thing, the nearest first. */
  escape() {
    const options = this.root.querySelector("details[open]");
    if (options) {
      options.open = false;
      options.querySelector("summary").focus();
    } else if (document.activeElement.matches(".toolbar :is(textarea, select, input)"))
      this.parts.sheet.focus();
    else if (this.busy) this.#options.onEscape();
    else this.calm();
  }

  /** Keeps the end of the sheet in sight, unless the reader has scrolled back or edits a line. */
  followEnd() {
    const { list, sheet } = this.parts;
    let [following, top, height] = [true, 0, 0];
    const measure = () => ([top, height] = [sheet.scrollTop, sheet.clientHeight]);
    sheet.onscroll = () => {
      const atEnd = sheet.scrollHeight - sheet.scrollTop - sheet.clientHeight < NEAR_THE_END;
      // A sheet that grows scrolls back too, and that is not the reader's doing.
      const readerWentBack = sheet.scrollTop < top && sheet.clientHeight === height;
      following = atEnd || (following && !readerWentBack);
      measure();
    };
    const sizes = new ResizeObserver(() => {
      if (following && !list.querySelector("textarea")) sheet.scrollTo(0, sheet.scrollHeight);
      measure();
    });
    sizes.observe(sheet);
    sizes.observe(list);
  }

  #nodeOf(entry) {
    if (!this.#nodes.has(entry)) {
      const node = this.#options.draw(entry);
      if (node) node.dataset.id = entry.id;
      this.#nodes.set(entry, node);
    }
    return this.#nodes.get(entry);
  }

  /** Shows the topic's notice, and gives its parts. */
  #notify(topic, sentence, label = "", wayOn) {
    if (!this.#notices.has(topic)) {
      const notice = element("p", { className: "notice" });
      stamp(notice, "notice");
      this.#notices.set(topic, notice);
      this.#problems.prepend(notice); // since a small screen may have room for only one
      this.#problems.parentElement.scrollTop = 0;
    }
    const parts = partsOf(this.#notices.get(topic));
    const closeThen = (action) =>
      singleClick(() => {
        this.calm(topic);
        this.parts.sheet.focus();
        action?.();
      });
    setText(parts.sentence, sentence);
    setText(parts.wayOn, label);
    Object.assign(parts.wayOn, { hidden: !label, onclick: closeThen(wayOn) });
    parts.dismiss.onclick = closeThen();
    return parts;
  }

  #clear() {
    const { cleared = this.#options.shown, onClear } = this.#options;
    this.work.discard("clearing", [...cleared()]);
    this.calm();
    this.parts.sheet.focus();
    announce("Cleared. Undo brings it back.");
    onClear?.();
  }

  #undo() {
    if (!this.work.lastUndo) return;
    const { entries } = this.work.lastUndo;
    const hadFocus = document.activeElement === this.parts.undo;
    this.work.undo();
    if (hadFocus && this.parts.undo.hidden) this.parts.sheet.focus();
    announce("Undone.");
    this.#options.onUndo?.(entries);
  }

  #press(event) {
    const { key, target, ctrlKey, metaKey, altKey, repeat } = event;
    const undoes = (ctrlKey || metaKey) && key === "z" && !repeat;
    const action = undoes ? () => this.#undo() : this.keys[key];
    const isOwn =
      "textarea, select, input:not([type=range])" + (key === " " ? ", button, summary" : "");
    if (!action || target.matches(isOwn) || (!undoes && (ctrlKey || metaKey || altKey))) return;
    if (action(event) !== false) event.preventDefault();
  }
}

/** New lines and notices move the sheet, so a press stays with its button until the pointer leaves. */
function capturePress({ target, pointerId }) {
  const button = target.closest("button");
  if (!button) return;
  const { left, right, top, bottom } = button.getBoundingClientRect();
  button.setPointerCapture(pointerId);
  button.onpointermove = ({ x, y }) => {
    if (x < left || x > right || y < top || y > bottom) button.releasePointerCapture(pointerId);
  };
}

/** The button of `after` that stands for this one of `before`, by its label or else by its place. */
function sameButton(button, before, after) {
  const [old, fresh] = [before, after].map((node) => [...node.querySelectorAll("button")]);
  const inPlace = fresh[old.indexOf(button)];
  return [inPlace, ...fresh].find((each) => each?.ariaLabel === button.ariaLabel) ?? inPlace;
}

export function modelIsOff(kind) {
  const flag = `--${kind}-model`;
  return `This server has no ${kind} model. Start it with ${flag} and a model's name to use this.`;
}
