// The buttons and keys that copy a view's text and download it.

import { announce, element } from "./dom.js";
import { srt, txt, vtt } from "./formats.js";

const TYPES = { txt: "text/plain", srt: "application/x-subrip", vtt: "text/vtt" };
const CONFIRMATION_MS = 1500;

/** `writers` has a function for each format that is offered, and `name()` names the file. */
export function addExports(view, name, writers) {
  const { copy } = view.parts;
  copy.onclick = async () => {
    try {
      await navigator.clipboard.writeText(writers.txt().trimEnd());
    } catch {
      return view.complain("copy", "The browser did not allow copying. Download the text instead.");
    }
    view.calm("copy");
    announce("Copied.");
    copy.textContent = "Copied";
    setTimeout(() => (copy.textContent = "Copy"), CONFIRMATION_MS);
  };

  for (const [format, type] of Object.entries(TYPES)) {
    if (!writers[format]) view.parts[format].remove();
    view.parts[format].onclick = () => {
      const href = URL.createObjectURL(new Blob([writers[format]()], { type }));
      element("a", { href, download: `${name()}.${format}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    };
  }
  for (const button of view.parts.exports.elements) {
    view.keys[button.getAttribute("aria-keyshortcuts")] = () => button.click();
  }
}

/** Subtitles keep to one language. Text also has what was said under each translation. */
export function transcriptWriters(lines) {
  const writer = (write, options) => () => write(lines.passages(options));
  return { txt: writer(txt, { sources: true }), srt: writer(srt), vtt: writer(vtt) };
}
