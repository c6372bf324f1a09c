// The two ways to a realtime session. Each opens with `{session, stream, signal, onEvent, onLost}`,
// gives `{send, hasRoom, isCall, useStream}`, and lasts until `signal` aborts.

import { BASE, json, request, ServerError } from "./server.js";

const MAX_UNSENT_BYTES = 2 ** 18;

/**
 * It goes by way of a client secret, because a browser never tells why a socket was refused, and
 * because a key may hold characters that a subprotocol cannot.
 */
export async function openSocket({ session, signal, ...handlers }) {
  const secret = await json("v1/realtime/client_secrets", { body: { session }, signal });
  const url = new URL("v1/realtime", BASE);
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url, ["realtime", `openai-insecure-api-key.${secret.value}`]);
  signal.addEventListener("abort", () => socket.close());
  const refusal =
    "The server did not accept a live connection. " +
    "It may be full, or a proxy may not pass WebSockets on.";
  return linkOver(socket, refusal, signal, handlers);
}

/** Sound travels on the call's tracks, and the server does the playing. */
export async function openCall({ session, stream, signal, ...handlers }) {
  const [peer, loudspeaker] = [new RTCPeerConnection(), new Audio()];
  signal.addEventListener("abort", () => peer.close());
  loudspeaker.autoplay = true;
  peer.ontrack = ({ track }) => (loudspeaker.srcObject = new MediaStream([track]));
  const sender = peer.addTrack(stream.getAudioTracks()[0]);
  const channel = peer.createDataChannel("oai-events");
  await peer.setLocalDescription();

  const body = new FormData();
  body.set("sdp", peer.localDescription.sdp);
  body.set("session", JSON.stringify(session));
  const sdp = await (await request("v1/realtime/calls", { body, signal })).text();
  const refusal =
    "The call did not connect. UDP may be blocked, and Firefox cannot call localhost. " +
    "Choose WebSocket under Options.";
  const [link] = await Promise.all([
    linkOver(channel, refusal, signal, handlers),
    peer.setRemoteDescription({ type: "answer", sdp }),
  ]);
  const useStream = (next) => sender.replaceTrack(next.getAudioTracks()[0]);
  return Object.assign(link, { isCall: true, useStream, loudspeaker });
}

async function linkOver(channel, refusal, signal, { onEvent, onLost }) {
  channel.onmessage = ({ data }) => signal.aborted || onEvent(JSON.parse(data));
  await new Promise((resolve, reject) => {
    channel.onopen = resolve;
    channel.onclose = () => reject(new ServerError(refusal));
    signal.addEventListener("abort", channel.onclose);
  });
  channel.onclose = onLost;
  const isOpen = () => [WebSocket.OPEN, "open"].includes(channel.readyState);
  return {
    send: (event) => isOpen() && channel.send(JSON.stringify(event)),
    hasRoom: () => channel.bufferedAmount < MAX_UNSENT_BYTES,
    isCall: false,
    useStream() {},
  };
}
