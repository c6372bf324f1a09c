// A view's work: what was said or written, the settings, and what can be undone. It is plain data,
// from which the view is drawn, and the tab keeps it through a reload. docs/console.md has the format.

const KEY = "antiphon.work.1"; // the number is the format's version
const SAVE_MS = 1000;
const MAX_UNDOS = 20;

export class Work {
  /** Each has a rising `id`. Its `status` is "open" while it grows, and "cut" if it never ended. */
  entries = [];
  fields = {};
  undos = []; // {label, entries}: those entries as they were before
  isKept = true; // whether the last save worked
  #key;
  #onChange;
  #lastId;
  #saving = null;

  /** `onChange` gets the entries that must be drawn again. */
  constructor(name, onChange) {
    [this.#key, this.#onChange] = [`${KEY}.${name}`, onChange];
    try {
      Object.assign(this, JSON.parse(sessionStorage.getItem(this.#key)));
    } catch {
      this.isKept = false;
    }
    const all = [this, ...this.undos].flatMap(({ entries }) => entries);
    for (const entry of all) if (entry.status === "open") entry.status = "cut";
    this.#lastId = all.reduce((last, { id }) => Math.max(last, id), 0);
  }

  /** One whose entries have all been removed since has nothing to bring back, and is passed over. */
  get lastUndo() {
    return this.undos.findLast(({ entries }) => entries.length);
  }

  add(values) {
    const entry = { id: ++this.#lastId, ...values };
    this.entries.push(entry);
    this.#changed([]);
    return entry;
  }

  update(entry, values) {
    this.#changed([Object.assign(entry, values)]);
  }

  /** For what was never the user's work, such as a noise that gave no words. */
  remove(...entries) {
    const gone = new Set(entries);
    for (const list of [this, ...this.undos])
      list.entries = list.entries.filter((entry) => !gone.has(entry));
    this.#changed([]);
  }

  /** Open entries go on growing out of sight, so that they are whole if they are brought back. */
  discard(label, entries) {
    this.remove(...entries);
    this.#remember(label, entries);
    this.#changed([]);
  }

  /** Adds a latecomer to what was discarded, unless that has been undone. */
  discardInto(undo, entry) {
    if (!this.undos.includes(undo)) return;
    this.remove(entry);
    undo.entries.push(entry);
  }

  /** `change` gives an entry's new values. */
  edit(label, entries, change) {
    this.#remember(label, structuredClone(entries));
    this.#changed(entries.map((entry) => Object.assign(entry, change(entry))));
  }

  /** Whatever has come since stays. */
  undo() {
    const [{ entries }] = this.undos.splice(this.undos.indexOf(this.lastUndo));
    const byId = new Map([...this.entries, ...entries].map((entry) => [entry.id, entry]));
    this.entries = [...byId.values()].sort((a, b) => a.id - b.id);
    this.#changed([]);
  }

  setField(name, value) {
    this.fields[name] = value;
    this.#changed([]);
  }

  /** If there is no room for all, what can be undone goes first. */
  save() {
    const { entries, fields } = this;
    this.#saving = clearTimeout(this.#saving);
    this.isKept = [this.undos, []].some((undos) => {
      try {
        sessionStorage.setItem(this.#key, JSON.stringify({ entries, fields, undos }));
        return true;
      } catch {
        return false;
      }
    });
    this.#onChange([]);
  }

  #remember(label, entries) {
    this.undos = [...this.undos, { label, entries }].slice(-MAX_UNDOS);
  }

  #changed(entries) {
    this.#saving ??= setTimeout(() => this.save(), SAVE_MS);
    this.#onChange(entries);
  }
}
