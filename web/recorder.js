// The controls of a live view, and what they say of its session.

import { Captions } from "./captions.js";
import { announce, drawBars, fillSelect, setText, singleClick, stamp } from "./dom.js";
import { openCall, openSocket } from "./links.js";
import { Session } from "./session.js";
import { LONGEST_MS } from "./tape.js";

const METER_BARS = 36;
const METER_DECIBELS = 50;
const TYPING_MS = 300; // after which changed settings are sent
const SETTINGS = "settings"; // the id of that event, by which its refusal is known

export const INSECURE = window.isSecureContext
  ? null
  : "Browsers only give the microphone to pages on HTTPS or localhost. Put the server behind " +
    "HTTPS, or forward its port over SSH and open it as localhost.";

let holder = null; // the recorder that last had the microphone

export class Recorder {
  session = null;
  captions = null;
  #view;
  #options;
  #parts;
  #levels = new Array(METER_BARS).fill(0);
  #typing;

  /**
   * The options are `label`, `echoCancellation`, `settings()` and, if wanted, `speakers`,
   * `isCall()`, `activity()`, `onStart`, `onConnect`, `onEvent`, `onStop` and `onEnd`.
   */
  constructor(view, options) {
    [this.#view, this.#options] = [view, options];
    const { button, microphone } = (this.#parts = stamp(view.parts.recorder, "recorder"));
    button.onclick = singleClick(() => (this.session ? this.stop() : this.start()));
    microphone.onchange = () => this.session?.isStopping || this.session?.listen(this.#capture);
    view.root.addEventListener("input", ({ target }) => {
      if (!target.dataset.part) return;
      clearTimeout(this.#typing);
      this.#typing = setTimeout(() => this.#configure(), TYPING_MS);
    });
    addEventListener("pagehide", () => this.session?.abandon());
    navigator.mediaDevices?.addEventListener("devicechange", () => this.#listMicrophones());
    this.#listMicrophones();
    this.#show();
  }

  set available(available) {
    this.#parts.button.disabled = !this.session && (!available || INSECURE !== null);
  }

  start() {
    if (this.session) return;
    const [view, options] = [this.#view, this.#options];
    holder?.stop();
    holder = this;
    view.calm();
    options.onStart?.();
    this.session = new Session({
      open: (link) => {
        // These hold even if the rest is refused.
        const { type, include, prompt, greeting } = options.settings();
        const session = { type, include, prompt, greeting, audio: { input: { transcription: {} } } };
        return (options.isCall?.() ? openCall : openSocket)({ ...link, session });
      },
      onConnect: (from) => {
        view.calm();
        this.captions.rewind(from);
        this.#configure();
        this.#listMicrophones(); // their names are only told once one has been allowed
        options.onConnect?.();
      },
      onEvent: (event) => this.#receive(event),
      onGap: (from, to) => this.captions.gap(from, to),
      onLevel: (level) => this.#meter(level),
      onTick: () => this.#show(),
      onStop: () => options.onStop?.(),
      onEnd: (error) => this.#end(error),
    });
    this.captions = new Captions(view, this.session, options.speakers);
    this.session.listen(this.#capture);
    this.#show();
  }

  stop() {
    this.session?.stop();
  }

  get #capture() {
    const { echoCancellation } = this.#options;
    return { deviceId: this.#parts.microphone.value, echoCancellation };
  }

  #configure() {
    const session = this.#options.settings();
    this.session?.send({ type: "session.update", event_id: SETTINGS, session });
  }

  #receive(event) {
    const { type, error } = event;
    if (type === "session.updated") this.#view.calm(SETTINGS);
    else if (type === "error" && error.event_id === SETTINGS) {
      this.#view.complain(SETTINGS, `These settings are not in use. ${error.message}`);
    } else if (type === "error" && error.code !== "response_cancel_not_active") {
      this.#view.complain("session", error.message);
    }
    this.captions.hear(event);
    this.#options.onEvent?.(event);
  }

  #end(error) {
    this.#options.onEnd?.();
    this.captions.close();
    this.session = this.captions = null;
    this.#show();
    if (error) this.#view.complain("session", error.message, "Try again", () => this.start());
    else announce("Stopped.");
  }

  #show() {
    const [{ session }, { button, label, state, meter }] = [this, this.#parts];
    const isListening = Boolean(session && !session.isStopping);
    this.#view.busy = Boolean(session);
    this.#view.tab.classList.toggle("live", isListening);
    button.ariaDisabled = Boolean(session?.isStopping);
    setText(label, session ? "Stop" : this.#options.label);
    setText(state, session ? this.#activity() : "");
    if (!isListening) {
      meter.ariaValueNow = 0;
      drawBars(meter, this.#levels.fill(0));
    }
    const warning = session && this.#warning();
    const wayOn = session?.isStopping ? ["Stop waiting", () => session.abandon()] : [];
    if (warning) this.#view.warn("link", warning, ...wayOn);
    else this.#view.calm("link");
  }

  #activity() {
    const { health, isStopping, behindMs } = this.session;
    if (health === "unanswered") return "Waiting for the server";
    if (health === "behind") return `${Math.round(behindMs / 1000)} s behind`;
    if (isStopping) return "Finishing…";
    const starting = this.#options.isCall?.() ? "Wait for the call…" : "Starting…";
    return health === "starting" ? starting : (this.#options.activity?.() ?? "Listening");
  }

  #warning() {
    const { health, trouble, behindMs } = this.session;
    if (health === "behind") return "The server is behind. Your words will still come.";
    if (health !== "unanswered") return null;
    const minutes = `${LONGEST_MS / 60_000} minutes`;
    const fate = this.#options.isCall?.()
      ? "A call cannot send your speech again."
      : behindMs > LONGEST_MS
        ? `Only the last ${minutes} of your speech are kept.`
        : `Up to ${minutes} of your speech are kept, and sent when it is back.`;
    return `${trouble ?? "The server does not answer."} Nothing is being transcribed. ${fate}`;
  }

  #meter(rms) {
    const level = Math.min(1, Math.max(0, 1 + (20 * Math.log10(rms)) / METER_DECIBELS));
    this.#levels = [...this.#levels.slice(1), level];
    this.#parts.meter.ariaValueNow = Math.round(100 * level);
    drawBars(this.#parts.meter, this.#levels);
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
