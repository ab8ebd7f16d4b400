// The dialog that takes an API key.

import { byId, setText } from "./dom.js";
import { apiKey, get, keyIsRemembered, storeApiKey } from "./server.js";
import { viewer } from "./viewer.js";

const REFUSED = "The server refused this key.";

export function startKeyDialog() {
  if (viewer.name) setText(byId("key-name"), `Key: ${viewer.name}`);
  byId("open-key").addEventListener("click", askForKey);
  byId("close-key").addEventListener("click", () => byId("key-dialog").close());
  byId("forget-key").addEventListener("click", () => use(""));
  byId("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    tryKey(byId("key").value.trim());
  });
}

export function askForKey() {
  byId("key").value = apiKey;
  byId("remember-key").checked = keyIsRemembered();
  byId("forget-key").hidden = !apiKey;
  byId("key-dialog").showModal();
  if (viewer.locked) showReason(apiKey ? REFUSED : "This server needs one.");
  else showReason("Each key has its own conversations.");
}

function showReason(text) {
  setText(byId("key-reason"), text);
  byId("key").select();
}

async function tryKey(key) {
  try {
    const { locked } = await get("ui/viewer", { key });
    if (locked) showReason(REFUSED);
    else use(key);
  } catch (error) {
    showReason(error.message);
  }
}

/** The page starts afresh, so that nothing of the last key stays on it. */
function use(key) {
  storeApiKey(key, { remember: byId("remember-key").checked });
  location.reload();
}
