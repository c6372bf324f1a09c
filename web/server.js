// The server's public routes. Every failure becomes an error whose message is fit to show.

export const BASE = new URL("..", import.meta.url); // so that it works under a proxy's prefix
export const UNREACHABLE = "The server cannot be reached. Check that it is running.";
const LOST = "The connection to the server was lost.";
const LOST_IN_SENDING = `${LOST} A proxy may do that to a file that is too large for it.`;
// For replies that are not the server's own, and so have no message.
const PROXY_SAYS = {
  413: "That is too large for the server, or for a proxy in front of it.",
  502: UNREACHABLE,
  503: "The server is busy or starting. Try again soon.",
  504: "The server took too long to answer.",
};
const KEY = "antiphon.key";

export class ServerError extends Error {
  /** `status` is 0 if the server could not be reached. */
  constructor(message, status = 0, code = null) {
    super(message);
    Object.assign(this, { status, code });
  }
}

let key = ifStorageAllowed(() => sessionStorage.getItem(KEY)) ?? "";

export function hasKey() {
  return key !== "";
}

/** The key is kept until the tab is closed. */
export function useKey(value) {
  key = value;
  ifStorageAllowed(() => sessionStorage.setItem(KEY, value));
}

export async function json(path, options) {
  return (await request(path, options)).json();
}

export async function request(path, { body, signal, method = body ? "POST" : "GET" } = {}) {
  const options = { method, signal, ...encoded(body) };
  const response = await fetch(new URL(path, BASE), options).catch(() => {
    signal?.throwIfAborted();
    throw new ServerError(UNREACHABLE);
  });
  if (response.ok) return response;
  throw refusal(response.status, await response.text());
}

/** Posts `body` and calls `onEvent` with the reply's server-sent events. */
export async function stream(path, { onEvent, ...options }) {
  let [read, failure] = [0, new ServerError(LOST)];
  const onText = (text) => {
    for (const line of text.slice(read).split("\n").slice(0, -1)) {
      read += line.length + 1;
      if (!line.startsWith("data:")) continue;
      const data = line.slice("data:".length).trim();
      const event = data === "[DONE]" ? null : JSON.parse(data);
      if (event && !event.error) {
        onEvent(event);
        continue;
      }
      failure = event && refusal(500, data);
      return true;
    }
  };
  await post(path, { ...options, onText });
  if (failure) throw failure;
}

/**
 * Gives the reply's text. `onText` gets it as it grows, and may say that it has enough. Aborting
 * `signal` rejects with its reason. It is not `fetch`, which cannot tell `onSent` what has gone.
 */
export function post(path, { body, signal, onSent, onText }) {
  const [xhr, content] = [new XMLHttpRequest(), encoded(body)];
  let [sent, answered, isEnough] = [0, false, false];
  return new Promise((resolve, reject) => {
    xhr.onprogress = () => {
      if (xhr.status !== 200 || isEnough) return;
      answered = true;
      if ((isEnough = onText?.(xhr.responseText))) resolve(xhr.responseText);
    };
    xhr.onloadend = () => {
      if (xhr.status >= 300) return reject(refusal(xhr.status, xhr.responseText));
      xhr.onprogress();
      if (xhr.status === 200) return resolve(xhr.responseText);
      const lost = answered ? LOST : sent > 0 && sent < 1 ? LOST_IN_SENDING : UNREACHABLE;
      reject(signal.reason ?? new ServerError(lost));
    };
    xhr.upload.onprogress = ({ loaded, total }) => onSent?.((sent = loaded / total));
    signal.addEventListener("abort", () => xhr.abort());
    xhr.open("POST", new URL(path, BASE));
    for (const header of Object.entries(content.headers)) xhr.setRequestHeader(...header);
    xhr.send(content.body);
  });
}

function encoded(body) {
  const headers = key ? { authorization: `Bearer ${key}` } : {};
  if (!body || body instanceof FormData || body instanceof Blob) return { headers, body };
  return {
    headers: { ...headers, "content-type": "application/json" },
    body: JSON.stringify(body),
  };
}

function refusal(status, text) {
  try {
    const { error } = JSON.parse(text);
    const { message, code } = typeof error === "string" ? { message: error } : error;
    if (message) return new ServerError(message, status, code);
  } catch {} // a proxy's page
  const message =
    PROXY_SAYS[status] ?? `Something in front of the server refused that (${status}).`;
  return new ServerError(message, status);
}

export function ifStorageAllowed(use) {
  try {
    return use();
  } catch {
    return null;
  }
}
