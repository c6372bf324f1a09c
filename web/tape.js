// The microphone's audio, from the first chunk whose words the server has not yet confirmed.
// Positions are milliseconds since the microphone was opened.

import { CHUNK_MS } from "./audio.js";

export const LONGEST_MS = 120_000;

export class Tape {
  end = 0;
  #chunks = [];

  get start() {
    return this.end - this.#chunks.length * CHUNK_MS;
  }

  /** When it is full, the oldest chunk goes. */
  record(chunk) {
    this.#chunks.push(chunk);
    this.end += CHUNK_MS;
    this.confirm(this.end - LONGEST_MS);
  }

  at(position) {
    return this.#chunks[(position - this.start) / CHUNK_MS];
  }

  confirm(position) {
    this.#chunks.splice(0, Math.floor((position - this.start) / CHUNK_MS));
  }
}
