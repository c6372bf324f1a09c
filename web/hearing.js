// The fields that say how speech is to be heard, which three of the views have.

import { fillLanguages, fillSelect, modelName } from "./dom.js";

/** `cards` are the speech models. The server chooses among them, so it can do what any of them can. */
export function offerHearing({ language, target, model }, cards) {
  const all = (name) => cards.flatMap((card) => card[name] ?? []);
  fillLanguages(language, "Any language", all("languages"));
  fillSelect(model, [["", "Automatic"], ...cards.map(({ id }) => [id, modelName(id)])]);
  if (!target) return;
  fillLanguages(target, "No translation", all("to_languages"));
  for (const option of [...target.options].slice(1)) option.text = `Into ${option.text}`;
  target.disabled = target.length < 2;
}

/** As a session takes them. Null clears a setting. */
export function hintsOf({ language, target, model, vocabulary, diarize }) {
  const terms = vocabulary.value.split(/[,\n]/).map((term) => term.trim());
  return {
    model: model.value || null,
    language: language.value || null,
    keywords: terms.filter(Boolean),
    ...(target && { to_language: target.value || null, diarize: diarize.checked }),
  };
}
