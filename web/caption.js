// One utterance as it is recognised, from `antiphon.caption` events.

import { element } from "./dom.js";
import { textOf } from "./formats.js";

export class Caption {
  stable = [];
  tentative = [];
  #solid = element("span", { className: "stable" });
  #faint = element("span", { className: "tentative" });

  constructor(paragraph) {
    this.paragraph = paragraph;
    paragraph.append(this.#solid, this.#faint);
  }

  get words() {
    return [...this.stable, ...this.tentative];
  }

  hear({ stable, tentative, final, language }) {
    this.stable = final ? stable : [...this.stable, ...stable];
    this.tentative = tentative;
    this.#solid.textContent = textOf(this.stable);
    this.#faint.textContent = textOf(tentative);
    if (language) this.paragraph.lang = language;
  }
}
