// The fields that say how speech is to be heard, which three of the views have.

import { fillLanguages, fillSelect, languageName, modelName } from "./dom.js";

/**
 * `cards` are the speech models. The server chooses among them, so it can do what any of them can,
 * but a chosen model must know the language. If it `translatesAlone`, it must know the target too.
 */
export function offerHearing(view, cards, { translatesAlone = false } = {}) {
  const { language, target, model } = view.parts;
  const all = (name) => cards.flatMap((card) => card[name] ?? []);
  fillLanguages(language, "Any language", all("languages"));
  fillSelect(model, [["", "Automatic"], ...cards.map(({ id }) => [id, modelName(id)])]);
  if (target) {
    fillLanguages(target, "No translation", all("to_languages"));
    for (const option of [...target.options].slice(1)) option.text = `Into ${option.text}`;
    target.disabled = target.length < 2;
  }
  const needs = [{ field: language, list: "languages", lack: "does not know" }];
  if (translatesAlone)
    needs.push({ field: target, list: "to_languages", lack: "cannot translate into" });
  const restrict = () => disableConflicts(model, cards, needs);
  for (const field of [model, ...needs.map(({ field }) => field)]) field.onchange = restrict;
  view.restoreFields();
  restrict();
}

/** Disables each choice that the server would refuse with the others, and says why in its label. */
function disableConflicts(model, cards, needs) {
  const cardOf = (id) => cards.find((card) => card.id === id);
  const lacks = (card, list, code) => card?.[list] && code && !card[list].includes(code);
  for (const option of model.options) {
    const need = needs.find(({ field, list }) => lacks(cardOf(option.value), list, field.value));
    disable(option, need && `${need.lack} ${languageName(need.field.value)}`);
  }
  if (model.selectedOptions[0].disabled) model.value = ""; // both were stored, or models changed
  const card = cardOf(model.value);
  for (const { field, list } of needs)
    for (const option of field.options)
      disable(option, lacks(card, list, option.value) && `not with ${modelName(card.id)}`);
}

function disable(option, why) {
  const label = (option.dataset.label ??= option.text);
  Object.assign(option, { disabled: Boolean(why), text: why ? `${label} (${why})` : label });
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
