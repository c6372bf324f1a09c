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

export async function offerVoices(view, hasVoices) {
  const { voice, sample } = view.parts;
  const { data: voices } = hasVoices ? await json("v1/audio/voices") : { data: [] };
  const options = voices.map(({ id, language }) => [id, `${id} (${languageName(language)})`]);
  fillSelect(voice, [["", hasVoices ? "Automatic voice" : "No voice"], ...options]);
  voice.disabled = sample.disabled = !hasVoices;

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
