// A model's Markdown as nodes. Its HTML stays text, and its images become links, which load nothing.

import { Marked } from "./vendor/marked.js";
import DOMPurify from "./vendor/purify.js";

// Markdown would take these for emphasis, and drop them. Scripts without spaces are left out, since
// their emphasis always stands between letters.
const OPERAND = String.raw`\p{sc=Latin}\p{sc=Greek}\p{sc=Cyrillic}\p{N}`;
const LITERALS = [
  String.raw`(?<=[${OPERAND})\]%])\*(?=[${OPERAND}(\[\p{Sc}]|[-.]\d)`, // 2*3
  String.raw`(?<=[${OPERAND})\]])\*\*(?=-?\d)|(?<=\d)\*\*(?=[${OPERAND}(])`, // x**2 and 2**n
  String.raw`(?<!~)~(?!~)`, // 3~5
  String.raw`\b__[a-z_]+__\b`, // __init__
];
const LITERAL = new RegExp(LITERALS.join("|"), "gu");

/** A tokenizer that opens nothing at a masked sign. False leaves the rest to marked's own. */
const unlessMasked = (rest, masked) => (masked.at(-rest.length) === rest[0] ? false : undefined);

const marked = new Marked({
  breaks: true,
  hooks: { emStrongMask: (text) => text.replace(LITERAL, (signs) => "a".repeat(signs.length)) },
  tokenizer: { html() {}, tag() {}, emStrong: unlessMasked, del: unlessMasked },
  walkTokens(token) {
    if (token.type !== "image") return;
    const text = token.text || token.href;
    Object.assign(token, { type: "link", tokens: [{ type: "text", raw: text, text }] });
  },
});

export function drawMarkdown(text) {
  const nodes = DOMPurify.sanitize(marked.parse(text).trim(), {
    USE_PROFILES: { html: true },
    RETURN_DOM_FRAGMENT: true,
  });
  for (const link of nodes.querySelectorAll("a")) {
    Object.assign(link, { target: "_blank", rel: "noreferrer" });
  }
  for (const wide of nodes.querySelectorAll("pre, table")) wide.tabIndex = 0; // to scroll by keys
  return nodes;
}
