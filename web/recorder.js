// The controls of a live view: its button, the choice of microphone, and the level meter.

import { announce, drawBars, fillSelect, stamp } from "./dom.js";
import { Session } from "./session.js";

const METER_BARS = 36;
const METER_DECIBELS = 50;

export const INSECURE = window.isSecureContext
  ? null
  : "Browsers only give the microphone to pages on HTTPS or localhost. Put the server behind " +
    "HTTPS, or forward its port over SSH and open it as localhost.";

let holder = null; // the recorder that has the microphone

export class Recorder {
  session = null;
  #view;
  #options;
  #parts;
  #levels = new Array(METER_BARS).fill(0);
  #stopping = false;

  /**
   * `onStart` may queue a new session's first events. `onStop` may delay its closing, and must
   * then close it. `onLevel` is a tick for as long as audio comes.
   */
  constructor(view, options) {
    this.#view = view;
    this.#options = { onStop: (session) => session.close(), ...options };
    const { button, microphone } = (this.#parts = stamp(view.parts.recorder, "recorder"));
    button.onclick = () => (this.session ? this.stop() : this.start());
    microphone.onchange = () => this.#stopping || this.session?.listen(this.#capture);
    navigator.mediaDevices?.addEventListener("devicechange", () => this.#listMicrophones());
    this.#listMicrophones();
    this.#rest();
  }

  set available(available) {
    this.#parts.button.disabled = !this.session && (!available || INSECURE !== null);
  }

  set state(text) {
    const { state } = this.#parts;
    if (state.textContent !== text) state.textContent = text;
  }

  async start() {
    if (this.session) return;
    holder?.stop();
    holder = this;
    this.#view.calm();
    this.#show("Stop", "Starting…");
    const session = (this.session = new Session({
      onEvent: this.#options.onEvent,
      onLevel: (level) => this.#meter(level),
      onEnd: (error) => this.#end(error),
    }));
    this.#view.root.classList.add("live");
    this.#view.tab.classList.add("live");
    this.#options.onStart(session);
    if ((await session.open(this.#capture)) && !this.#stopping) {
      this.state = "Listening";
      this.#listMicrophones(); // their names are only told once one has been allowed
    }
  }

  /** A second stop does not wait for the first. */
  stop() {
    if (this.#stopping || !this.session.audioMs) return this.session.close();
    this.#stopping = true;
    this.state = "Finishing…";
    this.session.stopListening();
    this.#options.onStop(this.session);
  }

  get #capture() {
    const { echoCancellation } = this.#options;
    return { deviceId: this.#parts.microphone.value, echoCancellation };
  }

  #end(error) {
    this.#options.onEnd(this.session);
    if (holder === this) holder = null;
    this.session = null;
    this.#rest();
    if (error) this.#view.complain(error.message, "Try again", () => this.start());
    else announce("Stopped.");
  }

  #rest() {
    this.#stopping = false;
    this.#view.root.classList.remove("live");
    this.#view.tab.classList.remove("live");
    this.#show(this.#options.label, "");
    this.#parts.meter.ariaValueNow = 0;
    drawBars(this.#parts.meter, this.#levels.fill(0));
  }

  #show(label, state) {
    this.#parts.label.textContent = label;
    this.state = state;
  }

  #meter(rms) {
    const level = Math.min(1, Math.max(0, 1 + (20 * Math.log10(rms)) / METER_DECIBELS));
    this.#levels = [...this.#levels.slice(1), level];
    this.#parts.meter.ariaValueNow = Math.round(100 * level);
    drawBars(this.#parts.meter, this.#levels);
    this.#options.onLevel?.();
  }

  async #listMicrophones() {
    const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
    const named = devices
      .filter(
        ({ kind, label, deviceId }) => kind === "audioinput" && label && deviceId !== "default",
      )
      .map(({ deviceId, label }) => [deviceId, label]);
    fillSelect(this.#parts.microphone, [["", "Default microphone"], ...named]);
  }
}
