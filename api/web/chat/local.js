// The viewer's drafts, and the settings for new chats. They are in localStorage, which has stored a change by the time
// it returns, so a reload right after a key press loses nothing.

import { showNotice } from "../notice.js";
import { ROOT } from "../server.js";
import { viewer } from "../viewer.js";
import { VERSION } from "./conversation.js";

const keyOf = (name) => `slotwise ${ROOT} ${viewer.owner} v${VERSION} ${name}`;
const read = (name) => JSON.parse(localStorage.getItem(keyOf(name)));

function write(name, value) {
  try {
    localStorage.setItem(keyOf(name), JSON.stringify(value));
  } catch {
    showNotice("The browser has no room to store this, so a reload would lose it.");
  }
}

export const readDraft = (id) => read(`draft ${id}`) ?? { text: "", attachments: [] };
export const removeDraft = (id) => localStorage.removeItem(keyOf(`draft ${id}`));

export function saveDraft(id, draft) {
  if (draft.text || draft.attachments.length) write(`draft ${id}`, draft);
  else removeDraft(id);
}

export function draftedAttachments() {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(keyOf("draft ")));
  return keys.flatMap((key) => JSON.parse(localStorage.getItem(key)).attachments);
}

/** Those of the new chat that has no message yet, if they were changed. */
export const draftedSettings = () => read("drafted settings");
export const saveDraftedSettings = (settings) => write("drafted settings", settings);

export const settingsForNewChats = () => read("settings") ?? {};
export const saveSettingsForNewChats = (settings) => write("settings", settings);
