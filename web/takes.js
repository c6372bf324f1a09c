// The queue that turns takes into lines, one take at a time. Where the server has jobs, every file
// is sent at once, and its take has the id of its `job`. Otherwise each is streamed in its turn.

import { clock } from "./dom.js";
import * as jobs from "./jobs.js";
import { Speakers } from "./lines.js";
import { stream } from "./server.js";

const CAN_CLOSE = ". You may close this tab";
export const UNREADABLE = new Error(
  "The browser cannot read it. It may have been moved or changed.",
);

export class TakeQueue {
  files = new WeakMap(); // by take, until the page is left
  waiting = [];
  running = null; // {take, controller, speakers, report, share, waiting}
  retentionHours; // if the server has jobs
  #sendings = new WeakMap(); // by take: {controller, ended}, for its file's way to a job
  #lastSending = Promise.resolve();
  #view;
  #page;

  /** `page` is {linesOf, onWords, onProgress, onDone, onFailure}. */
  constructor(view, page) {
    [this.#view, this.#page] = [view, page];
  }

  add(take, file) {
    this.files.set(take, file);
    this.waiting.push(take);
    if (this.retentionHours) this.#sendLater(take);
  }

  start() {
    if (this.waiting.length && !this.running) this.#drain();
  }

  /** Returns whether a later visit will find the take. */
  remember(take) {
    if (!take.job || !this.retentionHours) return false;
    return jobs.remember(take, this.#page.linesOf(take), this.retentionHours);
  }

  dropJob(take) {
    this.#sendings.get(take)?.controller.abort();
    if (!take.job) return;
    jobs.remove(take.job);
    this.#view.work.update(take, { job: null });
  }

  async #drain() {
    this.#view.busy = true;
    while (this.waiting.length) {
      const take = this.waiting.shift();
      const speakers = new Speakers(() => this.#page.linesOf(take));
      this.running = {
        take,
        speakers,
        controller: new AbortController(),
        report: "Sending…",
        waiting: "",
      };
      const isJob = take.job || this.#sendings.has(take);
      const ended = isJob ? this.#followJob(take) : this.#transcribe(take);
      await ended.catch((error) => this.#page.onFailure(take, error));
      this.#page.onWords();
    }
    [this.running, this.#view.busy] = [null, false];
    this.#view.draw();
  }

  /** A browser reports a file that it cannot send as a failure of the network, or never. */
  async #checkReadable(take, signal) {
    const firstByte = this.files.get(take).slice(0, 1).arrayBuffer();
    await firstByte.catch(() => Promise.reject(UNREADABLE));
    signal.throwIfAborted();
  }

  #showSent(take, share) {
    if (this.running?.take !== take) return;
    const report = share < 1 ? `Sending… ${Math.floor(100 * share)}%` : "Sent. Waiting for words…";
    Object.assign(this.running, { report, share });
    this.#page.onProgress();
  }

  /** Makes a job of the take, after the files before it have been sent. */
  #sendLater(take) {
    const controller = new AbortController();
    const { signal } = controller;
    const ended = this.#lastSending.then(async () => {
      await this.#checkReadable(take, signal);
      const onSent = (share) => this.#showSent(take, share);
      const job = await jobs.submit(this.files.get(take), take.hints, { signal, onSent });
      this.#view.work.update(take, { job });
      if (signal.aborted) this.dropJob(take);
      else this.remember(take);
    });
    this.#lastSending = ended.catch(() => {}); // which `followJob` reports in its turn
    this.#sendings.set(take, { controller, ended });
  }

  async #followJob(take) {
    const { signal } = this.running.controller;
    signal.addEventListener("abort", () => this.dropJob(take));
    this.#view.draw();
    await this.#sendings.get(take)?.ended;
    signal.throwIfAborted();
    const end = await jobs.follow(take.job, {
      signal,
      onState: (state, first) => {
        const { status, progress, metadata, segments, words, duration = take.duration } = state;
        segments.forEach((segment, at) => {
          if (first + at >= (take.segments ?? 0)) return this.#addLine(take, segment, words);
          const line = this.#page.linesOf(take).find(({ start }) => start === segment.start);
          const shown = line?.words[0];
          if (segment.speaker && shown) this.running.speakers.know(segment.speaker, shown.speaker);
          takeWords(segment.text, words);
        });
        const done = status === "queued" ? "Queued" : `${Math.floor(100 * progress)}% done`;
        this.running.report = metadata?.warning ?? `${done}${this.remember(take) ? CAN_CLOSE : ""}`;
        this.running.share = progress || undefined;
        this.#page.onWords();
        const count = Math.max(take.segments ?? 0, first + segments.length);
        this.#view.work.update(take, { duration, segments: count });
      },
    });
    this.#finish(take, end, Date.parse(`${end.completed}Z`) - Date.parse(`${end.created}Z`));
  }

  async #transcribe(take) {
    await this.#checkReadable(take, this.running.controller.signal);
    const body = new FormData();
    const asked = {
      response_format: "verbose_json",
      "timestamp_granularities[]": "word",
      stream: true,
    };
    for (const [field, value] of Object.entries({ ...asked, ...take.hints })) {
      for (const each of [value ?? []].flat()) body.append(field, each);
    }
    body.set("file", this.files.get(take));
    const startedAt = performance.now();
    this.#view.draw();
    return stream("v1/audio/transcriptions", {
      body,
      signal: this.running.controller.signal,
      onSent: (share) => this.#showSent(take, share),
      onEvent: (frame) => {
        if (frame.type === "transcript.text.delta") this.#advance(take, frame);
        if (frame.type === "transcript.text.done")
          this.#finish(take, frame, performance.now() - startedAt);
      },
    });
  }

  /** Text comes first without times, and is shown faint until its segment follows. */
  #advance(take, { delta, segments, words: timed, seconds_done, duration }) {
    this.running.waiting += delta;
    for (const segment of segments) {
      this.running.waiting = this.running.waiting.trimStart().slice(segment.text.trim().length);
      this.#addLine(take, segment, timed);
    }
    this.#page.onWords();
    this.running.share = duration ? seconds_done / duration : undefined;
    this.running.report = `${clock(seconds_done)}${duration ? ` of ${clock(duration)}` : ""} done`;
    this.#view.work.update(take, { duration });
  }

  #addLine(take, segment, timed) {
    const { text, start, end, language, speaker, source_text: source, untranslated } = segment;
    const words = takeWords(text, timed, speaker && this.running.speakers.nameOf(speaker));
    const status = untranslated ? "untranslated" : "done";
    this.#view.work.add({ take: take.id, status, start, end, language, source, words });
  }

  /** The last frame lists what the server could not transcribe or translate. */
  #finish(take, { duration, untranscribed = [], untranslated = [] }, ms) {
    for (const line of this.#page.linesOf(take)) {
      const middle = (line.start + line.end) / 2;
      if (untranslated.some(({ start, end }) => start <= middle && middle <= end))
        this.#view.work.update(line, { status: "untranslated" });
    }
    for (const { start, end } of untranscribed)
      this.#view.work.add({ take: take.id, status: "gap", noSpeech: true, start, end, words: [] });
    this.#view.work.update(take, { status: "done", duration, ms });
    this.#page.onDone(take);
  }
}

/** Removes a segment's words from `timed`. They come bare, so their spaces come from its text. */
function takeWords(text, timed, speaker) {
  const taken = [];
  while (timed.length && text.trimStart().startsWith(timed[0].word)) {
    const { word, start, end } = timed.shift();
    const length = text.indexOf(word) + word.length;
    taken.push({ text: text.slice(0, length), start, end, speaker });
    text = text.slice(length);
  }
  return taken;
}
