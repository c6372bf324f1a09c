// A microphone joined to the server, over as many connections as it takes. Audio stays on a tape
// until its words have come, and each new connection hears the tape first. So the session ends only
// when all has been transcribed, or says what was not. Positions are milliseconds on the tape.

import { CHUNK_MS, Microphone } from "./audio.js";
import { UNREACHABLE } from "./server.js";
import { Tape } from "./tape.js";

const TICK_MS = 250;
const MARK_MS = 12 * CHUNK_MS; // the server echoes a mark once it has heard the audio before it
const UNANNOUNCED_MS = 3000; // for which a faint voice may go on before the server reports it
const [SILENT_MS, BEHIND_MS] = [4000, 6000]; // after which the user is told
const [OPENING_MS, DEAD_MS, RETRY_MS] = [10_000, 30_000, 1000];
const CALL_LAG_MS = 500; // by which a call's sound may arrive after its events
const [SLIGHT_MS, QUIET] = [1500, 0.01]; // a loss is no gap if it is this short, and below this RMS
const LAST = "last";

const MICROPHONE_PROBLEMS = {
  NotAllowedError:
    "The microphone is blocked. Allow it for this site, beside the address bar, and try again.",
  NotFoundError: "No microphone was found. Plug one in and try again.",
  OverconstrainedError: "That microphone is no longer there. Choose another.",
  NotReadableError: "The microphone cannot be opened. Close any other program that is using it.",
  NetworkError: UNREACHABLE, // it serves the code that captures
};

export class Session {
  origin = 0; // where the present connection's own clock begins
  link = null;
  trouble = null; // why there is no link, once an attempt has failed
  #client;
  #tape = new Tape();
  #phase = "listening"; // and then "stopping", "committed", "heard" and "closed"
  #microphone = null;
  #listens = 0;
  #attempt = null; // the controller of the link that is open or opening
  #utterances = new Map(); // {start, end} of those that still lack their text, by item id
  #held = null; // events that count only if the connection goes on to echo a mark
  #sentTo = 0;
  #heardTo = 0;
  #loudTo = 0;
  #splitAt = null;
  #capturedAt = 0;
  #answeredAt = performance.now();
  #attemptAt = -Infinity; // when one last began or failed
  #error = null;
  #timer = setInterval(() => this.#tick(), TICK_MS);

  /**
   * The `client` has `open(options)`, which is one of links.js, and these handlers: `onConnect(from)`
   * when a new connection will hear from that position on, `onEvent`, `onGap(from, to)` for audio that
   * will never be heard, `onLevel`, `onTick`, `onStop`, and once `onEnd(error)`.
   */
  constructor(client) {
    this.#client = client;
  }

  get isStopping() {
    return this.#phase !== "listening";
  }

  /** "starting", "well", "behind" or "unanswered". */
  get health() {
    if (this.trouble || this.#silenceMs > SILENT_MS) return "unanswered";
    if (!this.link) return "starting";
    return this.behindMs > BEHIND_MS ? "behind" : "well";
  }

  get position() {
    return this.#tape.end;
  }

  get behindMs() {
    const ends = [...this.#utterances.values()].map(({ end = Infinity }) => end);
    return this.#tape.end - Math.min(this.#heardTo, ...ends);
  }

  /** When a position was captured, on the clock of `performance.now`. */
  timeOf(position) {
    return this.#capturedAt - (this.#tape.end - position);
  }

  /** Takes audio from this microphone, in place of any other. */
  async listen(capture) {
    const mine = ++this.#listens;
    const onAudio = (audio, level) => mine === this.#listens && this.#hear(audio, level);
    const onEnded = () => this.stop(new Error("The microphone was disconnected."));
    this.#microphone?.close();
    try {
      const microphone = await Microphone.open({ ...capture, onAudio, onEnded });
      // The browser's question can stand open for as long as the user likes.
      if (mine !== this.#listens) return microphone.close();
      [this.#microphone, this.#answeredAt] = [microphone, performance.now()];
      this.link?.useStream(microphone.stream);
      this.#tick();
    } catch (error) {
      const sentence = MICROPHONE_PROBLEMS[error.name] ?? `The microphone failed: ${error.message}`;
      if (mine === this.#listens) this.stop(new Error(sentence));
    }
  }

  /** For the present connection alone. What the next must know belongs in `onConnect`. */
  send(event) {
    this.link?.send(event);
  }

  /** Ends the utterance at this point of the audio, whenever the server hears it. */
  split() {
    this.#splitAt = this.#tape.end;
  }

  /** What the server has heard so far is not sent again. */
  forgetHeard() {
    this.#tape.confirm(this.#heardTo);
  }

  reconnect() {
    this.#drop();
    this.#attemptAt = -Infinity;
    this.#tick();
  }

  /** Releases the microphone, and ends once the last words have come. */
  stop(error = null) {
    if (this.isStopping) return;
    [this.#phase, this.#error] = ["stopping", error];
    this.#release();
    if (!this.#tape.end) return this.#close();
    this.#client.onStop();
    this.#tick();
  }

  /** Ends now, with a gap for what is not transcribed. */
  abandon(error = this.#error) {
    this.#error = error;
    this.#skipTo(this.#tape.end);
    this.#close();
  }

  /** Ends now, as the server has, with nothing left to transcribe. */
  close() {
    this.#close();
  }

  get #silenceMs() {
    const awaits = !this.link || this.isStopping || this.behindMs > MARK_MS;
    return this.#microphone && awaits ? performance.now() - this.#answeredAt : 0;
  }

  #hear(audio, level) {
    this.#tape.record(audio);
    this.#capturedAt = performance.now();
    if (level > QUIET) this.#loudTo = this.#tape.end;
    this.#client.onLevel(level);
    this.#tick();
  }

  #tick() {
    if (this.#phase === "heard" && !this.#utterances.size) this.#close();
    if (this.#phase === "closed") return;
    const waited = performance.now() - this.#attemptAt;
    if (this.link) {
      const isOverrun = this.#sentTo < this.#tape.start;
      if (isOverrun || Math.min(this.#silenceMs, waited) > DEAD_MS) this.#drop();
      else this.#pump();
    } else if (this.#attempt && waited > OPENING_MS) this.#attempt.abort();
    else if (!this.#attempt && this.#microphone && waited > RETRY_MS) this.#connect();
    this.#client.onTick();
  }

  #pump() {
    const [link, tape] = [this.link, this.#tape];
    while (this.#sentTo < tape.end && link.hasRoom()) {
      const audio = tape.at(this.#sentTo);
      if (this.#sentTo === this.#splitAt) this.#commit(this.#sentTo);
      if (!link.isCall) link.send({ type: "input_audio_buffer.append", audio });
      this.#sentTo += CHUNK_MS;
      if (this.#sentTo % MARK_MS === 0) this.#mark(this.#sentTo);
    }
    const hasArrived = !link.isCall || performance.now() - this.#capturedAt > CALL_LAG_MS;
    if (this.#phase === "stopping" && this.#sentTo === tape.end && hasArrived) {
      this.#phase = "committed";
      this.#commit(LAST);
    }
  }

  /** A commit's events name no position, so the mark that follows it does. */
  #commit(mark) {
    this.send({ type: "input_audio_buffer.commit" });
    this.#mark(mark);
  }

  #mark(name) {
    this.send({ type: "antiphon.mark", name: String(name) });
  }

  async #connect() {
    const attempt = (this.#attempt = new AbortController());
    const lose = (why) => attempt === this.#attempt && this.#drop(why);
    this.#attemptAt = performance.now();
    try {
      const link = await this.#client.open({
        stream: this.#microphone.stream,
        signal: attempt.signal,
        onEvent: (event) => this.#receive(event),
        onLost: () => lose("The connection to the server was lost."),
      });
      attempt.signal.throwIfAborted();
      this.link = link;
    } catch (error) {
      const isRefused = error.status >= 400 && error.status < 500 && error.status !== 429;
      if (isRefused && attempt === this.#attempt) return this.abandon(error);
      return lose(error.status === undefined ? "The server does not answer." : error.message);
    }
    const from = this.link.isCall ? this.#tape.end : this.#tape.start;
    this.#skipTo(from);
    this.#tape.confirm(from);
    this.#utterances.clear();
    this.origin = this.#sentTo = this.#heardTo = from;
    [this.trouble, this.#answeredAt] = [null, performance.now()];
    this.#client.onConnect(from);
  }

  #skipTo(position) {
    const lost = position - this.#heardTo;
    const isGap = lost > SLIGHT_MS || (lost > 0 && this.#loudTo > this.#heardTo);
    if (isGap) this.#client.onGap(this.#heardTo, position);
  }

  #drop(why = null) {
    // The utterances stay open, to be heard again. Until then, these words are the best guess.
    for (const event of this.#takeHeld())
      if (event.type === "antiphon.caption") this.#client.onEvent(event);
    this.#attempt?.abort();
    this.#attempt = this.link = null;
    [this.trouble, this.#attemptAt] = [why, performance.now()];
    if (["committed", "heard"].includes(this.#phase)) this.#phase = "stopping";
  }

  #receive(event) {
    this.#answeredAt = performance.now();
    if (event.type === "antiphon.mark") {
      if (event.name === LAST) this.#phase = "heard";
      this.#heardTo = event.name === LAST ? this.#tape.end : Number(event.name);
      for (const held of this.#takeHeld()) this.#apply(held);
      this.#confirm(this.#heardTo - UNANNOUNCED_MS);
    } else if (this.#held) this.#held.push(event);
    else if (this.#mayBeShutdown(event)) {
      this.#held = [event];
      this.#mark(this.#sentTo);
    } else this.#apply(event);
    this.#tick();
  }

  /** A server that stops commits the open utterance without a pause, or else fails it. */
  #mayBeShutdown({ type, item_id: id }) {
    if (type === "input_audio_buffer.committed") return !this.#utterances.get(id)?.end;
    return type.endsWith("input_audio_transcription.failed");
  }

  #takeHeld() {
    const held = this.#held ?? [];
    this.#held = null;
    return held;
  }

  #apply(event) {
    const [{ type, item_id: id }, utterances] = [event, this.#utterances];
    if (type === "input_audio_buffer.speech_started") {
      utterances.set(id, { start: this.origin + event.audio_start_ms });
    } else if (type === "input_audio_buffer.speech_stopped" && utterances.has(id)) {
      utterances.get(id).end = this.origin + event.audio_end_ms;
    } else if (type === "input_audio_buffer.committed") {
      utterances.set(id, { start: this.#heardTo, end: this.#heardTo, ...utterances.get(id) });
    } else if (/input_audio_transcription\.(completed|failed)$/.test(type)) {
      const end = utterances.get(id)?.end;
      utterances.delete(id);
      if (end) this.#confirm(end);
    }
    if (event.error?.code !== "input_audio_buffer_commit_empty") this.#client.onEvent(event);
  }

  #confirm(position) {
    const starts = [...this.#utterances.values()].map(({ start }) => start);
    this.#tape.confirm(Math.min(position, this.#sentTo, ...starts));
  }

  #release() {
    this.#listens++;
    this.#microphone?.close();
  }

  #close() {
    this.#drop();
    this.#phase = "closed";
    this.#release();
    clearInterval(this.#timer);
    this.#client.onEnd(this.#error);
  }
}
