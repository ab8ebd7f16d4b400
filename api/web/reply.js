// One streamed reply in the chat: reasoning, text and tool calls, drawn as they arrive.

import { element } from "./dom.js";
import { count } from "./format.js";
import { Refusal } from "./server.js";

/** One text node: with one for each token, a long reply takes ever longer to lay out. */
function extend(node, text) {
  if (node.firstChild) node.firstChild.appendData(text);
  else node.append(text);
}

export class Reply {
  #thought = element("p");
  #thinking = element("details", element("summary", "Reasoning"), this.#thought);
  #text = element("p");
  #calls = [];
  #footer = element("p.quiet", "…");
  node = element("div.reply", this.#thinking, this.#text, this.#footer);
  /** The `finish_reason`, once it has come. */
  finish = null;
  /** The tokens of the prompt and the reply together, once it has ended. */
  length = 0;

  constructor() {
    Object.assign(this.#thinking, { hidden: true, open: true });
  }

  /** Take one chunk of a chat completion. */
  take({ choices, timings, error }) {
    if (error) throw new Refusal(error.code, error);
    this.finish ??= choices?.[0]?.finish_reason;
    const delta = choices?.[0]?.delta ?? {};
    if (delta.reasoning_content) {
      this.#thinking.hidden = false;
      extend(this.#thought, delta.reasoning_content);
    }
    if (delta.content) extend(this.#text, delta.content);
    for (const { index, id, function: part } of delta.tool_calls ?? []) {
      this.#calls[index] ??= this.#openCall(id, part.name);
      extend(this.#calls[index].arguments, part.arguments ?? "");
    }
    if (timings) {
      const { predicted_n, predicted_per_second, cache_n, prompt_n } = timings;
      this.length = cache_n + prompt_n + predicted_n;
      const cached = `${count(cache_n)} of ${count(cache_n + prompt_n)} cached`;
      this.#footer.textContent = `${count(predicted_n)} tokens · ${count(predicted_per_second)} tok/s · ${cached}`;
    }
  }

  showResult(index, result) {
    this.#calls[index].node.append(element("pre.quiet", `→ ${result}`));
  }

  /** Says why the reply is not whole. Its calls may be cut too, so they are neither run nor sent to the model again. */
  cutShort(reason) {
    for (const call of this.#calls.splice(0)) call.node.append(element("pre.quiet", "not run"));
    this.#footer.hidden = !this.length;
    this.warn(reason);
  }

  warn(message) {
    this.node.append(element("p.failed", message));
  }

  get empty() {
    return !this.#text.textContent && !this.#thought.textContent && !this.#calls.length;
  }

  /** The reply as a message of the conversation. */
  get message() {
    const message = { role: "assistant", content: this.#text.textContent };
    if (this.#thought.textContent) message.reasoning_content = this.#thought.textContent;
    if (this.#calls.length) {
      message.tool_calls = this.#calls.map((call) => ({
        id: call.id,
        type: "function",
        function: { name: call.name, arguments: call.arguments.textContent },
      }));
    }
    return message;
  }

  #openCall(id, name) {
    const text = element("pre");
    const node = element("div.call", element("code", name), text);
    this.#footer.before(node);
    return { id, name, node, arguments: text };
  }
}
