// The Watch view: keeps each model's history from the live feed, and hands the chosen one to each panel.

import { connection, onNews } from "../connection.js";
import { byId, setText } from "../dom.js";
import { viewer } from "../viewer.js";
import { showBatches } from "./batches.js";
import { showCharts } from "./charts.js";
import { startConfirmDialog } from "./confirm.js";
import { History } from "./history.js";
import { showModels } from "./models.js";
import { showPool } from "./pool.js";
import { startQueue } from "./queue.js";
import { showRecent } from "./recent.js";
import { showSlots } from "./slots.js";
import { showSummary } from "./summary.js";
import { startTimingDialog } from "./timing.js";
import { showUsage } from "./usage.js";

const PANELS = [showSummary, showSlots, startQueue(), showPool, showCharts, showRecent, showBatches, showUsage];
const NOTHING_TO_WATCH = {
  off: "The live view is off, because the server runs with --no-slots.",
  empty: "There is no model to watch.",
};

/** By the model's name. Names that share a loaded model have the history of the first. */
const histories = new Map();
let models = [];
/** The model that the address names, or else the one that was loaded when the page first looked. */
let chosen = "";
let paused = false;

export function startWatch() {
  onNews((frame) => {
    if (frame) take(frame);
    else if (connection === "off") models = [];
    drawUnlessPaused();
  });
  byId("pause").addEventListener("click", togglePause);
  byId("own-only").hidden = viewer.admin;
  document.addEventListener("visibilitychange", drawUnlessPaused);
  startConfirmDialog();
  startTimingDialog();
}

export function showWatch(model) {
  chosen = model || chosen;
  document.title = "Watch · slotwise";
  draw();
}

function take(frame) {
  models = frame.models;
  for (const model of models.filter(({ shares }) => !shares)) {
    if (!histories.has(model.name)) histories.set(model.name, new History());
    const sharers = models.filter(({ shares }) => shares === model.name);
    histories.get(model.name).take(frame, [model, ...sharers]);
  }
}

function togglePause() {
  paused = !paused;
  setText(byId("pause"), paused ? "Resume" : "Pause");
  // These two ask the server, and only a later frame would draw its answer.
  byId("period").disabled = paused;
  byId("whole-queue").disabled = paused;
  drawUnlessPaused();
}

function drawUnlessPaused() {
  if (!paused && !document.hidden && !byId("watch").hidden) draw();
}

function draw() {
  const model = models.find(({ name }) => name === chosen) ?? models.find(({ engine }) => engine) ?? models[0];
  byId("monitor").hidden = !model;
  setText(byId("nothing-to-watch"), model ? "" : (NOTHING_TO_WATCH[connection] ?? ""));
  if (!model) return;
  chosen = model.name;
  byId("monitor").classList.toggle("stale", connection === "lost");
  showModels(models, chosen);
  for (const show of PANELS) show(histories.get(model.shares ?? model.name));
}
