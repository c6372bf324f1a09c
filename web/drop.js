// A file may be dropped anywhere. Left to itself, the browser would open it in the page's place.

// Browsers know few kinds of recording, so only what is surely something else is turned away.
const NO_RECORDING = /^(image\/|text\/(plain|html|csv|markdown)$|application\/(pdf|json|zip)$)/;

/** `onFiles` gets the recordings and the names of what else was dropped. */
export function onDrop(onFiles) {
  const bringsFiles = (event) => event.dataTransfer.types.includes("Files");
  addEventListener("dragover", (event) => {
    if (!bringsFiles(event)) return;
    event.preventDefault();
    document.body.classList.add("dropping");
  });
  addEventListener("dragleave", () => document.body.classList.remove("dropping"));
  addEventListener("drop", (event) => {
    document.body.classList.remove("dropping");
    if (!bringsFiles(event)) return;
    event.preventDefault();
    const [recordings, others] = [[], []];
    for (const item of event.dataTransfer.items) {
      const file = item.getAsFile();
      if (!file) continue;
      if (item.webkitGetAsEntry()?.isDirectory) others.push(`the folder ${file.name}`);
      else if (NO_RECORDING.test(file.type)) others.push(file.name);
      else recordings.push(file);
    }
    onFiles(recordings, others);
  });
}
