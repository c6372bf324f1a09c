// Small helpers for the page. Strings only ever become text nodes.

const LANGUAGES = new Intl.DisplayNames("en", { type: "language" });

/** An element with these properties and children. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** A click handler that ignores a double click's second half, which would find something new. */
export function singleClick(action) {
  return ({ detail }) => {
    if (detail <= 1) action();
  };
}

/** The elements under `root` that have a `data-part`, by that name. */
export function partsOf(root) {
  const parts = [...root.querySelectorAll("[data-part]")];
  return Object.fromEntries(parts.map((part) => [part.dataset.part, part]));
}

/** Fills `slot` with a copy of a template, and gives its parts. */
export function stamp(slot, template) {
  slot.append(document.getElementById(template).content.cloneNode(true));
  return partsOf(slot);
}

/** Replaces the options, which are `[value, label]`, and keeps the choice if it is among them. */
export function fillSelect(select, options) {
  const chosen = select.value;
  select.replaceChildren(
    ...options.map(([value, label]) => new Option(label, value, false, value === chosen)),
  );
}

/** `none` is the label of the first option, which has no value. */
export function fillLanguages(select, none, codes) {
  const options = [...new Set(codes)].map((code) => [code, languageName(code)]);
  options.sort(([, a], [, b]) => a.localeCompare(b));
  fillSelect(select, [["", none], ...options]);
}

/** A model may name no language, or one that the browser takes for malformed. */
export function languageName(code) {
  try {
    return LANGUAGES.of(code.replace("_", "-"));
  } catch {
    return code || "Unknown language";
  }
}

export function modelName(id) {
  return id.split("/").findLast(Boolean);
}

/** Leaves the same text alone, which a screen reader would say again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Draws levels from 0 to 1 as upright bars, into every path of `svg`. */
export function drawBars(svg, levels) {
  const bars = levels.map((level, x) => `M${x + 0.5} ${-level.toFixed(2)}V${level.toFixed(2)}`);
  svg.setAttribute("viewBox", `0 -1.1 ${levels.length} 2.2`);
  for (const path of svg.querySelectorAll("path")) path.setAttribute("d", bars.join(""));
}

/** Tells a screen reader. Text that streams is not a live region: it would be read in scraps. */
export function announce(text) {
  document.getElementById("announcer").textContent = text;
}

/** Seconds as 1:05, or 1:01:05. */
export function clock(seconds) {
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  const pad = (number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${pad(minutes)}` : minutes}:${pad(Math.floor(seconds) % 60)}`;
}

/** Milliseconds as 85 ms, or 1.2 s. */
export function delay(ms) {
  return ms < 1000 ? `${Math.max(0, Math.round(ms))} ms` : `${(ms / 1000).toFixed(1)} s`;
}
