// Follows the live feed, and hands the chosen model's history to each panel.

import { showCharts } from "./charts.js";
import { startChat } from "./chat.js";
import { byId, notify, setText } from "./dom.js";
import { History } from "./history.js";
import { showPool } from "./pool.js";
import { askForKey, startKeyDialog, startTheme } from "./preferences.js";
import { showRecent } from "./recent.js";
import { apiKey, call, events } from "./server.js";
import { showSlots } from "./slots.js";
import { showModels, showSummary } from "./summary.js";

const RETRY_MS = 1000;
const SILENCE_MS = 10_000;
const PANELS = [showSummary, showSlots, showPool, showCharts, showRecent];
const CONNECTION = { live: "Live", paused: "Paused", lost: "Reconnecting", locked: "Locked", off: "Chat only" };

const histories = new Map();
let models = [];
let chosen;
let paused = false;
let feed;

function draw() {
  byId("monitor").hidden = false;
  showModels(models, chosen, choose);
  for (const show of PANELS) show(histories.get(chosen));
}

function choose(name) {
  chosen = name;
  draw();
}

function take(frame) {
  models = frame.models;
  for (const model of models) {
    if (!histories.has(model.name)) histories.set(model.name, new History());
    histories.get(model.name).take(frame, model);
  }
  if (!models.some(({ name }) => name === chosen)) chosen = (models.find(({ engine }) => engine) ?? models[0]).name;
  showConnection(paused ? "paused" : "live");
  if (!paused && !document.hidden) draw();
}

function showConnection(state, notice = "") {
  if (byId("connection").dataset.state === state) return;
  byId("connection").dataset.state = state;
  setText(byId("connection"), CONNECTION[state]);
  byId("monitor").classList.toggle("stale", state === "lost" || state === "locked");
  notify(notice);
}

/** Ends the feed that is being followed, if any, and follows a new one. */
async function follow() {
  feed?.abort();
  const mine = (feed = new AbortController());
  let refusal;
  // A connection that died without a word would otherwise look live for ever.
  const watch = () => setTimeout(() => mine.abort(), SILENCE_MS);
  let watchdog = watch();
  try {
    for await (const frame of events(await call("GET", "slots/live", { signal: mine.signal }))) {
      clearTimeout(watchdog);
      watchdog = watch();
      take(frame);
    }
  } catch (error) {
    refusal = error.status;
    if (!refusal && !mine.signal.aborted) console.warn(error);
  }
  clearTimeout(watchdog);
  if (feed !== mine) return;
  if (refusal === 401) {
    showConnection("locked", "This server needs an API key.");
    askForKey(apiKey() ? "The server refused this key." : "This server needs one.");
  } else if (refusal === 501) {
    showConnection("off", "The live view is off, because the server runs with --no-slots.");
    const { data } = await (await call("GET", "v1/models")).json();
    chosen = data[0]?.id;
  } else {
    showConnection("lost", "The server is not answering. This is the last that it showed.");
    setTimeout(() => feed === mine && follow(), RETRY_MS);
  }
}

byId("pause").addEventListener("click", () => {
  paused = !paused;
  setText(byId("pause"), paused ? "Resume" : "Pause");
});
startTheme();
startKeyDialog(follow);
startChat(() => chosen);
follow();
