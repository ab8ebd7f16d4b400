// The dialog that asks before somebody's work is ended. Rows move under the pointer, so it names what was clicked.

import { byId, onSingleClick, setText } from "../dom.js";

const dialog = byId("confirm-dialog");
let asked = null;

export function startConfirmDialog() {
  onSingleClick(byId("keep"), () => dialog.close());
  onSingleClick(byId("confirm"), () => carryOut(asked));
}

/** `question` is `{title, subject, detail, button, action, explain}`. `explain(error)` says why `action()` failed. */
export function confirm(question) {
  asked = question;
  setText(byId("confirm-title"), question.title);
  setText(byId("confirm-subject"), question.subject);
  setText(byId("confirm-detail"), question.detail);
  setText(byId("confirm"), question.button);
  showProblem("");
  dialog.showModal();
}

function showProblem(message) {
  setText(byId("confirm-problem"), message);
  byId("confirm").disabled = false;
}

async function carryOut(question) {
  byId("confirm").disabled = true;
  try {
    await question.action();
    if (asked === question) dialog.close();
  } catch (error) {
    if (asked === question) showProblem(question.explain(error));
  }
}
