// Keeps in touch with the server, says how that goes, and hands out the frames of the live feed.

import { byId, setText, sleep } from "./dom.js";
import { Feed } from "./feed.js";
import { showNotice, withdrawNotice } from "./notice.js";
import { refreshViewer, viewer } from "./viewer.js";

const CHECK_MS = 3000;
const STATES = {
  connecting: { label: "Connecting" },
  live: { label: "Live" },
  off: { label: "Chat only" },
  empty: { label: "Live", notice: "This key may use none of the server's models." },
  draining: { label: "Shutting down", notice: "The server is shutting down. It takes no new requests." },
  stopped: { label: "Stopped", notice: "The server has shut down." },
  lost: { label: "Reconnecting", notice: "The server is not answering." },
  locked: { label: "Locked", notice: "This server needs an API key." },
};

/** One of STATES. */
export let connection = "connecting";
/** The feed's last frame, or null while there is no feed. */
export let latestFrame = null;

const listeners = [];
let feed = null;

/** `listener(frame)` hears of each frame, and gets null when only `connection` has changed. */
export function onNews(listener) {
  listeners.push(listener);
}

/** Returns once the server has said who is looking. */
export async function startConnection() {
  await check();
  while (!viewer) {
    await sleep(CHECK_MS);
    await check();
  }
  setInterval(checkIfSeen, CHECK_MS);
  document.addEventListener("visibilitychange", checkIfSeen);
}

function checkIfSeen() {
  if (!document.hidden) check();
}

/** The server may have been started again with other keys or flags. */
async function check() {
  try {
    await refreshViewer();
  } catch {
    // A feed that still delivers knows better.
    if (!latestFrame) lose();
    return;
  }
  if (viewer.slots) {
    feed ??= new Feed(take, lose);
    return;
  }
  feed?.close();
  feed = null;
  latestFrame = null;
  setConnection(viewer.locked ? "locked" : "off");
}

function take(frame) {
  latestFrame = frame;
  if (frame.draining) setConnection("draining");
  else setConnection(frame.models.length ? "live" : "empty");
  for (const listener of listeners) listener(frame);
}

function lose() {
  latestFrame = null;
  setConnection(["draining", "stopped"].includes(connection) ? "stopped" : "lost");
}

function setConnection(state) {
  if (state === connection) return;
  withdrawNotice(STATES[connection].notice);
  connection = state;
  const { label, notice } = STATES[state];
  byId("connection").dataset.state = state;
  setText(byId("connection"), label);
  if (notice) showNotice(notice);
  for (const listener of listeners) listener(null);
}
