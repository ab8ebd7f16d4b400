// Follows the live feed, and hands the chosen model's history to each panel.

import { startCancelDialog } from "./cancel.js";
import { showCharts } from "./charts.js";
import { startChat, talkTo } from "./chat.js";
import { byId, setText } from "./dom.js";
import { Feed } from "./feed.js";
import { History } from "./history.js";
import { showPool } from "./pool.js";
import { askForKey, showViewer, startKeyDialog, startTheme } from "./preferences.js";
import { startQueue } from "./queue.js";
import { showRecent } from "./recent.js";
import { apiKey } from "./server.js";
import { showSlots } from "./slots.js";
import { showModels, showSummary } from "./summary.js";
import { showUsage } from "./usage.js";

const PANELS = [showSummary, showSlots, startQueue(), showPool, showCharts, showRecent, showUsage];
const CONNECTION = {
  live: { label: "Live" },
  paused: { label: "Paused" },
  empty: { label: "Live", notice: "This key may use none of the server's models." },
  draining: { label: "Shutting down", notice: "The server is shutting down. It takes no new requests." },
  stopped: { label: "Stopped", notice: "The server has shut down. Recent requests shows how the last ones ended." },
  lost: { label: "Reconnecting", notice: "The server is not answering. This is the last that it showed.", stale: true },
  locked: { label: "Locked", notice: "This server needs an API key.", stale: true },
  off: { label: "Chat only", notice: "The live view is off, because the server runs with --no-slots." },
};

const histories = new Map();
let latest = null;
let chosen;
let paused = false;
let feed;

function draw() {
  const history = histories.get(chosen);
  byId("monitor").hidden = !history;
  showViewer(latest?.viewer);
  if (!history) return setText(byId("about"), "");
  showModels(latest.models, chosen, choose);
  for (const show of PANELS) show(history);
}

function drawUnlessPaused() {
  if (!paused && !document.hidden) draw();
}

function choose(name) {
  chosen = name;
  talkTo(histories.get(name).model);
  draw();
}

function forget() {
  histories.clear();
  latest = null;
  draw();
}

function take(frame) {
  // A key that is no longer an admin must not go on showing what it saw as one.
  if (latest?.viewer.admin && !frame.viewer.admin) forget();
  latest = frame;
  const { models } = frame;
  for (const model of models) {
    if (!histories.has(model.name)) histories.set(model.name, new History());
    histories.get(model.name).take(frame, model);
  }
  const model = models.find(({ name }) => name === chosen) ?? models.find(({ engine }) => engine) ?? models[0];
  chosen = model?.name;
  if (model) talkTo(model);
  showConnection(frame.draining ? "draining" : !model ? "empty" : paused ? "paused" : "live");
  drawUnlessPaused();
}

function lose(status) {
  if (status === 401) {
    showConnection("locked");
    askForKey(apiKey() ? "The server refused this key." : "This server needs one.");
  } else if (status === 501) {
    showConnection("off");
    forget();
    talkTo({});
  } else {
    showConnection(latest?.draining ? "stopped" : "lost");
  }
}

function showConnection(state) {
  if (byId("connection").dataset.state === state) return;
  const { label, notice = "", stale = false } = CONNECTION[state];
  byId("connection").dataset.state = state;
  setText(byId("connection"), label);
  byId("monitor").classList.toggle("stale", stale);
  byId("notice").hidden = !notice;
  setText(byId("notice-text"), notice);
}

function follow() {
  feed?.close();
  feed = new Feed(take, lose);
}

byId("pause").addEventListener("click", () => {
  paused = !paused;
  setText(byId("pause"), paused ? "Resume" : "Pause");
  // These two ask the server, and only a later frame would draw its answer.
  byId("period").disabled = byId("whole-queue").disabled = paused;
  drawUnlessPaused();
});
byId("dismiss").addEventListener("click", () => (byId("notice").hidden = true));
document.addEventListener("visibilitychange", drawUnlessPaused);
// The server may have been started again with --slots.
window.addEventListener("focus", () => byId("connection").dataset.state === "off" && follow());
startTheme();
startKeyDialog(() => {
  forget();
  follow();
});
startCancelDialog();
startChat();
follow();
