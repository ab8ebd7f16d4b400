// A conversation, as it is stored and exported.
//
// Its messages form a tree. Editing a message or asking again adds another version beside the old one, so nothing is
// lost. The branch that is shown, and that the model is sent, leads from the root to the message named by `leaf`.
//
//   conversation  {version, id, title, updated, deleted, settings, messages: {ID: message}, leaf}
//   any message   {id, parent, role, text}
//   a user's      also {attachments: [{id, name, kind, size}]}
//   a reply       also {reasoning, calls: [{id, name, arguments, result}], model, timings, ending, problem, stream}
//
// `updated` and `deleted` are times in milliseconds. `ending` is the reply's `finish_reason`, "stopped" or "failed".
// Until it has one, `stream` is `{name, began, before: {text, reasoning}}`: the server's resumable stream, and what the
// reply held when that began.

export const VERSION = 1;
const TITLE_LENGTH = 80;

/** Ids sort by age. A page that is served over plain HTTP has no `crypto.randomUUID`. */
export function newId() {
  const [random] = crypto.getRandomValues(new BigUint64Array(1));
  return `${Date.now().toString(36)}-${random.toString(36)}`;
}

export const timeOfId = (id) => parseInt(id, 36);

export function newConversation(settings) {
  const id = newId();
  return { version: VERSION, id, title: "", updated: Date.now(), deleted: null, settings, messages: {}, leaf: null };
}

export function newQuestion(parent, { text, attachments }) {
  return { id: newId(), parent, role: "user", text, attachments };
}

export function newReply(parent) {
  return { id: newId(), parent, role: "assistant", text: "", reasoning: "", calls: [] };
}

/**
 * A change holds the fields that are new. In its `messages`, null removes one.
 *
 * A reply only grows. A shorter copy is out of date, as from an old export or a tab that was asleep, and is ignored.
 */
export function applyChange(conversation, { messages = {}, ...fields }) {
  Object.assign(conversation, fields);
  for (const [id, message] of Object.entries(messages)) {
    if (!message) delete conversation.messages[id];
    else if (lengthOf(message) >= lengthOf(conversation.messages[id])) conversation.messages[id] = message;
  }
  return conversation;
}

const lengthOf = ({ text = "", reasoning = "" } = {}) => text.length + reasoning.length;

/** One change that does what these two do in turn. */
export function joinChanges(first, second) {
  return { ...first, ...second, messages: { ...first.messages, ...second.messages } };
}

/** The messages from the first one to `last`. */
export function branch(conversation, last = conversation.leaf) {
  const found = [];
  for (let message = conversation.messages[last]; message; message = conversation.messages[message.parent]) {
    found.push(message);
  }
  return found.reverse();
}

/** For each message's id, the versions of what follows it, oldest first. The first messages follow null. */
export function childrenByParent(conversation) {
  const messages = Object.values(conversation.messages).sort((a, b) => (a.id < b.id ? -1 : 1));
  return Map.groupBy(messages, (message) => message.parent);
}

/** The end of the newest branch that leads through a message. */
export function newestLeaf(conversation, message) {
  const children = childrenByParent(conversation);
  let leaf = message.id;
  while (children.has(leaf)) leaf = children.get(leaf).at(-1).id;
  return leaf;
}

export const unfinishedReply = (conversation) => Object.values(conversation.messages).find(({ stream }) => stream);
export const isEmpty = (reply) => !reply.text && !reply.reasoning && !reply.calls.length;
export const isCut = (reply) => ["length", "stopped", "failed"].includes(reply.ending);

export function attachmentsOf(conversation) {
  return Object.values(conversation.messages).flatMap((message) => message.attachments ?? []);
}

/** The tokens of a reply's prompt and of the reply itself. */
export const tokensUpTo = ({ timings }) => timings.cache_n + timings.prompt_n + timings.predicted_n;

export function titleOf(conversation) {
  if (conversation.title) return conversation.title;
  const [first] = branch(conversation);
  const words = first?.text.trim().slice(0, TITLE_LENGTH).replace(/\s+/g, " ").toWellFormed();
  return words || first?.attachments?.[0]?.name || "New chat";
}

/** Whether each of the words, which are in lower case, is in its title, a message or the name of a file. */
export function mentions(conversation, words) {
  if (!words.length) return true;
  const texts = Object.values(conversation.messages).map((message) => message.text);
  const names = attachmentsOf(conversation).map((attachment) => attachment.name);
  const all = [conversation.title, ...texts, ...names].join("\n").toLowerCase();
  return words.every((word) => all.includes(word));
}
