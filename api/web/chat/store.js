// The viewer's conversations and their files, in the browser's IndexedDB. Each key has databases of its own.
//
// A change is applied in the same way to this tab's copy, to the stored one and to the copies of other tabs. It names
// only what it changes, so two tabs never undo each other's work.

import { showNotice } from "../notice.js";
import { ROOT } from "../server.js";
import * as idb from "../vendor/idb-keyval.js";
import { viewer } from "../viewer.js";
import { applyChange, attachmentsOf, timeOfId, VERSION } from "./conversation.js";
import { draftedAttachments, removeDraft } from "./local.js";

/** How long a deleted conversation can be brought back. */
const UNDO_MS = 5 * 60_000;
const SWEEP_MS = 60_000;

/** By id. They hold no files, so all of them fit in memory. */
export const conversations = new Map();

const listeners = [];
/** The files that the browser refused to store. They last as long as the tab. */
const unsavedFiles = new Map();
let records;
let files;
let otherTabs;

export async function openStore() {
  const name = `slotwise ${ROOT} ${viewer.owner}`;
  records = idb.createStore(`${name} conversations`, "conversations");
  files = idb.createStore(`${name} files`, "files");
  otherTabs = new BroadcastChannel(`${name} changes`);
  otherTabs.onmessage = ({ data }) => hear(data);
  try {
    for (const record of await idb.values(records)) remember(record);
    await sweep();
    setInterval(sweep, SWEEP_MS);
  } catch (error) {
    warn(error);
  }
}

export function onStoreChange(listener) {
  listeners.push(listener);
}

/** Changes a conversation, or adds it if it is new. The page sees that at once, and storing it takes a moment. */
export async function save(conversation, change = {}) {
  conversations.set(conversation.id, applyChange(conversation, change));
  announce();
  try {
    await idb.update(conversation.id, (stored) => (stored ? applyChange(stored, change) : conversation), records);
    otherTabs.postMessage({ id: conversation.id, change });
  } catch (error) {
    warn(error);
  }
}

/** A file is kept as a data URL, which is also how it is shown and sent. */
export async function saveFile(id, url) {
  try {
    await idb.set(id, url, files);
  } catch (error) {
    unsavedFiles.set(id, url);
    warn(error);
  }
}

/** Undefined if the browser no longer has it. */
export async function readFile(id) {
  return unsavedFiles.get(id) ?? idb.get(id, files);
}

function remember(record) {
  if (record.version === VERSION) conversations.set(record.id, record);
  else showNotice("Some conversations are from a later version of slotwise. They are kept, but cannot be shown.");
}

async function hear({ id, change }) {
  if (conversations.has(id)) applyChange(conversations.get(id), change);
  else remember(await idb.get(id, records));
  announce();
}

function announce() {
  for (const listener of listeners) listener();
}

function warn(error) {
  const cause = error.name === "QuotaExceededError" ? "its storage is full" : error.message;
  showNotice(`The browser cannot store conversations (${cause}). Export what you want to keep before you leave.`);
}

/** Erases the conversations whose deletion can no longer be undone, and the files that nothing refers to. */
async function sweep() {
  const longAgo = Date.now() - UNDO_MS;
  const isExpired = ({ deleted }) => deleted && deleted < longAgo;
  const expired = [...conversations.values()].filter(isExpired);
  for (const { id } of expired) {
    conversations.delete(id);
    removeDraft(id);
  }
  if (expired.length) announce();

  // What is stored decides, since this tab may not have heard of another's latest change.
  const stored = await idb.values(records);
  if (stored.some(({ version }) => version !== VERSION)) return;
  await idb.delMany(stored.filter(isExpired).map(({ id }) => id), records);
  const kept = [...stored.filter((record) => !isExpired(record)), ...conversations.values()];
  const used = new Set([...kept.flatMap(attachmentsOf), ...draftedAttachments()].map(({ id }) => id));
  // A new file may be on its way into another tab's draft.
  const unused = (await idb.keys(files)).filter((id) => !used.has(id) && timeOfId(id) < longAgo);
  await idb.delMany(unused, files);
}
