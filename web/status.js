// The status strip, and the two things that stop every view: no server, and no key.

import { element, modelName, partsOf, setText } from "./dom.js";
import { hasKey, json, useKey } from "./server.js";

const POLL_MS = 2000;
const TIMEOUT_MS = 8000;

const strip = partsOf(document.getElementById("status"));
const gate = document.getElementById("key");
const { key, reason } = partsOf(gate);

/** Calls `onModels` with each kind's model cards, at first and whenever the server comes back. */
export function watchServer(onModels) {
  let known = false;
  let timer;

  async function poll() {
    clearTimeout(timer);
    try {
      const signal = AbortSignal.timeout(TIMEOUT_MS);
      if (!known) {
        const { data } = await json("v1/models", { signal });
        showModels(data);
        await onModels(Object.groupBy(data, (card) => card.kind));
        known = gate.hidden = true;
      }
      showLoad(await json("load", { signal }));
    } catch (error) {
      known = false;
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
  const name = ({ id }) => element("span", { title: id }, modelName(id));
  strip.models.replaceChildren(...cards.map(name));
  const { device, quantization } = cards.find((card) => card.device) ?? {};
  strip.device.textContent = [device?.toUpperCase(), quantization]
    .filter((fact) => fact && fact !== "none")
    .join(" ");
}

function showLoad({ sessions, waiting }) {
  showState("up", "Ready");
  strip.streams.textContent = `${sessions} live`;
  strip.queue.textContent = `${waiting} queued`;
}
