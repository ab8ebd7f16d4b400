// The chat pane's conversation. It is an ordinary client of /v1/chat/completions.

import { byId, element } from "./dom.js";
import { Reply } from "./reply.js";
import { call, events } from "./server.js";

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

/** `chosenModel()` names the model to ask. */
export function startChat(chosenModel) {
  const [form, input] = [byId("compose"), byId("message")];
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (turn) return turn.abort();
    if (!input.value.trim()) return;
    send(input.value, chosenModel());
    input.value = "";
  });
  input.addEventListener("keydown", (event) => {
    if (event.key === "Escape") turn?.abort();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!turn) form.requestSubmit();
  });
  byId("clear").addEventListener("click", () => {
    turn?.abort();
    messages = [];
    transcript.replaceChildren();
    input.focus();
  });
}

function setTurn(controller) {
  turn = controller;
  byId("send").textContent = turn ? "Stop" : "Send";
  transcript.ariaBusy = Boolean(turn);
}

async function send(content, model) {
  setTurn(new AbortController());
  transcript.append(element("p.said", content));
  transcript.scrollTop = transcript.scrollHeight;
  // "New chat" replaces `messages`, and a turn that is still ending must not write into the new one.
  const conversation = messages;
  const start = conversation.length;
  conversation.push({ role: "user", content });
  let reply;
  try {
    for (let round = 0; round < MAX_ROUNDS; round++) {
      reply = new Reply();
      transcript.append(reply.node);
      await stream(reply, { model, messages: conversation });
      const { message } = reply;
      conversation.push(message, ...answerCalls(reply));
      if (!message.tool_calls) break;
    }
  } catch (error) {
    const stopped = turn.signal.aborted;
    if (stopped) conversation.push({ role: "assistant", content: reply.message.content });
    // Kept, a message that the server refuses would fail every later turn too.
    else conversation.length = start;
    reply.fail(stopped ? "Stopped." : error.message);
  } finally {
    setTurn(null);
  }
}

async function stream(reply, request) {
  const body = { ...request, stream: true, user: "web page", tools: byId("offer-tool").checked ? [CLOCK] : undefined };
  for await (const chunk of events(await call("POST", "v1/chat/completions", { body, signal: turn.signal }))) {
    const following = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < NEAR_THE_END;
    reply.take(chunk);
    if (following) transcript.scrollTop = transcript.scrollHeight;
  }
}

function answerCalls(reply) {
  return (reply.message.tool_calls ?? []).map(({ id, function: { name } }, index) => {
    const content = name === CLOCK.function.name ? new Date().toString() : `There is no tool named ${name}.`;
    reply.showResult(index, content);
    return { role: "tool", tool_call_id: id, content };
  });
}
