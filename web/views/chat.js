// Written chat, streamed.

import { announce, delay, element } from "../dom.js";
import { events } from "../server.js";
import { modelIsOff, turn, View } from "../view.js";

export const view = new View("chat");
const { clear, form, instructions, list, message, send, sheet, starters } = view.parts;

let messages = [];
let running = null; // the controller of the reply that is streaming

export function offer({ chat }) {
  view.limit(chat ? null : modelIsOff("chat"));
  send.disabled = starters.disabled = !chat;
}

async function ask(question) {
  const history = messages; // Clear may replace it meanwhile
  const [mine, theirs] = [turn("user"), turn("assistant")];
  mine.text.textContent = question;
  list.append(mine.node, theirs.node);
  sheet.scrollTop = sheet.scrollHeight;
  view.calm();
  setRunning(new AbortController());

  const asked = { role: "user", content: question };
  let failure = null;
  try {
    await stream([...history, asked], theirs, running.signal);
  } catch (error) {
    if (running.signal.aborted) theirs.note.append(element("span", {}, "Stopped"));
    else failure = error;
  }

  const answer = theirs.text.textContent;
  if (answer) {
    history.push(asked, { role: "assistant", content: answer });
    announce(answer);
    if (failure) view.complain(failure.message);
  } else if (history === messages) {
    mine.node.remove();
    theirs.node.remove();
    message.value = [question, message.value].filter(Boolean).join("\n");
    const tooLong = failure?.status === 400 && history.length > 0; // for the model's context
    if (tooLong) view.complain(failure.message, "Start afresh", () => clear.click());
    else if (failure) view.complain(failure.message, "Try again", () => form.requestSubmit());
  }
  setRunning(null);
}

async function stream(conversation, { text, note }, signal) {
  const stream_options = { include_usage: true, continuous_usage_stats: true };
  const system = instructions.value.trim() ? [{ role: "system", content: instructions.value }] : [];
  const body = { messages: [...system, ...conversation], stream: true, stream_options };
  const [wait, speed] = [element("span"), element("span")];
  note.append(wait, speed);
  const askedAt = performance.now();
  let first = null; // when the first text came, and how many tokens it had

  for await (const { choices, usage } of events("v1/chat/completions", body, signal)) {
    const { delta, finish_reason } = choices[0] ?? {};
    const [now, tokens] = [performance.now(), usage?.completion_tokens];
    if (finish_reason === "length") note.append(element("span", {}, "Cut off at the length limit"));
    if (!delta?.content) continue;
    text.append(delta.content);
    first ??= { at: now, tokens };
    wait.textContent = `First token in ${delay(first.at - askedAt)}`;
    const rate = (1000 * (tokens - first.tokens)) / (now - first.at);
    if (Number.isFinite(rate)) speed.textContent = `${rate.toFixed(rate < 10 ? 1 : 0)} tokens/s`;
  }
  text.normalize();
}

function setRunning(controller) {
  running = controller;
  send.textContent = running ? "Stop" : "Send";
  view.root.classList.toggle("live", Boolean(running));
  clear.disabled = !list.childElementCount;
}

view.followEnd();
form.onsubmit = (event) => {
  event.preventDefault();
  const question = message.value.trim();
  if (running) running.abort();
  else if (question) {
    message.value = "";
    ask(question);
  }
};
message.onkeydown = (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) send.click();
};
for (const starter of starters.elements) {
  starter.onclick = () => {
    ask(starter.textContent);
    send.focus();
  };
}
clear.onclick = () => {
  running?.abort();
  messages = [];
  list.replaceChildren();
  view.calm();
  clear.disabled = true;
  message.focus();
};
