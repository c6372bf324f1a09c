// Uses a server as a program written for OpenAI would, and prints what it got as JSON.
import { once } from "node:events";
import fs from "node:fs";
import OpenAI from "openai";
import { zodFunction } from "openai/helpers/zod";
import { OpenAIRealtimeTranslationWS } from "openai/realtime/translations/ws";
import { OpenAIRealtimeWS } from "openai/realtime/ws";
import { z } from "zod";

const [baseURL, recording] = process.argv.slice(2);
const client = new OpenAI({ baseURL, apiKey: "unused", maxRetries: 0 });
const local = "HuggingFaceTB/SmolLM2-360M-Instruct"; // OpenAI's names go to --chat-url
const got = {};

const file = fs.createReadStream(recording);
got.upload = (await client.audio.transcriptions.create({ model: "whisper-1", file })).text;

const chat = { model: local, messages: [{ role: "user", content: "Write to ann@example.org" }] };
const to = z.email({ pattern: /^(?!\.)[\w.]+@[\w.]+$/ });
const mail = zodFunction({ name: "send_mail", parameters: z.object({ to }) });
const tools = [{ type: "function", function: { ...mail.function, strict: false } }];
const options = { tools, tool_choice: "required", parallel_tool_calls: false, temperature: 0 };
const reply = await client.chat.completions.stream({ ...chat, ...options }).finalChatCompletion();
got.call = reply.choices[0].message.tool_calls[0].function;
got.pattern = mail.function.parameters.properties.to.pattern;

const input = { model: local, input: "Hi" };
got.counted = (await client.responses.inputTokens.count(input)).input_tokens;
got.read = (await client.responses.create({ ...input, max_output_tokens: 16 })).usage.input_tokens;
got.moderation = await client.moderations.create({ input: "Hi" }).catch((error) => error.code);

const realtime = new OpenAIRealtimeWS({ model: "gpt-realtime" }, client);
await once(realtime.socket, "open");
const speech = await client.audio.speech.create({
  model: "tts-1",
  voice: "alloy",
  input: "Good morning to you.",
  response_format: "pcm",
});
const audio = Buffer.concat([Buffer.from(await speech.arrayBuffer()), Buffer.alloc(96_000)]);
realtime.send({ type: "input_audio_buffer.append", audio: audio.toString("base64") });
got.spoken = (await realtime.emitted("response.done")).response.output[0].content[0].transcript;
realtime.close();

const aloud = { modalities: ["text", "audio"], audio: { voice: "alloy", format: "pcm16" } };
const hello = { model: "gpt-4o-audio-preview", messages: [{ role: "user", content: "Hi" }], ...aloud };
const { message } = (await client.chat.completions.stream(hello).finalChatCompletion()).choices[0];
got.aloud = [message.audio.transcript, Buffer.from(message.audio.data, "base64").length];
const earlier = { role: "assistant", audio: { id: message.audio.id } };
const messages = [...hello.messages, earlier, { role: "user", content: "That is enough." }];
got.again = (await client.chat.completions.create({ ...hello, messages })).choices[0].message.audio.transcript;

const session = { model: "gpt-realtime-translate", audio: { output: { language: "de" } } };
const secret = await client.realtime.translations.clientSecrets.create({ session });
const guest = new OpenAI({ baseURL, apiKey: secret.value });
const interpreter = await OpenAIRealtimeTranslationWS.create(guest, { model: session.model });
got.translated = "";
interpreter.on("session.output_transcript.delta", ({ delta }) => (got.translated += delta));
interpreter.on("error", ({ error }) => (got.notice = error.code));
await interpreter.emitted("session.created");
interpreter.send({ type: "session.input_audio_buffer.append", audio: audio.toString("base64") });
await interpreter.finish({ timeoutMs: 60_000 });

console.log(JSON.stringify(got));
