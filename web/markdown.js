// A model's Markdown as nodes. Its HTML stays text, and its images become links, which load nothing.

import { Marked } from "./vendor/marked.js";
import DOMPurify from "./vendor/purify.js";

const marked = new Marked({
  breaks: true,
  tokenizer: { html() {}, tag() {} },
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
