// The console's entry: the tabs, leaving the page, and the models that each view is offered.

import { onDrop } from "./drop.js";
import { watchServer } from "./status.js";
import * as chat from "./views/chat.js";
import * as talk from "./views/talk.js";
import * as transcribe from "./views/transcribe.js";
import * as upload from "./views/upload.js";

const modules = [transcribe, talk, upload, chat];
const views = modules.map(({ view }) => view);

function showChosenView() {
  const chosen = views.find(({ root }) => location.hash === `#/${root.id}`) ?? views[0];
  for (const view of views) {
    view.root.hidden = view !== chosen;
    view.tab.ariaSelected = view === chosen;
    view.tab.tabIndex = view === chosen ? 0 : -1;
  }
  document.title = `${chosen.tab.textContent} · Antiphon`;
}

views.forEach(({ tab, root }, index) => {
  tab.onclick = () => (location.hash = `/${root.id}`);
  tab.onkeydown = (event) => {
    const to = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    const next = views.at(to % views.length).tab;
    next.focus();
    next.click();
  };
});

function shownView() {
  return views.find(({ root }) => !root.hidden);
}

function save() {
  document.activeElement.blur(); // which ends a correction
  for (const { work } of views) work.save();
}

addEventListener("hashchange", showChosenView);
addEventListener("keydown", ({ key, isComposing }) => {
  if (key === "Escape" && !isComposing) shownView().escape();
});
addEventListener("pointerdown", ({ target }) => {
  for (const options of document.querySelectorAll("details"))
    options.open &&= options.contains(target);
});
addEventListener("pagehide", save);
addEventListener("beforeunload", (event) => {
  save();
  if (views.some((view) => !view.canBeLeft)) event.preventDefault();
});
onDrop((recordings, others) => {
  const view = recordings.length ? upload.view : shownView();
  view.tab.click();
  showChosenView();
  upload.openAll(recordings);
  const names = others.join(", ");
  if (names) view.complain("drop", `This page takes only recordings, so it left out ${names}.`);
});
showChosenView();
for (const view of views) view.draw();
watchServer(async (models) => {
  await Promise.all(modules.map(({ offer }) => offer(models)));
  for (const view of views) {
    view.restoreFields();
    view.draw();
  }
});
