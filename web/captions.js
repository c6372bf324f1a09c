// A session's events as lines in a view's work. A line has `start`, `end` and `words`, whose times are
// seconds since the work began, and while it is open also `tentative` words.

import { CHUNK_MS } from "./audio.js";
import { textOf, wordsOf } from "./formats.js";

const HEARD = "conversation.item.input_audio_transcription";

export class Captions {
  endedAt = 0; // when the last utterance did, on the page's clock
  #view;
  #session;
  #speakers;
  #offset;
  #open = new Map(); // {line, endedAt, isCommitted, letters} by item id
  #cleared = null; // {undo, at}: the last clearing, which takes all that was said before it
  #stale = []; // {line, from}: what a lost connection left open, until it is heard again

  constructor(view, session, speakers) {
    [this.#view, this.#session, this.#speakers] = [view, session, speakers];
    this.#offset = view.work.entries.reduce((last, { end = 0 }) => Math.max(last, end), 0);
  }

  /** Whether the present connection will hear all of this line again. */
  isStale(line) {
    return this.#stale.some((stale) => stale.line === line && stale.from <= line.start);
  }

  hear(event) {
    this.#handlers[event.type]?.(event, this.#open.get(event.item_id) ?? this.#begin(event));
  }

  /** A new connection hears all from this position on. */
  rewind(position) {
    const from = this.#seconds(position);
    this.#stale.push(...[...this.#open.values()].map(({ line }) => ({ line, from })));
    this.#speakers?.forgetLabels();
    this.close();
  }

  /** Call it after the view was cleared. */
  clear() {
    this.#session.split();
    this.#cleared = { undo: this.#view.work.undos.at(-1), at: this.#session.position };
  }

  gap(from, to) {
    const [start, end] = [this.#seconds(from), this.#seconds(to)];
    this.#view.work.add({ role: "user", status: "gap", start, end, words: [] });
  }

  close() {
    // Only a final has a language, and then nothing is lacking but its translation.
    for (const [id, { line }] of this.#open)
      this.#end(id, { status: line.language ? "untranslated" : "cut" });
  }

  #handlers = {
    "input_audio_buffer.speech_started": ({ audio_start_ms }, { line }) => {
      const position = this.#session.origin + audio_start_ms;
      line.start = this.#seconds(position);
      if (position < this.#cleared?.at - CHUNK_MS)
        this.#view.work.discardInto(this.#cleared.undo, line);
    },
    "input_audio_buffer.speech_stopped": ({ audio_end_ms }, utterance) => {
      const position = this.#session.origin + audio_end_ms;
      utterance.line.end = this.#seconds(position);
      // A call's clock is the server's own.
      const isCall = this.#session.link.isCall;
      this.endedAt = utterance.endedAt = isCall
        ? performance.now()
        : this.#session.timeOf(position);
    },
    "input_audio_buffer.committed": (_, utterance) => {
      utterance.isCommitted = true;
      utterance.line.end ??= this.#seconds(this.#session.position);
      utterance.endedAt ??= this.#session.timeOf(this.#session.position);
    },
    "antiphon.caption": ({ stable, tentative, final, language }, { line, isCommitted }) => {
      if (stable.length + tentative.length) this.#dropStale();
      // The session withholds the commit of a server that stopped in mid-sentence.
      if (final && !isCommitted) [stable, tentative, language] = [[], stable, null];
      const words = [...(final ? [] : line.words), ...this.#placed(stable)];
      this.#view.work.update(line, { words, tentative: this.#placed(tentative), language });
    },
    [`${HEARD}.segment`]: ({ speaker, text }, utterance) => {
      const name = this.#speakers.nameOf(speaker);
      let letters = 0;
      for (const word of utterance.line.words) {
        if (letters >= utterance.letters) word.speaker = name; // until a later segment takes it
        letters += word.text.length;
      }
      utterance.letters += text.length;
    },
    [`${HEARD}.completed`]: ({ item_id, transcript, source_transcript }, { line, endedAt }) => {
      const isTranslated = source_transcript && source_transcript !== transcript;
      const translation = isTranslated && {
        source: source_transcript,
        words: wordsOf(transcript).map((text) => ({
          ...line.words[0],
          text,
          start: null,
          end: null,
        })),
      };
      this.#view.calm("speech");
      this.#end(item_id, { status: "done", latency: performance.now() - endedAt, ...translation });
    },
    [`${HEARD}.failed`]: ({ item_id, error, source_transcript }, { line }) => {
      const step = source_transcript ? "translated" : "transcribed";
      this.#view.complain("speech", `Some speech could not be ${step}. ${error.message}`);
      const status = source_transcript ? "untranslated" : line.words.length ? "cut" : "gap";
      this.#end(item_id, { status });
    },
  };

  #begin({ item_id }) {
    const start = this.#seconds(this.#session.position);
    const line = this.#view.work.add({ role: "user", status: "open", start, words: [] });
    return this.#open.set(item_id, { line, letters: 0 }).get(item_id);
  }

  #end(id, values) {
    const [{ line }, { work }] = [this.#open.get(id), this.#view];
    const words = [...line.words, ...(line.tentative ?? [])];
    const end = line.end ?? words.at(-1)?.end ?? line.start;
    this.#open.delete(id);
    work.update(line, { words, tentative: undefined, end, ...values });
    if (!textOf(line.words) && line.status !== "gap") work.remove(line); // it was a noise
  }

  #dropStale() {
    for (const { line, from } of this.#stale.splice(0)) {
      const words = line.words.filter(({ end }) => (end ?? line.start + 0.1) <= from);
      if (words.length) this.#view.work.update(line, { words, end: Math.min(line.end, from) });
      else this.#view.work.remove(line);
    }
  }

  #placed(words) {
    const place = (time) =>
      time === null ? null : this.#seconds(this.#session.origin + 1000 * time);
    return words.map(({ text, start, end }) => ({ text, start: place(start), end: place(end) }));
  }

  #seconds(position) {
    return Math.round(1000 * this.#offset + position) / 1000;
  }
}
