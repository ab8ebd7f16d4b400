// Starts the page: finds out who is looking, and shows the view that the address names.

import { showChat, startChat } from "./chat/view.js";
import { startConnection } from "./connection.js";
import { byId } from "./dom.js";
import { askForKey, startKeyDialog } from "./key.js";
import { startNotice } from "./notice.js";
import { startTheme } from "./theme.js";
import { viewer } from "./viewer.js";
import { showWatch, startWatch } from "./watch/view.js";

/** The addresses are `#/chat`, `#/chat/CONVERSATION`, `#/watch` and `#/watch/MODEL`. */
function readAddress() {
  const [, view = "chat", subject = ""] = location.hash.match(/^#\/(chat|watch)\/?(.*)/) ?? [];
  try {
    return { view, subject: decodeURIComponent(subject) };
  } catch {
    return { view, subject: "" };
  }
}

function showView() {
  const { view, subject } = readAddress();
  for (const name of ["chat", "watch"]) {
    byId(name).hidden = name !== view;
    byId(`to-${name}`).ariaCurrent = name === view ? "page" : null;
  }
  // Each link leads back to where its view was left.
  byId(`to-${view}`).href = subject ? location.hash : `#/${view}`;
  byId("skip").hidden = view !== "chat";
  if (view === "chat") showChat(subject);
  else showWatch(subject);
}

startTheme();
startNotice();
await startConnection();
startKeyDialog();
if (viewer.locked) {
  askForKey();
} else {
  startWatch();
  await startChat();
  window.addEventListener("hashchange", showView);
  showView();
}
