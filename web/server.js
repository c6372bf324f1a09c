// The server's public routes. Every failure becomes an error whose message is fit to show.

const BASE = new URL("..", import.meta.url); // so that the console works under a proxy's prefix
const KEY = "antiphon.key";

export class ServerError extends Error {
  /** `status` is 0 if the server could not be reached. */
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

export function connectionLost() {
  return new ServerError("The connection to the server was lost. Your text is kept.");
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

/** Posts `body` and yields the reply's server-sent events. Aborting `signal` throws its reason. */
export async function* events(path, body, signal) {
  const response = await request(path, { body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    signal.throwIfAborted();
    if (done) throw connectionLost();
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new ServerError(event.error.message, 500);
      yield event;
    }
  }
}

/** A short-lived key for the socket, with the settings that a new session starts from. */
export function clientSecret() {
  return json("v1/realtime/client_secrets", { body: {} });
}

/**
 * An open socket to /v1/realtime. It goes by way of a client secret, because a browser never tells
 * why a socket was refused, and because a key may hold characters that a subprotocol cannot.
 */
export async function openSocket() {
  const secret = await clientSecret();
  const url = new URL("v1/realtime", BASE);
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url, ["realtime", `openai-insecure-api-key.${secret.value}`]);
  const refusal =
    "The server did not accept a live connection. " +
    "It may be full, or a proxy may not pass WebSockets on.";
  await new Promise((resolve, reject) => {
    socket.onopen = resolve;
    socket.onclose = () => reject(new ServerError(refusal));
  });
  return socket;
}

async function request(path, { body, signal } = {}) {
  const headers = key ? { authorization: `Bearer ${key}` } : {};
  if (body && !(body instanceof FormData)) {
    headers["content-type"] = "application/json";
    body = JSON.stringify(body);
  }
  const method = body ? "POST" : "GET";
  const response = await fetch(new URL(path, BASE), { method, headers, body, signal }).catch(() => {
    signal?.throwIfAborted();
    throw new ServerError("The server cannot be reached. Check that it is running.");
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({})); // a proxy's error is not JSON
  const message = reply.error?.message ?? `The server answered with status ${response.status}.`;
  throw new ServerError(message, response.status);
}

function ifStorageAllowed(use) {
  try {
    return use();
  } catch {
    return null;
  }
}
