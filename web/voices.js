// The choice of a voice, and a sample of it.

import { fillSelect, languageName } from "./dom.js";
import { json, request } from "./server.js";

const SAMPLES = {
  de: "Guten Tag. So klinge ich.",
  en: "Hello. This is how I sound.",
  es: "Hola. Así es como sueno.",
  fr: "Bonjour. Voici ma voix.",
  it: "Buongiorno. Questa è la mia voce.",
  pt: "Olá. Esta é a minha voz.",
};
const COUNTING = "1, 2, 3, 4, 5."; // which any voice reads in its own language

const player = new Audio();

/** Whether the server can list this model's voices without loading it first. */
export function isKnown({ kind, voices, status }) {
  return kind !== "voice" || Boolean(voices) || ["failed", "unavailable"].includes(status.state);
}

export async function offerVoices(view, cards) {
  const { voice, sample } = view.parts;
  const hasVoices = cards.length > 0;
  const isListed = cards.some((card) => card.voices) && cards.every(isKnown);
  const { data: voices } = isListed ? await json("v1/audio/voices") : { data: [] };
  const options = voices.map(({ id, language }) => [id, `${id} (${languageName(language)})`]);
  fillSelect(voice, [["", hasVoices ? "Automatic voice" : "No voice"], ...options]);
  voice.disabled = sample.disabled = !isListed;

  sample.onclick = async () => {
    const { id, language } = voices.find((each) =>
      voice.value ? each.id === voice.value : each.default,
    );
    const input = SAMPLES[language.split(/[-_]/)[0]] ?? COUNTING;
    try {
      const reply = await request("v1/audio/speech", {
        body: { voice: id, input, response_format: "wav" },
      });
      URL.revokeObjectURL(player.src);
      player.src = URL.createObjectURL(await reply.blob());
      view.calm("sample");
      player.play().catch(() => {}); // another sample came first
    } catch (error) {
      view.complain("sample", error.message);
    }
  };
}
