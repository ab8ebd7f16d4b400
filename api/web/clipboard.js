// Buttons that copy text.

import { element, icon, iconButton } from "./dom.js";

const CONFIRM_MS = 1500;

/** `textOf()` gives the text when the button is pressed. */
export function copyButton(label, textOf) {
  const button = iconButton("copy", label, async () => {
    await copy(textOf());
    button.replaceChildren(icon("done"));
    setTimeout(() => button.replaceChildren(icon("copy")), CONFIRM_MS);
  });
  return button;
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that another machine serves over plain HTTP has only the older way.
  const focused = document.activeElement;
  const holder = element("textarea.unseen", text);
  document.body.append(holder);
  holder.select();
  document.execCommand("copy");
  holder.remove();
  focused.focus();
}
