/**
 * A microphone and a loudspeaker for /v1/realtime. Both use the protocol's default format: base64
 * of 16-bit mono PCM at 24 kHz. This file needs no other, so copy it beside your own page.
 *
 *     const speaker = new Speaker();  // in a click handler, or the browser keeps it silent
 *     const microphone = await Microphone.open({
 *       onAudio: (audio) => send({ type: "input_audio_buffer.append", audio }),
 *     });
 *     // response.output_audio.delta:
 *     speaker.play(event.delta, event.item_id);
 *     // input_audio_buffer.speech_started, while speaker.playing:
 *     speaker.stop();
 *     const audio_end_ms = speaker.heardMs(item_id);
 *     send({ type: "conversation.item.truncate", item_id, content_index: 0, audio_end_ms });
 */

export const RATE = 24_000;
export const CHUNK_MS = 40;

const FULL_SCALE = 2 ** 15;
const LEAD_SECONDS = 0.03; // a sound is scheduled this far ahead, so that its start is not cut

export class Microphone {
  #stream;
  #context;

  /**
   * Asks for the microphone and starts to capture. Rejects as `getUserMedia` does.
   *
   * @param {object} options
   * @param {(audio: string, level: number) => void} options.onAudio Each 40 ms, with its RMS.
   * @param {() => void} [options.onEnded] The device was unplugged, or its permission withdrawn.
   * @param {string} [options.deviceId] From `enumerateDevices`; the default device without it.
   * @param {boolean} [options.echoCancellation] Keeps the loudspeaker out of what is captured.
   */
  static async open({ onAudio, onEnded, deviceId, echoCancellation = true }) {
    const microphone = new Microphone();
    microphone.#stream = await navigator.mediaDevices.getUserMedia({
      audio: {
        deviceId: deviceId ? { exact: deviceId } : undefined,
        echoCancellation,
        noiseSuppression: echoCancellation,
      },
    });
    try {
      // At the device's own rate: not every browser can connect a stream to a context at another.
      const context = (microphone.#context = new AudioContext());
      await context.audioWorklet.addModule(import.meta.url).catch(() => {
        throw new DOMException(`${import.meta.url} could not be loaded.`, "NetworkError");
      });
      const capture = new AudioWorkletNode(context, "capture", {
        numberOfOutputs: 0,
        channelCount: 1,
        channelCountMode: "explicit",
      });
      capture.port.onmessage = ({ data }) => {
        if (microphone.#stream.active) onAudio(encode(data.samples), data.level);
      };
      context.createMediaStreamSource(microphone.#stream).connect(capture);
      microphone.#stream.getAudioTracks()[0].onended = onEnded;
      return microphone;
    } catch (error) {
      microphone.close();
      throw error;
    }
  }

  /** The `MediaStream`, for a WebRTC call. */
  get stream() {
    return this.#stream;
  }

  close() {
    for (const track of this.#stream.getTracks()) track.stop();
    this.#context?.close();
    this.#context = null;
  }
}

export class Speaker {
  // At the audio's own rate chunks join on whole samples. Resampled one by one, they would click.
  #context = new AudioContext({ sampleRate: RATE });
  #chunks = []; // {id, source, start, end}, in samples on the context's clock

  get playing() {
    return this.#end > this.#heard;
  }

  /**
   * Queues audio straight after what is queued already.
   *
   * @param {string} audio
   * @param {string} id The item that it belongs to.
   * @returns {number} Milliseconds until it is heard.
   */
  play(audio, id) {
    const context = this.#context;
    const samples = decode(audio);
    const buffer = context.createBuffer(1, samples.length, RATE);
    buffer.copyToChannel(samples, 0);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);

    if (!this.playing) this.#chunks = this.#chunks.filter((chunk) => chunk.id === id);
    const now = context.currentTime * RATE;
    const start = this.#end > now ? this.#end : Math.ceil(now + LEAD_SECONDS * RATE);
    source.start(start / RATE);
    this.#chunks.push({ id, source, start, end: start + samples.length });
    return ((start - this.#heard) / RATE) * 1000;
  }

  /** Falls silent at once, and drops all that is queued. */
  stop() {
    const heard = Math.floor(this.#heard);
    for (const chunk of this.#chunks) {
      chunk.source.stop();
      chunk.end = Math.min(chunk.end, heard);
    }
  }

  /** How much of an item has left the loudspeaker, without gaps. Known until the next one plays. */
  heardMs(id) {
    const heard = this.#heard;
    const samples = this.#chunks
      .filter((chunk) => chunk.id === id)
      .reduce((sum, { start, end }) => sum + Math.max(0, Math.min(end, heard) - start), 0);
    return Math.round((samples / RATE) * 1000);
  }

  close() {
    this.#context.close();
  }

  get #end() {
    return this.#chunks.at(-1)?.end ?? 0;
  }

  /** The sample that is leaving the loudspeaker now, which over Bluetooth is well behind. */
  get #heard() {
    return Math.max(0, this.#context.currentTime - (this.#context.outputLatency ?? 0)) * RATE;
  }
}

function encode(samples) {
  return btoa(String.fromCharCode(...new Uint8Array(samples.buffer)));
}

function decode(audio) {
  const bytes = Uint8Array.from(atob(audio), (character) => character.charCodeAt(0));
  return Float32Array.from(new Int16Array(bytes.buffer), (sample) => sample / FULL_SCALE);
}

/** A windowed-sinc resampler from any rate to `RATE`. Its output does not depend on chunking. */
export class Resampler {
  static #ZEROS = 16; // of the sinc, on each side
  static #STEPS = 512; // entries in the kernel for each of them
  static #KERNEL = Float32Array.from({ length: this.#ZEROS * this.#STEPS + 1 }, (_, index) => {
    const x = (Math.PI * index) / this.#STEPS;
    return index ? (Math.sin(x) / x) * Math.cos(x / this.#ZEROS / 2) ** 2 : 1;
  });

  #step;
  #cutoff;
  #reach;
  #input;
  #position; // of the next output sample, within #input

  constructor(rate) {
    this.#step = rate / RATE;
    this.#cutoff = 0.9 * Math.min(1, RATE / rate);
    this.#reach = Resampler.#ZEROS / this.#cutoff;
    this.#position = Math.ceil(this.#reach);
    this.#input = new Array(this.#position).fill(0);
  }

  /** Yields the output samples that these input samples complete. */
  *push(samples) {
    const [input, reach, scale] = [this.#input, this.#reach, this.#cutoff * Resampler.#STEPS];
    for (const sample of samples) input.push(sample);
    for (; this.#position + reach < input.length; this.#position += this.#step) {
      const centre = this.#position;
      let sum = 0;
      for (let at = Math.ceil(centre - reach); at <= centre + reach; at++) {
        sum += input[at] * Resampler.#KERNEL[Math.round(Math.abs(at - centre) * scale)];
      }
      yield sum * this.#cutoff;
    }
    this.#position -= input.splice(0, Math.floor(this.#position - reach)).length;
  }
}

// The audio thread loads this same file, which is why there is no second one to copy.
if (globalThis.AudioWorkletProcessor) {
  class Capture extends AudioWorkletProcessor {
    #resampler = new Resampler(sampleRate);
    #samples = new Int16Array((RATE * CHUNK_MS) / 1000);
    #filled = 0;
    #energy = 0;

    process([[channel = []]]) {
      for (const sample of this.#resampler.push(channel)) {
        this.#samples[this.#filled++] = Math.max(-1, Math.min(1, sample)) * (FULL_SCALE - 1);
        this.#energy += sample ** 2;
        if (this.#filled === this.#samples.length) {
          const level = Math.sqrt(this.#energy / this.#filled);
          this.port.postMessage({ samples: this.#samples, level });
          this.#filled = this.#energy = 0;
        }
      }
      return true;
    }
  }
  registerProcessor("capture", Capture);
}
