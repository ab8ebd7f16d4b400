// From a conversation to the body of a chat completion.

import { branch, isEmpty } from "./conversation.js";
import { modelOf } from "./models.js";
import { readFile } from "./store.js";
import { CLOCK } from "./tools.js";

export const SAMPLING = ["max_tokens", "temperature", "top_p", "top_k", "min_p", "repeat_penalty", "presence_penalty"];

/** Asks for `reply`. If that has begun already, the model goes on with it. */
export async function requestFor(conversation, reply) {
  const { settings } = conversation;
  const messages = settings.system ? [{ role: "system", content: settings.system }] : [];
  for (const message of branch(conversation, reply.id)) {
    if (message.role === "user") messages.push(await userMessage(message));
    else messages.push(...replyMessages(message));
  }
  return {
    model: modelOf(conversation)?.id,
    messages,
    continue_final_message: isEmpty(reply) ? undefined : true,
    tools: settings.clock ? [CLOCK] : undefined,
    ...Object.fromEntries(SAMPLING.map((name) => [name, settings[name]])),
    ...thinkingFields(settings.thinking),
    stream: true,
    return_progress: true,
    timings_per_token: true,
    user: "web page",
  };
}

function thinkingFields(thinking) {
  if (!thinking) return {};
  if (thinking === "off") return { reasoning_effort: "none" };
  const effort = thinking === "on" ? undefined : thinking;
  return { chat_template_kwargs: { enable_thinking: true }, reasoning_effort: effort };
}

async function userMessage({ text, attachments }) {
  if (!attachments.length) return { role: "user", content: text };
  const parts = await Promise.all(attachments.map(attachmentPart));
  if (text) parts.push({ type: "text", text });
  return { role: "user", content: parts };
}

async function attachmentPart({ id, name, kind }) {
  const url = await readFile(id);
  if (!url) throw new Error(`The browser no longer has ${name}. Edit the message that it is in, and remove it.`);
  if (kind === "picture") return { type: "image_url", image_url: { url } };
  return { type: "file", file: { filename: name, file_data: url } };
}

/** A call without a result may have been cut, so the model does not hear of it again. */
function replyMessages({ text, reasoning, calls }) {
  const answered = calls.filter((call) => call.result !== undefined);
  if (!text && !reasoning && !answered.length) return [];
  const message = { role: "assistant", content: text };
  if (reasoning) message.reasoning_content = reasoning;
  if (answered.length) {
    message.tool_calls = answered.map((call) => ({
      id: call.id,
      type: "function",
      function: { name: call.name, arguments: call.arguments },
    }));
  }
  return [message, ...answered.map((call) => ({ role: "tool", tool_call_id: call.id, content: call.result }))];
}
