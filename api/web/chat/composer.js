// The message box: the draft with its files, what went wrong with it, and how full the context is.

import { byId, fitToText, isComposing, onSingleClick, percentOf, setText, showList } from "../dom.js";
import { count } from "../format.js";
import { attachmentFrom, attachmentItem } from "./attachments.js";
import { branch, tokensUpTo, unfinishedReply } from "./conversation.js";
import { readDraft, saveDraft } from "./local.js";
import { maySee, modelOf } from "./models.js";

const NEARLY_FULL = 0.85;

const input = byId("message");
/** A phone's keyboard has no Shift+Enter, so there Enter breaks the line. */
const touchOnly = matchMedia("(hover: none) and (pointer: coarse)");
let draftId = null;
let attachments = [];
let model = null;
let busy = false;
/** How many files are being read. A message that was sent meanwhile would go without them. */
let reading = 0;

export const isSendKey = (event) => event.key === "Enter" && !event.shiftKey && !isComposing(event) && !touchOnly.matches;

export function startComposer({ onSend, onStop }) {
  onSingleClick(byId("send"), () => (busy ? onStop() : onSend()));
  input.addEventListener("keydown", (event) => {
    if (!isSendKey(event)) return;
    event.preventDefault();
    onSend();
  });
  input.addEventListener("input", keepDraft);
  window.addEventListener("resize", () => fitToText(input));
  // Another tab has changed a draft, perhaps this one.
  window.addEventListener("storage", ({ key }) => key?.endsWith(`draft ${draftId}`) && setDraft(readDraft(draftId)));
  byId("skip").addEventListener("click", () => input.focus());
  acceptFiles();
}

function acceptFiles() {
  const chooser = byId("files");
  byId("attach").addEventListener("click", () => chooser.click());
  chooser.addEventListener("change", () => {
    attach([...chooser.files]);
    chooser.value = "";
  });
  input.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    // An office program copies a picture of the text along with the text.
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    attach([...files]);
  });
  byId("chat").addEventListener("dragover", (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
  byId("chat").addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    attach([...event.dataTransfer.files]);
  });
}

/** Shows the draft that is kept under `id`. */
export function openDraft(id) {
  if (id !== draftId) {
    draftId = id;
    showProblem("");
    setDraft(readDraft(id));
  }
  fitToText(input);
}

/** Not on a phone, where the keyboard would cover the conversation. */
export function focusComposer() {
  if (!touchOnly.matches) input.focus();
}

export function showProblem(message) {
  setText(byId("chat-problem"), message);
}

/** Empties the draft and returns it as `{text, attachments}`, or returns null if it is not ready to be sent. */
export function takeDraft() {
  if (reading || (!input.value.trim() && !attachments.length)) return null;
  const draft = { text: input.value, attachments };
  setDraft({ text: "", attachments: [] });
  keepDraft();
  showProblem("");
  return draft;
}

/** Puts a draft back, in front of whatever has been written since. */
export function restoreDraft(draft) {
  const text = [draft.text, input.value].filter(Boolean).join("\n");
  setDraft({ text, attachments: [...draft.attachments, ...attachments] });
  keepDraft();
}

export function showComposer(conversation) {
  model = modelOf(conversation);
  busy = Boolean(unfinishedReply(conversation));
  setText(byId("send"), busy ? "Stop" : "Send");
  showContext(branch(conversation).findLast(({ timings }) => timings), model?.max_input_tokens);
}

function showContext(reply, limit) {
  byId("context").hidden = !reply || !limit;
  if (!reply || !limit) return;
  const used = Math.min(tokensUpTo(reply), limit);
  byId("context").classList.toggle("prefill", used > NEARLY_FULL * limit);
  byId("context-fill").style.width = percentOf(used, limit);
  setText(byId("context-text"), `${count(used)} of ${count(limit)} tokens`);
}

function setDraft(draft) {
  input.value = draft.text;
  fitToText(input);
  setAttachments(draft.attachments);
}

function keepDraft() {
  fitToText(input);
  saveDraft(draftId, { text: input.value, attachments });
}

function setAttachments(list) {
  attachments = list;
  showList(byId("attachments"), attachments, ({ id }) => id, buildAttachment);
}

function buildAttachment(attachment) {
  const node = attachmentItem(attachment, () => {
    setAttachments(attachments.filter(({ id }) => id !== attachment.id));
    keepDraft();
    focusComposer();
  });
  return { node };
}

async function attach(files) {
  const id = draftId;
  const problems = [];
  countReading(+1);
  for (const file of files) {
    try {
      addAttachment(id, await attachmentFrom(file, { sees: maySee(model) }));
    } catch (error) {
      problems.push(error instanceof DOMException ? `${file.name} cannot be read.` : error.message);
    }
  }
  countReading(-1);
  showProblem(problems.join(" "));
  focusComposer();
}

function countReading(change) {
  reading += change;
  byId("attachments").ariaBusy = reading > 0;
}

/** Another conversation may have been opened while the file was read. */
function addAttachment(id, attachment) {
  if (id === draftId) {
    setAttachments([...attachments, attachment]);
    keepDraft();
  } else {
    const draft = readDraft(id);
    saveDraft(id, { ...draft, attachments: [...draft.attachments, attachment] });
  }
}
