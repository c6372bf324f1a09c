// A microphone joined to a realtime socket.

import { CHUNK_MS, Microphone } from "./audio.js";
import { connectionLost, openSocket } from "./server.js";

const MOST_UNSENT_BYTES = 2 ** 21; // half a minute of audio: the connection is dead or hopeless

const MICROPHONE_PROBLEMS = {
  NotAllowedError:
    "The microphone is blocked. Allow it for this site, beside the address bar, and try again.",
  NotFoundError: "No microphone was found. Plug one in and try again.",
  OverconstrainedError: "That microphone is no longer there. Choose another.",
  NotReadableError: "The microphone cannot be opened. Close any other program that is using it.",
};

export class Session {
  audioMs = 0; // captured so far
  #handlers;
  #microphone;
  #socket;
  #outbox = []; // what is said while the socket opens
  #capturedAt = 0;
  #listens = 0;
  #closed = false;

  /** `onEnd` is called once, with an error unless the session was closed on purpose. */
  constructor({ onEvent, onLevel, onEnd }) {
    this.#handlers = { onEvent, onLevel, onEnd };
  }

  /** Whether it came to be open. */
  async open(capture) {
    await this.listen(capture);
    if (this.#closed) return false;
    const socket = await openSocket().catch((error) => this.close(error));
    if (this.#closed) {
      socket?.close();
      return false;
    }
    socket.onmessage = ({ data }) => this.#handlers.onEvent(JSON.parse(data));
    socket.onclose = () => this.close(connectionLost());
    this.#socket = socket;
    for (const event of this.#outbox.splice(0)) this.send(event);
    return true;
  }

  /** Takes audio from this microphone, in place of any other. */
  async listen(capture) {
    this.stopListening();
    const mine = this.#listens;
    const onAudio = (audio, level) => this.#hear(audio, level);
    const onEnded = () => this.close(new Error("The microphone was disconnected."));
    try {
      const microphone = await Microphone.open({ ...capture, onAudio, onEnded });
      // The browser's question can stand open for as long as the user likes.
      if (mine === this.#listens) this.#microphone = microphone;
      else microphone.close();
    } catch (error) {
      const sentence = MICROPHONE_PROBLEMS[error.name] ?? `The microphone failed: ${error.message}`;
      if (mine === this.#listens) this.close(new Error(sentence));
    }
  }

  stopListening() {
    this.#listens++;
    this.#microphone?.close();
    this.#microphone = null;
  }

  send(event) {
    if (this.#closed) return;
    const unsent = this.#socket?.bufferedAmount ?? this.#outbox.length * (event.audio?.length ?? 0);
    if (unsent > MOST_UNSENT_BYTES) this.close(connectionLost());
    else if (this.#socket) this.#socket.send(JSON.stringify(event));
    else this.#outbox.push(event);
  }

  update(session) {
    this.send({ type: "session.update", session });
  }

  /** When a point in the session's audio was captured, on the clock of `performance.now`. */
  timeOf(audioMs) {
    return this.#capturedAt - (this.audioMs - audioMs);
  }

  close(error) {
    if (this.#closed) return;
    this.#closed = true;
    this.stopListening();
    if (this.#socket) {
      this.#socket.onmessage = null;
      this.#socket.close();
    }
    this.#handlers.onEnd(error);
  }

  #hear(audio, level) {
    this.audioMs += CHUNK_MS;
    this.#capturedAt = performance.now();
    this.#handlers.onLevel(level);
    this.send({ type: "input_audio_buffer.append", audio });
  }
}
