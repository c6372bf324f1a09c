// What the four views share: their work, drawn on a sheet; their notices; and their keys.

import { announce, element, partsOf, setText, stamp } from "./dom.js";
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
   * if those are not all entries; `onDrawn`, `onClear` and `onUndo`; and `onEscape`, for a busy view.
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
    sheet.before(this.#limit, this.#unkept, this.#problems);
    this.restoreFields();
    this.root.addEventListener("input", ({ target }) => this.keep(target));
    this.root.addEventListener("keydown", (event) => this.#press(event));
    clear.onclick = () => this.#clear();
    undo.onclick = () => this.#undo();
  }

  /** While it is, leaving the page would cut something short. */
  get busy() {
    return this.root.classList.contains("live");
  }

  set busy(busy) {
    this.root.classList.toggle("live", busy);
  }

  get isKept() {
    return this.work.isKept || !(this.work.entries.length || Object.keys(this.work.fields).length);
  }

  draw(changed = []) {
    const { list, clear, undo, exports } = this.parts;
    for (const entry of changed) this.#nodes.delete(entry);
    const nodes = this.#options.shown().flatMap((entry) => {
      if (!this.#nodes.has(entry)) this.#nodes.set(entry, this.#options.draw(entry));
      return this.#nodes.get(entry) ?? [];
    });
    // The nodes that stay are not moved, so that the focus and the selection stay too.
    const wanted = new Set(nodes);
    const unwanted = [...list.children].filter((node) => !wanted.has(node));
    if (unwanted.some((node) => node.contains(document.activeElement))) {
      this.parts.sheet.focus({ preventScroll: true }); // which may save a correction, and so draw
      return this.draw();
    }
    for (const node of unwanted) node.remove();
    nodes.reduce((next, node) => {
      if (node !== next) list.insertBefore(node, next);
      return node.nextSibling;
    }, list.firstChild);
    exports.disabled = clear.disabled = !nodes.length;
    undo.hidden = !this.work.undos.length;
    undo.title = `Undo ${this.work.undos.at(-1)?.label}`;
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
      const isOffered = !field.options || [...field.options].some((each) => each.value === value);
      const property = field.type === "checkbox" ? "checked" : "value";
      if (value !== undefined && isOffered && field[property] !== value) field[property] = value;
    }
  }

  /** Says what this server or this address cannot do. Without a sentence, there is no limit. */
  limit(sentence) {
    this.#limit.textContent = sentence ?? "";
    this.#limit.hidden = !sentence;
  }

  /** Says what went wrong, with a button that is the way on, until the topic is calmed. */
  complain(topic, sentence, label = "Dismiss", wayOn = () => {}) {
    if (!this.#notices.has(topic)) {
      const notice = element("p", { className: "notice" }, element("span"), element("button"));
      this.#notices.set(topic, notice);
      this.#problems.append(notice);
    }
    const [text, button] = this.#notices.get(topic).children;
    setText(text, sentence);
    setText(button, label ?? "");
    button.hidden = !label;
    button.onclick = () => {
      this.calm(topic);
      this.parts.sheet.focus();
      wayOn();
    };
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
    } else if (document.activeElement.matches(".toolbar :is(textarea, select)"))
      this.parts.sheet.focus();
    else if (this.busy) this.#options.onEscape();
    else this.calm();
  }

  /** Keeps the end of the sheet in sight, except while the reader has scrolled back from it. */
  followEnd() {
    const { list, sheet } = this.parts;
    let [following, top] = [true, 0];
    sheet.onscroll = () => {
      const atEnd = sheet.scrollHeight - sheet.scrollTop - sheet.clientHeight < NEAR_THE_END;
      following = atEnd || (following && sheet.scrollTop >= top);
      top = sheet.scrollTop;
    };
    const sizes = new ResizeObserver(() => following && sheet.scrollTo(0, sheet.scrollHeight));
    sizes.observe(sheet);
    sizes.observe(list);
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
    if (!this.work.undos.length) return;
    const { entries } = this.work.undos.at(-1);
    this.work.undo();
    if (this.parts.undo.hidden) this.parts.sheet.focus();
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

export function modelIsOff(kind) {
  const flag = `--${kind}-model`;
  return `This server has no ${kind} model. Start it with ${flag} and a model's name to use this.`;
}
