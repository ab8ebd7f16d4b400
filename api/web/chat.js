// The chat pane's conversation. It is an ordinary client of /v1/chat/completions.
// The model is sent every turn that is on the screen. A message that got no reply at all goes back into the draft.

import { byId, element, onSingleClick } from "./dom.js";
import { offerPictures, restoreDraft, showProblem, startDraft, takeDraft, thumbnail } from "./draft.js";
import { Reply } from "./reply.js";
import { BROKEN, call, events, get } from "./server.js";

const MAX_ROUNDS = 4;
const NEAR_THE_END = 48;
const CLOCK = {
  type: "function",
  function: {
    name: "get_time",
    description: "Get the user's local date and time.",
    parameters: { type: "object", properties: {} },
  },
};

const transcript = byId("transcript");
let messages = [];
let turn = null;
let model = null;
let measured = false;

export function startChat() {
  const input = byId("message");
  startDraft();
  onSingleClick(byId("send"), () => (turn ? turn.abort() : send()));
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!turn) send();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !event.isComposing && !document.querySelector("dialog[open]")) turn?.abort();
  });
  byId("clear").addEventListener("click", () => {
    turn?.abort();
    messages = [];
    transcript.replaceChildren();
    showProblem("");
    input.focus();
  });
}

/** `name` is the model to ask; without one it is the server's first. A new `state` may mean new abilities. */
export async function talkTo({ name, state }) {
  if (model && name && model.name === name && model.state === state) return;
  const mine = (model = { name, state });
  const entry = await describe(name);
  if (model !== mine) return;
  model.name ??= entry?.id;
  // Of a model that is not loaded nothing is known yet. If it cannot see, the server will say so.
  offerPictures(entry?.architecture?.input_modalities.includes("image") ?? true);
}

/** The model's entry in the list, if that can be had. /props has the same facts, but asking it loads the model. */
async function describe(name) {
  const { data } = await get("v1/models").catch(() => ({ data: [] }));
  return data.find(({ id }) => !name || id === name);
}

function setTurn(controller) {
  turn = controller;
  byId("send").textContent = turn ? "Stop" : "Send";
  transcript.ariaBusy = Boolean(turn);
}

/** Makes a change to the transcript, and keeps its end in view unless the reader has scrolled away. */
function following(change) {
  // Measuring lays the transcript out. Done for every token, that would fall behind a fast model.
  if (!measured) {
    measured = true;
    const atTheEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < NEAR_THE_END;
    requestAnimationFrame(() => {
      measured = false;
      if (atTheEnd) transcript.scrollTop = transcript.scrollHeight;
    });
  }
  change();
}

function userMessage({ text, pictures }) {
  const parts = pictures.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return { role: "user", content: parts.length ? [...parts, ...(text ? [{ type: "text", text }] : [])] : text };
}

async function send() {
  const draft = takeDraft();
  if (!draft) return;
  setTurn(new AbortController());
  const shown = draft.pictures.map(thumbnail);
  const said = element("p.said", ...shown, draft.text);
  // "New chat" replaces `messages`, and a turn that is still ending must not write into the new one.
  const conversation = messages;
  conversation.push(userMessage(draft));
  const asked = conversation.length;
  const request = { model: model?.name, messages: conversation };
  let reply = new Reply();
  transcript.append(said, reply.node);
  // A picture has no height until it is decoded.
  await Promise.allSettled(shown.map((picture) => picture.decode()));
  transcript.scrollTop = transcript.scrollHeight;
  try {
    for (let round = 1; await answer(reply, request); round++) {
      if (round === MAX_ROUNDS) {
        following(() => reply.warn(`Stopped after ${MAX_ROUNDS} rounds of tool calls.`));
        break;
      }
      reply = new Reply();
      following(() => transcript.append(reply.node));
    }
  } catch (error) {
    const stopped = turn.signal.aborted;
    const reason = stopped ? "Stopped." : explain(error, asked > 1);
    if (reply.empty && conversation.length === asked) {
      // Kept, a message that the server refuses would fail every later turn too.
      conversation.pop();
      said.remove();
      reply.node.remove();
      following(() => {
        restoreDraft(draft);
        if (!stopped) showProblem(`${reason} Your message is below, to send again.`);
      });
    } else {
      following(() => reply.cutShort(reason));
      conversation.push(reply.message);
    }
  } finally {
    setTurn(null);
  }
}

/** Streams one reply into the conversation, and returns whether it called tools. */
async function answer(reply, request) {
  const body = { ...request, stream: true, user: "web page", tools: byId("offer-tool").checked ? [CLOCK] : undefined };
  for await (const chunk of events(await call("POST", "v1/chat/completions", { body, signal: turn.signal }))) {
    following(() => reply.take(chunk));
  }
  if (!reply.finish) throw new Error(BROKEN);
  if (reply.finish === "length") {
    const full = reply.length >= (await describe(request.model))?.max_input_tokens;
    const reason = full ? "the context is full. Start a new chat to go on." : "it reached the limit on a reply's length.";
    following(() => reply.cutShort(`The reply was cut off: ${reason}`));
  }
  const { message } = reply;
  following(() => request.messages.push(message, ...answerCalls(reply)));
  return Boolean(message.tool_calls);
}

function answerCalls(reply) {
  return (reply.message.tool_calls ?? []).map(({ id, function: { name } }, index) => {
    const content = name === CLOCK.function.name ? new Date().toString() : `There is no tool named ${name}.`;
    reply.showResult(index, content);
    return { role: "tool", tool_call_id: id, content };
  });
}

function explain({ message, type }, hasEarlierTurns) {
  const sentence = message.replace(/^./, (first) => first.toUpperCase()).replace(/[^.!?]$/, "$&.");
  if (type !== "exceed_context_size_error") return sentence;
  return `${sentence} ${hasEarlierTurns ? "Start a new chat, or write less." : "Write less."}`;
}
