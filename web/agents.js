// The choice of one of the server's agents, and the values of its variables.

import { element, fillSelect } from "./dom.js";
import { json } from "./server.js";

let cards = [];

export async function offerAgents(view) {
  const { agent } = view.parts;
  cards = (await json("v1/realtime/agents")).data;
  fillSelect(agent, [["", "No agent"], ...cards.map(({ id }) => [id, id])]);
  agent.hidden = !cards.length;
  view.restoreFields();
  showAgent(view);
}

/** Shows the chosen agent's variables in the place of the fields that its file decides. */
export function showAgent({ root, parts: { agent, variables } }) {
  root.classList.toggle("has-agent", Boolean(agent.value));
  const defaults = cards.find(({ id }) => id === agent.value)?.variables ?? {};
  const shown = JSON.stringify([agent.value, defaults]);
  if (variables.dataset.shown === shown) return; // so that what was typed stays
  variables.dataset.shown = shown;
  variables.replaceChildren(
    ...Object.entries(defaults).map(([name, placeholder]) => {
      const field = element("input", { type: "text", name, placeholder: placeholder ?? "" });
      return element("label", { className: "instructions" }, element("span", {}, name), field);
    }),
  );
}

/** As a session takes it, or null without an agent. */
export function promptOf({ agent, variables }) {
  const filled = [...variables.querySelectorAll("input")].filter(({ value }) => value);
  const values = Object.fromEntries(filled.map(({ name, value }) => [name, value]));
  return agent.value ? { id: agent.value, variables: values } : null;
}
