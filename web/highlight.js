// Lights the word that is being played, and keeps it in sight unless the reader has scrolled away.

const LINGER = 0.4; // seconds that a word stays lit into a pause

export class Highlight {
  words = [];
  #lines;
  #node = null; // of the last word that the player has reached
  #following = true;

  constructor(sheet, lines) {
    this.#lines = lines;
    const measure = () => `${sheet.clientWidth} ${sheet.clientHeight}`;
    let size = measure();
    // A change of size scrolls too, and that is not the reader's doing.
    sheet.onscroll = () => {
      if (this.#node && size === measure()) this.#following = lines.isInSight(this.#node);
    };
    new ResizeObserver(() => {
      size = measure();
      this.#reveal();
    }).observe(sheet);
  }

  /** If the position was `chosen`, the sheet follows again. */
  show(seconds, { chosen }) {
    const word = this.words.findLast(({ start }) => start < seconds);
    const [node, before] = [this.#lines.nodes.get(word) ?? null, this.#node];
    if (node !== before) before?.classList.remove("lit");
    node?.classList.toggle("lit", seconds < word.end + LINGER);
    this.#node = node;
    this.#following ||= chosen;
    if (chosen || node !== before) this.#reveal();
  }

  #reveal() {
    const node = this.#node;
    if (this.#following && node && !this.#lines.isInSight(node))
      node.scrollIntoView({ block: "center" });
  }
}
