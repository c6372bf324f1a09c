// Uses a server as a program written for OpenAI would, and prints what it got as JSON.
import { once } from "node:events";
import fs from "node:fs";
import OpenAI from "openai";
import { zodFunction } from "openai/helpers/zod";
import { OpenAIRealtimeWS } from "openai/realtime/ws";
import { z } from "zod";

const [baseURL, recording] = process.argv.slice(2);
const client = new OpenAI({ baseURL, apiKey: "unused", maxRetries: 0 });
const got = {};

const file = fs.createReadStream(recording);
got.upload = (await client.audio.transcriptions.create({ model: "whisper-1", file })).text;

const chat = { model: "gpt-4o", messages: [{ role: "user", content: "Write to ann@example.org" }] };
const to = z.email({ pattern: /^(?!\.)[\w.]+@[\w.]+$/ });
const mail = zodFunction({ name: "send_mail", parameters: z.object({ to }) });
const tools = [{ type: "function", function: { ...mail.function, strict: false } }];
const options = { tools, tool_choice: "required", parallel_tool_calls: false, temperature: 0 };
const reply = await client.chat.completions.stream({ ...chat, ...options }).finalChatCompletion();
got.call = reply.choices[0].message.tool_calls[0].function;
got.pattern = mail.function.parameters.properties.to.pattern;

const input = { model: "gpt-4o", input: "Hi" };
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

console.log(JSON.stringify(got));
