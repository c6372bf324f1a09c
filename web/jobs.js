// Transcript jobs, which go on without the page. The browser remembers them, so that a later visit
// finds them again. docs/console.md has the format.

import { ifStorageAllowed, json, post, request } from "./server.js";

const KEY = "antiphon.job.1."; // and the job's id; the number is the format's version
const POLL_MS = 500;
const HOUR_MS = 3_600_000;
const UNREACHABLE = "Waiting for the server…";

/** Gives the id of a new job for this file. */
export async function submit(file, hints, { signal, onSent }) {
  const { upload_url } = JSON.parse(await post("v2/upload", { body: file, signal, onSent }));
  const body = {
    audio_url: upload_url,
    speech_models: hints.model ? [hints.model] : [],
    language_code: hints.language,
    keyterms_prompt: hints.keywords,
    speaker_labels: hints.diarize,
    to_language: hints.to_language,
    disfluencies: true,
  };
  return (await json("v2/transcript", { body })).id; // not aborted, or the id would be lost
}

/** Calls `onState` with the job's new segments until it ends, through any restart of the server. */
export async function follow(id, { signal, onState }) {
  for (let skip = 0; ; ) {
    const state = await segmentsOf(id, skip, signal).catch((error) => {
      if (error.status === 404 || signal.aborted) throw error;
      return { segments: [], words: [], metadata: { warning: UNREACHABLE } };
    });
    signal.throwIfAborted();
    if (state.status === "error") throw Object.assign(new Error(state.error), { status: 400 });
    onState(state, skip);
    if (state.status === "completed") return state;
    skip += state.segments.length;
    await new Promise((resolve) => setTimeout((signal.onabort = resolve), POLL_MS));
  }
}

export function remove(id) {
  ifStorageAllowed(() => localStorage.removeItem(KEY + id));
  request(`v2/transcript/${id}`, { method: "DELETE" }).catch(() => {}); // then it expires
}

/** Returns whether the take could be stored. The server has its lines, unless they were edited. */
export function remember(take, lines, retentionHours) {
  const until = Date.now() + retentionHours * HOUR_MS;
  const kept = JSON.stringify({ take, lines: take.edited ? lines : undefined, until });
  return ifStorageAllowed(() => localStorage.setItem(KEY + take.job, kept)) !== null;
}

/** Gives the others that the server still has, oldest first. Another key may yet find the rest. */
export async function remembered(knownIds) {
  const keys = ifStorageAllowed(() => Object.keys(localStorage)) ?? [];
  const found = keys
    .filter((key) => key.startsWith(KEY) && !knownIds.includes(key.slice(KEY.length)))
    .sort()
    .map(async (key) => {
      const kept = ifStorageAllowed(() => JSON.parse(localStorage.getItem(key)));
      try {
        await segmentsOf(kept.take.job, Number.MAX_SAFE_INTEGER);
        return [kept];
      } catch (error) {
        if (error.status === 404 && kept.until < Date.now()) localStorage.removeItem(key);
        return [];
      }
    });
  return (await Promise.all(found)).flat();
}

function segmentsOf(id, skip, signal) {
  return json(`v2/transcript/${id}/segments?skip=${skip}`, { signal });
}
