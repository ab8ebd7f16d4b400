// One streamed reply in the chat: reasoning, text and tool calls, drawn as they arrive.

import { element } from "./dom.js";
import { count } from "./format.js";

export class Reply {
  #thought = element("p");
  #thinking = element("details", element("summary", "Reasoning"), this.#thought);
  #text = element("p");
  #calls = [];
  #footer = element("p.quiet", "…");
  node = element("div.reply", this.#thinking, this.#text, this.#footer);

  constructor() {
    Object.assign(this.#thinking, { hidden: true, open: true });
  }

  /** Take one chunk of a chat completion. */
  take({ choices, timings, error }) {
    if (error) throw new Error(error.message);
    const delta = choices?.[0]?.delta ?? {};
    if (delta.reasoning_content) {
      this.#thinking.hidden = false;
      this.#thought.append(delta.reasoning_content);
    }
    if (delta.content) this.#text.append(delta.content);
    for (const { index, id, function: part } of delta.tool_calls ?? []) {
      this.#calls[index] ??= this.#openCall(id, part.name);
      this.#calls[index].arguments.append(part.arguments ?? "");
    }
    if (timings) {
      const { predicted_n, predicted_per_second, cache_n, prompt_n } = timings;
      const cached = `${count(cache_n)} of ${count(cache_n + prompt_n)} cached`;
      this.#footer.textContent = `${count(predicted_n)} tokens · ${count(predicted_per_second)} tok/s · ${cached}`;
    }
  }

  showResult(index, result) {
    this.#calls[index].node.append(element("pre.quiet", `→ ${result}`));
  }

  fail(message) {
    this.#footer.replaceWith(element("p.failed", message));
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
