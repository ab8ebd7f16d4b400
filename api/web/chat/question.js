// A user's message in the transcript, and editing it.

import { copyButton } from "../clipboard.js";
import { button, element, fitToText, iconButton, isComposing, setText, showList } from "../dom.js";
import { attachmentItem } from "./attachments.js";
import { isSendKey } from "./composer.js";
import { versionSwitch } from "./versions.js";

export function buildQuestion(actions) {
  let message;
  const files = element("ul.attachments");
  const text = Object.assign(element("p.said"), { dir: "auto" });
  const versions = versionSwitch(actions.showVersion);
  const edit = iconButton("edit", "Edit", openEditor);
  const tools = element("footer", versions.node, copyButton("Copy the message", () => message.text), edit);
  const shown = element("div.shown", files, text, tools);
  const node = element("article.question", shown);

  function openEditor() {
    const editor = buildEditor(message, (draft) => {
      if (draft && !actions.edit(message, draft)) return;
      editor.node.replaceWith(shown);
      edit.focus();
    });
    shown.replaceWith(editor.node);
    editor.focus();
  }

  return {
    node,
    update(item) {
      if (message !== item.message) setText(text, item.message.text);
      message = item.message;
      showList(files, message.attachments, ({ id }) => id, (attachment) => ({ node: attachmentItem(attachment) }));
      versions.update(item);
      edit.hidden = item.busy;
    },
  };
}

/** `close(draft)` gets the edited message, or null if the edit is given up. */
function buildEditor(message, close) {
  let { attachments } = message;
  const input = Object.assign(element("textarea"), { value: message.text, dir: "auto", ariaLabel: "Edited message" });
  const files = element("ul.attachments");
  for (const attachment of attachments) {
    const item = attachmentItem(attachment, () => {
      attachments = attachments.filter((other) => other !== attachment);
      item.remove();
      input.focus();
    });
    files.append(item);
  }

  function send() {
    if (input.value.trim() || attachments.length) close({ text: input.value, attachments });
  }

  input.addEventListener("input", () => fitToText(input));
  input.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !isComposing(event)) close(null);
    if (!isSendKey(event)) return;
    event.preventDefault();
    send();
  });
  const buttons = [button("button", "Cancel", () => close(null)), button("button.primary", "Send", send)];
  return {
    node: element("div.box", files, input, element("div.actions", ...buttons)),
    focus() {
      fitToText(input);
      input.focus();
    },
  };
}
