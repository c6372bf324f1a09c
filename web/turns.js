// A conversation's turns, on the sheet and as text.

import { element } from "./dom.js";

const NAMES = { user: "You", assistant: "Reply" };

/** `notes` are remarks below the words. Those that are not text are left out. */
export function drawTurn(role, content, notes) {
  const name = element("span", { className: "unseen" }, `${NAMES[role]}: `);
  const text = element("div", { className: "words", dir: "auto" }, ...content);
  const remarks = notes.filter(Boolean).map((note) => element("span", {}, note));
  const note = element("p", { className: "note" }, ...remarks);
  return element("li", { className: `turn ${role}` }, name, text, note);
}

export function writeTurn(role, text, remark) {
  return `${NAMES[role]}: ${[text.trim(), remark && `[${remark}]`].filter(Boolean).join(" ")}\n`;
}
