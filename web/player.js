// A player for the user's file, with a waveform that is also its slider.

import { clock, drawBars, partsOf } from "./dom.js";

const PEAKS = 1200;
const BAR_PIXELS = 5;
const ARROW_SECONDS = 5;
// A browser decodes a file whole, into 23 MB a minute. Past these limits the words are drawn.
const MAX_DECODED_SECONDS = 20 * 60;
const MAX_DECODED_BYTES = 2 ** 28;
const MAX_UNMEASURED_BYTES = 2 ** 23; // of a file that does not tell its length

export class Player {
  #audio = new Audio();
  #parts;
  #onTime;
  #file = null;
  #duration = 0;
  #peaks = null; // from the sound itself
  #words = [];
  #frame = 0;

  /** `onTime(seconds, {chosen})` is called for every frame while it moves, and when it is moved. */
  constructor(root, onTime) {
    this.#onTime = onTime;
    const { play, position, waveform } = (this.#parts = partsOf(root));
    const audio = this.#audio;

    play.onclick = () => (audio.paused ? this.play() : this.pause());
    position.oninput = () => this.seek(position.valueAsNumber);
    position.onkeydown = (event) => {
      const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!direction) return;
      event.preventDefault();
      this.seek(audio.currentTime + direction * ARROW_SECONDS);
    };
    audio.onplay =
      audio.onpause =
      audio.onemptied =
        () => {
          play.ariaLabel = audio.paused ? "Play" : "Pause";
          this.#tick();
        };
    audio.onloadedmetadata = () => this.#measure(this.#file);
    audio.onerror = () => this.#disable("This browser cannot play the file.");
    new ResizeObserver(() => this.#draw()).observe(waveform.parentElement);
  }

  /** Without a file, as after a reload, it only shows where the words are. */
  load(file) {
    if (file === this.#file) return;
    [this.#file, this.#peaks, this.#duration] = [file, null, 0];
    this.#disable(file ? "" : "The page has not kept the file. Choose it again to hear it.");
    URL.revokeObjectURL(this.#audio.src);
    if (file) this.#audio.src = URL.createObjectURL(file);
    else this.#audio.removeAttribute("src");
    this.#audio.load();
    this.describe(0, []);
  }

  /** What the server has found, which stands in for whatever the browser cannot tell. */
  describe(duration, words) {
    this.#duration = duration || this.#duration;
    this.#words = words;
    this.#parts.position.max = this.#duration;
    this.#draw();
    this.#tick();
  }

  seek(seconds) {
    if (this.#parts.play.disabled) return;
    this.#audio.currentTime = Math.max(0, seconds);
    this.#tick({ chosen: true });
  }

  play() {
    if (this.#parts.play.disabled) return;
    this.#audio.play().catch(() => {}); // a pause came first, or `onerror` has told the user
    this.#tick({ chosen: true });
  }

  pause() {
    this.#audio.pause();
  }

  #disable(why) {
    const { play, position, unplayable } = this.#parts;
    play.disabled = position.disabled = Boolean(why);
    unplayable.hidden = !why;
    unplayable.textContent = why;
  }

  #tick({ chosen = false } = {}) {
    const { position, time, waveform } = this.#parts;
    const seconds = this.#audio.currentTime;
    position.value = seconds;
    position.ariaValueText = `${clock(seconds)} of ${clock(this.#duration)}`;
    time.textContent = `${clock(seconds)} / ${clock(this.#duration)}`;
    waveform.style.setProperty("--played", `${(100 * seconds) / (this.#duration || 1)}%`);
    this.#onTime(seconds, { chosen });
    cancelAnimationFrame(this.#frame);
    if (!this.#audio.paused) this.#frame = requestAnimationFrame(() => this.#tick());
  }

  async #measure(file) {
    const seconds = this.#audio.duration;
    const known = Number.isFinite(seconds);
    if (known) this.describe(seconds, this.#words);
    const small = known
      ? seconds <= MAX_DECODED_SECONDS && file.size <= MAX_DECODED_BYTES
      : file.size <= MAX_UNMEASURED_BYTES;
    const peaks = small ? await peaksOf(file).catch(() => null) : null;
    if (file !== this.#file) return;
    this.#peaks = peaks;
    this.#draw();
  }

  #draw() {
    const { waveform } = this.#parts;
    const count = Math.floor(waveform.parentElement.clientWidth / BAR_PIXELS);
    if (!count) return;
    const bars = new Array(count).fill(0);
    if (this.#peaks) {
      this.#peaks.forEach((peak, index) => {
        const bar = Math.floor((index * count) / PEAKS);
        bars[bar] = Math.max(bars[bar], peak);
      });
    } else if (this.#duration) {
      for (const { start } of this.#words) {
        bars[Math.min(count - 1, Math.floor((start / this.#duration) * count))]++;
      }
    }
    const highest = Math.max(...bars) || 1;
    const levels = bars.map((bar) => bar / highest);
    drawBars(waveform, levels);
  }
}

/** The loudness of `PEAKS` equal parts of the file. */
async function peaksOf(file) {
  const sound = await new OfflineAudioContext(1, 1, 8000).decodeAudioData(await file.arrayBuffer());
  const energy = new Float32Array(PEAKS);
  for (let channel = 0; channel < sound.numberOfChannels; channel++) {
    const samples = sound.getChannelData(channel);
    for (let at = 0; at < samples.length; at++) {
      energy[Math.floor((at * PEAKS) / samples.length)] += samples[at] ** 2;
    }
  }
  return energy.map(Math.sqrt);
}
