// The Chat view: which conversation is open, and what its buttons do.

import { byId, isComposing } from "../dom.js";
import { showNotice } from "../notice.js";
import {
  focusComposer,
  openDraft,
  restoreDraft,
  showComposer,
  showProblem,
  startComposer,
  takeDraft,
} from "./composer.js";
import { isEmpty, newConversation, newestLeaf, newQuestion, newReply, titleOf, unfinishedReply } from "./conversation.js";
import { draftedSettings, saveDraftedSettings, saveSettingsForNewChats, settingsForNewChats } from "./local.js";
import { modelOf, showModelMenu, startModels } from "./models.js";
import { editSettings, showSettingsSummary, startSettings } from "./settings.js";
import { showSidebar, startSidebar } from "./sidebar.js";
import { conversations, onStoreChange, openStore, save } from "./store.js";
import { goToEnd, showTranscript, startTranscript } from "./transcript.js";
import { startTurns, stop, write } from "./turns.js";

/** The draft of a conversation that has no message yet is kept under this name. */
const NEW = "new";
/** While a reply grows, drawing it gets at most a fifth of the page's time. */
const REST_PER_DRAW = 4;
const SHORTEST_REST_MS = 40;
/** A reply that waits shows for how long. */
const TICK_MS = 250;

/** The open conversation. It is stored with its first message. */
let open = null;
let drawIsDue = false;
let restUntil = 0;

export async function startChat() {
  await openStore();
  await startModels(drawSoon);
  startComposer({ onSend: send, onStop: () => stop(open) });
  startTranscript({ edit, askAgain, goOn, showVersion });
  startSidebar();
  startSettings();
  startTurns(drawSoon);
  onStoreChange(() => {
    if (open?.deleted) leaveDeleted();
    showSidebar(open?.id);
    drawSoon();
  });
  setInterval(() => open && unfinishedReply(open) && drawSoon(), TICK_MS);
  byId("new-chat").addEventListener("click", () => {
    location.hash = "#/chat";
    focusComposer();
  });
  byId("open-settings").addEventListener("click", () => editSettings(open, setSettings));
  byId("model").addEventListener("change", ({ target: { value: model } }) => {
    saveSettingsForNewChats({ ...settingsForNewChats(), model });
    setSettings({ ...open.settings, model });
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || isComposing(event) || byId("chat").hidden) return;
    if (!document.querySelector("dialog[open]")) stop(open);
  });
}

/** Opens the conversation with this id, or a new one. */
export function showChat(id) {
  const found = conversations.get(id);
  if (id && (!found || found.deleted)) {
    showNotice("That conversation is not in this browser under this key, or was deleted.");
    return location.replace("#/chat");
  }
  open = found ?? newConversation(draftedSettings() ?? settingsForNewChats());
  openDraft(found ? id : NEW);
  showSidebar(open.id);
  draw();
  goToEnd();
  if (!byId("sidebar").contains(document.activeElement)) focusComposer();
}

const isStored = (conversation) => conversations.has(conversation.id);

function leaveDeleted() {
  byId("to-chat").href = "#/chat";
  if (!byId("chat").hidden) location.replace("#/chat");
}

function draw() {
  if (!open || byId("chat").hidden) return;
  document.title = isStored(open) ? `${titleOf(open)} · slotwise` : "slotwise";
  showModelMenu(open);
  showSettingsSummary(open);
  showTranscript(open);
  showComposer(open);
}

function drawSoon() {
  if (drawIsDue) return;
  drawIsDue = true;
  setTimeout(() => requestAnimationFrame(drawAndRest), restUntil - performance.now());
}

function drawAndRest() {
  drawIsDue = false;
  const began = performance.now();
  draw();
  // Measuring lays the transcript out now, so that the layout's time counts too.
  byId("transcript").getBoundingClientRect();
  const ended = performance.now();
  restUntil = ended + Math.max(SHORTEST_REST_MS, REST_PER_DRAW * (ended - began));
}

function setSettings(settings) {
  if (isStored(open)) {
    save(open, { settings });
  } else {
    open.settings = settings;
    saveDraftedSettings(settings);
  }
  draw();
}

async function send() {
  const draft = !unfinishedReply(open) && takeDraft();
  if (!draft) return;
  const conversation = open;
  if (!isStored(open)) saveDraftedSettings(null);
  const question = addQuestion(open.leaf, draft);
  const reply = newReply(question.id);
  openDraft(open.id);
  location.hash = `#/chat/${open.id}`;
  await ask(reply);
  if (conversation !== open || !["failed", "stopped"].includes(reply.ending)) return;
  // Not `reply` itself, since another tab may have read it while this one was asleep.
  if (!isEmpty(open.messages[reply.id] ?? reply)) return;
  // If it stayed, a message that the server refuses would fail every later one too.
  save(open, { messages: { [question.id]: null, [reply.id]: null }, leaf: question.parent });
  restoreDraft(draft);
  showProblem(reply.problem);
  draw();
}

/** Returns whether the edit was taken, which it is not while a reply is being written. */
function edit(question, draft) {
  if (unfinishedReply(open)) return false;
  ask(newReply(addQuestion(question.parent, draft).id));
  return true;
}

function askAgain(reply) {
  if (!unfinishedReply(open)) ask(newReply(reply.parent));
}

function goOn(reply) {
  if (!unfinishedReply(open)) ask(reply);
}

function showVersion(message) {
  save(open, { leaf: newestLeaf(open, message) });
  draw();
}

/** The conversation keeps its model from here on, whichever is loaded later. */
function addQuestion(parent, draft) {
  const question = newQuestion(parent, draft);
  const settings = { ...open.settings, model: modelOf(open)?.id };
  save(open, { settings, messages: { [question.id]: question }, leaf: question.id });
  return question;
}

function ask(reply) {
  const turn = write(open, reply);
  draw();
  goToEnd();
  focusComposer();
  return turn;
}
