// The buttons that copy a transcript and download it.

import { announce, element, stamp } from "./dom.js";
import * as formats from "./formats.js";

const TYPES = { txt: "text/plain", srt: "application/x-subrip", vtt: "text/vtt" };
const CONFIRMATION_MS = 1500;

/** `transcript()` gives `{name, passages}`. The buttons work while their fieldset is enabled. */
export function addExports(view, transcript) {
  const buttons = stamp(view.parts.exports, "exports");

  buttons.copy.onclick = async () => {
    try {
      await navigator.clipboard.writeText(formats.txt(transcript().passages).trimEnd());
    } catch {
      return view.complain("The browser did not allow copying. Download the text instead.");
    }
    announce("Copied.");
    buttons.copy.textContent = "Copied";
    setTimeout(() => (buttons.copy.textContent = "Copy"), CONFIRMATION_MS);
  };

  for (const [format, type] of Object.entries(TYPES)) {
    buttons[format].onclick = () => {
      const { name, passages } = transcript();
      const href = URL.createObjectURL(new Blob([formats[format](passages)], { type }));
      element("a", { href, download: `${name}.${format}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    };
  }
}
