// The status strip, and the two things that stop every view: no server, and no key.

import { element, modelName, partsOf, setText } from "./dom.js";
import { hasKey, json, useKey } from "./server.js";
import { isKnown } from "./voices.js";

const POLL_MS = 2000;
const TIMEOUT_MS = 8000;
const STATES = ["failed", "downloading", "loading", "ready", "unavailable", "unloaded"];

const strip = partsOf(document.getElementById("status"));
const gate = document.getElementById("key");
const { key, reason } = partsOf(gate);

/** Calls `onModels` with each kind's model cards, at first and whenever they offer something else. */
export function watchServer(onModels) {
  let offered = null;
  let timer;

  async function poll() {
    clearTimeout(timer);
    try {
      const signal = AbortSignal.timeout(TIMEOUT_MS);
      const { data } = await json("v1/models", { signal });
      showModels(data);
      const offer = JSON.stringify(
        data.map((card) => [card.id, card.to_languages, card.retention_hours, isKnown(card)]),
      );
      if (offer !== offered) {
        await onModels(Object.groupBy(data, (card) => card.kind));
        [offered, gate.hidden] = [offer, true];
      }
      showLoad(await json("load", { signal }));
    } catch (error) {
      offered = null;
      if (error.status === 401) return askForKey();
      const refused = error.status === 403; // its message names the flag that lets this page in
      showState("down", refused ? error.message : "No answer from the server. Trying again…");
    }
    clearTimeout(timer);
    if (!document.hidden) timer = setTimeout(poll, POLL_MS);
  }

  document.addEventListener("visibilitychange", () => {
    if (document.hidden) clearTimeout(timer);
    else if (gate.hidden) poll();
  });
  gate.onsubmit = (event) => {
    event.preventDefault();
    useKey(key.value.trim());
    poll();
  };
  poll();
}

function askForKey() {
  showState("down", "Waiting for a key");
  reason.textContent = hasKey()
    ? "The server did not accept that key. Check it against --api-key."
    : "This server needs an API key. It is kept until you close this tab.";
  gate.hidden = false;
  key.focus();
  key.select();
}

function showState(state, text) {
  strip.state.parentElement.dataset.state = state;
  setText(strip.state, text);
}

function showModels(cards) {
  // What is on its way comes first, since the strip may be cut short.
  const rank = ({ status }) => STATES.indexOf(status?.state);
  const name = ({ id, status }) =>
    element("span", { title: status?.message ?? id }, modelName(id) + remarkOn(status));
  strip.models.replaceChildren(...cards.toSorted((a, b) => rank(a) - rank(b)).map(name));
  const { device, quantization } = cards.find((card) => card.device) ?? {};
  strip.device.textContent = [device?.toUpperCase(), quantization]
    .filter((fact) => fact && fact !== "none")
    .join(" ");
}

function remarkOn({ state = "ready", progress = null } = {}) {
  if (progress !== null) return ` (${Math.round(100 * progress)}% downloaded)`;
  return state === "ready" ? "" : ` (${state === "unloaded" ? "on demand" : state})`;
}

function showLoad({ sessions, waiting }) {
  showState("up", "Ready");
  strip.streams.textContent = `${sessions} live`;
  strip.queue.textContent = `${waiting} queued`;
}
