// Conversations as files: one as Markdown to read, or all as JSON to keep or to take to another browser.
//
// The JSON is `{format, version, conversations, files}`, where `files` has each attachment's data URL by its id.

import { element } from "../dom.js";
import { count } from "../format.js";
import { showNotice } from "../notice.js";
import { attachmentsOf, branch, titleOf, VERSION } from "./conversation.js";
import { conversations, readFile, save, saveFile } from "./store.js";

const FORMAT = "slotwise conversations";
const DOWNLOAD_MS = 60_000;

export function exportMarkdown(conversation) {
  const title = titleOf(conversation);
  const { system } = conversation.settings;
  const parts = [`# ${title}`, ...(system ? ["## System prompt", system] : []), ...branch(conversation).flatMap(partsOf)];
  download(`${title}.md`, `${parts.filter(Boolean).join("\n\n")}\n`, "text/markdown");
}

function partsOf(message) {
  if (message.role === "user") {
    return ["## You", ...message.attachments.map(({ name }) => `Attached: ${name}`), message.text];
  }
  const reasoning = message.reasoning.trim();
  const calls = message.calls.map((call) => `Called \`${call.name}(${call.arguments})\`: ${call.result ?? "not run"}`);
  return [`## ${message.model ?? "Model"}`, reasoning && reasoning.replace(/^/gm, "> "), message.text, ...calls];
}

export async function exportAll() {
  const kept = [...conversations.values()].filter(({ deleted }) => !deleted);
  const files = {};
  for (const { id } of kept.flatMap(attachmentsOf)) files[id] = await readFile(id);
  const json = JSON.stringify({ format: FORMAT, version: VERSION, conversations: kept, files });
  download(`slotwise-conversations-${new Date().toISOString().slice(0, 10)}.json`, json, "application/json");
}

function download(name, text, type) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  Object.assign(element("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}

/** Adds what the browser lacks, and removes nothing. */
export async function importFrom(file) {
  let exported;
  try {
    exported = readExport(await file.text());
  } catch (error) {
    return showNotice(`Nothing was imported: ${file.name} ${error.message}.`);
  }
  let stored = 0;
  for (const conversation of exported.conversations) {
    if (await importConversation(conversation, exported.files)) stored += 1;
  }
  const { length } = exported.conversations;
  const all = `${count(length)} ${length === 1 ? "conversation" : "conversations"}`;
  if (stored === length) showNotice(`Imported ${all}.`);
  else showNotice(`The browser could store only ${count(stored)} of ${all}. Keep ${file.name}.`);
}

/** Resolves to whether the browser stored all of it. */
async function importConversation(conversation, files) {
  const { messages, leaf, updated } = conversation;
  const known = conversations.get(conversation.id) ?? conversation;
  // If it went on in the other browser, the messages that were added there come after this one's leaf.
  const later = updated > known.updated ? { leaf, updated } : {};
  const stored = [await save(known, { deleted: null, messages, ...later })];
  for (const { id } of attachmentsOf(conversation)) {
    if (isDataUrl(files?.[id])) stored.push(await saveFile(id, files[id]));
  }
  return stored.every(Boolean);
}

function readExport(text) {
  let exported;
  try {
    exported = JSON.parse(text);
  } catch {
    throw new Error("is not JSON");
  }
  if (exported?.format !== FORMAT) throw new Error("was not written by this page's Export all");
  if (exported.version !== VERSION) throw new Error("is from a later version of slotwise");
  if (!isListOf(exported.conversations, isConversation)) throw new Error("is damaged");
  return exported;
}

const isText = (value) => typeof value === "string";
const isObject = (value) => value?.constructor === Object;
const isDataUrl = (value) => isText(value) && value.startsWith("data:");
const isListOf = (value, isItem) => Array.isArray(value) && value.every((item) => item && isItem(item));

/** Once stored, a conversation that cannot be drawn would break the page at every visit. */
function isConversation({ version, id, title, updated, settings, messages, leaf }) {
  if (version !== VERSION || !isText(id) || !isText(title) || !Number.isFinite(updated)) return false;
  if (!isObject(settings) || !isObject(messages)) return false;
  const earlier = new Set([null]);
  for (const [key, message] of Object.entries(messages)) {
    if (message?.id !== key || !earlier.has(message.parent) || !isMessage(message)) return false;
    earlier.add(key);
  }
  return earlier.has(leaf);
}

function isMessage({ role, text, attachments, reasoning, calls }) {
  if (role === "user") return isText(text) && isListOf(attachments, ({ id, name }) => isText(id) && isText(name));
  return isText(text) && isText(reasoning) && isListOf(calls, ({ name }) => isText(name));
}
