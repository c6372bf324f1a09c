// The console's entry: the tabs, and the models that each view is offered.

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

addEventListener("hashchange", showChosenView);
showChosenView();
watchServer((models) => modules.forEach(({ offer }) => offer(models)));
