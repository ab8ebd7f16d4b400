// A reply in the transcript: its reasoning, text and tool calls, how it ended, and what can be done with it.

import { copyButton } from "../clipboard.js";
import { button, element, iconButton, setText, showList } from "../dom.js";
import { count } from "../format.js";
import { Markdown } from "../markdown/markdown.js";
import { isCut, tokensUpTo } from "./conversation.js";
import { modelOf } from "./models.js";
import { buildProgress } from "./progress.js";
import { versionSwitch } from "./versions.js";

export function buildReply(actions) {
  let reply;
  const reasoning = buildReasoning();
  const text = new Markdown();
  const calls = element("div.calls");
  const progress = buildProgress();
  const ending = element("span");
  const goOn = button("button", "Continue", () => actions.goOn(reply));
  const note = element("p.ending", ending, goOn);
  const versions = versionSwitch(actions.showVersion);
  const copy = copyButton("Copy the reply", () => reply.text);
  const again = iconButton("again", "Ask again", () => actions.askAgain(reply));
  const figures = element("span.figures.quiet");
  const tools = element("footer", versions.node, copy, again, figures);
  return {
    node: element("article.reply", reasoning.node, text.node, calls, progress.node, note, tools),
    update(item) {
      reply = item.message;
      const growing = Boolean(reply.stream);
      const full = fillsContext(item);
      reasoning.update(reply);
      text.show(reply.text, growing);
      const shownCalls = reply.calls.map((call) => ({ ...call, growing }));
      showList(calls, shownCalls, ({ id }) => id, buildCall);
      progress.update(reply);
      setText(ending, reply.problem || describeEnding(reply, full));
      ending.className = reply.ending === "failed" ? "failed" : "quiet";
      note.hidden = !ending.textContent;
      goOn.hidden = !item.isLast || !isCut(reply) || full || !(reply.text || reply.reasoning);
      versions.update(item);
      copy.hidden = growing || !reply.text;
      again.hidden = item.busy;
      setText(figures, describeTimings(reply));
    },
  };
}

function fillsContext({ conversation, message }) {
  return message.ending === "length" && message.timings && tokensUpTo(message) >= modelOf(conversation)?.max_input_tokens;
}

function describeEnding({ ending }, full) {
  if (full) return "The reply was cut off: the context is full. Start a new chat to go on.";
  if (ending === "length") return "The reply was cut off: it reached a limit on its length or time, or repeated itself.";
  return ending === "stopped" ? "Stopped." : "";
}

function describeTimings({ model, timings }) {
  if (!timings) return "";
  const { predicted_n, predicted_per_second, cache_n, prompt_n } = timings;
  const cached = `${count(cache_n)} of ${count(cache_n + prompt_n)} cached`;
  const facts = [model, `${count(predicted_n)} tokens`, `${count(predicted_per_second)} tok/s`, cached];
  return facts.filter(Boolean).join(" · ");
}

/** Open while the model thinks, and folded once it answers. Folded reasoning is not parsed. */
function buildReasoning() {
  let reply;
  let wasThinking = false;
  const summary = element("summary");
  const text = new Markdown();
  const node = element("details.reasoning", summary, element("div", text.node));
  const isThinking = () => Boolean(reply.stream && reply.reasoning && !reply.text && !reply.calls.length);
  const showText = () => node.open && text.show(reply.reasoning, isThinking());
  node.addEventListener("toggle", showText);
  return {
    node,
    update(latest) {
      reply = latest;
      const thinking = isThinking();
      if (thinking !== wasThinking) node.open = thinking;
      wasThinking = thinking;
      node.hidden = !reply.reasoning.trim();
      node.classList.toggle("thinking", thinking);
      setText(summary, thinking ? "Thinking" : "Reasoning");
      showText();
    },
  };
}

function buildCall({ name }) {
  const given = element("pre");
  const result = element("pre.quiet");
  return {
    node: element("div.call", element("code", name), given, result),
    update(call) {
      setText(given, call.arguments);
      if (call.result !== undefined) setText(result, `→ ${call.result}`);
      else setText(result, call.growing ? "" : "not run");
    },
  };
}
