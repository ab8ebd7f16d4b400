// The viewer's conversations and their files, in the browser's IndexedDB. Each key has databases of its own.
//
// A change is applied in the same way to this tab's copy, to the stored one and to the copies of other tabs. It names
// only what it changes, so two tabs never undo each other's work.

import { showNotice } from "../notice.js";
import { ROOT } from "../server.js";
import * as idb from "../vendor/idb-keyval.js";
import { viewer } from "../viewer.js";
import { applyChange, attachmentsOf, joinChanges, timeOfId, VERSION } from "./conversation.js";
import { draftedAttachments, removeDraft } from "./local.js";

/** How long a deleted conversation can be brought back. */
const UNDO_MS = 5 * 60_000;
const SWEEP_MS = 60_000;

/** By id. They hold no files, so all of them fit in memory. */
export const conversations = new Map();

const listeners = [];
/** By id, what the browser has yet to store, or has refused to. It is offered again for as long as the tab lasts. */
const unsavedChanges = new Map();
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
    setInterval(() => sweep().finally(storeUnsaved), SWEEP_MS);
  } catch (error) {
    warn(error);
  }
}

export function onStoreChange(listener) {
  listeners.push(listener);
}

/** Changes a conversation, or adds it if it is new. The page sees that at once. Resolves to whether it was stored. */
export function save(conversation, change = {}) {
  const { id } = conversation;
  conversations.set(id, applyChange(conversation, change));
  // A message that was stored without its parent would hide all that came before it.
  unsavedChanges.set(id, joinChanges(unsavedChanges.get(id) ?? {}, change));
  announce();
  return storeChanges(id);
}

async function storeChanges(id) {
  const conversation = conversations.get(id);
  const change = unsavedChanges.get(id);
  try {
    await idb.update(id, (stored) => (stored ? applyChange(stored, change) : conversation), records);
  } catch (error) {
    warn(error);
    return false;
  }
  if (unsavedChanges.get(id) === change) unsavedChanges.delete(id);
  otherTabs.postMessage({ id, change });
  return true;
}

/** A file is kept as a data URL, which is also how it is shown and sent. Resolves to whether it was stored. */
export async function saveFile(id, url) {
  try {
    await idb.set(id, url, files);
  } catch (error) {
    unsavedFiles.set(id, url);
    warn(error);
    return false;
  }
  unsavedFiles.delete(id);
  return true;
}

function storeUnsaved() {
  for (const id of unsavedChanges.keys()) storeChanges(id);
  for (const [id, url] of unsavedFiles) saveFile(id, url);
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
    unsavedChanges.delete(id);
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
