// The model's turn in a conversation: a reply, and further ones for as long as it calls tools.
//
// A turn goes on while another conversation or view is shown. One tab runs it, and the others see what that one saves.

import { sleep } from "../dom.js";
import { ROOT } from "../server.js";
import { viewer } from "../viewer.js";
import { branch, newId, newReply, unfinishedReply } from "./conversation.js";
import { modelOf, refreshModels } from "./models.js";
import { explain } from "./problems.js";
import { requestFor } from "./request.js";
import { conversations, save } from "./store.js";
import { cancelStream, StreamReader } from "./stream.js";
import { resultOf } from "./tools.js";

const MAX_ROUNDS = 4;
const SAVE_MS = 1000;
const ADOPT_MS = 2000;
const CLAIM_MS = 300;

/** `{reader, controller}` of each stream that this tab reads, by its name. */
const running = new Map();
/** The streams that another tab has lately said it reads. */
const claimed = new Set();
let otherTabs;
let onChunk;

/** `listener()` is called whenever a reply has grown. */
export function startTurns(listener) {
  onChunk = listener;
  otherTabs = new BroadcastChannel(`slotwise ${ROOT} ${viewer.owner} turns`);
  otherTabs.onmessage = ({ data: { asked, mine } }) => {
    if (running.has(asked)) otherTabs.postMessage({ mine: asked });
    if (mine) claimed.add(mine);
  };
  adoptReplies();
  setInterval(adoptReplies, ADOPT_MS);
}

/** The reader of an unfinished reply, if it is this tab's. */
export const readerOf = (reply) => running.get(reply.stream?.name)?.reader;

/** Has the model write `reply`, which is new or was cut. Returns when the turn is over. */
export async function write(conversation, reply) {
  const stream = { name: `page-${newId()}`, began: Date.now(), before: { text: reply.text, reasoning: reply.reasoning } };
  Object.assign(reply, { stream, model: modelOf(conversation)?.id, calls: [], ending: null, problem: "" });
  await run(conversation, reply, async (reader) => {
    // Stored first, so that a reload finds every stream that the server has.
    await save(conversation, { messages: { [reply.id]: reply }, leaf: reply.id, updated: Date.now() });
    return reader.start(await requestFor(conversation, reply));
  });
}

export function stop(conversation) {
  const name = unfinishedReply(conversation)?.stream.name;
  if (!name) return;
  running.get(name)?.controller.abort();
  cancelStream(name);
}

/** `read(reader)` reads the reply to its end. */
async function run(conversation, reply, read) {
  const { name } = reply.stream;
  const controller = new AbortController();
  const reader = new StreamReader(reply, controller.signal, onChunk);
  const saveReply = () => save(conversation, { messages: { [reply.id]: reply } });
  const saving = setInterval(saveReply, SAVE_MS);
  running.set(name, { reader, controller });
  try {
    reply.ending = await read(reader);
  } catch (error) {
    const stopped = controller.signal.aborted;
    reply.ending = stopped ? "stopped" : "failed";
    reply.problem = stopped ? "" : explain(error, branch(conversation, reply.parent));
  }
  clearInterval(saving);
  running.delete(name);
  reply.stream = null;
  const next = answerCalls(conversation, reply);
  saveReply();
  // The request may have loaded its model, or found that it cannot be loaded.
  refreshModels();
  if (next) await write(conversation, next);
}

/** Returns the reply that is to follow the calls' results, if there is to be one. */
function answerCalls(conversation, reply) {
  if (reply.ending !== "tool_calls") return null;
  for (const call of reply.calls) call.result = resultOf(call);
  const rounds = branch(conversation, reply.id).reverse().findIndex(({ role }) => role === "user");
  if (rounds < MAX_ROUNDS) return newReply(reply.id);
  reply.problem = `Stopped after ${MAX_ROUNDS} rounds of tool calls.`;
  return null;
}

/** Takes up the replies that no tab reads, because theirs was reloaded or closed. */
async function adoptReplies() {
  claimed.clear();
  const asked = unclaimed().map(({ reply }) => reply.stream.name);
  for (const name of asked) otherTabs.postMessage({ asked: name });
  await sleep(CLAIM_MS);
  for (const { conversation, reply } of unclaimed()) {
    if (asked.includes(reply.stream.name)) run(conversation, reply, (reader) => reader.follow());
  }
}

function unclaimed() {
  return [...conversations.values()]
    .map((conversation) => ({ conversation, reply: unfinishedReply(conversation) }))
    .filter(({ reply }) => reply && !running.has(reply.stream.name) && !claimed.has(reply.stream.name));
}
