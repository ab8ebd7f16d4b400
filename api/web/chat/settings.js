// The dialog for a conversation's settings: `{model, system, thinking, clock}` and the sampling parameters.
// One that is absent is left to the server.

import { byId, setText } from "../dom.js";
import { saveSettingsForNewChats } from "./local.js";
import { defaultsOf, modelOf } from "./models.js";
import { SAMPLING } from "./request.js";

const dialog = byId("settings-dialog");
const form = byId("settings-form");
const fields = form.elements;
let onSave;

export function startSettings() {
  byId("close-settings").addEventListener("click", () => dialog.close());
  byId("reset-settings").addEventListener("click", () => fill({}));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    onSave(read());
    dialog.close();
  });
}

/** `apply(settings)` gets the new ones. */
export async function editSettings(conversation, apply) {
  onSave = (edited) => {
    const settings = { model: conversation.settings.model, ...edited };
    if (byId("for-new-chats").checked) saveSettingsForNewChats(settings);
    apply(settings);
  };
  fill(conversation.settings);
  showDefaults({});
  byId("for-new-chats").checked = false;
  dialog.showModal();
  showDefaults(await defaultsOf(modelOf(conversation)));
}

/** Names what differs from the server's defaults, since it changes the replies unseen. */
export function showSettingsSummary({ settings }) {
  const facts = [
    settings.system && "system prompt",
    settings.thinking && `thinking ${settings.thinking}`,
    ...SAMPLING.filter((name) => name in settings).map((name) => `${name} ${settings[name]}`),
    settings.clock && "clock tool",
  ];
  setText(byId("settings-summary"), facts.filter(Boolean).join(" · "));
}

function fill(settings) {
  for (const name of ["system", "thinking", ...SAMPLING]) fields[name].value = settings[name] ?? "";
  fields.clock.checked = Boolean(settings.clock);
}

function read() {
  const settings = {};
  if (fields.system.value.trim()) settings.system = fields.system.value;
  if (fields.thinking.value) settings.thinking = fields.thinking.value;
  if (fields.clock.checked) settings.clock = true;
  for (const name of SAMPLING) {
    if (fields[name].value) settings[name] = fields[name].valueAsNumber;
  }
  return settings;
}

function showDefaults(defaults) {
  for (const name of SAMPLING) {
    // The server's numbers have been through 32 bits, so that 0.95 is 0.949999988.
    fields[name].placeholder = name in defaults ? Number(defaults[name].toFixed(4)) : "";
  }
  if (defaults.max_tokens < 0) fields.max_tokens.placeholder = "No limit";
}
