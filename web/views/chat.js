// Written chat, streamed. A question that is `fresh` was sent without the turns before it.

import { announce, delay, fillSelect, modelName } from "../dom.js";
import { addExports } from "../exports.js";
import { drawMarkdown } from "../markdown.js";
import { stream } from "../server.js";
import { drawTurn, writeTurn } from "../turns.js";
import { modelIsOff, View } from "../view.js";

const LACKS = { cut: "Cut off", stopped: "Stopped", length: "Cut off at the length limit" };
const FRESH = "Sent without the earlier messages";

export const view = new View("chat", {
  draw,
  onClear: () => running?.abort(),
  onEscape: () => running.abort(),
});
const { form, instructions, message, model, send, sheet, starters, stop, temperature } = view.parts;
const { work } = view;

let running = null; // the controller of the reply that is streaming
let cards = []; // of the chat models, the default first

export function offer({ chat = [] }) {
  const rank = (card) => (card.remote ? 0 : card.status?.state === "unavailable" ? 2 : 1);
  cards = chat.toSorted((a, b) => rank(a) - rank(b));
  view.limit(cards.length ? null : modelIsOff("chat"));
  fillSelect(
    model,
    cards.map(({ id }) => [id, modelName(id)]),
  );
  model.hidden = !cards.length;
  setRunning(running);
}

async function ask(question, { fresh = false } = {}) {
  const history = fresh ? [] : historyOf(work.entries);
  const mine = work.add({ role: "user", status: "done", text: question, fresh });
  const theirs = work.add({ role: "assistant", status: "open", text: "" });
  sheet.scrollTop = sheet.scrollHeight;
  view.calm();
  setRunning(new AbortController());

  let failure = null;
  try {
    await answer([...history, { role: "user", content: question }], theirs, running.signal);
  } catch (error) {
    if (!running.signal.aborted) failure = error;
  }
  if (theirs.status === "open")
    work.update(theirs, { status: running.signal.aborted ? "stopped" : "cut" });
  setRunning(null);

  if (theirs.text || !work.entries.includes(mine)) {
    announce(theirs.text);
    if (failure) view.complain("reply", failure.message);
    return;
  }
  work.remove(mine, theirs);
  setDraft([question, message.value].filter(Boolean).join("\n"));
  if (failure) explain(failure, history);
  else if (theirs.status !== "stopped")
    view.complain("reply", "The model wrote nothing.", "Try again", submit);
}

function explain({ code, message }, history) {
  if (code !== "context_length_exceeded") view.complain("reply", message, "Try again", submit);
  else if (!history.length)
    view.complain("reply", `Shorten this message or the instructions. ${message}`);
  else {
    const sentence = "The conversation and this message are too long for the model together.";
    view.complain("reply", sentence, "Send it alone", () => submit({ fresh: true }));
  }
}

function historyOf(turns) {
  const since = Math.max(
    0,
    turns.findLastIndex(({ fresh }) => fresh),
  );
  // A question without an answer is left out, as some models insist that the roles alternate.
  return turns
    .filter(({ role, text }, at) => at >= since && (role === "user" ? turns[at + 1]?.text : text))
    .map(({ role, text }) => ({ role, content: text }));
}

function answer(conversation, turn, signal) {
  const system = instructions.value.trim() ? [{ role: "system", content: instructions.value }] : [];
  const body = {
    model: model.value || undefined,
    messages: [...system, ...conversation],
    temperature: chosenTemperature(),
    stream: true,
    stream_options: {
      include_usage: true,
      continuous_usage_stats: !cards[model.selectedIndex].remote,
    },
  };
  const askedAt = performance.now();
  let first = null; // when the first text came, and how many tokens it had

  function onEvent({ choices, usage }) {
    const { delta, finish_reason } = choices[0] ?? {};
    const [now, tokens] = [performance.now(), usage?.completion_tokens];
    if (delta?.content) {
      first ??= { at: now, tokens: tokens ?? 1 };
      work.update(turn, { text: turn.text + delta.content, firstToken: first.at - askedAt });
    }
    if (first && tokens)
      work.update(turn, { rate: (1000 * (tokens - first.tokens)) / (now - first.at) });
    const status = { stop: "done", length: "length" }[finish_reason] ?? "cut";
    if (finish_reason) work.update(turn, { status });
  }
  return stream("v1/chat/completions", { body, signal, onEvent });
}

/** An empty field gives none, so that the server's default holds. */
function chosenTemperature() {
  const { validity, min, max, value } = temperature;
  if (!validity.valid)
    throw new Error(`The temperature must be a number from ${min} to ${max}, or left empty.`);
  return value ? Number(value) : undefined;
}

function draw({ role, text, status, fresh, firstToken, rate }) {
  if (role === "user") return drawTurn(role, [text], [fresh && FRESH]);
  const wait = text && `First token in ${delay(firstToken)}`;
  const speed = Number.isFinite(rate) && `${rate.toFixed(rate < 10 ? 1 : 0)} tokens/s`;
  return drawTurn(role, [drawMarkdown(text)], [wait, speed, LACKS[status]]);
}

function submit(options) {
  const question = message.value.trim();
  if (running || !question) return;
  setDraft("");
  ask(question, options);
}

function setDraft(text) {
  message.value = text;
  view.keep(message);
}

/** Stop is a button of its own, so that a double click on Send cannot reach it. */
function setRunning(controller) {
  if (document.activeElement === (controller ? send : stop)) message.focus();
  running = controller;
  view.busy = Boolean(running);
  stop.hidden = !running;
  send.disabled = starters.disabled = Boolean(running) || !cards.length;
}

view.followEnd();
form.onsubmit = (event) => {
  event.preventDefault();
  submit();
};
stop.onclick = () => running.abort();
message.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send.click();
};
for (const starter of starters.elements) {
  starter.onclick = () => {
    ask(starter.textContent);
    message.focus();
  };
}
addExports(view, () => "chat", {
  txt: () =>
    work.entries
      .map(({ role, text, status }) =>
        writeTurn(role, text, { ...LACKS, open: "Not finished" }[status]),
      )
      .join("\n"),
});
