// What the four views share: their parts, a place for problems, and a sheet of growing text.

import { element, partsOf } from "./dom.js";

const NEAR_THE_END = 16; // pixels

export class View {
  #limit = element("p", { className: "notice", hidden: true });
  #problem = element("div", { className: "problem", role: "alert" });

  constructor(id) {
    this.root = document.getElementById(id);
    this.tab = document.querySelector(`[aria-controls="${id}"]`);
    this.parts = partsOf(this.root);
    this.parts.sheet.before(this.#limit, this.#problem);
  }

  /** Says what this server or this address cannot do. Without a sentence, there is no limit. */
  limit(sentence) {
    this.#limit.textContent = sentence ?? "";
    this.#limit.hidden = !sentence;
  }

  /** Says what went wrong, with a button that is the way on. */
  complain(sentence, label = "Dismiss", wayOn = () => {}) {
    const onclick = () => {
      this.calm();
      this.parts.sheet.focus();
      wayOn();
    };
    const button = element("button", { onclick }, label);
    this.#problem.replaceChildren(
      element("p", { className: "notice" }, element("span", {}, sentence), button),
    );
  }

  calm() {
    this.#problem.replaceChildren();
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
}

export function modelIsOff(kind) {
  const flag = `--${kind}-model`;
  return `This server has no ${kind} model. Start it with ${flag} and a model's name to use this.`;
}

/** One side's turn in a conversation: `text` for its words, and `note` for a remark below them. */
export function turn(role) {
  const name = element("span", { className: "unseen" }, role === "user" ? "You: " : "Reply: ");
  const text = element("p", { className: "words", dir: "auto" });
  const note = element("p", { className: "note" });
  return { role, text, note, node: element("li", { className: `turn ${role}` }, name, text, note) };
}
